//! What a partition does beside flushing: merging, erasing, deleting replaced rows and trimming the log.

use std::sync::Arc;
use std::time::Duration;

use penstock_backend::Offset;
use penstock_catalog::Namespace;
use penstock_runs::{Conditions, Merged, Result, Urgency};
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::blob_sweep::BlobSweep;
use crate::metrics::METRICS;
use crate::partition::Partition;

/// A partition has settled once no record has come for this many flush ages.
const SETTLE_AGES: u32 = 2;

/// Runs beside the partition's task, and ends with it.
pub(crate) type Job = AbortOnDropHandle<Result<Outcome>>;

pub(crate) enum Outcome {
    Merged(Box<Merged>),
    /// The blobs of this many of the oldest deletes are gone.
    BlobsSwept(usize),
}

impl Partition<'_> {
    pub fn namespace(&self) -> Option<Arc<Namespace>> {
        self.worker.node.catalog.snapshot().get(self.id.namespace).cloned()
    }

    fn conditions(&self) -> Conditions {
        let (head, settings, now) = (self.owner.head(), &self.worker.settings, self.worker.node.clock.now());
        let urgency = if head.compact_asked > head.compact_done {
            Urgency::Compact
        } else if self.last_record.elapsed() >= settings.flush_age * SETTLE_AGES {
            Urgency::Settled
        } else {
            Urgency::Busy
        };
        Conditions {
            urgency,
            merge_runs: settings.merge_runs,
            now,
            oldest_kept: self.namespace().map_or(i64::MIN, |namespace| namespace.oldest_kept(now)),
            erase_delay: settings.erase_delay.as_nanos() as i64,
        }
    }

    /// False if none is in progress and none is called for.
    pub async fn start_job(&mut self) -> Result<bool> {
        if self.job.is_some() {
            return Ok(true);
        }
        let (conditions, worker) = (self.conditions(), self.worker.clone());
        if let Some(merge) = self.owner.plan_merge(conditions) {
            // Merges at once share the room, and one that fills the disk would stop flushes too.
            if worker.node.flow.disk_free().is_none_or(|free| merge.input_bytes() < free / 4) {
                self.spawn(async move {
                    let _slot = worker.merge_slots.acquire().await;
                    Ok(Outcome::Merged(Box::new(merge.run().await?)))
                });
            }
            return Ok(true);
        }
        let finished = self.owner.finished_deletes(&conditions);
        if !finished.is_empty() || self.owner.head().blobs_unswept {
            let (sweep, count) = (BlobSweep::new(&worker, self.id, finished, &conditions), finished.len());
            let live = self.live.clone();
            self.spawn(async move { sweep.run(&worker, &live).await.map(|()| Outcome::BlobsSwept(count)) });
            return Ok(true);
        }
        if conditions.urgency == Urgency::Compact {
            let asked = self.owner.head().compact_asked;
            self.owner.delete_garbage(Duration::ZERO).await?;
            let wanted = self.wanted_from().await?;
            self.trim(wanted.map_or(asked, |wanted| wanted.min(asked))).await?;
            self.owner.finish_compaction(asked).await?;
        }
        Ok(false)
    }

    fn spawn(&mut self, job: impl Future<Output = Result<Outcome>> + Send + 'static) {
        self.job = Some(AbortOnDropHandle::new(tokio::spawn(job.in_current_span())));
    }

    pub async fn finish_job(&mut self, outcome: Result<Result<Outcome>, JoinError>) -> Result<()> {
        self.job = None;
        match outcome.expect("a job ends only by returning")? {
            Outcome::Merged(merged) => {
                self.owner.commit(*merged).await?;
                METRICS.merges.inc();
            }
            Outcome::BlobsSwept(count) => {
                // The log still holds the erased events, and no reader may keep them there.
                let erased_before = self.owner.head().deletes[..count].last().map(|delete| delete.end);
                self.trim(erased_before.and_then(Offset::previous).unwrap_or_default()).await?;
                self.owner.retire_deletes(count).await?;
            }
        }
        self.live.tail.write().head = self.owner.head().clone();
        self.start_job().await.map(drop)
    }

    /// True once nothing is left for this owner or the next. `is_drained` says that all known records are stored.
    pub async fn upkeep(&mut self, is_drained: bool) -> Result<bool> {
        let is_working = self.start_job().await?;
        let (settings, head) = (&self.worker.settings, self.owner.head().clone());
        self.owner.delete_garbage(settings.run_grace).await?;
        let is_done = is_drained
            && !is_working
            && self.conditions().urgency == Urgency::Settled
            && head.deletes.is_empty()
            && self.owner.oldest_garbage().is_none();

        if let Some(allowance) = self.trimmer.allowance(head.checkpoint.offset, settings)
            && allowance.stored > self.trimmer.start
        {
            let wanted = self.wanted_from().await?;
            let below =
                wanted.map_or(allowance.stored, |wanted| wanted.clamp(allowance.overdue, allowance.stored));
            // A record left in the log is what tells the next owner that there is work, and proves the checkpoint.
            let last_record = head.checkpoint.offset.previous().unwrap_or_default();
            self.trim(if is_done { below } else { below.min(last_record) }).await?;
        }
        if is_done && self.trimmer.start >= head.checkpoint.offset {
            return self.owner.release().await.map(|()| true);
        }
        Ok(false)
    }

    /// The oldest record that another reader has yet to read.
    async fn wanted_from(&self) -> Result<Option<Offset>> {
        let positions = self.worker.node.catalog.positions(self.id.namespace).await?;
        let ours =
            positions.into_iter().flat_map(|(_, next)| next).filter(|(number, _)| *number == self.id.number);
        Ok(ours.map(|(_, next)| next).min())
    }

    async fn trim(&mut self, below: Offset) -> Result<()> {
        if below > self.trimmer.start {
            self.worker.node.log.trim(self.id, below).await?;
            self.trimmer.start = below;
        }
        Ok(())
    }
}
