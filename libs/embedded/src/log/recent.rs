//! The latest writes, kept so that a cursor that keeps up never goes to the disk.

use std::collections::VecDeque;

use bytes::Bytes;

use super::index::Location;
use super::segment::{FRAME_HEADER_BYTES, Place};

/// About 70 ms at the highest rate of ingest.
const RECENT_BYTES_MAX: usize = 8 << 20;
/// A group's slot and allocations, which outweigh the bytes of a tiny one.
const GROUP_OVERHEAD_BYTES: usize = 128;

/// The very buffers that were written, oldest first. A record is a slice of one.
#[derive(Default)]
pub struct Recent {
    groups: VecDeque<(Place, Bytes)>,
    bytes: usize,
}

impl Recent {
    pub fn push(&mut self, start: Place, group: Bytes) {
        self.bytes += group.len() + GROUP_OVERHEAD_BYTES;
        self.groups.push_back((start, group));
        while self.bytes > RECENT_BYTES_MAX {
            self.drop_oldest();
        }
    }

    /// Forgets the writes to the segments before this one.
    pub fn keep_from(&mut self, segment: u64) {
        while self.groups.front().is_some_and(|(start, _)| start.segment < segment) {
            self.drop_oldest();
        }
    }

    pub fn payload(&self, frame: Location) -> Option<Bytes> {
        let after = self.groups.partition_point(|(start, _)| *start <= frame.place());
        let (start, group) = &self.groups[after.checked_sub(1)?];
        if start.segment != frame.segment {
            return None;
        }
        let (from, to) =
            ((frame.position - start.position) as usize, (frame.end() - start.position) as usize);
        (to <= group.len()).then(|| group.slice(from + FRAME_HEADER_BYTES..to))
    }

    fn drop_oldest(&mut self) {
        if let Some((_, group)) = self.groups.pop_front() {
            self.bytes -= group.len() + GROUP_OVERHEAD_BYTES;
        }
    }
}
