//! Turns batches into log records. Those that arrive while an append is in flight share the next one, so an idle
//! server adds no delay and a busy one makes big records.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_api::Node;
use penstock_backend::{BackendError, Call, PartitionId, Result, Topic};
use penstock_codec::{Record, RecordBody, Stream, encode_records};
use penstock_event::{Batch, Builder, DeviceKey, Selection};
use penstock_flow::{Charge, compute_for};
use penstock_runs::Piece;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::metrics::METRICS;

/// From this size a batch makes good records by itself, and waiting for others would only copy it.
const OWN_APPEND_ROWS: usize = 256;

/// Few enough to copy under the lock that all lanes share.
const FEW_BYTES_MAX: usize = 4096;

/// Up to this many, looking at every column for each partition costs less than copying out the pieces.
const SHARED_LOOKS_PER_ROW: usize = 16;

/// A broker's cost is mostly for each record, so a lane that had to queue there pauses to make the next one larger.
const PAUSE_MIN: Duration = Duration::from_millis(2);
const PAUSE_MAX: Duration = Duration::from_millis(10);

/// Has one append in flight at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane {
    topic: Topic,
    stream: Stream,
    /// `None` where one sync covers all partitions.
    partition: Option<u16>,
}

struct Waiting {
    reply: oneshot::Sender<Result<()>>,
    /// Held here, since the request may be dropped before its events are appended.
    _memory: Arc<Charge>,
}

/// What shares an append.
#[derive(Default)]
struct Group {
    /// Devices' few events are copied at once, by the core that has them in its cache.
    few: Builder,
    batches: Vec<Batch>,
    waiting: Vec<Waiting>,
}

impl Group {
    fn of(batch: Batch, waiting: Waiting) -> Self {
        Self { batches: vec![batch], waiting: vec![waiting], ..Self::default() }
    }
}

/// Events on their way to the log.
#[must_use]
pub(crate) struct Appending {
    replies: Vec<oneshot::Receiver<Result<()>>>,
    deadline: Duration,
}

impl Appending {
    pub fn and(mut self, other: Self) -> Self {
        self.replies.extend(other.replies);
        self
    }

