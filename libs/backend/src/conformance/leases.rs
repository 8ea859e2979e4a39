//! The contract of [`Leases`], as one worker sees it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::new_topic;
use crate::{Leases, Log, Offset, Topic};

/// Needs a worker that is alone in its group, and ends by leaving it.
pub async fn leases(log: &dyn Log, leases: &dyn Leases) {
    let worker = Worker { leases, first: new_topic(log, 4).await, second: new_topic(log, 2).await };
    run_cases!(
        &worker,
        [
            nothing_is_held_before_competing,
            a_lone_worker_gets_every_partition,
            a_topic_is_picked_up,
            reporting_a_checkpoint_changes_no_lease,
            a_topic_is_dropped,
            competing_for_nothing_holds_nothing,
            leaving_is_for_good,
        ]
    );
    for topic in [worker.first, worker.second] {
        log.delete_topic(topic.namespace).await.unwrap();
    }
}

struct Worker<'a> {
    leases: &'a dyn Leases,
    first: Topic,
    second: Topic,
}

impl Worker<'_> {
    async fn comes_to_hold(&self, topics: &[Topic]) {
        let expected: BTreeSet<_> = topics.iter().flat_map(|topic| topic.partitions()).collect();
        self.leases.held().wait_for(|held| *held == expected).await.unwrap();
    }

    async fn wins(&self, topics: &[Topic]) {
        self.leases.compete_for(topics);
        self.comes_to_hold(topics).await;
    }
}

async fn nothing_is_held_before_competing(worker: &Worker<'_>) {
    assert!(worker.leases.held().borrow().is_empty());
}

async fn a_lone_worker_gets_every_partition(worker: &Worker<'_>) {
    let mut watching_before = worker.leases.held();
    worker.wins(&[worker.first]).await;
    watching_before.wait_for(|held| held.len() == 4).await.unwrap();
}

async fn a_topic_is_picked_up(worker: &Worker<'_>) {
    worker.wins(&[worker.first, worker.second]).await;
}

async fn reporting_a_checkpoint_changes_no_lease(worker: &Worker<'_>) {
    worker.leases.report_checkpoint(worker.first.partition(0), Offset(0));
    worker.comes_to_hold(&[worker.first, worker.second]).await;
}

async fn a_topic_is_dropped(worker: &Worker<'_>) {
    worker.wins(&[worker.second]).await;
}

async fn competing_for_nothing_holds_nothing(worker: &Worker<'_>) {
    worker.wins(&[]).await;
}

async fn leaving_is_for_good(worker: &Worker<'_>) {
    worker.wins(&[worker.first]).await;
    let held = worker.leases.held();
    worker.leases.leave().await.unwrap();
    assert!(held.borrow().is_empty());
    worker.leases.compete_for(&[worker.second]);
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert!(held.borrow().is_empty());
}
