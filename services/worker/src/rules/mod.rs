//! Runs rules on the partitions that this worker holds, as one more reader of the log.
//!
//! A webhook is sent only once a checkpoint holds it, beside the state and the offset that it came from. So after a
//! crash it is either sent again as it was, or was never sent and is worked out again.

mod delivery;
mod evaluator;
mod ledger;
mod metrics;
mod outbox;
mod running;
mod silence;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use penstock_api::Node;
use penstock_backend::{LazyReader, Leases, PartitionId};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub(crate) use self::ledger::erase;
use self::metrics::METRICS;

const RETRY: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

struct Shared {
    node: Arc<Node>,
    reader: LazyReader,
}

/// Once `stop` is cancelled: makes a last checkpoint for each partition, and returns.
pub(crate) async fn supervise(node: &Arc<Node>, leases: &dyn Leases, stop: &CancellationToken) {
    LazyLock::force(&METRICS);
    let shared = Arc::new(Shared { node: node.clone(), reader: LazyReader::new(&node.log) });
    let (mut snapshots, mut held) = (node.catalog.changes(), leases.held());
    let mut tasks = HashMap::<PartitionId, AbortOnDropHandle<()>>::default();
    loop {
        let (snapshot, mut ours) = (snapshots.borrow_and_update().clone(), held.borrow_and_update().clone());
        ours.retain(|id| snapshot.get(id.namespace).is_some_and(|namespace| namespace.rules.is_some()));
        for (_, task) in tasks.extract_if(|id, _| !ours.contains(id)).collect::<Vec<_>>() {
            // Waited for, so that its cursor is gone before the partition can come back.
            task.abort();
            let _ = task.await;
        }
        for id in ours {
            tasks.entry(id).or_insert_with(|| {
                let namespace = snapshot.get(id.namespace).map(|namespace| namespace.name.as_str());
                let span = tracing::error_span!("rules", namespace, partition = id.number);
                AbortOnDropHandle::new(tokio::spawn(tend(shared.clone(), id, stop.clone()).instrument(span)))
            });
        }
        tokio::select! {
            () = stop.cancelled() => return drop(futures::future::join_all(tasks.into_values()).await),
            _ = snapshots.changed() => {}
            Ok(()) = held.changed() => {}
        }
    }
}

/// Starts from the stored checkpoint after each failure, and whenever the namespace's rules change.
async fn tend(shared: Arc<Shared>, partition: PartitionId, stop: CancellationToken) {
    let (mut snapshots, mut logged) = (shared.node.catalog.changes(), None::<Instant>);
    let rules_in = |snapshot: &penstock_catalog::Snapshot| snapshot.get(partition.namespace)?.rules.clone();
    while !stop.is_cancelled() {
        let rules = rules_in(&snapshots.borrow_and_update());
        let changed = async { drop(snapshots.wait_for(|snapshot| rules_in(snapshot) != rules).await) };
        let outcome = evaluator::run(&shared, partition, stop.run_until_cancelled(changed));
        if let Err(error) = Box::pin(outcome).await {
            METRICS.failures.inc();
            if logged.is_none_or(|at| at.elapsed() > LOG_INTERVAL) {
                tracing::warn!(%error, "rules will go on from their last checkpoint");
                logged = Some(Instant::now());
            }
            stop.run_until_cancelled(sleep(RETRY)).await;
        }
    }
}
