//! Plain and guarded cells, in `fjall`.

use std::io::ErrorKind;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, OwnedWriteBatch, PersistMode};
use parking_lot::{Mutex, MutexGuard};
use penstock_backend::{BackendError, Guarded, Result, RowKey, Swap, Version};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::tally::Tally;
use crate::disk::{Disk, Doing, SystemDisk, unless_missing};
use crate::envelope::damaged;

/// The names carry the version of our keys and values; `fjall` versions and checksums its own files.
const KEYSPACES: [&str; 2] = ["plain_v1", "guarded_v1"];
/// Cells are few and small, and `fjall` keeps every overwritten value in memory until it flushes.
const MEMTABLE_BYTES: u64 = 4 << 20;
const BLOCK_CACHE_BYTES: u64 = 4 << 20;
/// Room for a thousand busy heads.
const GUARDED_CACHE_BYTES: u64 = 16 << 20;
const GUARDED_CACHE_CELLS: usize = 1024;
const COLUMN_BYTES_MAX: usize = 200;

/// Holds only what is durable. Absence is cached too: most partitions of an idle namespace have no head.
pub type GuardedCache = Cache<RowKey, Option<Guarded>, GuardedBytes>;

#[derive(Clone)]
pub struct GuardedBytes;

impl Weighter<RowKey, Option<Guarded>> for GuardedBytes {
    fn weight(&self, row: &RowKey, cell: &Option<Guarded>) -> u64 {
        let entry_bytes = size_of::<(RowKey, Option<Guarded>)>();
        (entry_bytes + row.key.len() + cell.as_ref().map_or(0, |cell| cell.value.len())) as u64
    }
}

pub struct Cells {
    folder: PathBuf,
    plain: Keyspace,
    guarded: Keyspace,
    database: Database,
    tally: Tally,
    guarded_cache: Arc<GuardedCache>,
    /// Held to change a guarded cell or to cache one. `fjall` syncs one write at a time in any case.
    guard: Mutex<()>,
    health: Mutex<Health>,
}

/// `fjall` takes no writes after one has failed. From best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    #[default]
    Sound,
    WantsReopening,
    UnsafeToReopen,
}

pub fn guarded_cache() -> Arc<GuardedCache> {
    Arc::new(Cache::with_weighter(GUARDED_CACHE_CELLS, GUARDED_CACHE_BYTES, GuardedBytes))
}

impl Cells {
    pub fn open(folder: PathBuf, guarded_cache: Arc<GuardedCache>) -> Result<Self> {
        if !folder.try_exists().doing("open", &folder)? {
            // Made aside, because `fjall` cannot open a database whose creation was cut short.
            let unfinished = folder.with_extension("new");
            unless_missing(std::fs::remove_dir_all(&unfinished)).doing("remove", &unfinished)?;
            SystemDisk.create_folder(&unfinished).doing("create", &unfinished)?;
            drop(Self::open_in_place(unfinished.clone(), guarded_cache.clone())?);
            SystemDisk.rename(&unfinished, &folder).doing("create", &folder)?;
        }
        SystemDisk.sync_folder(&folder.join("..")).doing("sync the folder of", &folder)?;
        Self::open_in_place(folder, guarded_cache)
    }

    fn open_in_place(folder: PathBuf, guarded_cache: Arc<GuardedCache>) -> Result<Self> {
        let failed = |cause| failure("open", &folder, cause);
        let database = Database::builder(&folder)
            .cache_size(BLOCK_CACHE_BYTES)
            .max_journaling_size(64 << 20) // the least that it allows
            .max_cached_files(Some(64))
            .worker_threads(1)
            .open()
            .map_err(failed)?;
        if let Some(name) = database.list_keyspace_names().iter().find(|name| !KEYSPACES.contains(&&***name))
        {
            return Err(BackendError::Unreadable(format!(
                "{} holds cells of the unknown format {name}; run a newer Penstock",
                folder.display()
            )));
        }
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let [plain, guarded] = KEYSPACES.map(|name| database.keyspace(name, options).map_err(failed));
        let (plain, guarded) = (plain?, guarded?);
        let tally = Tally::open(&folder, Tally::recovered([&plain, &guarded]).map_err(failed)?)?;
        // A killed process may have left a write that is readable now, yet was never synced.
        database.persist(PersistMode::SyncAll).map_err(failed)?;
        // The write that failed before a reopening may have landed.
        guarded_cache.clear();
        let (guard, health) = Default::default();
        Ok(Self { plain, guarded, database, tally, guarded_cache, guard, health, folder })
    }

