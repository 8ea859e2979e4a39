//! A store that cannot keep up. Both phases run for the same time on a fresh server, so both include merges.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use indicatif::HumanCount;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Targets, ensure_kept, ledger_of, resident_mb};
use crate::client::successful;
use crate::{Launch, Load, Method, Pace, Server, Trucks, Workload};

const STORED: &str = "penstock_worker_events_stored_total";
const PACED: &str = "penstock_ingest_requests_paced_total";
const SAMPLES: usize = 30;
const THROUGHPUT_SHARE_MIN: f64 = 0.85;
/// How far the last third's highest memory may be above the middle third's.
const GROWTH_MAX: f64 = 1.2;

#[derive(Args)]
pub struct SlowStore {
    /// Of each phase
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// What the store takes; the default is about 100,000 events a second, merges included
    #[arg(long, default_value_t = 680_000)]
    bytes_per_second: u64,
    /// Unstored events kept up in the unpressed phase: more than the tails hold, and too few to cause pacing
    #[arg(long, default_value_t = 1_500_000)]
    backlog: u64,
    /// The server's memory budget
    #[arg(long, default_value_t = 400)]
    memory_mb: u64,
}

impl SlowStore {
    pub(super) async fn run(&self, launch: Launch, targets: &mut Targets) -> Result<()> {
        let launch = launch
            .env("SLOW_STORE_BYTES_PER_SECOND", self.bytes_per_second.to_string())
            .args(["--memory-bytes", &format!("{}MB", self.memory_mb)]);
        let server = launch.start().await?;
        let unpressed = server.explain(self.keep_busy(&server).await)?;
        drop(server);
        let server = launch.start().await?;
        server.explain(self.press(&server, unpressed, targets).await)
    }

    /// Gives the events stored a second.
    async fn keep_busy(&self, server: &Server) -> Result<f64> {
        let (client, trucks) =
            (server.admin().create_tenant("trucks").await?, Trucks::endless(Workload::default()));
        let (end, mut bodies, mut sent) =
            (Instant::now() + self.duration, trucks.bodies(0..trucks.events()), 0);
        while Instant::now() < end {
            let goal = server.counter(STORED).await? + self.backlog;
            while sent < goal
                && Instant::now() < end
                && let Some(body) = bodies.next()
            {
                sent = body.events.end;
                successful(client.request(Method::POST, body.format.route()).body(body.bytes).send().await?)
                    .await?;
            }
            sleep(Duration::from_millis(100)).await;
        }
        let rate = server.counter(STORED).await? as f64 / self.duration.as_secs_f64();
        println!(
            "unpressed {} events stored a second, {} requests paced",
            HumanCount(rate as u64),
            server.counter(PACED).await?
        );
        ensure_kept(&client, &trucks, &ledger_of(sent)).await.map(|()| rate)
    }

    async fn press(&self, server: &Server, unpressed: f64, targets: &mut Targets) -> Result<()> {
        let (client, trucks) =
            (server.admin().create_tenant("trucks").await?, Trucks::endless(Workload::default()));
        let offered = (3.0 * unpressed) as u64 + 1;
        let pace =
            Pace { connections: 64, rate: Some(offered), duration: Some(self.duration), ..Pace::default() };
        let (load, began) = (Load::start(slice::from_ref(&client), &trucks, pace), Instant::now());
        println!(
            "offering  {} events a second\n seconds  acknowledged        stored     MB",
            HumanCount(offered)
        );
        let (mut stored, mut memory) = (0, Vec::new());
        for sample in 1..=SAMPLES {
            sleep_until(began + self.duration.mul_f64(sample as f64 / SAMPLES as f64)).await;
            stored = server.counter(STORED).await?;
            let megabytes = resident_mb(server)?;
            println!("{:8} {:13} {stored:13} {megabytes:6}", began.elapsed().as_secs(), load.acknowledged());
            memory.push(megabytes);
        }
        let (pressed, peak_mb) =
            (stored as f64 / self.duration.as_secs_f64(), server.peak_rss_bytes()? / 1_000_000);
        let (report, paced) = (load.finish().await?, server.counter(PACED).await?);
        let percent = 100.0 * pressed / unpressed;
        println!(
            "{report}\npressed   {} events stored a second, {percent:.0}% of unpressed",
            HumanCount(pressed as u64)
        );
        let setbacks = server.counter("penstock_backend_setbacks_total").await?;
        println!("server    {paced} requests paced, {setbacks} backend calls set back, at most {peak_mb} MB");
        let highest = |third: usize| {
            memory.iter().skip(third * SAMPLES / 3).take(SAMPLES / 3).max().map_or(0.0, |&mb| mb as f64)
        };
        targets.check(pressed >= THROUGHPUT_SHARE_MIN * unpressed, "85% of the unpressed throughput");
        targets.check(peak_mb <= self.memory_mb, "memory within the budget");
        targets.check(highest(2) <= GROWTH_MAX * highest(1), "memory flat");
        targets.check(paced + report.resends > 0, "the senders were slowed or refused");
        report.ensure_all_acknowledged()?;
        ensure_kept(&client, &trucks, &report.ledger).await
    }
}
