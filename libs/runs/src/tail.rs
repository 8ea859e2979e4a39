//! The records past a head's checkpoint, decoded.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use penstock_backend::{Offset, PartitionId};
use penstock_codec::Stream;
use penstock_event::Builder;
use tokio::sync::watch;

use crate::{Checkpoint, Handover, Head, Piece};

/// The table of fewer series is cheap to search.
const MANY_EVENTS: u64 = 4096;

/// Holds its head, so that a reader takes both as one snapshot and no flush can fall between them.
pub struct Tail {
    pub head: Arc<Head>,
    /// Where the checkpoint would be after a flush.
    pub end: Checkpoint,
    pub(crate) events: Builder,
    pub(crate) rejects: Builder,
    /// Whether `events` lists the series of each record anew. Where few come twice in a tail, looking each up costs
    /// more than sorting out the repeats at the end.
    pub(crate) lists_apart: bool,
    memory_bytes: usize,
}

impl Tail {
    pub fn new(head: Arc<Head>) -> Self {
        // The last flush stood as its own latest values if most of its series came once.
        let last_flush = head.recent.last().filter(|run| run.events >= MANY_EVENTS);
        Self {
            lists_apart: last_flush.is_some_and(|run| run.is_among(&head.latest)),
            end: head.checkpoint,
            head,
            events: Builder::default(),
            rejects: Builder::default(),
            memory_bytes: 0,
        }
    }

    pub fn append(&mut self, stream: Stream, piece: &Piece) {
        match stream {
            Stream::Events if self.lists_apart => {
                self.events.append_apart(piece.batch.slice(piece.rows.clone()))
            }
            Stream::Events => self.events.append_range(&piece.batch, piece.rows.clone()),
            Stream::Rejects => self.rejects.append_range(&piece.batch, piece.rows.clone()),
        }
        let (events, rejects) = (self.events.batch(), self.rejects.batch());
        // Measuring visits every column, which would be quadratic where each event brings a new field.
        self.memory_bytes = match events.columns().len() {
            ..=256 => events.memory_bytes() + rejects.memory_bytes(),
            _ => self.memory_bytes + piece.memory_bytes(),
        };
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    pub fn event_count(&self) -> usize {
        self.events.batch().len()
    }
}

/// A worker's tail, which readers in the same process share.
pub struct LiveTail {
    pub tail: RwLock<Tail>,
    /// The offset of the tail's end, or `None` once the worker has let go of the partition.
    pub progress: watch::Sender<Option<Offset>>,
    pub handover: Handover,
}

impl LiveTail {
    /// False if the worker lets go first.
    pub async fn reaches(&self, end: Offset) -> bool {
        let mut progress = self.progress.subscribe();
        let reached = progress.wait_for(|offset| offset.is_none_or(|offset| offset >= end)).await;
        reached.is_ok_and(|offset| offset.is_some())
    }
}

/// The tails of the partitions that this process is working on.
#[derive(Default)]
pub struct LiveTails(Mutex<HashMap<PartitionId, Arc<LiveTail>>>);

impl LiveTails {
    pub fn get(&self, partition: PartitionId) -> Option<Arc<LiveTail>> {
        self.0.lock().get(&partition).cloned()
    }

    pub fn publish(&self, partition: PartitionId, tail: Tail) -> Arc<LiveTail> {
        let progress = watch::Sender::new(Some(tail.end.offset));
        let live = Arc::new(LiveTail { tail: RwLock::new(tail), progress, handover: Handover::default() });
        self.0.lock().insert(partition, live.clone());
        live
    }

    pub fn withdraw(&self, partition: PartitionId) {
        if let Some(live) = self.0.lock().remove(&partition) {
            live.progress.send_replace(None);
        }
    }
}
