//! HTTP with no client library, for loads in which the client's cost or its pool would hide the server's.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::body::Body;
use crate::client::Client;
use crate::load::{Pace, RESEND_PAUSE};
use crate::report::{Latency, Ledger, Report};

const REPLY_BYTES_MAX: usize = 1 << 20;

/// Raises the limit on open files as far as it goes, for this process and those that it starts.
pub fn allow_many_connections() -> Result<()> {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    Ok(setrlimit(Resource::Nofile, files)?)
}

/// For many connections in one task. Tokio lets a task do 128 operations a turn and wakes the rest in
/// reverse, which starves those in the middle and would show as the server's latency.
pub fn fairly<F: Future>(connections: F) -> impl Future<Output = F::Output> {
    tokio::task::coop::unconstrained(connections)
}

/// `head` is a [`Client::write_head`].
pub fn fill_request(request: &mut Vec<u8>, head: &str, body: &[u8]) {
    request.clear();
    for part in [head.as_bytes(), itoa::Buffer::new().format(body.len()).as_bytes(), b"\r\n\r\n", body] {
        request.extend_from_slice(part);
    }
}

/// True if the request was acknowledged, and false if it is to be sent again. The caller sets the deadline.
pub async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &[u8],
    reply: &mut Vec<u8>,
) -> Result<bool> {
    stream.write_all(request).await?;
    stream.flush().await?;
    reply.clear();
    while !is_whole(reply) {
        ensure!(reply.len() < REPLY_BYTES_MAX, "a reply is over {REPLY_BYTES_MAX} bytes");
        if stream.read_buf(reply).await? == 0 {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof))
                .context("the server hung up");
        }
    }
    match reply.get(9..12) {
        Some([b'2', ..]) => Ok(true),
        Some(b"429" | b"503") => Ok(false),
        _ => bail!("a write was refused: {:.500}", String::from_utf8_lossy(reply)),
    }
}

fn is_whole(reply: &[u8]) -> bool {
    let Some(head_bytes) = memchr::memmem::find(reply, b"\r\n\r\n") else { return false };
    if reply.starts_with(b"HTTP/1.1 204") {
        return true;
    }
    let head = String::from_utf8_lossy(&reply[..head_bytes]).to_lowercase();
    match head.lines().find_map(|line| line.strip_prefix("content-length:")?.trim().parse::<usize>().ok()) {
        Some(body_bytes) => reply.len() - head_bytes - 4 >= body_bytes,
        None => !head.contains("chunked") || reply.ends_with(b"0\r\n\r\n"),
    }
}

/// Sends consecutive `bodies` as fast as they are answered, until they or `pace.duration` run out.
pub async fn replay(client: &Client, bodies: &[Body], pace: Pace) -> Result<Report> {
    let duration = pace.duration.unwrap_or(Duration::from_secs(3600));
    let (head, started) = (client.write_head(), Instant::now());
    let (sent, resends, micros) = (Cell::new(0), Cell::new(0), RefCell::new(Histogram::<u64>::new(3)?));
    let connection = async |_| {
        let mut stream = TcpStream::connect(client.address()).await?;
        stream.set_nodelay(true)?;
        let (mut request, mut reply, mut due) = (Vec::new(), Vec::with_capacity(1024), Instant::now());
        while let Some(body) = bodies.get(sent.get()).filter(|_| due - started < duration) {
            sent.set(sent.get() + 1);
            fill_request(&mut request, &head, &body.bytes);
            while !exchange(&mut stream, &request, &mut reply).await? {
                resends.set(resends.get() + 1);
                sleep(RESEND_PAUSE).await;
            }
            let now = Instant::now();
            micros.borrow_mut().record((now - due).as_micros() as u64)?;
            due = now;
        }
        anyhow::Ok(())
    };
    // One deadline for all, since a timer for each request is part of the cost to avoid.
    let all = timeout(duration + pace.patience, fairly(try_join_all((0..pace.connections).map(connection))));
    all.await.context("a request was never acknowledged")??;

    let (sent, micros) = (&bodies[..sent.get()], micros.into_inner());
    let events = sent.first().zip(sent.last()).map(|(first, last)| first.events.start..last.events.end);
    Ok(Report {
        ledger: Ledger { sent: events.unwrap_or_default(), unacknowledged: Vec::new() },
        elapsed: started.elapsed(),
        requests: micros.len(),
        resends: resends.get(),
        latency: Latency::of(&micros),
        failure: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_whole_only_with_its_last_byte() {
        for reply in [
            "HTTP/1.1 204 No Content\r\nDate: now\r\n\r\n",
            "HTTP/1.1 503 Busy\r\nContent-Length: 4\r\n\r\nbusy",
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        ] {
            let whole_at: Vec<_> =
                (0..=reply.len()).filter(|&end| is_whole(&reply.as_bytes()[..end])).collect();
            assert_eq!(whole_at, [reply.len()], "{reply}");
        }
    }
}
