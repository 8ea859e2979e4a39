//! Two ingest processes and three workers under load, while workers come and go in every way.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::trial::{BUSY_WORKER, Trial, explain};
use super::{Chaos, Deployment, Outcome, PATIENCE};
use crate::server::Server;
use crate::wait::wait_for;

/// A look reads every head, so looking more often would slow what it times.
const LOOK_INTERVAL: Duration = Duration::from_millis(80);

pub(super) async fn churn(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let worker = |name| deployment.launch("worker").args(BUSY_WORKER).args(["--instance", name]);
    let query = deployment.start("query").await?;
    let [a, b, c] = ["a", "b", "c"].map(worker);
    let (east, west, a, b, c) = tokio::try_join!(
        deployment.start("ingest"),
        deployment.start("ingest"),
        a.start(),
        b.start(),
        c.start()
    )?;

    let outcome = async {
        let mut trial = Trial::begin(chaos, &[&east, &west], &query).await?;
        settle(&trial, &["a", "b", "c"]).await?;

        let d = worker("d").start().await?;
        change(&mut trial, "for an added worker to get partitions", None, &["a", "b", "c", "d"]).await?;

        let stopping = a.terminate();
        let moving =
            change(&mut trial, "for partitions to move after a clean stop", Some(3), &["b", "c", "d"]);
        let (status, ()) = tokio::try_join!(stopping, moving)?;
        ensure!(status.success(), "a worker that was asked to stop ended with {status}");

        b.kill()?;
        change(&mut trial, "for partitions to move after a kill", Some(15), &["c", "d"]).await?;

        c.freeze()?;
        change(&mut trial, "for partitions to move after a freeze", Some(15), &["d"]).await?;
        // So that it wakes with tails and heads that another worker has long since replaced.
        trial.reader.flush().await?;
        c.thaw()?;
        change(&mut trial, "for a thawed worker to get partitions", None, &["c", "d"]).await?;
        wait_until_leases_are_shared(&[&c, &d]).await?;
        trial.acknowledge_seconds(3).await?;
        d.explain(trial.finish(&[&c, &d]).await)
    };
    explain(&[&query, &east, &a, &b, &c], outcome.await)
}

/// Times the move to `owners`, and lets them work for a while, so that the next fault finds them with tails.
async fn change(trial: &mut Trial, what: &'static str, target: Option<u64>, owners: &[&str]) -> Result<()> {
    let began = Instant::now();
    settle(trial, owners).await?;
    trial.time(what, began, target);
    trial.acknowledge_seconds(3).await
}

/// Waits until the heads name these workers and no other.
pub(super) async fn settle(trial: &Trial, owners: &[&str]) -> Result<()> {
    let expected: BTreeSet<_> = owners.iter().map(|name| Some(name.to_string())).collect();
    wait_for(&format!("the owners to be {owners:?}"), PATIENCE, || async {
        if let Ok(status) = trial.reader.status().await
            && BTreeSet::from_iter(status.partitions.into_iter().map(|partition| partition.owner)) == expected
        {
            return Ok(Some(()));
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
        Ok(None)
    })
    .await
}

/// A thawed worker may take a head for a moment with a lease that it has lost, so the heads alone do not show this.
async fn wait_until_leases_are_shared(workers: &[&Server; 2]) -> Result<()> {
    wait_for("two workers to hold 8 leases each", PATIENCE, || async {
        let leases = |at: usize| workers[at].counter("penstock_worker_leases");
        Ok((tokio::try_join!(leases(0), leases(1))? == (8, 8)).then_some(()))
    })
    .await
}
