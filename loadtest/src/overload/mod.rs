//! Scenarios that press a server. Each prints its figures, checks its own target, and verifies that nothing was lost.

mod connections;
mod idle;
mod neighbour;
mod slow_store;

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::process::read_proc_bytes;
use crate::{Client, Launch, Ledger, Server, Trucks, verify};

/// What a sender that does no harm may be made to wait.
const P99_MS_MAX: f64 = 100.0;

#[derive(Subcommand)]
pub enum Scenario {
    /// Offer three times what the store takes; --binary must be the example `slow_store`
    SlowStore(slow_store::SlowStore),
    /// One namespace floods, then exports all it has, beside a quiet one
    Neighbour(neighbour::Neighbour),
    /// Hold many connections open, some of them dribbling
    Connections(connections::Connections),
    /// Measure what idle namespaces cost
    Idle(idle::Idle),
}

impl Scenario {
    pub async fn run(&self, launch: Launch) -> Result<()> {
        let mut targets = Targets::default();
        match self {
            Self::SlowStore(scenario) => scenario.run(launch, &mut targets).await?,
            Self::Neighbour(scenario) => scenario.run(&launch.start().await?, &mut targets).await?,
            Self::Connections(scenario) => scenario.run(&launch.start().await?, &mut targets).await?,
            Self::Idle(scenario) => scenario.run(&mut launch.start().await?, &mut targets).await?,
        }
        ensure!(targets.missed == 0, "{} of the targets were missed", targets.missed);
        Ok(())
    }
}

/// A miss fails the scenario only at its end, so that every figure is printed.
#[derive(Default)]
struct Targets {
    missed: usize,
}

impl Targets {
    fn check(&mut self, is_met: bool, target: &str) {
        println!("{:<9} {target}", if is_met { "met" } else { "MISSED" });
        self.missed += usize::from(!is_met);
    }
}

async fn ensure_kept(client: &Client, trucks: &Trucks, ledger: &Ledger) -> Result<()> {
    client.flush().await?;
    let verdict = verify(client, trucks, ledger).await?;
    println!("{verdict}");
    verdict.ensure_intact()
}

/// For events that were sent in order, and all acknowledged.
fn ledger_of(events: u64) -> Ledger {
    Ledger { sent: 0..events, unacknowledged: Vec::new() }
}

fn resident_mb(server: &Server) -> Result<u64> {
    Ok(read_proc_bytes(&format!("/proc/{}/status", server.id()), "VmRSS:")? / 1_000_000)
}

fn print_peak(server: &Server) -> Result<()> {
    println!("server    at most {} MB so far", server.peak_rss_bytes()? / 1_000_000);
    Ok(())
}
