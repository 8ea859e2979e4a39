//! Reads a streamed reply. One that breaks off is an error, never a shorter answer.

use anyhow::{Context, Result, ensure};
use reqwest::Response;

use super::output::{Output, counted, note};
use super::printer::Printer;

/// An event is at most a request's body, and JSON's escapes can make that six times as long.
const LINE_BYTES_MAX: usize = 256 << 20;
const BROKEN: &str = "the reply broke off, so the output is incomplete; see the server's log, and try again";

pub(super) struct Lines {
    response: Response,
    unfinished: Vec<u8>,
}

impl Lines {
    pub fn new(response: Response) -> Self {
        Self { response, unfinished: Vec::new() }
    }

    /// The next whole lines, each with its line end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        while let Some(chunk) = self.response.chunk().await.context(BROKEN)? {
            let Some(last) = chunk.iter().rposition(|&byte| byte == b'\n') else {
                self.unfinished.extend_from_slice(&chunk);
                ensure!(self.unfinished.len() <= LINE_BYTES_MAX, "the reply is not made of lines");
                continue;
            };
            self.unfinished.extend_from_slice(&chunk[..=last]);
            return Ok(Some(std::mem::replace(&mut self.unfinished, chunk[last + 1..].to_vec())));
        }
        ensure!(self.unfinished.is_empty(), BROKEN);
        Ok(None)
    }
}

/// Those that are not empty, less their line ends.
pub(super) fn each(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty())
}

/// Passes a reply on as it is.
pub(super) async fn copy(mut response: Response, mut output: Output) -> Result<()> {
    if output.is_terminal {
        let mut lines = Lines::new(response);
        while let Some(lines) = lines.next().await? {
            output.write(&lines)?;
        }
    } else {
        while let Some(chunk) = response.chunk().await.context(BROKEN)? {
            output.write(&chunk)?;
        }
    }
    Ok(())
}

/// Prints an NDJSON reply, or its first `limit` items.
pub(super) async fn print(response: Response, mut printer: Printer, limit: Option<u64>) -> Result<()> {
    let mut reply = Lines::new(response);
    while let Some(lines) = reply.next().await? {
        for line in each(&lines) {
            if let Some(limit) = limit.filter(|&limit| printer.count == limit) {
                return printer.finish().map(|()| note_cut(limit));
            }
            printer.push(line)?;
        }
        printer.flush()?;
    }
    printer.finish()
}

pub(super) fn note_cut(limit: u64) {
    note(format_args!("Stopped at {}, and there are more; raise --limit.", counted(limit, "result")));
}
