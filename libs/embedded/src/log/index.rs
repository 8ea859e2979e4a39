//! Where each durable record is. Nothing here touches the disk.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use penstock_backend::{BackendError, NamespaceId, Offset, PartitionId, Result};
use tokio::sync::Notify;

use super::recent::Recent;
use super::segment::{Place, SEGMENT_HEADER_BYTES};
use super::state::{State, TopicState};

/// A frame, header included. Flat, so that it takes 16 bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Location {
    pub segment: u64,
    pub position: u32,
    pub length: u32,
}

impl Location {
    pub fn place(self) -> Place {
        Place { segment: self.segment, position: self.position }
    }

    pub fn end(self) -> u32 {
        self.position + self.length
    }
}

#[derive(Default)]
pub struct Partition {
    pub start: u64,
    pub locations: VecDeque<Location>,
    /// Made for the first cursor.
    pub grown: Option<Arc<Notify>>,
}

impl Partition {
    pub fn end(&self) -> u64 {
        self.start + self.locations.len() as u64
    }
}

pub struct TopicIndex {
    pub created_at: Place,
    pub partitions: Vec<Partition>,
}

impl From<&TopicState> for TopicIndex {
    fn from(state: &TopicState) -> Self {
        let partitions =
            state.kept.iter().map(|kept| Partition { start: kept.start, ..Partition::default() });
        Self { created_at: state.created_at, partitions: partitions.collect() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct SegmentUsage {
    pub file_bytes: u64,
    pub live_bytes: u64,
    /// No write to it is in progress or to come.
    pub sealed: bool,
}

impl SegmentUsage {
    pub fn holds_trimmed(&self) -> bool {
        self.file_bytes > self.live_bytes + SEGMENT_HEADER_BYTES as u64
    }
}

#[derive(Default)]
pub struct Index {
    pub topics: HashMap<NamespaceId, TopicIndex>,
    pub segments: BTreeMap<u64, SegmentUsage>,
    pub recent: Recent,
    /// All before this is durable.
    pub synced: Place,
    pub closed: bool,
}

impl Index {
    pub fn partition(&mut self, id: PartitionId) -> Result<&mut Partition> {
        if self.closed {
            return Err(super::closed());
        }
        self.topics
            .get_mut(&id.namespace)
            .and_then(|topic| topic.partitions.get_mut(usize::from(id.number)))
            .ok_or_else(|| BackendError::Unavailable(format!("the log has no partition {id}")))
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Partition)> {
        self.topics.iter().flat_map(|(&namespace, topic)| {
            let numbered = topic.partitions.iter().zip(0..=u16::MAX);
            numbered.map(move |(partition, number)| (PartitionId { namespace, number }, partition))
        })
    }

    /// Notes a new record, or the new home of a copied one. Ignores one whose topic was deleted meanwhile.
    pub fn insert(&mut self, id: PartitionId, offset: Offset, location: Location) {
        let Ok(partition) = self.partition(id) else { return };
        if offset.0 == partition.end() {
            partition.locations.push_back(location);
        } else if (partition.start..partition.end()).contains(&offset.0) {
            let slot = &mut partition.locations[(offset.0 - partition.start) as usize];
            let former = std::mem::replace(slot, location);
            release(&mut self.segments, [former]);
        } else {
            return;
        }
        self.segments.entry(location.segment).or_default().live_bytes += u64::from(location.length);
    }

    /// Drops the topics and records that `state` has dropped, and adds its new topics.
    pub fn adopt(&mut self, state: &State) {
        let is_gone = |namespace: &NamespaceId, topic: &mut TopicIndex| {
            state.topics.get(namespace).is_none_or(|kept| {
                (kept.created_at, kept.kept.len()) != (topic.created_at, topic.partitions.len())
            })
        };
        for partition in self.topics.extract_if(is_gone).flat_map(|(_, topic)| topic.partitions) {
            release(&mut self.segments, partition.locations);
            partition.grown.inspect(|grown| grown.notify_waiters());
        }
        for (&namespace, topic_state) in &state.topics {
            let topic = self.topics.entry(namespace).or_insert_with(|| topic_state.into());
            for (partition, kept) in topic.partitions.iter_mut().zip(&topic_state.kept) {
                if kept.start > partition.start {
                    let trimmed = partition.locations.drain(..(kept.start - partition.start) as usize);
                    release(&mut self.segments, trimmed);
                    partition.start = kept.start;
                    partition.locations.shrink_to(partition.locations.len() * 4);
                }
            }
        }
    }

    pub fn to_state(&self) -> State {
        let topics = self.topics.iter().map(|(&namespace, topic)| {
            let kept = topic.partitions.iter().map(|partition| partition.start..partition.end()).collect();
            (namespace, TopicState { created_at: topic.created_at, kept })
        });
        State { synced: self.synced, topics: topics.collect() }
    }

    /// Makes every cursor fail, the waiting ones too.
    pub fn close(&mut self) {
        self.closed = true;
        self.adopt(&State::default());
        self.recent = Recent::default();
    }
}

fn release(segments: &mut BTreeMap<u64, SegmentUsage>, locations: impl IntoIterator<Item = Location>) {
    for location in locations {
        let usage = segments.get_mut(&location.segment).expect("a live record's segment is listed");
        usage.live_bytes -= u64::from(location.length);
    }
}
