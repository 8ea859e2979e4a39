//! Two processes of each role under load, stopped and started one at a time in the order of an upgrade.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::trial::{BUSY_WORKER, Trial, explain};
use super::workers::settle;
use super::{Chaos, Deployment, Outcome};
use crate::server::Server;

const WORKERS: [&str; 2] = ["a", "b"];

pub(super) async fn restart(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let [a, b] = WORKERS.map(|name| deployment.launch("worker").args(BUSY_WORKER).args(["--instance", name]));
    // Alone, since the first process makes the environment.
    let first = deployment.start("query").await?;
    let (second, a, b, east, west) = tokio::try_join!(
        deployment.start("query"),
        a.start(),
        b.start(),
        deployment.start("ingest"),
        deployment.start("ingest")
    )?;
    let (mut query, mut workers, mut ingest) = ([first, second], [a, b], [east, west]);

    let outcome = async {
        let mut trial = Trial::begin(chaos, &ingest.each_ref(), &query[0]).await?;
        settle(&trial, &WORKERS).await?;
        for (at, other) in [(0, 1), (1, 0)] {
            stop(&mut trial, &query[at], "for a query process to stop").await?;
            query[other].admin().count().await?;
            query[at].restart().await?;
        }
        for (at, other) in [(0, 1), (1, 0)] {
            stop(&mut trial, &workers[at], "for a worker to stop").await?;
            settle(&trial, &[WORKERS[other]]).await?;
            workers[at].restart().await?;
            settle(&trial, &WORKERS).await?;
        }
        for process in &mut ingest {
            stop(&mut trial, process, "for an ingest process to stop").await?;
            process.restart().await?;
        }
        trial.acknowledge_seconds(1).await?;
        trial.finish(&workers.each_ref()).await
    }
    .await;
    explain(&query.iter().chain(&workers).chain(&ingest).collect::<Vec<_>>(), outcome)
}

/// Returns once writes have been acknowledged without it.
async fn stop(trial: &mut Trial, process: &Server, what: &'static str) -> Result<()> {
    let began = Instant::now();
    let status = process.terminate().await?;
    ensure!(status.success(), "process {} was asked to stop, and ended with {status}", process.id());
    trial.time(what, began, Some(10));
    trial.acknowledge_seconds(1).await
}
