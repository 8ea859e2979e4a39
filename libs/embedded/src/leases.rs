//! Leases with no rival.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use penstock_backend::{Leases, Offset, PartitionId, Result, Topic};
use tokio::sync::watch;

/// Holds every partition that it competes for: the folder's lock rules out other workers.
#[derive(Default)]
pub struct SoleLeases {
    held: watch::Sender<BTreeSet<PartitionId>>,
    left: AtomicBool,
}

#[async_trait]
impl Leases for SoleLeases {
    fn compete_for(&self, topics: &[Topic]) {
        let wanted = topics.iter().flat_map(|topic| topic.partitions()).collect();
        self.held.send_if_modified(|held| {
            let changes = !self.left.load(Ordering::SeqCst) && *held != wanted;
            if changes {
                *held = wanted;
            }
            changes
        });
    }

    fn held(&self) -> watch::Receiver<BTreeSet<PartitionId>> {
        self.held.subscribe()
    }

    fn report_checkpoint(&self, _partition: PartitionId, _checkpoint: Offset) {}

    async fn leave(&self) -> Result<()> {
        self.left.store(true, Ordering::SeqCst);
        self.held.send_replace(BTreeSet::new());
        Ok(())
    }
}
