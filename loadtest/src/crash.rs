//! Kills a server again and again under load, then checks that it kept what it acknowledged.

use std::fmt;
use std::ops::Range;
use std::slice;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Parser;

use crate::load::{Load, Pace};
use crate::report::Report;
use crate::seeded::draw_below;
use crate::server::{Launch, Server, fresh_namespace};
use crate::trucks::{Trucks, Workload, at_least_one};
use crate::verify::{Verdict, verify};

/// Small enough that flushes, merges, trims and sweeps all happen within a server's short life.
const BUSY_SETTINGS: [(&str, &str); 6] = [
    ("--flush-age", "200ms"),
    ("--tail-bytes", "1MiB"),
    ("--merge-runs", "4"),
    ("--trim-delay", "1s"),
    ("--run-grace", "5s"),
    ("--segment-bytes", "1MiB"),
];

/// How long a server lives after its first acknowledgement: from before its first flush until after a trim.
const LIFE_MILLIS: Range<u64> = 50..2500;

#[derive(Clone, Copy, Debug, Parser)]
pub struct Crashes {
    /// Times to kill the server
    #[arg(long, default_value_t = 20, value_parser = at_least_one)]
    pub rounds: u64,
    #[command(flatten)]
    pub workload: Workload,
    #[command(flatten)]
    pub pace: Pace,
}

impl Default for Crashes {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

#[derive(Debug)]
pub struct CrashReport {
    pub kills: u64,
    /// What the killed processes had done, by their own metrics.
    pub flushes: u64,
    pub merges: u64,
    pub load: Report,
    pub verdict: Verdict,
}

impl CrashReport {
    /// Also fails if the kills were too gentle to prove anything.
    pub fn ensure_passed(&self) -> Result<()> {
        self.verdict.ensure_intact()?;
        self.load.ensure_all_acknowledged()?;
        let Self { flushes, merges, .. } = *self;
        ensure!(
            flushes > 0 && merges > 0,
            "the kills came among {flushes} flushes and {merges} merges: add rounds"
        );
        Ok(())
    }
}

impl fmt::Display for CrashReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kills, flushes, merges, load, verdict } = self;
        write!(f, "kills     {kills}, among {flushes} flushes and {merges} merges\n{load}\n{verdict}")
    }
}

/// The workload's seed also picks the moments of the kills. Flags in `launch` win over the small settings.
pub async fn crash(launch: &Launch, crashes: Crashes) -> Result<CrashReport> {
    let settings = BUSY_SETTINGS.into_iter().filter(|(flag, _)| !launch.has_flag(flag));
    let mut server = launch.clone().args(settings.flat_map(<[_; 2]>::from)).start().await?;
    let outcome = kill_under_load(&mut server, crashes).await;
    server.explain(outcome)
}

async fn kill_under_load(server: &mut Server, crashes: Crashes) -> Result<CrashReport> {
    let client = server.admin().create_tenant(&fresh_namespace()).await?;
    let trucks = Trucks::endless(crashes.workload);
    let load = Load::start(slice::from_ref(&client), &trucks, crashes.pace);
    let (mut flushes, mut merges) = (0, 0);
    for round in 0..crashes.rounds {
        load.wait_for_more(1).await?;
        let spread = LIFE_MILLIS.end - LIFE_MILLIS.start;
        let life_millis = LIFE_MILLIS.start + draw_below(crashes.workload.seed, round, spread);
        tokio::time::sleep(Duration::from_millis(life_millis)).await;
        if let Some(status) = server.exit_status()? {
            bail!("the server ended by itself in round {}, with {status}", round + 1);
        }
        // Counters start again with each process, so they are read just before its end.
        flushes += server.counter("penstock_worker_flushes_total").await?;
        merges += server.counter("penstock_worker_merges_total").await?;
        server.restart().await?;
    }
    let load = load.stop().await?;
    client.flush().await?;
    let verdict = verify(&client, &trucks, &load.ledger).await?;
    Ok(CrashReport { kills: crashes.rounds, flushes, merges, load, verdict })
}
