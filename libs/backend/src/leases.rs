//! Which worker works on which partition.

use std::collections::BTreeSet;

use async_trait::async_trait;
use tokio::sync::watch;

use crate::{Offset, PartitionId, Result, Topic};

/// Shares partitions among workers. Two may both believe that they hold one: the head's epoch settles that.
#[async_trait]
pub trait Leases: Send + Sync {
    /// Replaces the set of topics that this worker wants a share of. Returns at once.
    fn compete_for(&self, topics: &[Topic]);

    /// The partitions that this worker holds now.
    fn held(&self) -> watch::Receiver<BTreeSet<PartitionId>>;

    /// Tells outside lag tools, at best effort and without waiting. Nothing resumes from this.
    fn report_checkpoint(&self, partition: PartitionId, checkpoint: Offset);

    /// Hands every lease back for good, so that other workers need not wait for them to expire.
    async fn leave(&self) -> Result<()>;
}
