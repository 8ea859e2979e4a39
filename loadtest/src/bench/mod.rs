//! Races Penstock against peers: one after the other, each from an empty folder, with the same requests.

pub(crate) mod contender;
mod results;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;

pub use self::contender::Peer;
use self::contender::{Contender, Running};
pub use self::results::{Results, Round, Spread, Standing};
use crate::body::{Body, Format};
use crate::load::{Load, Pace};
use crate::process::{Process, read_proc_bytes};
use crate::progress;
use crate::report::Report;
use crate::server::Launch;
use crate::trucks::{Trucks, Workload, at_least_one};
use crate::wait::wait_for;

const TIMED_EVENTS_MIN: u64 = 4_000_000;
const TIMED_EVENTS_MAX: u64 = 20_000_000;
const STORED_WAIT_MAX: Duration = Duration::from_secs(600);
/// A server has settled once it uses under a tenth of a core for a second.
const SETTLED_CPU_SECONDS: f64 = 0.1;
const SETTLE_SECONDS_MAX: u32 = 60;

#[derive(Clone, Debug, Args)]
pub struct Bench {
    /// The peers to race; none if the flag is given alone
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "questdb,victoria-metrics")]
    pub peers: Vec<Peer>,
    /// The folder that loadtest/fetch-peers.sh prints
    #[arg(long, value_name = "DIR")]
    pub peers_dir: Option<PathBuf>,
    /// Events sent before the clock starts
    #[arg(long, default_value_t = 1_000_000)]
    pub warm_up: u64,
    /// Timed events [default: 20 million, or as few as 4 million if memory is short]
    #[arg(long, value_parser = at_least_one)]
    pub events: Option<u64>,
    /// Times that each server runs
    #[arg(long, default_value_t = 3, value_parser = at_least_one)]
    pub rounds: u64,
    #[command(flatten)]
    pub workload: Workload,
    #[command(flatten)]
    pub pace: Pace,
}

impl Bench {
    /// Without `penstock`, the peers race alone. `on_round` hears of each result as it comes.
    pub async fn run(&self, penstock: Option<Launch>, on_round: impl Fn(&str, &Round)) -> Result<Results> {
        let contenders = contenders(penstock, &self.peers, self.peers_dir.as_deref(), self.workload.format)?;
        let events = self.events.map_or_else(|| events_that_fit(self.workload.format), Ok)?;
        let trucks = Trucks::new(self.workload, self.warm_up + events)?;
        let warm_up = build(&trucks, 0..self.warm_up);
        let timed = build(&trucks, self.warm_up..trucks.events());

        // Taking turns spreads any drift in the machine's speed over all of them.
        let mut rounds = vec![Vec::new(); contenders.len()];
        for _ in 0..self.rounds {
            for (contender, rounds) in contenders.iter().zip(&mut rounds) {
                let running = contender.start().await.context(contender.name())?;
                let round = self.measure(&running, &warm_up, &timed).await;
                let round = running.process().explain(round).context(contender.name())?;
                running.clean_up().await?;
                on_round(contender.name(), &round);
                rounds.push(round);
            }
        }
        Ok(Results::new(self, contenders.iter().zip(rounds)))
    }

    async fn measure(&self, running: &Running, warm_up: &Arc<[Body]>, timed: &Arc<[Body]>) -> Result<Round> {
        let process = running.process();
        let warm_up_events = self.store(running, warm_up, 0).await?.ledger.acknowledged_count();
        let cpu_before = cpu_seconds_once_settled(process).await?;
        let records_before = running.log_records().await?;

        let started = Instant::now();
        let report = self.store(running, timed, warm_up_events).await?;
        let seconds = started.elapsed().as_secs_f64();

        let cpu_seconds = cpu_seconds_once_settled(process).await? - cpu_before;
        let records = running.log_records().await?.zip(records_before).map(|(after, before)| after - before);
        let events = report.ledger.acknowledged_count();
        Ok(Round {
            events,
            seconds,
            events_per_second: events as f64 / seconds,
            cpu_micros_per_event: cpu_seconds * 1e6 / events as f64,
            peak_rss_bytes: process.peak_rss_bytes()?,
            latency: report.latency,
            resends: report.resends,
            events_per_log_record: records.map(|records| events as f64 / records as f64),
        })
    }

    /// Sends `bodies`, and returns once a count gives every event.
    async fn store(&self, running: &Running, bodies: &Arc<[Body]>, stored_before: u64) -> Result<Report> {
        let report =
            Load::replay(slice::from_ref(&running.client), bodies.clone(), self.pace).finish().await?;
        report.ensure_all_acknowledged()?;
        let expected = stored_before + report.ledger.acknowledged_count();
        if expected > 0 {
            wait_for_count(running, expected).await?;
        }
        Ok(report)
    }
}

pub(crate) fn contenders(
    penstock: Option<Launch>,
    peers: &[Peer],
    folder: Option<&Path>,
    format: Format,
) -> Result<Vec<Contender>> {
    let mut contenders = Vec::from_iter(penstock.map(Contender::Penstock));
    for &peer in peers {
        ensure!(format == Format::LineProtocol, "the peers take only line protocol");
        let folder = folder.context(r#"give --peers-dir "$(loadtest/fetch-peers.sh)""#)?;
        contenders.push(Contender::peer(peer, folder)?);
    }
    ensure!(!contenders.is_empty(), "nothing to race: give --binary or --peers");
    Ok(contenders)
}

pub(crate) async fn wait_for_count(running: &Running, expected: u64) -> Result<()> {
    let counted = || async {
        let count = running.flush_and_count().await?;
        ensure!(count <= expected, "a count gives {count} events, but {expected} were sent");
        Ok((count == expected).then_some(()))
    };
    wait_for(&format!("a count of {expected}"), STORED_WAIT_MAX, counted).await
}

/// The bodies may take half of the free memory. The rest is for the server and its page cache.
fn events_that_fit(format: Format) -> Result<u64> {
    let events = read_proc_bytes("/proc/meminfo", "MemAvailable:")? / 2 / format.event_bytes();
    Ok(events.clamp(TIMED_EVENTS_MIN, TIMED_EVENTS_MAX))
}

fn build(trucks: &Trucks, events: Range<u64>) -> Arc<[Body]> {
    let bar = progress::bar("building", Some(events.end - events.start));
    trucks.bodies(events).inspect(|body| bar.inc(body.event_count())).collect()
}

/// Merging that a server puts off until after the clock stops is still its cost.
pub(crate) async fn cpu_seconds_once_settled(process: &Process) -> Result<f64> {
    let mut cpu_seconds = process.cpu_seconds()?;
    for _ in 0..SETTLE_SECONDS_MAX {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let before = std::mem::replace(&mut cpu_seconds, process.cpu_seconds()?);
        if cpu_seconds - before < SETTLED_CPU_SECONDS {
            return Ok(before);
        }
    }
    Ok(cpu_seconds)
}