    /// They are durable on success.
    pub async fn finish(self) -> Result<()> {
        let Self { replies, deadline } = self;
        let all = async {
            for reply in replies {
                reply.await.unwrap_or_else(|_| {
                    Err(BackendError::unavailable("append", "the process is stopping"))
                })?;
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(deadline, all).await;
        outcome.unwrap_or(Err(BackendError::TimedOut { call: Call::LogAppend, deadline }))
    }
}

pub(crate) struct Appender {
    node: Arc<Node>,
    batch_bytes: usize,
    quickest_micros: AtomicU64,
    /// A lane is here only while its task runs, so an idle one costs nothing.
    busy: Mutex<HashMap<Lane, Group>>,
}

impl Appender {
    pub fn new(node: Arc<Node>, batch_bytes: usize) -> Arc<Self> {
        Arc::new(Self { node, batch_bytes, quickest_micros: u64::MAX.into(), busy: Mutex::default() })
    }

    /// A task owns the append, so a sender that hangs up does not cancel it.
    pub async fn start(
        self: &Arc<Self>,
        topic: Topic,
        stream: Stream,
        mut batch: Batch,
        memory: Arc<Charge>,
    ) -> Appending {
        batch.stamp_arrival(self.node.clock.now());
        self.start_stamped(topic, stream, batch, memory).await
    }

    /// The same, for a batch that says when its series were heard from.
    pub async fn start_stamped(
        self: &Arc<Self>,
        topic: Topic,
        stream: Stream,
        batch: Batch,
        memory: Arc<Charge>,
    ) -> Appending {
        let deadline = self.node.append_wait();
        if batch.is_empty() {
            return Appending { replies: Vec::new(), deadline };
        }
        let pieces = match self.node.log.partitions_share_appends() {
            true => vec![(None, batch)],
            false => {
                compute_for(topic.namespace, batch.memory_bytes(), move || by_partition(batch, topic)).await
            }
        };
        if let (Stream::Events, [(Some(partition), _)]) = (stream, pieces.as_slice()) {
            tracing::Span::current().record("partition", partition);
        }
        let replies = pieces.into_iter().map(|(partition, batch)| {
            let (reply, replied) = oneshot::channel();
            self.submit(Lane { topic, stream, partition }, batch, Waiting { reply, _memory: memory.clone() });
            replied
        });
        Appending { replies: replies.collect(), deadline }
    }

    fn submit(self: &Arc<Self>, lane: Lane, batch: Batch, waiting: Waiting) {
        if lane.partition.is_none() && batch.len() >= OWN_APPEND_ROWS {
            let appender = self.clone();
            tokio::spawn(async move { appender.append_together(lane, Group::of(batch, waiting)).await });
            return;
        }
        let is_few = batch.memory_bytes() <= FEW_BYTES_MAX;
        match self.busy.lock().entry(lane) {
            Entry::Occupied(group) => {
                let group = group.into_mut();
                // Behind a larger batch it waits its turn, so that the order of arrival holds.
                if is_few && group.batches.is_empty() {
                    group.few.append(&batch)
                } else {
                    group.batches.push(batch)
                }
                return group.waiting.push(waiting);
            }
            Entry::Vacant(idle) => idle.insert(Group::of(batch, waiting)),
        };
        tokio::spawn(self.clone().drive(lane));
    }

    async fn drive(self: Arc<Self>, lane: Lane) {
        while let Some(group) = self.next_group(lane) {
            // Its own task, so that a panic fails one group and does not leave the lane busy for ever.
            let (appender, began, is_shared) = (self.clone(), Instant::now(), group.waiting.len() > 1);
            let outcome = tokio::spawn(async move { appender.append_together(lane, group).await }).await;
            if lane.partition.is_some() && matches!(outcome, Ok(true)) {
                let queued = self.time_in_queues(began.elapsed());
                if is_shared && queued >= PAUSE_MIN {
                    tokio::time::sleep(queued.min(PAUSE_MAX)).await;
                }
            }
        }
    }

    /// What an append took beyond the quickest yet, which shows a crowded broker and not a distant one.
    fn time_in_queues(&self, took: Duration) -> Duration {
        let quickest = self.quickest_micros.fetch_min(took.as_micros() as u64, Ordering::Relaxed);
        took.saturating_sub(Duration::from_micros(quickest))
    }

    fn next_group(&self, lane: Lane) -> Option<Group> {
        let mut busy = self.busy.lock();
        let group = busy.get_mut(&lane).map(std::mem::take).filter(|group| !group.waiting.is_empty());
        if group.is_none() {
            busy.remove(&lane);
        }
        group
    }

    /// False if the log refused them.
    async fn append_together(&self, lane: Lane, Group { few, mut batches, waiting }: Group) -> bool {
        if !few.batch().is_empty() {
            batches.insert(0, few.finish());
        }
        let (node, batch_bytes) = (self.node.clone(), self.batch_bytes);
        let bytes = batches.iter().map(Batch::memory_bytes).sum();
        let records = compute_for(lane.topic.namespace, bytes, move || {
            records_of(&node, lane, joined(batches), batch_bytes)
        })
        .await;
        let (count, bytes) = (records.len(), records.iter().map(|(_, record)| record.len()).sum::<usize>());
        let outcome = self.node.log.append(records).await;
        if outcome.is_ok() {
            METRICS.records.inc_by(count as u64);
            METRICS.record_bytes.inc_by(bytes as u64);
        }
        for request in waiting {
            let _ = request.reply.send(outcome.clone());
        }
        outcome.is_ok()
    }
}

fn by_partition(batch: Batch, topic: Topic) -> Vec<(Option<u16>, Batch)> {
    if batch.series_keys().len() == 1 {
        return vec![(
            Some(DeviceKey::of(batch.series_of(0).device()).partition(topic.partition_count)),
            batch,
        )];
    }
    let pieces = (0..).map(Some).zip(batch.gather(&batch.rows_by_partition(topic.partition_count)));
    pieces.filter(|(_, piece)| !piece.is_empty()).collect()
}

pub(crate) fn joined(batches: Vec<Batch>) -> Batch {
    <[Batch; 1]>::try_from(batches).map_or_else(
        |several| {
            let mut builder = Builder::default();
            several.into_iter().for_each(|batch| builder.append(&batch));
            builder.finish()
        },
        |[only]| only,
    )
}

/// What goes in each record, with the number of its partition.
fn pieces_of(lane: Lane, batch: Batch, batch_bytes: usize) -> Vec<(u16, Piece)> {
    let (fits, partition_count) = (batch.memory_bytes() <= batch_bytes, lane.topic.partition_count);
    let selection = match lane.partition {
        Some(number) if fits => return vec![(number, batch.into())],
        Some(_) => Selection::whole((0..batch.len() as u32).collect()),
        None => batch.rows_by_partition(partition_count),
    };
    if fits && batch.columns().len() * usize::from(partition_count) <= SHARED_LOOKS_PER_ROW * batch.len() {
        let (sorted, ranges) = batch.take_pieces(selection);
        let (sorted, filled) = (Arc::new(sorted), (0..).zip(ranges).filter(|(_, rows)| !rows.is_empty()));
        return filled.map(|(number, rows)| (number, Piece { batch: sorted.clone(), rows })).collect();
    }
    let pieces = batch.gather_within(selection, batch_bytes).into_iter();
    pieces.map(|(number, piece)| (lane.partition.unwrap_or(number as u16), piece.into())).collect()
}

fn records_of(node: &Node, lane: Lane, batch: Batch, batch_bytes: usize) -> Vec<(PartitionId, Bytes)> {
    let pieces = pieces_of(lane, batch, batch_bytes);
    let (mut records, arrival) = (Vec::with_capacity(pieces.len()), node.clock.now());
    for (number, piece) in pieces {
        let (partition, start) = (lane.topic.partition(number), records.len());
        let slice = piece.batch.slice(piece.rows.clone());
        encode_records(lane.stream, slice, arrival, &mut |record| records.push((partition, record)));
        if let ([(_, encoded)], Some(live)) = (&records[start..], node.live_tails.get(partition)) {
            // A small piece keeps all of its batch alive.
            let memory_bytes = piece.memory_bytes().max(piece.batch.memory_bytes() / 16);
            live.handover.offer(
                encoded.clone(),
                Record { arrival, body: RecordBody::Rows(lane.stream, piece) },
                memory_bytes,
            );
        }
    }
    records
}
