//! Follows the leases. An idle partition is one parked future here; one with work gets a task.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use penstock_backend::{BackendError, Offset, PartitionId};
use penstock_runs::{Result, RunError};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::metrics::{Halted, METRICS};
use crate::{Worker, partition, upkeep};

/// Long enough for the group to give the partitions to other workers.
const STAND_ASIDE: Duration = Duration::from_secs(5);
/// Unreadable data needs an operator, so trying more often would only fill the log.
pub(crate) const HALT: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
struct Handle {
    revoked: CancellationToken,
    wake: Arc<Notify>,
}

pub(crate) async fn supervise(worker: &Arc<Worker>, stop: &CancellationToken) {
    let (mut snapshots, mut held) = (worker.node.catalog.changes(), worker.leases.held());
    let (mut handles, mut tending) = (HashMap::<PartitionId, Handle>::default(), FuturesUnordered::new());
    let every = |period| {
        let mut interval = tokio::time::interval(period);
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        interval
    };
    // For events past their retention in partitions that nothing writes to.
    let mut expiry_look = every(worker.settings.erasure_step());
    let (mut stall_look, mut aside_until) = (every(STAND_ASIDE), Instant::now());
    let mut competing = None;
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let wanted = snapshot.namespaces().filter(|_| Instant::now() >= aside_until);
        let topics: Vec<_> = wanted.map(|namespace| namespace.topic()).collect();
        if competing.as_ref() != Some(&topics) {
            worker.leases.compete_for(competing.insert(topics));
        }
        let mut ours = held.borrow_and_update().clone();
        ours.retain(|partition| snapshot.get(partition.namespace).is_some());
        METRICS.leases.set(ours.len() as i64);
        handles
            .iter()
            .filter(|(partition, _)| !ours.contains(partition))
            .for_each(|(_, handle)| handle.revoked.cancel());
        let has_retention = |partition: &PartitionId| {
            snapshot.get(partition.namespace).is_some_and(|namespace| namespace.settings.retention.is_some())
        };
        for partition in ours {
            handles.entry(partition).or_insert_with(|| {
                METRICS.lease_moves.inc();
                let handle = Handle::default();
                tending.push(tend(worker, partition, handle.clone(), stop));
                if has_retention(&partition) {
                    handle.wake.notify_one();
                }
                handle
            });
        }
        // Only some events call for comparing the leases again, which takes a pass over all partitions.
        loop {
            tokio::select! {
                () = stop.cancelled() => return tending.for_each(async |_| {}).await,
                _ = snapshots.changed() => break,
                Ok(()) = held.changed() => break,
                Some(partition) = tending.next() => {
                    METRICS.lease_moves.inc();
                    handles.remove(&partition);
                    worker.stall.note_drained(partition);
                    if held.borrow().contains(&partition) {
                        break;
                    }
                }
                _ = expiry_look.tick() => {
                    handles.iter().filter(|(partition, _)| has_retention(partition)).for_each(|(_, handle)| handle.wake.notify_one());
                }
                _ = stall_look.tick() => {
                    if worker.stall.take_if_longer(worker.settings.stall_limit) {
                        tracing::warn!("this worker is making no progress, so it offers its partitions to the others");
                        aside_until = Instant::now() + STAND_ASIDE;
                        break;
                    }
                    if competing.as_ref().is_some_and(Vec::is_empty) {
                        break;
                    }
                }
            }
        }
    }
}

/// Returns once the lease is gone or the worker has stopped, and the partition's task with it.
async fn tend(
    worker: &Arc<Worker>,
    partition: PartitionId,
    handle: Handle,
    stop: &CancellationToken,
) -> PartitionId {
    // Where the last task left off. Until there was one, any record at all shows that there may be work.
    let mut seen = Offset(0);
    while !handle.revoked.is_cancelled() && !stop.is_cancelled() {
        let some_record = async { worker.reader.cursor(partition, seen)?.next().await };
        let expiry = async {
            loop {
                handle.wake.notified().await;
                if Box::pin(upkeep::look_at_idle(worker, partition)).await.unwrap_or(true) {
                    break;
                }
            }
        };
        tokio::select! {
            () = handle.revoked.cancelled() => break,
            () = stop.cancelled() => break,
            // The task meets any error again, and backs off.
            () = expiry => {}
            _ = some_record => {}
        }
        let namespace =
            worker.node.catalog.snapshot().get(partition.namespace).map(|namespace| namespace.name.clone());
        let span = tracing::error_span!("worker", namespace, partition = partition.number);
        let (work, revoked) = (keep_trying(worker.clone(), partition, stop.clone()), handle.revoked.clone());
        let task =
            tokio::spawn(async move { revoked.run_until_cancelled(Box::pin(work)).await }.instrument(span));
        match AbortOnDropHandle::new(task).await {
            Ok(checkpoint) => seen = checkpoint.flatten().unwrap_or(seen),
            Err(error) => {
                tracing::error!(%error, %partition, "a partition's task crashed, and will start again");
                stop.run_until_cancelled(sleep(STAND_ASIDE)).await;
            }
        }
    }
    partition
}

/// Gives the checkpoint once the partition is idle again; `None` if the worker stopped first.
async fn keep_trying(worker: Arc<Worker>, partition: PartitionId, stop: CancellationToken) -> Option<Offset> {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_secs(1));
    let delays = delays.without_max_times().with_jitter();
    let (mut backoff, mut logged) = (delays.build(), None::<Instant>);
    loop {
        let started = Instant::now();
        let outcome: Result<Offset> = partition::work(&worker, partition, &stop).await;
        let error = match outcome {
            Ok(checkpoint) => return Some(checkpoint),
            Err(error) => error,
        };
        METRICS.failures.inc();
        if let RunError::Backend(BackendError::Unreadable(_)) = error {
            tracing::error!(%error, "the partition is halted; its records wait in the log");
            let _halted = Halted::count();
            stop.run_until_cancelled(sleep(HALT)).await?;
            continue;
        }
        worker.stall.note_failure(partition);
        if logged.is_none_or(|at| at.elapsed() > HALT) {
            tracing::warn!(%error, "acquiring the partition again; its records wait in the log");
            logged = Some(Instant::now());
        }
        if started.elapsed() > Duration::from_secs(1) {
            backoff = delays.build();
        }
        stop.run_until_cancelled(sleep(backoff.next().unwrap_or_default())).await?;
    }
}
