//! The worker role: leases partitions, gathers their records into tails, flushes those as runs, and merges them.

mod blob_sweep;
mod janitor;
mod metrics;
mod parked;
mod partition;
mod resume;
mod rules;
mod stall;
mod strain;
mod supervisor;
mod tail_pool;
mod trimmer;
mod upkeep;

use std::sync::Arc;
use std::time::Duration;

use penstock_api::Node;
use penstock_backend::{Leases, Reader, Result};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::tail_pool::TailPool;

#[derive(Clone, Debug)]
pub struct Settings {
    /// A tail is flushed at this age, if not sooner for its size.
    pub flush_age: Duration,
    /// For all tails together.
    pub tail_bytes: usize,
    pub merge_runs: usize,
    /// How long stored records stay in the log, in case a head goes back in time.
    pub trim_delay: Duration,
    /// How long replaced runs stay for reads in progress.
    pub run_grace: Duration,
    /// How long erased and expired events may stay stored, and the log be held back for a reader.
    pub erase_delay: Duration,
    /// How much of a partition's log a reader may hold back.
    pub hold_bytes: u64,
    /// The soft limit for a partition's unread log.
    pub unstored_bytes: u64,
    /// A worker that stores nothing for this long offers its leases to the others.
    pub stall_limit: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            flush_age: Duration::from_secs(10),
            tail_bytes: 48 << 20,
            merge_runs: 16,
            // Longer than the 10 s for which Cassandra may leave its commit log unsynced.
            trim_delay: Duration::from_secs(30),
            run_grace: Duration::from_secs(120),
            erase_delay: Duration::from_secs(12 * 3600),
            hold_bytes: 256 << 20,
            unstored_bytes: 1 << 30,
            stall_limit: Duration::from_secs(60),
        }
    }
}

impl Settings {
    /// Rewriting starts after half of `erase_delay`. Each step around it may wait this long: the look at an idle
    /// partition, the grace of the replaced rows, and the freeing of the log's files. The rest is for the work.
    fn erasure_step(&self) -> Duration {
        (self.erase_delay / 12).max(Duration::from_millis(100))
    }
}

pub struct Worker {
    node: Arc<Node>,
    settings: Settings,
    leases: Arc<dyn Leases>,
    reader: Box<dyn Reader>,
    tails: TailPool,
    /// Half the cores at most, so that merging leaves room for ingest.
    merge_slots: Semaphore,
    stall: stall::Stall,
}

impl Worker {
    pub fn new(node: Arc<Node>, leases: Arc<dyn Leases>, settings: Settings) -> Result<Arc<Self>> {
        metrics::declare();
        let cores = penstock_flow::cores();
        Ok(Arc::new(Self {
            reader: node.log.reader()?,
            tails: TailPool::new(settings.tail_bytes, &node.budget),
            merge_slots: Semaphore::new(cores.div_ceil(2)),
            stall: Default::default(),
            node,
            settings,
            leases,
        }))
    }

    /// Once `stop` is cancelled: flushes every tail, hands the leases back, and returns.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let rules = rules::supervise(&self.node, &*self.leases, &stop);
        tokio::select! {
            _ = futures::future::join(supervisor::supervise(&self, &stop), rules) => {}
            () = janitor::erase_deleted_namespaces(&self.node) => {}
            () = janitor::reclaim_log(&self.node, self.settings.erasure_step()) => {}
        }
        if let Err(error) = self.leases.leave().await {
            tracing::warn!(%error, "could not hand the leases back; they will expire");
        }
    }
}
