//! Fault scenarios on real processes. `penstock-loadtest chaos` and the cluster tests run the same ones.

mod blob;
mod deployment;
mod links;
mod outages;
mod proxy;
mod rolling;
mod trial;
mod workers;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

pub use self::deployment::Deployment;
pub use self::proxy::{Proxy, Quality};
use crate::crash::{Crashes, crash};
use crate::load::Pace;
use crate::server::Launch;
use crate::trucks::{Workload, at_least_one};
use crate::verify::Verdict;

/// Only ends a scenario that hangs. A server's restart on a busy machine fits in it.
pub const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Kill one embedded server again and again
    Crashes,
    /// Add, stop, kill, freeze and thaw workers
    Workers,
    /// Stop and start the processes of each role in turn
    RollingRestart,
    /// Kill Kafka and start it again
    KafkaOutage,
    /// Kill Cassandra and start it again
    CassandraOutage,
    /// Reach every backend through a proxy that delays, stalls and cuts connections
    BadLinks,
    /// Send a large blob and fetch it back
    Blob,
    /// Kill one of three brokers for good; needs PENSTOCK_BROKERS=3
    BrokerLoss,
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

#[derive(Clone, Debug, Parser)]
pub struct Chaos {
    /// The script that runs the local servers
    #[arg(long, value_name = "FILE", default_value = "deploy/local-cluster.sh")]
    pub cluster_script: PathBuf,
    /// Events a second
    #[arg(long, default_value_t = 20_000, value_parser = at_least_one)]
    pub rate: u64,
    /// Picks the trucks, the moments of the kills and the faults of the links
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Kills in `crashes`
    #[arg(long, default_value_t = 20, value_parser = at_least_one)]
    pub rounds: u64,
    /// The size of the blob
    #[arg(long, default_value_t = 500, value_parser = at_least_one)]
    pub blob_mb: u64,
}

impl Default for Chaos {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

/// A scenario's figures. One in which anything was lost or doubled is an error instead.
#[derive(Debug, Default)]
pub struct Outcome {
    pub verdict: Option<Verdict>,
    pub timings: Vec<Timing>,
    pub notes: Vec<String>,
}

#[derive(Debug)]
pub struct Timing {
    pub what: &'static str,
    pub took: Duration,
    pub target: Option<Duration>,
}

impl Timing {
    fn is_late(&self) -> bool {
        self.target.is_some_and(|target| self.took > target)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.verdict.iter().try_for_each(|verdict| writeln!(f, "{verdict}"))?;
        for timing in &self.timings {
            write!(f, "time      {:.2} s {}", timing.took.as_secs_f64(), timing.what)?;
            match timing.target {
                Some(target) if timing.is_late() => writeln!(f, ": OVER the target of {target:?}")?,
                Some(target) => writeln!(f, " (target {target:?})")?,
                None => writeln!(f)?,
            }
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note      {note}"))
    }
}

impl Chaos {
    /// Runs it in an environment of its own. A time over its target is reported, and is no error.
    pub async fn run(&self, launch: &Launch, scenario: Scenario) -> Result<Outcome> {
        let deployment = || Deployment::new(launch, &self.cluster_script);
        match scenario {
            Scenario::Crashes => self.crashes(launch).await,
            Scenario::Workers => workers::churn(self, &deployment()?).await,
            Scenario::RollingRestart => rolling::restart(self, &deployment()?).await,
            Scenario::KafkaOutage => outages::of_kafka(self, &deployment()?).await,
            Scenario::CassandraOutage => outages::of_cassandra(self, &deployment()?).await,
            Scenario::BadLinks => links::degrade(self, &deployment()?).await,
            Scenario::Blob => blob::round_trip(self, &deployment()?).await,
            Scenario::BrokerLoss => outages::of_one_broker(self, &deployment()?).await,
        }
    }

    /// Goes on after a failure, and fails at the end if any scenario did or was late.
    pub async fn run_and_print(&self, launch: &Launch, named: &[Scenario]) -> Result<()> {
        let is_wanted = |scenario: &&Scenario| match named {
            [] => **scenario != Scenario::BrokerLoss,
            _ => named.contains(scenario),
        };
        let mut failed = Vec::new();
        for &scenario in Scenario::value_variants().iter().filter(is_wanted) {
            println!("{scenario}");
            let outcome = self.run(launch, scenario).await;
            match &outcome {
                Ok(outcome) => println!("{outcome}"),
                Err(error) => println!("FAILED    {error:#}\n"),
            }
            if !outcome.is_ok_and(|outcome| !outcome.timings.iter().any(Timing::is_late)) {
                failed.push(scenario.to_string());
            }
        }
        ensure!(failed.is_empty(), "these failed or missed a target: {}", failed.join(", "));
        Ok(())
    }

    fn workload(&self) -> Workload {
        // At least four requests a second, so that a low rate still leaves some in flight at every fault.
        Workload {
            seed: self.seed,
            events_per_request: (self.rate / 4).clamp(1, 1000),
            ..Workload::default()
        }
    }

    fn pace(&self) -> Pace {
        Pace { rate: Some(self.rate), patience: PATIENCE, ..Pace::default() }
    }

    async fn crashes(&self, launch: &Launch) -> Result<Outcome> {
        let crashes = Crashes { rounds: self.rounds, workload: self.workload(), pace: self.pace() };
        let report = crash(launch, crashes).await?;
        report.ensure_passed()?;
        let note =
            format!("{} kills, among {} flushes and {} merges", report.kills, report.flushes, report.merges);
        Ok(Outcome { verdict: Some(report.verdict), notes: vec![note], ..Outcome::default() })
    }
}
