//! The three kinds of row, each in a table of its own.

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_backend::{Guarded, Result, RowKey, Store, Swap, Version};
use scylla::deserialize::row::DeserializeRow;
use scylla::response::query_result::QueryResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, Row};
use tokio::sync::Semaphore;

use super::Cassandra;
use super::connection::failed;
use crate::Environment;

/// A page counts cells and not bytes, and a thousand could be a gigabyte. So the first is short,
/// and the size of its cells tells how long the next may be.
const FIRST_PAGE_CELLS: usize = 32;
const PAGE_CELLS_MAX: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;
/// Enough for the writes of one row to share syncs of the commit log.
const BLOCK_WRITES_PER_ROW_MAX: usize = 16;
/// About 4 MB in flight from one process, so that a swap or a read never queues behind much.
const BLOCK_WRITES_MAX: usize = 64;
/// Blocks never change, so time need not order their writes, and no late retry or wrong clock can undo a delete.
const BLOCK_WRITTEN_AT: i64 = 1;
/// Not the far future: ScyllaDB refuses a timestamp that is more than three days ahead.
const BLOCK_DELETED_AT: i64 = BLOCK_WRITTEN_AT + 1;

pub struct CassandraStore {
    cassandra: Cassandra,
    block_writes: Semaphore,
    put_cell: PreparedStatement,
    get_cell: PreparedStatement,
    page_cells: PreparedStatement,
    delete_cell: PreparedStatement,
    delete_cells: PreparedStatement,
    get_guarded: PreparedStatement,
    create_guarded: PreparedStatement,
    swap_guarded: PreparedStatement,
    delete_guarded: PreparedStatement,
    put_block: PreparedStatement,
    get_block: PreparedStatement,
    delete_blocks: PreparedStatement,
}

impl CassandraStore {
    pub async fn open(cassandra: Cassandra, environment: &Environment) -> Result<Self> {
        let keyspace = environment.keyspace();
        cassandra.ensure_schema(&keyspace).await?;
        let session = &cassandra.session().await;
        let prepare = |cql: String| async move {
            let mut statement =
                session.prepare(cql.as_str()).await.map_err(failed(format!("prepare `{cql}`")))?;
            // If the driver repeated a swap that had landed, it would report a conflict.
            statement.set_is_idempotent(!cql.contains(" IF "));
            Result::<_>::Ok(statement)
        };
        let [cells, guarded, blocks] =
            ["cells", "guarded", "blocks"].map(|table| format!("{keyspace}.{table}"));
        let row = "WHERE namespace = ? AND row_key = ?";
        Ok(Self {
            put_cell: prepare(format!("UPDATE {cells} SET value = ? {row} AND name = ?")).await?,
            get_cell: prepare(format!("SELECT value FROM {cells} {row} AND name = ?")).await?,
            page_cells: prepare(format!("SELECT name, value FROM {cells} {row} AND name > ? LIMIT ?"))
                .await?,
            delete_cell: prepare(format!("DELETE FROM {cells} {row} AND name = ?")).await?,
            delete_cells: prepare(format!("DELETE FROM {cells} {row}")).await?,
            get_guarded: prepare(format!("SELECT version, value FROM {guarded} {row}")).await?,
            create_guarded: prepare(format!(
                "INSERT INTO {guarded} (version, value, namespace, row_key) VALUES (?, ?, ?, ?) IF NOT EXISTS"
            ))
            .await?,
            swap_guarded: prepare(format!(
                "UPDATE {guarded} SET version = ?, value = ? {row} IF version = ?"
            ))
            .await?,
            delete_guarded: prepare(format!("DELETE FROM {guarded} {row} IF EXISTS")).await?,
            put_block: prepare(format!(
                "UPDATE {blocks} USING TIMESTAMP {BLOCK_WRITTEN_AT} SET value = ? {row} AND position = ?"
            ))
            .await?,
            get_block: prepare(format!("SELECT value FROM {blocks} {row} AND position = ?")).await?,
            delete_blocks: prepare(format!("DELETE FROM {blocks} USING TIMESTAMP {BLOCK_DELETED_AT} {row}"))
                .await?,
            block_writes: Semaphore::new(BLOCK_WRITES_MAX),
            cassandra,
        })
    }

