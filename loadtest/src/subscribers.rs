//! Many live streams under a steady load, one of which is never read.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use futures::future::try_join_all;
use hdrhistogram::Histogram;
use reqwest::Response;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::trucks::{DEVICE_PREFIX, at_least_one};
use crate::{Client, Latency, Launch, Load, Pace, Report, Server, Trucks, Workload, fresh_namespace};

/// What has not come this long after the last acknowledgement counts as missed.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);
const MEMORY_SAMPLES: u32 = 12;

/// One server-sent event.
#[derive(Debug, Default)]
pub struct Message {
    pub name: Option<String>,
    pub data: String,
}

/// An open `GET /v1/stream`.
pub struct LiveStream {
    response: Response,
    unread: Vec<u8>,
    taken: usize,
}

impl LiveStream {
    pub async fn open(client: &Client, query: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { response: client.get("/v1/stream", query).await?, unread: Vec::new(), taken: 0 })
    }

    /// `None` once the server has ended the stream. Dropping the call loses nothing.
    pub async fn next(&mut self) -> Result<Option<Message>> {
        loop {
            while let Some(length) = memchr::memmem::find(&self.unread[self.taken..], b"\n\n") {
                let text = std::str::from_utf8(&self.unread[self.taken..][..length])?;
                self.taken += length + 2;
                let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
                if let Some(data) = field("data: ") {
                    return Ok(Some(Message { name: field("event: "), data }));
                }
            }
            self.unread.drain(..std::mem::take(&mut self.taken));
            let Some(chunk) = self.response.chunk().await? else { return Ok(None) };
            self.unread.extend_from_slice(&chunk);
        }
    }
}

#[derive(Clone, Copy, Debug, Parser)]
pub struct Subscribers {
    /// Streams, each for a truck of its own. The first is never read
    #[arg(long, default_value_t = 1000, value_parser = at_least_one)]
    pub subscribers: u64,
    /// Events a second, over all trucks
    #[arg(long, default_value_t = 100_000, value_parser = at_least_one)]
    pub rate: u64,
    /// How long the load lasts
    #[arg(long, default_value_t = 60, value_parser = at_least_one)]
    pub seconds: u64,
    #[command(flatten)]
    pub workload: Workload,
}

pub struct SubscribersReport {
    load: Report,
    expected: u64,
    received: u64,
    /// From when an event's request was due until its subscriber had it.
    delay: Latency,
    /// At even steps through the load.
    memory_bytes: Vec<u64>,
}

#[derive(Deserialize)]
struct Event {
    device: String,
    time: String,
}

impl Subscribers {
    pub async fn run(self, launch: &Launch) -> Result<SubscribersReport> {
        ensure!((2..=self.workload.devices).contains(&self.subscribers), "--subscribers is 2 to --devices");
        // Many systems start a process with room for only 1,024 files.
        let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
        files.current = files.maximum;
        let _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);
        let server = launch.start().await?;
        server.explain(self.measure(&server).await)
    }

    async fn measure(self, server: &Server) -> Result<SubscribersReport> {
        let client = server.admin().create_tenant(&fresh_namespace()).await?;
        let trucks = Trucks::new(self.workload, self.rate * self.seconds)?;
        let mut streams = Vec::new();
        for truck in 0..self.subscribers {
            streams.push(LiveStream::open(&client, &[("device", &format!("{DEVICE_PREFIX}{truck}"))]).await?);
        }
        let _never_read = streams.remove(0);

        let (began, over) = (Instant::now(), CancellationToken::new());
        let load = Load::start(&[client], &trucks, Pace { rate: Some(self.rate), ..Pace::default() });
        let listeners = (1..)
            .zip(streams)
            .map(|(truck, stream)| tokio::spawn(self.listen(stream, truck, trucks, began, over.clone())));
        let (mut listeners, mut memory_bytes) = (Box::pin(try_join_all(listeners)), Vec::new());
        for _ in 0..MEMORY_SAMPLES {
            sleep(Duration::from_secs(self.seconds) / MEMORY_SAMPLES).await;
            memory_bytes.push(server.rss_bytes()?);
        }
        let load = load.finish().await?;
        let heard = match tokio::time::timeout(STRAGGLER_WAIT, &mut listeners).await {
            Ok(heard) => heard,
            Err(_) => {
                over.cancel();
                listeners.await
            }
        };
        let mut micros = Histogram::new(3)?;
        for delays in heard? {
            delays?.into_iter().try_for_each(|delay| micros.record(delay))?;
        }
        let expected = (1..self.subscribers).map(|truck| self.numbers(truck).count() as u64).sum();
        Ok(SubscribersReport {
            load,
            expected,
            received: micros.len(),
            delay: Latency::of(&micros),
            memory_bytes,
        })
    }

    fn numbers(self, truck: u64) -> impl Iterator<Item = u64> {
        (truck..self.rate * self.seconds).step_by(self.workload.devices as usize)
    }

    /// The delay of each event that came, in microseconds.
    async fn listen(
        self,
        mut stream: LiveStream,
        truck: u64,
        trucks: Trucks,
        began: Instant,
        over: CancellationToken,
    ) -> Result<Vec<u64>> {
        let mut awaited: std::collections::HashSet<u64> = self.numbers(truck).collect();
        let mut delays = Vec::new();
        while !awaited.is_empty()
            && let Some(message) = over.run_until_cancelled(stream.next()).await
        {
            let message = message?.context("the server ended a stream")?;
            if message.name.is_some() {
                continue;
            }
            let event: Event = serde_json::from_str(&message.data)?;
            let number = trucks.number_of(&event.device, event.time.parse()?);
            let number = number.filter(|number| awaited.remove(number));
            let number = number.with_context(|| format!("a stray or repeated event: {}", message.data))?;
            let sent_before = number - number % self.workload.events_per_request;
            let due = began + Duration::from_secs_f64(sent_before as f64 / self.rate as f64);
            delays.push(due.elapsed().as_micros() as u64);
        }
        Ok(delays)
    }
}

impl SubscribersReport {
    pub fn ensure_none_missed(&self) -> Result<()> {
        self.load.ensure_all_acknowledged()?;
        ensure!(
            self.received == self.expected,
            "subscribers missed {} events",
            self.expected - self.received
        );
        Ok(())
    }
}

impl fmt::Display for SubscribersReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Latency { p50_ms, p99_ms, max_ms, .. } = self.delay;
        let memory: Vec<_> = self.memory_bytes.iter().map(|bytes| (bytes / 1_000_000).to_string()).collect();
        writeln!(f, "{}", self.load)?;
        writeln!(f, "streams   {} events received, {} missed", self.received, self.expected - self.received)?;
        writeln!(
            f,
            "delay     p50 {p50_ms:.1}, p99 {p99_ms:.1}, max {max_ms:.1} ms, from when a request was due"
        )?;
        write!(f, "memory    {} MB, at even steps through the load", memory.join(" "))
    }
}
