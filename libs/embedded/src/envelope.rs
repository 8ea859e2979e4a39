//! How every file of ours begins: magic, version, length, checksum, body.
//!
//! This layout is the same in every version, so that a newer file is never mistaken for a damaged one.

use std::path::Path;

use bytes::{Buf, BufMut};
use penstock_backend::{BackendError, Result};

pub const PREFIX_BYTES: usize = 16;

pub struct Format {
    pub magic: [u8; 4],
    pub version: u32,
}

impl Format {
    pub fn wrap(&self, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + body.len());
        bytes.put_slice(&self.magic);
        bytes.put_u32_le(self.version);
        bytes.put_u32_le(body.len() as u32);
        bytes.put_u32_le(checksum(&bytes, body));
        bytes.put_slice(body);
        bytes
    }

    /// The body, or `None` if the envelope is torn or damaged. Bytes after it are ignored.
    pub fn body<'a>(&self, bytes: &'a [u8], path: &Path) -> Result<Option<&'a [u8]>> {
        let Some(body) = length(bytes).and_then(|length| bytes.get(PREFIX_BYTES..length)) else {
            return Ok(None);
        };
        if bytes[..4] != self.magic || (&bytes[12..]).get_u32_le() != checksum(&bytes[..12], body) {
            return Ok(None);
        }
        match (&bytes[4..]).get_u32_le() {
            version if version == self.version => Ok(Some(body)),
            version => Err(BackendError::Unreadable(format!(
                "{} has format version {version}, and this Penstock reads version {}; run a newer Penstock",
                path.display(),
                self.version
            ))),
        }
    }
}

/// The length that an envelope claims for itself, prefix included.
pub fn length(bytes: &[u8]) -> Option<usize> {
    Some(PREFIX_BYTES + bytes.get(8..12)?.get_u32_le() as usize)
}

pub fn damaged(path: &Path, how: impl std::fmt::Display) -> BackendError {
    BackendError::Unreadable(format!(
        "{} is damaged: {how}; check the disk, and restore the data folder from a backup",
        path.display()
    ))
}

fn checksum(prefix: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(prefix);
    hasher.update(body);
    hasher.finalize()
}
