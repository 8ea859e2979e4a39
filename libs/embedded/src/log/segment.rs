//! The bytes of a segment file: an envelope that holds a salt, then frames.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use penstock_backend::{NamespaceId, Offset, PartitionId, Result};
use serde::{Deserialize, Serialize};

use crate::envelope::{self, Format};

const FORMAT: Format = Format { magic: *b"PSLG", version: 1 };
pub const SEGMENT_HEADER_BYTES: usize = envelope::PREFIX_BYTES + 4;
pub const FRAME_HEADER_BYTES: usize = 34;

/// A byte of the log. Segment numbers are never used again, so later writes have greater places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub segment: u64,
    pub position: u32,
}

pub fn path(folder: &Path, segment: u64) -> PathBuf {
    folder.join(format!("{segment:020}.segment"))
}

pub fn number(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".segment")?.parse().ok()
}

/// Seeds the checksums of a segment's frame headers. It is random, so that recovery cannot mistake a sender's
/// bytes, or a stale block of another segment, for a frame.
#[derive(Clone, Copy)]
pub struct Salt(u32);

impl Salt {
    pub fn random() -> Self {
        Self(rand::random())
    }

    pub fn to_segment_header(self) -> Vec<u8> {
        FORMAT.wrap(&self.0.to_le_bytes())
    }

    pub fn from_segment_header(bytes: &[u8], path: &Path) -> Result<Option<Self>> {
        Ok(FORMAT.body(bytes, path)?.and_then(|mut body| body.try_get_u32_le().ok()).map(Self))
    }

    fn checksum(self, bytes: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.0);
        hasher.update(bytes);
        hasher.finalize()
    }
}

pub struct FrameHeader {
    /// Where the write that holds this frame began. All before that was synced by then.
    pub group_start: u32,
    pub partition: PartitionId,
    pub offset: Offset,
    pub payload_bytes: u32,
    pub payload_checksum: u32,
}

impl FrameHeader {
    pub fn encode(&self, salt: Salt, buffer: &mut Vec<u8>) {
        let start = buffer.len();
        buffer.put_u32_le(self.group_start);
        buffer.put_u64_le(self.partition.namespace.0);
        buffer.put_u16_le(self.partition.number);
        buffer.put_u64_le(self.offset.0);
        buffer.put_u32_le(self.payload_bytes);
        buffer.put_u32_le(self.payload_checksum);
        buffer.put_u32_le(salt.checksum(&buffer[start..]));
    }

    /// Reads the fields without checking them; see [`Self::is_intact`].
    pub fn decode(mut header: &[u8]) -> Self {
        Self {
            group_start: header.get_u32_le(),
            partition: PartitionId {
                namespace: NamespaceId(header.get_u64_le()),
                number: header.get_u16_le(),
            },
            offset: Offset(header.get_u64_le()),
            payload_bytes: header.get_u32_le(),
            payload_checksum: header.get_u32_le(),
        }
    }

    pub fn is_intact(header: &[u8], salt: Salt) -> bool {
        let (fields, mut checksum) = header.split_at(FRAME_HEADER_BYTES - 4);
        salt.checksum(fields) == checksum.get_u32_le()
    }

    pub fn matches(&self, payload: &[u8]) -> bool {
        crc32fast::hash(payload) == self.payload_checksum
    }

    pub fn frame_bytes(&self) -> u32 {
        FRAME_HEADER_BYTES as u32 + self.payload_bytes
    }
}