    async fn execute(
        &self,
        verb: &str,
        row: &RowKey,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<QueryResult> {
        let outcome = self.cassandra.session().await.execute_unpaged(statement, values).await;
        outcome.map_err(failed(format_args!("{verb} {row}")))
    }

    async fn read_one<T>(
        &self,
        row: &RowKey,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<Option<T>>
    where
        T: for<'a> DeserializeRow<'a, 'a>,
    {
        let result = self.execute("read", row, statement, values).await?;
        let rows = result.into_rows_result().map_err(failed(format_args!("read {row}")))?;
        rows.maybe_first_row().map_err(failed(format_args!("read {row}")))
    }
}

/// CQL has no unsigned numbers; the bits are kept.
fn namespace(row: &RowKey) -> i64 {
    row.namespace.0.cast_signed()
}

/// The other columns of a conditional write's result differ between Cassandra and ScyllaDB.
fn was_applied(result: QueryResult) -> Option<bool> {
    let rows = result.into_rows_result().ok()?;
    let (index, _) = rows.column_specs().get_by_name("[applied]")?;
    rows.first_row::<Row>().ok()?.columns.get(index)?.as_ref().and_then(CqlValue::as_boolean)
}

#[async_trait]
impl Store for CassandraStore {
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        self.execute("write", row, &self.put_cell, (&value[..], namespace(row), &row.key, column))
            .await
            .map(drop)
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        let found = self.read_one(row, &self.get_cell, (namespace(row), &row.key, column)).await?;
        Ok(found.map(|(value,)| value))
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        let doing = format!("read {row}");
        let (mut cells, mut wanted, mut largest) = (Vec::<(String, Bytes)>::new(), FIRST_PAGE_CELLS, 1);
        // Not the driver's paging: Cassandra starts again from the top once a page's size reaches the LIMIT.
        while cells.len() < limit {
            let (had, asked) = (cells.len(), wanted.min(limit - cells.len()));
            let after = cells.last().map_or(after, |(column, _)| column);
            let values = (namespace(row), &row.key, after, asked as i32);
            let page = self.execute("read", row, &self.page_cells, values).await?;
            for cell in page.into_rows_result().map_err(failed(&doing))?.rows().map_err(failed(&doing))? {
                cells.push(cell.map_err(failed(&doing))?);
            }
            if cells.len() - had < asked {
                break;
            }
            largest = cells[had..].iter().map(|(_, value)| value.len()).fold(largest, usize::max);
            wanted = (PAGE_BYTES / largest).clamp(1, PAGE_CELLS_MAX);
        }
        Ok(cells)
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        self.execute("delete from", row, &self.delete_cell, (namespace(row), &row.key, column))
            .await
            .map(drop)
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        self.execute("delete", row, &self.delete_cells, (namespace(row), &row.key)).await.map(drop)
    }

    /// A quorum read sees every swap that returned, and does not contend with swaps as a serial read does. One
    /// that timed out may be missed, until the next swap completes it and reports a conflict.
    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        let found = self.read_one::<(i64, Bytes)>(row, &self.get_guarded, (namespace(row), &row.key)).await?;
        Ok(found.map(|(version, value)| Guarded { version: Version(version.cast_unsigned()), value }))
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        let (next, value) = (expected.next().0.cast_signed(), &value[..]);
        let result = if expected == Version::ABSENT {
            self.execute("swap", row, &self.create_guarded, (next, value, namespace(row), &row.key)).await?
        } else {
            let values = (next, value, namespace(row), &row.key, expected.0.cast_signed());
            self.execute("swap", row, &self.swap_guarded, values).await?
        };
        match was_applied(result) {
            Some(true) => Ok(Swap::Applied),
            Some(false) => Ok(Swap::Conflict),
            None => Err(failed(format!("swap {row}"))("the answer does not say whether it was applied")),
        }
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        self.execute("delete", row, &self.delete_guarded, (namespace(row), &row.key)).await.map(drop)
    }

    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        let put = |(position, block): (i32, Bytes)| async move {
            let _permit = self.block_writes.acquire().await;
            let values = (&block[..], namespace(row), &row.key, position);
            self.execute("write", row, &self.put_block, values).await.map(drop)
        };
        stream::iter((0..).zip(blocks)).map(Ok).try_for_each_concurrent(BLOCK_WRITES_PER_ROW_MAX, put).await
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        let found =
            self.read_one(row, &self.get_block, (namespace(row), &row.key, index.cast_signed())).await?;
        Ok(found.map(|(value,)| value))
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        self.execute("delete", row, &self.delete_blocks, (namespace(row), &row.key)).await.map(drop)
    }
}