    /// True once a write has failed in a way that opening the folder again puts right.
    pub fn wants_reopening(&self) -> bool {
        *self.health.lock() == Health::WantsReopening
    }

    pub fn put(&self, row: &RowKey, cells: &[(String, Bytes)]) -> Result<()> {
        let keys = cells.iter().map(|(column, _)| cell_key(row, column)).collect::<Result<Vec<_>>>()?;
        let entries = keys.into_iter().zip(cells);
        self.commit(|batch| entries.for_each(|(key, (_, value))| batch.insert(&self.plain, key, &value[..])))
    }

    pub fn get(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        Ok(self.checked(self.plain.get(cell_key(row, column)?))?.map(Bytes::from_owner))
    }

    pub fn page(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        let prefix = row_prefix(row);
        // No UTF-8 text holds the byte 0xff.
        let bounds =
            (Bound::Excluded(cell_key(row, after)?), Bound::Excluded([&prefix[..], &[0xff]].concat()));
        let cell = |entry: fjall::Guard| {
            let (key, value) = self.checked(entry.into_inner())?;
            let column =
                str::from_utf8(&key[prefix.len()..]).map_err(|cause| damaged(&self.folder, cause))?;
            Ok((column.to_owned(), Bytes::from_owner(value)))
        };
        self.plain.range(bounds).take(limit).map(cell).collect()
    }

    pub fn delete(&self, row: &RowKey, column: &str) -> Result<()> {
        let key = cell_key(row, column)?;
        self.commit(|batch| batch.remove(&self.plain, key))
    }

    pub fn delete_row(&self, row: &RowKey) -> Result<()> {
        let keys: fjall::Result<Vec<_>> = self.plain.prefix(row_prefix(row)).map(fjall::Guard::key).collect();
        let keys = self.checked(keys)?;
        self.commit(|batch| keys.into_iter().for_each(|key| batch.remove(&self.plain, key)))
    }

    pub fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        self.load_guarded(&self.guard.lock(), row)
    }

    pub fn swap_guarded(&self, row: &RowKey, expected: Version, value: &[u8]) -> Result<Swap> {
        let guard = self.guard.lock();
        if self.load_guarded(&guard, row)?.map_or(Version::ABSENT, |cell| cell.version) != expected {
            return Ok(Swap::Conflict);
        }
        let stored = [&expected.next().0.to_le_bytes(), value].concat();
        self.commit(|batch| batch.insert(&self.guarded, row_prefix(row), stored))?;
        self.guarded_cache.remove(row);
        self.load_guarded(&guard, row).map(|_| Swap::Applied)
    }

    pub fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        let _guard = self.guard.lock();
        self.commit(|batch| batch.remove(&self.guarded, row_prefix(row)))?;
        self.guarded_cache.remove(row);
        Ok(())
    }

    fn load_guarded(&self, _guard: &MutexGuard<()>, row: &RowKey) -> Result<Option<Guarded>> {
        self.guarded_cache.get_or_insert_with(row, || {
            let Some(stored) = self.checked(self.guarded.get(row_prefix(row)))? else { return Ok(None) };
            // Copied, or the cache would pin the whole block that the value lies in.
            let mut value = Bytes::copy_from_slice(&stored);
            let version = value.try_get_u64_le().map_err(|cause| damaged(&self.folder, cause))?;
            Ok(Some(Guarded { version: Version(version), value }))
        })
    }

    /// A batch is synced before it becomes readable, which a single insert is not.
    fn commit(&self, fill: impl FnOnce(&mut OwnedWriteBatch)) -> Result<()> {
        let mut batch = self.database.batch().durability(Some(PersistMode::SyncData));
        fill(&mut batch);
        let outcome = self.tally.commit(batch, [&self.plain, &self.guarded]);
        outcome
            .inspect_err(|cause| self.note_failed_write(cause))
            .map_err(|cause| failure("write", &self.folder, cause))
    }

    /// The worst counts: a write that waited behind the one that failed gets `Poisoned`, and may come here first.
    fn note_failed_write(&self, cause: &fjall::Error) {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let found = match cause {
            fjall::Error::Io(cause) if matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge) => {
                Health::WantsReopening
            }
            // By itself, a flush in the background failed. The journal is sound, and recovery drops unfinished tables.
            fjall::Error::Poisoned => Health::WantsReopening,
            // The kernel may have dropped pages of the journal, and hide that it did.
            _ => Health::UnsafeToReopen,
        };
        let mut health = self.health.lock();
        *health = found.max(*health);
    }

    fn checked<T>(&self, read: fjall::Result<T>) -> Result<T> {
        read.map_err(|cause| failure("read", &self.folder, cause))
    }
}

