//! Notices writes that `fjall` has lost.
//!
//! Its recovery (3.1) takes the first entry that it cannot parse for the journal's end, even in the middle of the
//! file, and drops the rest without an error. So writes are counted both in `fjall` and in a file beside it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Buf;
use fjall::{Keyspace, OwnedWriteBatch};
use parking_lot::Mutex;
use penstock_backend::Result;

use crate::disk::{Doing, unless_missing};
use crate::envelope::{Format, damaged};

const FORMAT: Format = Format { magic: *b"PSTL", version: 1 };
const FILE_NAME: &str = "tally";
/// Shorter than the key of any cell. Each keyspace has it, since they leave the journal at different times.
const KEY: &[u8] = b"tally";

pub struct Tally {
    file: File,
    /// Held for a whole commit, so that counts reach the journal in order.
    count: Mutex<u64>,
}

impl Tally {
    /// The least count that the keyspaces hold.
    pub fn recovered(keyspaces: [&Keyspace; 2]) -> fjall::Result<u64> {
        let [first, second] = keyspaces.map(|keyspace| {
            let stored = keyspace.get(KEY)?;
            fjall::Result::Ok(stored.and_then(|bytes| (&bytes[..]).try_get_u64_le().ok()).unwrap_or(0))
        });
        Ok(first?.min(second?))
    }

    /// Fails if more writes were once durable than have been `recovered`.
    pub fn open(folder: &Path, recovered: u64) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let bytes = unless_missing(std::fs::read(&path)).doing("read", &path)?.unwrap_or_default();
        let durable =
            FORMAT.body(&bytes, &path)?.and_then(|mut body| body.try_get_u64_le().ok()).unwrap_or(0);
        if recovered < durable {
            let (lost, path) = (durable - recovered, path.display());
            let how = format_args!("its last {lost} writes are gone (to go on without them, remove {path})");
            return Err(damaged(folder, how));
        }
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.doing("open", &path)?, count: Mutex::new(recovered) })
    }

    /// `batch` must be one that syncs.
    pub fn commit(&self, mut batch: OwnedWriteBatch, keyspaces: [&Keyspace; 2]) -> fjall::Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut count = self.count.lock();
        let next = (*count + 1).to_le_bytes();
        for keyspace in keyspaces {
            batch.insert(keyspace, KEY, &next[..]);
        }
        batch.commit()?;
        *count += 1;
        // Not synced, and free to fail: a file that is behind or torn only notices less.
        let _ = self.file.write_all_at(&FORMAT.wrap(&next), 0);
        Ok(())
    }
}
