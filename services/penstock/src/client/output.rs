//! Standard output and standard error, on which users' text cannot act as a terminal's commands.

use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

/// Whoever read the output has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub(super) struct Closed;

pub(super) struct Output {
    writer: Box<dyn Write + Send>,
    pub is_terminal: bool,
}

impl Output {
    pub fn stdout() -> Self {
        Self { is_terminal: stdout().is_terminal(), writer: Box::new(stdout()) }
    }

    pub fn file(file: File) -> Self {
        Self { is_terminal: file.is_terminal(), writer: Box::new(file) }
    }

    /// For a terminal, `bytes` must be whole lines.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let written = if self.is_terminal {
            let text = String::from_utf8_lossy(bytes);
            self.writer
                .write_all(text.lines().map(|line| escaped(line) + "\n").collect::<String>().as_bytes())
        } else {
            self.writer.write_all(bytes)
        };
        match written.and_then(|()| self.writer.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Closed.into()),
            written => written.context("cannot write the output"),
        }
    }
}

/// A line on standard output.
pub(super) fn say(text: impl Display) -> Result<()> {
    Output::stdout().write(format!("{text}\n").as_bytes())
}

/// A line on standard error. If that is closed, there is nowhere left to say so.
pub(super) fn note(text: impl Display) {
    let _ = writeln!(stderr(), "{}", escaped(&text.to_string()));
}

/// Spells control characters, and those that reorder a line, as JSON does, so that JSON stays valid.
pub(super) fn escaped(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\n' => plain.push_str("\\n"),
            '\t' => plain.push_str("\\t"),
            _ if letter.is_control()
                || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') =>
            {
                let _ = write!(plain, "\\u{:04x}", u32::from(letter));
            }
            _ => plain.push(letter),
        }
    }
    plain
}

/// Such as `1 event` and `3,288 events`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Keeps a bar moving while nothing advances it, and clears it when it is dropped.
pub(super) fn ticking(bar: ProgressBar) -> ProgressBar {
    let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

#[cfg(test)]
mod tests {
    use super::escaped;

    #[test]
    fn only_what_a_terminal_obeys_is_escaped() {
        assert_eq!(escaped("é泵\\ \u{1b}[2J\u{9b}\r\n\u{202e}"), r"é泵\ \u001b[2J\u009b\u000d\n\u202e");
    }
}