fn failure(verb: &str, folder: &std::path::Path, cause: fjall::Error) -> BackendError {
    let doing = format_args!("{verb} {}", folder.display());
    match cause {
        fjall::Error::Io(cause) | fjall::Error::Storage(fjall::LsmError::Io(cause)) => {
            BackendError::unavailable(doing, cause)
        }
        fjall::Error::Locked => BackendError::unavailable(doing, "another process has it open"),
        fjall::Error::Poisoned => BackendError::unavailable(
            doing,
            "an earlier write failed; make room on the disk, or if it has room, check it and restart Penstock",
        ),
        fjall::Error::InvalidVersion(_) => BackendError::Unreadable(format!(
            "cannot {doing}: its format version is unknown; run a newer Penstock"
        )),
        cause => damaged(folder, cause),
    }
}

/// Ends in a byte that no row key holds, so that no row's prefix begins another's.
fn row_prefix(row: &RowKey) -> Vec<u8> {
    [&row.namespace.0.to_be_bytes(), row.key.as_bytes(), &[0]].concat()
}

fn cell_key(row: &RowKey, column: &str) -> Result<Vec<u8>> {
    if column.len() > COLUMN_BYTES_MAX {
        let length = column.len();
        return Err(BackendError::Unreadable(format!(
            "a column has {length} bytes; the limit is {COLUMN_BYTES_MAX}"
        )));
    }
    Ok([&row_prefix(row), column.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use penstock_backend::NamespaceId;

    use super::*;

    #[test]
    fn writes_that_a_damaged_journal_loses_are_missed() {
        let parent = tempfile::tempdir().unwrap();
        let (folder, row) = (parent.path().join("cells"), RowKey::new(NamespaceId(1), "row"));
        let open = || Cells::open(folder.clone(), guarded_cache());
        for column in ["first", "second", "third"] {
            open().unwrap().put(&row, &[(column.into(), "value".into())]).unwrap();
        }
        let journal = folder.join("0.jnl");
        let mut bytes = std::fs::read(&journal).unwrap();
        let second = bytes.windows(6).position(|window| window == b"second").unwrap();
        // From before the start of that cell's entry.
        bytes[second - 40..second].fill(0xff);
        std::fs::write(&journal, bytes).unwrap();

        for _ in 0..2 {
            let error = open().err().unwrap().to_string();
            assert!(error.contains("its last 2 writes are gone"), "{error}");
        }
        std::fs::remove_file(folder.join("tally")).unwrap();
        assert_eq!(open().unwrap().page(&row, "", 10).unwrap(), [("first".into(), "value".into())]);
    }

    #[test]
    fn a_disk_error_forbids_reopening_in_whichever_order_writers_report() {
        let broken = || fjall::Error::Io(std::io::Error::other("the disk failed"));
        let full = || fjall::Error::Io(ErrorKind::StorageFull.into());
        for (causes, wants_reopening) in [
            ([broken(), fjall::Error::Poisoned], false),
            ([fjall::Error::Poisoned, broken()], false),
            ([fjall::Error::Poisoned, full()], true),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let cells = Cells::open(folder.path().join("cells"), guarded_cache()).unwrap();
            causes.iter().for_each(|cause| cells.note_failed_write(cause));
            assert_eq!(cells.wants_reopening(), wants_reopening, "{causes:?}");
        }
    }
}
