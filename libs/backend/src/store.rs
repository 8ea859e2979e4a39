//! The wide-column store.

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{Result, RowKey};

/// Half of the largest mutation that Cassandra takes.
pub const CELL_BYTES_MAX: usize = 8 * 1024 * 1024;

/// Counts a guarded cell's swaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl Version {
    /// That of a cell that does not exist.
    pub const ABSENT: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guarded {
    pub version: Version,
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Swap {
    Applied,
    /// The cell is at another version, and was left as it is.
    Conflict,
}

/// Three kinds of row, which do not share keys: plain cells, one guarded cell, and write-once blocks.
///
/// Every write is durable on return, and every read sees the writes that returned before it. After an error a
/// write may still land. Deleting what does not exist succeeds.
#[async_trait]
pub trait Store: Send + Sync {
    /// `column` is 1 to 200 bytes.
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()>;

    /// Some hundreds, with different columns. After an error, any of them may still land.
    async fn put_cells(&self, row: &RowKey, cells: Vec<(String, Bytes)>) -> Result<()> {
        // Writes that are in flight together share a sync.
        const WRITES_AT_ONCE: usize = 64;
        let put = |(column, value): (String, Bytes)| async move { self.put_cell(row, &column, value).await };
        stream::iter(cells).map(put).buffer_unordered(WRITES_AT_ONCE).try_collect().await
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>>;

    /// The first `limit` cells whose columns come after `after` in byte order; fewer only at the row's end.
    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>>;

    /// For rows that are known to be small.
    async fn all_cells(&self, row: &RowKey) -> Result<Vec<(String, Bytes)>> {
        const PAGE_CELLS: usize = 1000;
        let mut cells: Vec<(String, Bytes)> = Vec::new();
        loop {
            let page =
                self.page_cells(row, cells.last().map_or("", |(column, _)| column), PAGE_CELLS).await?;
            let is_last = page.len() < PAGE_CELLS;
            cells.extend(page);
            if is_last {
                return Ok(cells);
            }
        }
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()>;

    async fn delete_cells(&self, row: &RowKey) -> Result<()>;

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>>;

    /// Stores `value` at `expected.next()` if the cell is at `expected`.
    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap>;

    async fn delete_guarded(&self, row: &RowKey) -> Result<()>;

    /// Writes a whole row of about 8 MB at most. A key is never used for other bytes, so this can be repeated.
    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()>;

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>>;

    /// The key is never written again.
    async fn delete_blocks(&self, row: &RowKey) -> Result<()>;
}
