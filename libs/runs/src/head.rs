//! A partition's one mutable cell. Swapping it moves the runs and the checkpoint together.

use penstock_backend::{Offset, PartitionId, RowKey};
use penstock_event::{TimeRange, bucket_of};
use serde::{Deserialize, Serialize};

use crate::Run;

/// Raised by each worker that takes the partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The next record to read.
    pub offset: Offset,
    /// That of the record before it, which shows whether the log is still the same log.
    pub checksum: u32,
    /// When that record arrived, in nanoseconds since 1970.
    pub arrival: i64,
}

/// Hides a device's events that arrived before it, until merges have removed them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delete {
    pub device: String,
    pub time: TimeRange,
    pub sequence: u64,
    pub arrival: i64,
    /// Just past its record in the log.
    pub end: Offset,
}

/// A partition keeps three lists of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shelf {
    Events,
    /// The events that hold the newest value of some series and field.
    Latest,
    /// Each device's newest rejects.
    Rejects,
}

impl Delete {
    /// The other shelves lose the whole device: its latest values are worked out afresh with the delete, and a
    /// reject's text may hold an event of any time.
    pub(crate) fn hidden_time(&self, shelf: Shelf) -> TimeRange {
        if shelf == Shelf::Events { self.time } else { TimeRange::ALL }
    }

    pub(crate) fn may_hide_part_of(&self, run: &Run, shelf: Shelf) -> bool {
        run.deletes_applied < self.sequence && self.hidden_time(shelf).overlaps(run.time)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub epoch: Epoch,
    pub owner: Option<String>,
    pub checkpoint: Checkpoint,
    /// The last sequence given to a flush or a delete.
    pub sequence: u64,
    /// Flushed runs of events, oldest first.
    pub recent: Vec<Run>,
    /// The row that lists all older runs of events, by window and then sequence.
    pub archive: Option<String>,
    pub archive_bytes: u64,
    /// A flushed run that is mostly latest values is named here as well as in `recent`.
    pub latest: Vec<Run>,
    pub rejects: Vec<Run>,
    pub deletes: Vec<Delete>,
    /// Whether merges have dropped events whose blobs may still be stored.
    pub blobs_unswept: bool,
    /// Where the log stood at the last request to compact, and at the last one that was carried out.
    pub compact_asked: Offset,
    pub compact_done: Offset,
    /// The sequence and the time of that request. It covers nothing later, or it would never end under load.
    pub compact_sequence: u64,
    pub compact_arrival: i64,
}

impl Head {
    /// All but the archive's runs, oldest first.
    pub fn runs(&self, shelf: Shelf) -> &[Run] {
        match shelf {
            Shelf::Events => &self.recent,
            Shelf::Latest => &self.latest,
            Shelf::Rejects => &self.rejects,
        }
    }

    pub(crate) fn runs_mut(&mut self, shelf: Shelf) -> &mut Vec<Run> {
        match shelf {
            Shelf::Events => &mut self.recent,
            Shelf::Latest => &mut self.latest,
            Shelf::Rejects => &mut self.rejects,
        }
    }

    /// The size of its runs of events.
    pub fn stored_bytes(&self) -> u64 {
        self.archive_bytes + self.recent.iter().map(|run| run.bytes).sum::<u64>()
    }

    /// Every write-once row that it names, directly or through `archive`.
    pub fn row_keys<'a>(&'a self, archive: &'a [Run]) -> impl Iterator<Item = String> {
        let runs = archive.iter().chain(&self.recent).chain(&self.latest).chain(&self.rejects);
        runs.flat_map(Run::row_keys).chain(self.archive.clone())
    }
}

/// The key of one of a partition's mutable rows.
pub(crate) fn partition_row(partition: PartitionId, purpose: &str) -> RowKey {
    RowKey::new(
        partition.namespace,
        format!("{:02}_{purpose}_{}", bucket_of(partition.number), partition.number),
    )
}

pub(crate) fn head_row(partition: PartitionId) -> RowKey {
    partition_row(partition, "head")
}
