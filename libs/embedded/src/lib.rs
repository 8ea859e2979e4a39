//! The log, leases and store of one machine, all in one folder. `docs/storage-format.md` describes the files.
//!
//! ```
//! use std::sync::Arc;
//!
//! use penstock_embedded::{Embedded, Settings, SystemDisk};
//!
//! let folder = tempfile::tempdir()?;
//! let embedded = Embedded::open(folder.path(), Settings::default(), Arc::new(SystemDisk))?;
//! assert!(embedded.log.partitions_share_appends());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Calls have no deadlines of their own: wrap the three in [`penstock_backend::Timed`].

mod disk;
mod envelope;
mod leases;
mod lock;
mod log;
mod store;

use std::path::Path;
use std::sync::Arc;

use penstock_backend::{Leases, Log, Result, Store};

#[cfg(feature = "testing")]
pub use crate::disk::SimulatedDisk;
pub use crate::disk::{Disk, DiskFile, SystemDisk};
pub use crate::leases::SoleLeases;
use crate::lock::FolderLock;
use crate::log::SegmentLog;
pub use crate::log::{LogMeter, LogUsage};
use crate::store::FolderStore;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// A segment of the log takes no more appends once it is this long. At most 1 GiB counts.
    pub segment_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { segment_bytes: 64 << 20 }
    }
}

/// Dropping the last handles to `log` and `store` finishes the writes in progress and releases the folder.
#[derive(Clone)]
pub struct Embedded {
    pub log: Arc<dyn Log>,
    pub leases: Arc<dyn Leases>,
    pub store: Arc<dyn Store>,
    pub log_meter: LogMeter,
}

impl Embedded {
    /// Creates or recovers the folder, and blocks until that is done.
    ///
    /// The log and the write-once rows go through `disk`. The cells and the lock are always real files.
    pub fn open(dir: &Path, settings: Settings, disk: Arc<dyn Disk>) -> Result<Self> {
        let lock = Arc::new(FolderLock::take(dir)?);
        let store = FolderStore::open(dir, disk.clone(), lock.clone())?;
        let log = SegmentLog::open(dir.join("log"), settings, disk, lock)?;
        Ok(Self {
            log_meter: log.meter(),
            log: Arc::new(log),
            leases: Arc::new(SoleLeases::default()),
            store: Arc::new(store),
        })
    }
}
