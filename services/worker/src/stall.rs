//! Notices a worker that holds leases and gets nothing stored.

use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_backend::PartitionId;
use tokio::time::Instant;

/// The partitions that have failed since anything was last stored, and when each first did.
#[derive(Default)]
pub(crate) struct Stall(Mutex<HashMap<PartitionId, Instant>>);

impl Stall {
    pub fn note_failure(&self, partition: PartitionId) {
        self.0.lock().entry(partition).or_insert_with(Instant::now);
    }

    /// The partition has nothing to store, so its failure is over. That says nothing of the others.
    pub fn note_drained(&self, partition: PartitionId) {
        self.0.lock().remove(&partition);
    }

    pub fn note_progress(&self) {
        self.0.lock().clear();
    }

    /// Starts counting afresh if it gives true.
    pub fn take_if_longer(&self, limit: Duration) -> bool {
        let mut failing = self.0.lock();
        let is_stalled = failing.values().any(|since| since.elapsed() > limit);
        if is_stalled {
            failing.clear();
        }
        is_stalled
    }
}
