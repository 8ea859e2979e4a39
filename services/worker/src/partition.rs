//! The one task that works on a partition: it reads records, and makes every swap of the head.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use penstock_backend::{BackendError, LogRecord, Offset, PartitionId};
use penstock_codec::{Command, DecodeError, Record, RecordBody, checksum_of};
use penstock_runs::{Checkpoint, LiveTail, Owner, Result, Tail};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use crate::metrics::{Halted, METRICS, StoredEvents};
use crate::resume::{report_break, resume};
use crate::strain::Strain;
use crate::tail_pool::Share;
use crate::trimmer::Trimmer;
use crate::upkeep::Job;
use crate::{Worker, parked};

/// A swap costs Cassandra milliseconds, so with many trickling partitions the flush age stretches.
const AGED_FLUSHES_PER_SECOND: u32 = 50;

/// A cursor that is silent for less may only be slow.
const SILENCE_MIN: Duration = Duration::from_secs(10);

pub(crate) struct Partition<'a> {
    pub worker: &'a Arc<Worker>,
    pub id: PartitionId,
    pub owner: Owner,
    pub live: Arc<LiveTail>,
    pub trimmer: Trimmer,
    pub job: Option<Job>,
    /// Whether `job` is a merge.
    pub is_merging: bool,
    /// When a merge last met a row that it could not read.
    pub merges_halted: Option<(Instant, Halted)>,
    pub last_record: Instant,
    /// The log reaches at least this far, whatever the cursor says.
    pub known_end: Offset,
    share: Share<'a>,
    strain: Strain,
    /// `None` if the namespace has just been deleted.
    stored_events: Option<StoredEvents>,
    /// When the tail's first record was taken up, and when it had arrived.
    tail_began: Option<(Instant, i64)>,
}

/// Gives the checkpoint once there is nothing left to do, or once `stop` is cancelled and the tail is stored.
pub(crate) async fn work(worker: &Arc<Worker>, id: PartitionId, stop: &CancellationToken) -> Result<Offset> {
    let mut owner = Owner::acquire(&worker.node.runs, id, &worker.node.instance).await?;
    let (mut cursor, held) = resume(worker, id, &mut owner).await?;
    let namespace = worker.node.catalog.snapshot().get(id.namespace).cloned();
    let stored_events = namespace.map(|namespace| StoredEvents::new(&namespace.name, id.number));
    let mut partition = Partition {
        live: worker.node.live_tails.publish(id, Tail::new(owner.head().clone())),
        trimmer: Trimmer::new(held.start),
        job: None,
        is_merging: false,
        merges_halted: None,
        last_record: Instant::now(),
        known_end: held.end,
        share: worker.tails.join(id),
        strain: Strain::default(),
        stored_events,
        tail_began: None,
        worker,
        id,
        owner,
    };
    let mut tick = tokio::time::interval(
        (worker.settings.flush_age / 4).clamp(Duration::from_millis(1), Duration::from_secs(1)),
    );
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let stopped = stop.cancelled();
    tokio::pin!(stopped);
    loop {
        let tail_bytes = partition.tail_state().0;
        let is_reading = !partition.is_far_behind_with_merges();
        let record = async {
            partition.share.room(tail_bytes).await;
            cursor.next().await
        };
        tokio::select! {
            biased;
            () = &mut stopped => break partition.flush().await?,
            () = partition.share.asked_to_flush() => partition.flush().await?,
            Some(outcome) = OptionFuture::from(partition.job.as_mut()) => partition.finish_job(outcome).await?,
            _ = tick.tick() => if partition.tick().await? { break },
            record = record, if is_reading => partition.apply(record?).await?,
        }
        // A long backlog is always ready, and must not keep the thread from requests.
        tokio::task::coop::consume_budget().await;
    }
    Ok(partition.owner.head().checkpoint.offset)
}

