//! What a partition does beside flushing: merging, erasing, deleting replaced rows and trimming the log.

use penstock_backend::{BackendError, Edge, Offset, PartitionId};
use penstock_runs::{Conditions, Merged, Result, RunError, Urgency};
use tokio::task::JoinError;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::blob_sweep::BlobSweep;
use crate::metrics::{Halted, METRICS};
use crate::partition::Partition;
use crate::supervisor::HALT;
use crate::{Worker, parked};

/// A partition has settled once no record has come for this many flush ages.
const SETTLE_AGES: u32 = 2;

/// Runs beside the partition's task, and ends with it.
pub(crate) type Job = AbortOnDropHandle<Result<Outcome>>;

pub(crate) enum Outcome {
    Merged(Box<Merged>),
    /// The blobs of this many of the oldest deletes are gone.
    BlobsSwept(usize),
}

fn conditions(worker: &Worker, id: PartitionId, urgency: Urgency) -> Conditions {
    let (snapshot, now) = (worker.node.catalog.snapshot(), worker.node.clock.now());
    Conditions {
        urgency,
        merge_runs: worker.settings.merge_runs,
        now,
        oldest_kept: snapshot.get(id.namespace).map_or(i64::MIN, |namespace| namespace.oldest_kept(now)),
        erase_delay: (worker.settings.erase_delay / 2).as_nanos().try_into().unwrap_or(i64::MAX),
    }
}

/// Whether an idle partition has work for an owner. Its epoch stays as it is.
pub(crate) async fn look_at_idle(worker: &Worker, id: PartitionId) -> Result<bool> {
    let (node, conditions) = (&worker.node, conditions(worker, id, Urgency::Settled));
    let head = node.runs.head(id).await?;
    if head.owner.is_none() {
        return Ok(false);
    }
    parked::erase(node, id, Offset(0), conditions.oldest_kept).await?;
    node.runs.has_upkeep(id, &head, &conditions).await
}

impl Partition<'_> {
    fn conditions(&self) -> Conditions {
        let (head, settings) = (self.owner.head(), &self.worker.settings);
        let urgency = if head.compact_asked > head.compact_done {
            Urgency::Compact
        } else if self.last_record.elapsed() >= settings.flush_age * SETTLE_AGES {
            Urgency::Settled
        } else {
            Urgency::Busy
        };
        conditions(self.worker, self.id, urgency)
    }

    /// False if none is in progress and none is called for.
    pub async fn start_job(&mut self) -> Result<bool> {
        self.merges_halted.take_if(|(since, _)| since.elapsed() >= HALT);
        if self.job.is_some() || self.merges_halted.is_some() {
            return Ok(true);
        }
        let (conditions, worker) = (self.conditions(), self.worker.clone());
        if let Some(merge) = self.owner.plan_merge(conditions) {
            // Merges at once share the room, and one that fills the disk would stop flushes too.
            if worker.node.flow.disk_free().is_none_or(|free| merge.input_bytes() < free / 4) {
                self.is_merging = true;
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
            self.owner.delete_all_garbage().await?;
            parked::erase(&worker.node, self.id, Offset(0), conditions.oldest_kept).await?;
            // The request itself stays in the log, to wake the next owner if this one stops short.
            let request = asked.previous().unwrap_or_default();
            let wanted = self.wanted_from().await?;
            self.trim(wanted.map_or(request, |wanted| wanted.min(request))).await?;
            self.owner.finish_compaction(asked).await?;
        }
        Ok(false)
    }

    fn spawn(&mut self, job: impl Future<Output = Result<Outcome>> + Send + 'static) {
        self.job = Some(AbortOnDropHandle::new(tokio::spawn(job.in_current_span())));
    }

    pub async fn finish_job(&mut self, outcome: Result<Result<Outcome>, JoinError>) -> Result<()> {
        if self.is_far_behind_with_merges() {
            // The log was not being read, so its silence meant nothing.
            self.last_record = Instant::now();
        }
        (self.job, self.is_merging) = (None, false);
        match outcome.expect("a job ends only by returning") {
            // One damaged row must not keep new events from being stored.
            Err(RunError::Backend(error @ BackendError::Unreadable(_))) => {
                tracing::error!(%error, "the partition's merges are halted; new events are still stored");
                METRICS.failures.inc();
                self.merges_halted = Some((Instant::now(), Halted::count()));
                self.owner.abandon_merge().await?;
            }
            Err(error) => return Err(error),
            Ok(Outcome::Merged(merged)) => {
                self.owner.commit(*merged).await?;
                METRICS.merges.inc();
            }
            Ok(Outcome::BlobsSwept(count)) => {
                // The log still holds the erased events, and no reader may keep them there.
                let erased_before = self.owner.head().deletes[..count].last().map(|delete| delete.end);
                let erased_before = erased_before.and_then(Offset::previous).unwrap_or_default();
                self.trim(erased_before).await?;
                parked::erase(&self.worker.node, self.id, erased_before, self.conditions().oldest_kept)
                    .await?;
                // So may the rows of an owner that went on writing after it was fenced.
                self.owner.adopt_notes().await?;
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
        self.owner.delete_garbage(settings.run_grace.min(settings.erasure_step())).await?;
        let is_done = is_drained
            && !is_working
            && self.conditions().urgency == Urgency::Settled
            && head.deletes.is_empty()
            && !self.owner.has_garbage();

        let mut below = self.trimmer.start;
        if let Some(allowance) = self.trimmer.allowance(head.checkpoint.offset, settings)
            && allowance.stored > below
        {
            let wanted = self.wanted_from().await?;
            below =
                wanted.map_or(allowance.stored, |wanted| wanted.clamp(allowance.overdue, allowance.stored));
        }
        // A record left in the log is what tells the next owner that there is work, and proves the checkpoint.
        let is_released = is_done && below >= head.checkpoint.offset && self.release().await?;
        let last_record = head.checkpoint.offset.previous().unwrap_or_default();
        self.trim(if is_released { below } else { below.min(last_record) }).await?;
        Ok(is_released)
    }

    async fn release(&mut self) -> Result<bool> {
        // An idle partition trusts its cursor, so this is the last chance to notice one that has fallen silent.
        self.known_end = self.worker.node.log.offsets(Edge::End, &[self.id]).await?[0];
        Ok(self.known_end <= self.owner.head().checkpoint.offset && self.owner.release().await?)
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
