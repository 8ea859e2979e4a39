//! A quiet namespace beside a loud one.

use std::slice;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::{P99_MS_MAX, Targets, ensure_kept, print_peak};
use crate::{Load, Pace, Server, Trucks, Workload};

#[derive(Args)]
pub struct Neighbour {
    /// Of the flood
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// The flood's requests in flight at once
    #[arg(long, default_value_t = 256)]
    connections: u64,
    /// The flood's events a second [default: as fast as answered]
    #[arg(long)]
    rate: Option<u64>,
    /// Exports at once, each of all that the flood wrote
    #[arg(long, default_value_t = 4)]
    exports: usize,
    #[command(flatten)]
    flood: Workload,
}

impl Neighbour {
    pub(super) async fn run(&self, server: &Server, targets: &mut Targets) -> Result<()> {
        let (loud, trucks) = (server.admin().create_tenant("loud").await?, Trucks::endless(self.flood));
        let pace = Pace {
            connections: self.connections,
            rate: self.rate,
            duration: Some(self.duration),
            ..Pace::default()
        };
        let flood = async { Load::start(slice::from_ref(&loud), &trucks, pace).finish().await };
        let report = beside_quiet(server, "flood", flood, targets).await?;
        println!("\nthe flood itself\n{report}");
        loud.flush().await?;

        let export = async |_| {
            let mut response = loud.get("/v1/events?format=ndjson", &[]).await?;
            while response.chunk().await?.is_some() {}
            anyhow::Ok(())
        };
        beside_quiet(server, "export", try_join_all((0..self.exports).map(export)), targets).await?;
        println!("\nthe loud namespace");
        ensure_kept(&loud, &trucks, &report.ledger).await
    }
}

/// Sends 100 small requests a second to a new namespace for as long as `noise` lasts.
async fn beside_quiet<T>(
    server: &Server,
    name: &str,
    noise: impl Future<Output = Result<T>>,
    targets: &mut Targets,
) -> Result<T> {
    let quiet = server.admin().create_tenant(&format!("beside-{name}")).await?;
    let trucks = Trucks::endless(Workload { devices: 100, events_per_request: 10, ..Workload::default() });
    let (sender, stop) = (quiet.at(server.url())?, CancellationToken::new());
    let stop_on_drop = stop.clone().drop_guard();
    // On its own thread and connections, so that making the noise does not count as its latency.
    let sending = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let load = Load::start(
                &[sender],
                &trucks,
                Pace { connections: 16, rate: Some(1000), ..Pace::default() },
            );
            stop.cancelled().await;
            load.stop().await
        })
    });
    let outcome = server.explain(noise.await)?;
    drop(stop_on_drop);
    let report = sending.await??;
    println!("\nthe quiet namespace, beside the {name}\n{report}");
    print_peak(server)?;
    targets.check(report.resends == 0 && report.failure.is_none(), "no refusals");
    targets.check(report.requests > 0 && report.latency.p99_ms < P99_MS_MAX, "p99 under 100 ms");
    ensure_kept(&quiet, &trucks, &report.ledger).await.map(|()| outcome)
}
