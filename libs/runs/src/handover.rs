//! Records that this process has just encoded, kept whole so that its own worker need not decode them.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;
use penstock_codec::{Record, checksum_of};

use crate::Piece;

/// For each partition. Some tens of requests' worth, which is more than a worker that keeps up is ever behind.
const BYTES_MAX: usize = 256 * 1024;

#[derive(Default)]
pub struct Handover(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Oldest first, each with its size in memory.
    records: VecDeque<(Bytes, Record<Piece>, usize)>,
    bytes: usize,
}

impl Handover {
    /// `encoded` decodes to `record`. The log may yet refuse it, so only a read from the log takes it out.
    pub fn offer(&self, encoded: Bytes, record: Record<Piece>, memory_bytes: usize) {
        let (mut kept, size) = (self.0.lock(), memory_bytes + encoded.len());
        kept.records.push_back((encoded, record, size));
        kept.bytes += size;
        while kept.bytes > BYTES_MAX
            && let Some((.., size)) = kept.records.pop_front()
        {
            kept.bytes -= size;
        }
    }

    pub fn take(&self, encoded: &[u8]) -> Option<Record<Piece>> {
        let (mut kept, checksum) = (self.0.lock(), checksum_of(encoded));
        let place =
            kept.records.iter().position(|(own, ..)| checksum_of(own) == checksum && own == encoded)?;
        let (_, record, size) = kept.records.remove(place)?;
        kept.bytes -= size;
        Some(record)
    }
}

#[cfg(test)]
mod tests {
    use penstock_codec::{Command, RecordBody, encode_command};

    use super::*;

    #[test]
    fn only_the_very_same_bytes_take_a_record_and_the_oldest_make_room() {
        let (handover, encoded) = (Handover::default(), |arrival| encode_command(&Command::Flush, arrival));
        for arrival in 0..4 {
            let record = Record { arrival, body: RecordBody::Command(Command::Flush) };
            handover.offer(encoded(arrival), record, BYTES_MAX / 3);
        }
        let mut damaged = encoded(3).to_vec();
        damaged[2] ^= 1;
        assert!(handover.take(&damaged).is_none());
        let taken =
            [3, 3, 2, 1, 0].map(|arrival| handover.take(&encoded(arrival)).map(|record| record.arrival));
        assert_eq!(taken, [Some(3), None, Some(2), None, None]);
    }
}
