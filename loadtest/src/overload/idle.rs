//! Many namespaces in which nothing happens.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use tokio::time::sleep;

use super::{Targets, ledger_of, resident_mb};
use crate::{Server, Trucks, Workload, verify};

const MEMORY_MB_MAX: u64 = 100;
const CORE_PERCENT_MAX: f64 = 2.0;

#[derive(Args)]
pub struct Idle {
    #[arg(long, default_value_t = 1000)]
    namespaces: usize,
    /// In the one write to each namespace; more devices wake more of its 16 partitions
    #[arg(long, default_value_t = 1, value_parser = crate::trucks::at_least_one)]
    devices: u64,
    /// The wait after those writes, for flushing, merging and trimming to end
    #[arg(long, default_value = "4m", value_parser = humantime::parse_duration)]
    settle: Duration,
    /// Of each measurement
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,
}

impl Idle {
    pub(super) async fn run(&self, server: &mut Server, targets: &mut Targets) -> Result<()> {
        let mut tenants = Vec::new();
        for number in 0..self.namespaces {
            tenants.push(server.admin().create_tenant(&format!("idle-{number}")).await?);
        }
        self.measure(server, "never written to", targets).await?;

        let trucks = Trucks::new(Workload { devices: self.devices, ..Workload::default() }, self.devices)?;
        for tenant in &tenants {
            for body in trucks.bodies(0..self.devices) {
                let reply = tenant.write(body.format.route(), body.bytes).await?;
                ensure!(reply.status.is_success(), "a write was refused: {reply:?}");
            }
        }
        sleep(self.settle).await;
        self.measure(server, "each written to once", targets).await?;
        server.restart().await?;
        sleep(self.duration).await;
        self.measure(server, "after a restart", targets).await?;
        for tenant in &tenants {
            verify(tenant, &trucks, &ledger_of(self.devices)).await?.ensure_intact()?;
        }
        println!("events    {} read back: 0 lost", self.namespaces as u64 * self.devices);
        Ok(())
    }

    async fn measure(&self, server: &Server, state: &str, targets: &mut Targets) -> Result<()> {
        let before = server.cpu_seconds()?;
        sleep(self.duration).await;
        let percent = 100.0 * (server.cpu_seconds()? - before) / self.duration.as_secs_f64();
        let megabytes = resident_mb(server)?;
        println!(
            "server    {megabytes} MB and {percent:.2}% of a core with {} namespaces, {state}",
            self.namespaces
        );
        targets.check(megabytes < MEMORY_MB_MAX, "under 100 MB");
        targets.check(percent < CORE_PERCENT_MAX, "under 2% of a core");
        Ok(())
    }
}
