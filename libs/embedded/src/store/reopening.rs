//! Opens the cells again once a full disk has room, since `fjall` takes no writes after one has failed.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use penstock_backend::Result;

use super::cells::{Cells, GuardedCache};

/// More than recovery and the first writes need.
const ROOM_BYTES: usize = 1 << 20;

pub struct Reopening {
    folder: PathBuf,
    guarded_cache: Arc<GuardedCache>,
    /// `None` after a reopening that failed.
    cells: RwLock<Option<Cells>>,
}

impl Reopening {
    pub fn open(folder: PathBuf, guarded_cache: Arc<GuardedCache>) -> Result<Self> {
        let cells = RwLock::new(Some(Cells::open(folder.clone(), guarded_cache.clone())?));
        Ok(Self { folder, guarded_cache, cells })
    }

    pub fn with<T>(&self, job: impl FnOnce(&Cells) -> Result<T>) -> Result<T> {
        let mut cells = self.cells.read();
        if cells.as_ref().is_none_or(Cells::wants_reopening) {
            drop(cells);
            cells = self.reopen()?;
        }
        job(cells.as_ref().expect("a reopening that succeeds leaves cells"))
    }

    fn reopen(&self) -> Result<RwLockReadGuard<'_, Option<Cells>>> {
        let mut cells = self.cells.write();
        // Until there is room, the cells that are open can at least be read.
        if cells.as_ref().is_none_or(|cells| cells.wants_reopening() && self.has_room()) {
            *cells = None;
            *cells = Some(Cells::open(self.folder.clone(), self.guarded_cache.clone())?);
            tracing::info!("the store takes writes again");
        }
        Ok(RwLockWriteGuard::downgrade(cells))
    }

    /// By writing, since quotas do not show in a disk's free space.
    fn has_room(&self) -> bool {
        let probe = self.folder.with_extension("room");
        let written = std::fs::write(&probe, vec![1; ROOM_BYTES]);
        let _ = std::fs::remove_file(&probe);
        written.is_ok()
    }
}
