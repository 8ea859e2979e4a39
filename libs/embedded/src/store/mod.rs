//! The store: `fjall` for the cells that change, and a file for each write-once row.

mod cells;
mod reopening;
mod rows;
mod tally;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::RwLock;
use penstock_backend::{BackendError, Guarded, Result, RowKey, Store, Swap, Version};
use tokio::sync::Semaphore;

use self::cells::GuardedCache;
use self::reopening::Reopening;
use self::rows::Rows;
use crate::disk::Disk;
use crate::lock::FolderLock;

const KEY_BYTES_MAX: usize = 200;
/// Each takes a thread. Hundreds, when many partitions flush together, would leave their heaps behind in pieces.
const JOBS_AT_ONCE: usize = 16;

pub struct FolderStore {
    /// Blocking jobs outlive dropped calls. Each holds this for reading, so that closing can wait for them.
    files: Arc<RwLock<Option<Files>>>,
    guarded_cache: Arc<GuardedCache>,
    /// Apart, so that no read waits behind syncs.
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    _lock: Arc<FolderLock>,
}

struct Files {
    cells: Reopening,
    rows: Rows,
}

impl FolderStore {
    pub fn open(folder: &Path, disk: Arc<dyn Disk>, lock: Arc<FolderLock>) -> Result<Self> {
        let guarded_cache = cells::guarded_cache();
        let cells = Reopening::open(folder.join("cells"), guarded_cache.clone())?;
        let files = Files { cells, rows: Rows::open(folder.join("rows"), disk)? };
        let [reads, writes] = [(); 2].map(|()| Arc::new(Semaphore::new(JOBS_AT_ONCE)));
        Ok(Self { files: Arc::new(RwLock::new(Some(files))), guarded_cache, reads, writes, _lock: lock })
    }

    async fn blocking<T: Send + 'static>(
        &self,
        places: &Arc<Semaphore>,
        row: &RowKey,
        job: impl FnOnce(&Files, &RowKey) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        check_key(&row.key)?;
        let (files, row) = (self.files.clone(), row.clone());
        let place = places.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            let _place = place;
            match &*files.read() {
                Some(files) => job(files, &row),
                None => Err(BackendError::Unavailable("the store is closed".into())),
            }
        });
        outcome.await.map_err(|cause| BackendError::unavailable("use the store", cause))?
    }
}

impl Drop for FolderStore {
    fn drop(&mut self) {
        self.files.write().take();
    }
}

/// A key becomes part of a file name, so the contract's alphabet is enforced.
fn check_key(key: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=KEY_BYTES_MAX).contains(&key.len()) && key.bytes().all(is_allowed) && !key.starts_with('.') {
        return Ok(());
    }
    Err(BackendError::Unreadable(format!(
        "{key:?} is not a row key: one has 1 to {KEY_BYTES_MAX} letters, digits and _-. and no dot first"
    )))
}

#[async_trait]
impl Store for FolderStore {
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        self.put_cells(row, vec![(column.to_owned(), value)]).await
    }

    async fn put_cells(&self, row: &RowKey, new: Vec<(String, Bytes)>) -> Result<()> {
        self.blocking(&self.writes, row, move |files, row| files.cells.with(|cells| cells.put(row, &new)))
            .await
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        let column = column.to_owned();
        self.blocking(&self.reads, row, move |files, row| files.cells.with(|cells| cells.get(row, &column)))
            .await
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        let after = after.to_owned();
        self.blocking(&self.reads, row, move |files, row| {
            files.cells.with(|cells| cells.page(row, &after, limit))
        })
        .await
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        let column = column.to_owned();
        self.blocking(&self.writes, row, move |files, row| {
            files.cells.with(|cells| cells.delete(row, &column))
        })
        .await
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        self.blocking(&self.writes, row, |files, row| files.cells.with(|cells| cells.delete_row(row))).await
    }

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        match self.guarded_cache.get(row) {
            Some(cell) => Ok(cell),
            None => {
                self.blocking(&self.reads, row, |files, row| files.cells.with(|cells| cells.get_guarded(row)))
                    .await
            }
        }
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        self.blocking(&self.writes, row, move |files, row| {
            files.cells.with(|cells| cells.swap_guarded(row, expected, &value))
        })
        .await
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        self.blocking(&self.writes, row, |files, row| files.cells.with(|cells| cells.delete_guarded(row)))
            .await
    }

    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        self.blocking(&self.writes, row, move |files, row| files.rows.put(row, &blocks)).await
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        // The hop to a blocking thread costs several times the copy of a cached block.
        tokio::task::coop::consume_budget().await;
        let cached = self.files.try_read().and_then(|files| files.as_ref()?.rows.get_cached(row, index));
        if cached.is_some() {
            return Ok(cached);
        }
        self.blocking(&self.reads, row, move |files, row| files.rows.get(row, index)).await
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        self.blocking(&self.writes, row, |files, row| files.rows.delete(row)).await
    }
}
