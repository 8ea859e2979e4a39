//! Keeps a second process out of the data folder.

use std::fs::{File, TryLockError};
use std::path::Path;

use penstock_backend::{BackendError, Result};

use crate::disk::{Disk, Doing, SystemDisk};

/// The kernel holds the lock on the folder itself, so a crash leaves nothing stale.
pub struct FolderLock(File);

impl FolderLock {
    pub fn take(folder: &Path) -> Result<Self> {
        SystemDisk.create_folder(folder).doing("create", folder)?;
        let file = File::open(folder).doing("open", folder)?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::Error(error)) => Err(error).doing("lock", folder),
            Err(TryLockError::WouldBlock) => Err(BackendError::Unavailable(format!(
                "the data folder {} is in use by another Penstock process; stop it, or choose another folder",
                folder.display()
            ))),
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing alone would leave it locked while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}