impl Partition<'_> {
    fn tail_state(&self) -> (usize, Offset) {
        let tail = self.live.tail.read();
        (tail.memory_bytes(), tail.end.offset)
    }

    /// The head must stay small, so past twice the soft limit the log waits. Not for a sweep of blobs, which
    /// itself waits for the log.
    pub fn is_far_behind_with_merges(&self) -> bool {
        self.is_merging && Strain::merge_backlog(self.owner.head(), &self.worker.settings).level >= 2.0
    }

    async fn apply(&mut self, record: LogRecord) -> Result<()> {
        let before = self.live.tail.read().end;
        if record.offset != before.offset {
            // This swap fails if it was a later owner that stored and trimmed the missing records. Going on would
            // then show reads a tail with a hole in it.
            self.store_tail(false).await?;
            report_break(before.offset, record.offset);
        }
        let mut end =
            Checkpoint { offset: record.offset.next(), checksum: checksum_of(&record.bytes), ..before };
        let decoded = self
            .live
            .handover
            .take(&record.bytes)
            .map_or_else(|| Record::decode(&record.bytes).map(Record::convert), Ok);
        let body = match decoded {
            Ok(decoded) => {
                end.arrival = decoded.arrival;
                Some(decoded.body)
            }
            Err(error @ DecodeError::Newer { .. }) => {
                self.flush().await?;
                return Err(error
                    .at(format_args!("record {} of partition {}", record.offset, self.id))
                    .into());
            }
            Err(error) => parked::park(&self.worker.node, self.id, &record, &error).await.map(|()| None)?,
        };
        self.last_record = Instant::now();
        self.trimmer.count(record.bytes.len());
        self.strain.count(record.bytes.len(), end.arrival);
        if let Some(RecordBody::Command(Command::Delete { device, time })) = body {
            self.flush().await?;
            self.owner.delete(device, time, end).await?;
            self.restart_tail();
            return Ok(());
        }
        self.tail_began.get_or_insert((self.last_record, end.arrival));
        {
            let mut tail = self.live.tail.write();
            if let Some(RecordBody::Rows(stream, piece)) = &body {
                tail.append(*stream, piece);
                self.share.set(tail.memory_bytes());
            }
            tail.end = end;
        }
        self.live.progress.send_replace(Some(end.offset));
        match body {
            Some(RecordBody::Command(Command::Compact)) => {
                // The retention may have been changed just before, through another process.
                self.worker.node.catalog.refresh().await?;
                self.store_tail(true).await
            }
            Some(RecordBody::Command(_)) => self.store_tail(false).await,
            _ => Ok(()),
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.tail_began.is_some() { self.store_tail(false).await } else { Ok(()) }
    }

    async fn store_tail(&mut self, compact: bool) -> Result<()> {
        self.owner.flush(&self.live, compact).await?;
        let events = self.live.tail.read().event_count() as u64;
        if let (Some((_, arrival)), Some(stored), 1..) = (self.tail_began, &self.stored_events, events) {
            METRICS.flushes.inc();
            stored.count(events);
            METRICS.store_delay.observe((self.worker.node.clock.now() - arrival).max(0) as f64 / 1e9);
        }
        self.restart_tail();
        self.start_job().await.map(drop)
    }

    fn restart_tail(&mut self) {
        let head = self.owner.head();
        // Freed outside the lock.
        let stored = std::mem::replace(&mut *self.live.tail.write(), Tail::new(head.clone()));
        drop(stored);
        self.live.progress.send_replace(Some(head.checkpoint.offset));
        self.tail_began = None;
        self.share.set(0);
        self.worker.leases.report_checkpoint(self.id, head.checkpoint.offset);
        self.worker.stall.note_progress();
    }

    /// True once the partition is idle and has left nothing behind.
    async fn tick(&mut self) -> Result<bool> {
        let worker = self.worker;
        let age = worker
            .settings
            .flush_age
            .max(Duration::from_secs(1) * worker.tails.partition_count() as u32 / AGED_FLUSHES_PER_SECOND);
        if self.tail_began.is_some_and(|(began, _)| began.elapsed() >= age) {
            self.flush().await?;
        }
        let next_offset = self.tail_state().1;
        let reading = self.strain.measure(worker, self.id, self.owner.head(), next_offset).await;
        worker.node.flow.report(self.id, Some(reading));
        let is_drained = next_offset >= self.known_end && self.tail_began.is_none();
        if is_drained {
            worker.stall.note_drained(self.id);
        } else if self.tail_began.is_none()
            && !self.is_merging
            && self.last_record.elapsed() > (worker.settings.stall_limit / 2).max(SILENCE_MIN)
        {
            return Err(BackendError::unavailable("read the log", "it has records, and gives none").into());
        }
        self.upkeep(is_drained).await
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        self.worker.node.live_tails.withdraw(self.id);
        self.worker.node.flow.report(self.id, None);
    }
}
