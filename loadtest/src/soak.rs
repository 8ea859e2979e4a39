//! A long load with bodies made on the fly, to see whether throughput, latency, memory and backlog stay level.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::json;

use crate::bench::contender::{Contender, Running};
use crate::{Launch, Load, Pace, Trucks, Workload};

const DURATION_DEFAULT: Duration = Duration::from_secs(300);
const JSON_VERSION: u32 = 1;

#[derive(Args)]
#[command(mut_arg("duration", |duration| duration.help("Send nothing new after this long [default: 5m]")))]
pub struct Soak {
    /// How often a line is printed
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Add the result to this file, as one line of JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Serialize)]
struct Interval {
    seconds: f64,
    events_per_second: u64,
    p99_ms: f64,
    rss_mb: u64,
    /// Over all partitions.
    unmerged_runs: u64,
    /// Log records that are not yet stored.
    lag: u64,
}

impl Soak {
    pub async fn run(&self, launch: Launch) -> Result<()> {
        ensure!(!self.interval.is_zero(), "--interval must be more than 0");
        let open = |path: &PathBuf| {
            File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let file = self.json.as_ref().map(open).transpose()?;
        let running = Contender::Penstock(launch).start().await?;
        running.process().explain(self.soak(&running, file).await)?;
        running.clean_up().await
    }

    async fn soak(&self, running: &Running, file: Option<File>) -> Result<()> {
        let duration = self.pace.duration.unwrap_or(DURATION_DEFAULT);
        let pace = Pace { duration: Some(duration), ..self.pace };
        let load = Load::start(slice::from_ref(&running.client), &Trucks::endless(self.workload), pace);
        let intervals = self.watch(running, &load, duration).await?;
        let report = load.finish().await?;
        println!("{report}");
        report.ensure_all_acknowledged()?;
        let events = report.ledger.acknowledged_count();
        running.wait_for_count(events).await?;
        println!("count     gives all {} events", HumanCount(events));
        let Some(mut file) = file else { return Ok(()) };
        let result = json!({
            "version": JSON_VERSION,
            "ended_at": format!("{:.0}", jiff::Timestamp::now()),
            "workload": self.workload,
            "pace": self.pace,
            "events": events,
            "events_per_second": events as f64 / report.elapsed.as_secs_f64(),
            "resends": report.resends,
            "latency": report.latency,
            "peak_rss_mb": running.process().peak_rss_bytes()? / 1_000_000,
            "intervals": intervals,
        });
        Ok(file.write_all(format!("{result}\n").as_bytes())?)
    }

    async fn watch(&self, running: &Running, load: &Load, duration: Duration) -> Result<Vec<Interval>> {
        println!("seconds     events/s     p99 ms   memory MB   unmerged runs        lag");
        let (started, mut intervals, mut before) = (Instant::now(), Vec::new(), (0.0, 0));
        let mut due = self.interval;
        while due <= duration && !load.has_ended() {
            tokio::time::sleep_until((started + due).into()).await;
            let (seconds, events) = (started.elapsed().as_secs_f64(), load.acknowledged());
            let events_per_second = ((events - before.1) as f64 / (seconds - before.0)) as u64;
            let (p99_ms, rss_mb) =
                (load.take_recent_latency().await.p99_ms, running.process().rss_bytes()? / 1_000_000);
            let status = running.client.status().await?;
            let (lag, unmerged_runs) =
                (status.lag, status.partitions.iter().map(|partition| partition.unmerged_runs).sum());
            let rate = HumanCount(events_per_second).to_string();
            println!("{seconds:7.0} {rate:>12} {p99_ms:10.1} {rss_mb:11} {unmerged_runs:15} {lag:10}");
            intervals.push(Interval { seconds, events_per_second, p99_ms, rss_mb, unmerged_runs, lag });
            (before, due) = ((seconds, events), due + self.interval);
        }
        Ok(intervals)
    }
}
