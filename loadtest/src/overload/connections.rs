//! A fleet in which each device keeps its own connection, and some never finish a request.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use futures::future::{join_all, try_join_all};
use hdrhistogram::Histogram;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{P99_MS_MAX, Targets, ensure_kept, ledger_of, print_peak};
use crate::{Latency, Server, Trucks, Workload, raw};

const ANSWER_MAX: Duration = Duration::from_secs(10);
const DRIBBLE_PAUSE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Connections {
    /// Connections in all
    #[arg(long, default_value_t = 10_000)]
    open: u32,
    /// Those that send a byte a second: half of them in their headers, half in their bodies
    #[arg(long, default_value_t = 1000)]
    dribbling: u32,
    /// How often each of the others sends an event
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    every: Duration,
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
    duration: Duration,
}

impl Connections {
    pub(super) async fn run(&self, server: &Server, targets: &mut Targets) -> Result<()> {
        ensure!(self.dribbling < self.open, "--dribbling must be less than --open");
        ensure!(self.duration >= 2 * self.every, "--duration must be twice --every or more");
        raw::allow_many_connections()?;

        let token = server.admin().create_token("default", &["read", "write", "manage"]).await?.token;
        let (address, served) = (server.url().trim_start_matches("http://"), self.open - self.dribbling);
        let head = format!("POST /write HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n");
        let trucks = Trucks::endless(Workload {
            devices: served.into(),
            events_per_request: 1,
            ..Workload::default()
        });
        let bodies = RefCell::new(trucks.bodies(0..trucks.events()));
        let (micros, began) = (RefCell::new(Histogram::<u64>::new(3)?), Instant::now());
        let end = began + self.duration;

        let device = async |number: u32| {
            let mut due = began + self.every * number / served;
            sleep_until(due).await;
            let mut stream = TcpStream::connect(address).await.context("cannot connect; see `ulimit -Hn`")?;
            while due < end {
                let body = bodies.borrow_mut().next().context("the events ran out")?.bytes;
                let request =
                    [format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), &body].concat();
                timeout(ANSWER_MAX, write(&mut stream, &request))
                    .await
                    .context("a device got no answer")??;
                micros.borrow_mut().record(due.elapsed().as_micros() as u64)?;
                due += self.every;
                sleep_until(due.min(end)).await;
            }
            anyhow::Ok(())
        };
        let dribbler = async |number: u32| {
            let start =
                format!("{head}{}", ["X-Slow: ", "Content-Length: 100000\r\n\r\n"][number as usize % 2]);
            sleep(self.every * number / self.dribbling).await;
            let mut cuts = 0;
            while dribble(address, &start, end).await.is_err() && Instant::now() < end {
                cuts += 1;
            }
            cuts
        };
        let most_open = async {
            let mut most = 0;
            while Instant::now() < end {
                most = most.max(server.counter("penstock_http_connections").await?);
                sleep(self.duration / 20).await;
            }
            anyhow::Ok(most)
        };
        let dribblers = async { Ok(join_all((0..self.dribbling).map(dribbler)).await) };
        let outcome = tokio::try_join!(try_join_all((0..served).map(device)), dribblers, most_open);
        let (_, cuts, most_open) = server.explain(outcome)?;

        let micros = micros.into_inner();
        let Latency { p50_ms, p99_ms, max_ms, .. } = Latency::of(&micros);
        println!(
            "open      {most_open} connections at most; dribblers were cut off {} times",
            cuts.iter().sum::<u32>()
        );
        println!(
            "served    {} requests, none refused: p50 {p50_ms:.1}, p99 {p99_ms:.1}, max {max_ms:.1} ms",
            micros.len()
        );
        print_peak(server)?;
        targets.check(most_open >= self.open.into(), "all were open at once");
        targets.check(p99_ms < P99_MS_MAX, "p99 under 100 ms");
        ensure_kept(&server.admin().with_token(&token), &trucks, &ledger_of(micros.len())).await
    }
}

/// Not through a client library, whose pool would share a few connections among all devices.
async fn write(stream: &mut TcpStream, request: &[u8]) -> Result<()> {
    let mut reply = Vec::with_capacity(256);
    let is_acknowledged = raw::exchange(stream, request, &mut reply).await?;
    ensure!(is_acknowledged, "a device was refused: {}", String::from_utf8_lossy(&reply));
    Ok(())
}

/// Fails when it is cut off.
async fn dribble(address: &str, start: &str, end: Instant) -> Result<()> {
    sleep(DRIBBLE_PAUSE / 10).await;
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(start.as_bytes()).await?;
    while Instant::now() < end {
        stream.write_all(b"a").await?;
        sleep(DRIBBLE_PAUSE).await;
    }
    Ok(())
}
