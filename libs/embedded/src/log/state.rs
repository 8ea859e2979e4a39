//! What the segments cannot say: which topics exist, and which offsets each partition keeps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use penstock_backend::{NamespaceId, Result};
use serde::{Deserialize, Serialize};

use super::segment::Place;
use crate::disk::{Disk, DiskFile, Doing, unless_missing};
use crate::envelope::{Format, damaged};

const FORMAT: Format = Format { magic: *b"PSST", version: 1 };
/// Files are padded to a power of two from here, so that a save rarely needs new space.
const FILE_BYTES_MIN: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// A flaw before this is damage, and never a torn write.
    pub synced: Place,
    pub topics: BTreeMap<NamespaceId, TopicState>,
}

#[derive(Serialize, Deserialize)]
pub struct TopicState {
    /// Frames before this belong to a deleted topic of the same id.
    pub created_at: Place,
    /// By partition. The segments may hold later records too.
    pub kept: Vec<Range<u64>>,
}

/// Two copies, overwritten in place one after the other. One is whole at every moment and, unlike a rename,
/// this works on a full disk, where trimming is the way out.
pub struct StateFiles {
    /// The first is the one that may be torn or stale.
    copies: [(PathBuf, Box<dyn DiskFile>); 2],
    sequence: u64,
}

impl StateFiles {
    pub fn open(disk: &dyn Disk, folder: &Path, has_segments: bool) -> Result<(Self, State)> {
        let open = |name| {
            let path = folder.join(name);
            let file = unless_missing(disk.open(&path)).transpose().unwrap_or_else(|| disk.create(&path));
            file.doing("open", &path).map(|file| (path, file))
        };
        let mut copies = [open("state-a")?, open("state-b")?];
        disk.sync_folder(folder).doing("sync", folder)?;

        let (sequence, state) = match (load(&copies[0])?, load(&copies[1])?) {
            (Some(first), second) if second.as_ref().is_none_or(|second| second.0 < first.0) => {
                copies.swap(0, 1);
                first
            }
            (_, Some(second)) => second,
            _ if has_segments || copies[1].1.length().doing("read", &copies[1].0)? > 0 => {
                return Err(damaged(folder, "neither state-a nor state-b is intact"));
            }
            _ => (0, State::default()),
        };
        Ok((Self { copies, sequence }, state))
    }

    pub fn save(&mut self, state: &State) -> Result<()> {
        self.sequence += 1;
        let body = postcard::to_stdvec(&(self.sequence, state)).expect("numbers and lists always encode");
        let mut bytes = FORMAT.wrap(&body);
        bytes.resize(bytes.len().next_power_of_two().max(FILE_BYTES_MIN), 0);
        for _ in 0..2 {
            let (path, file) = &self.copies[0];
            file.write(0, &bytes).and_then(|()| file.sync()).doing("write", path)?;
            self.copies.swap(0, 1);
        }
        Ok(())
    }
}

fn load((path, file): &(PathBuf, Box<dyn DiskFile>)) -> Result<Option<(u64, State)>> {
    // A killed process may have written this copy and not synced it.
    let bytes = file.sync().and_then(|()| file.read_start(usize::MAX)).doing("read", path)?;
    let body = FORMAT.body(&bytes, path)?;
    body.map(|body| postcard::from_bytes(body).map_err(|cause| damaged(path, cause))).transpose()
}
