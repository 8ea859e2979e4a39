//! `penstock serve` on a store that takes only `SLOW_STORE_BYTES_PER_SECOND`, for `penstock-loadtest overload`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use clap::Parser;
use penstock::{Backends, Serve};
use penstock_backend::{Guarded, Result, RowKey, Store, Swap, Version};
use tokio::sync::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    Serve(Serve),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Command::Serve(serve) = penstock::parse_settings()?;
    let rate = std::env::var("SLOW_STORE_BYTES_PER_SECOND").context("set SLOW_STORE_BYTES_PER_SECOND")?;
    let bytes_per_second = rate.parse()?;
    let slowed = |store| Arc::new(SlowStore { store, bytes_per_second, writing: Mutex::default() });
    serve.run_with(|backends| Backends { store: slowed(backends.store.clone()), ..backends }).await
}

struct SlowStore {
    store: Arc<dyn Store>,
    bytes_per_second: f64,
    writing: Mutex<()>,
}

#[async_trait]
impl Store for SlowStore {
    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        let bytes: usize = blocks.iter().map(Bytes::len).sum();
        let turn = self.writing.lock().await;
        tokio::time::sleep(Duration::from_secs_f64(bytes as f64 / self.bytes_per_second)).await;
        drop(turn);
        self.store.put_blocks(row, blocks).await
    }

    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        self.store.put_cell(row, column, value).await
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        self.store.get_cell(row, column).await
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        self.store.page_cells(row, after, limit).await
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        self.store.delete_cell(row, column).await
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        self.store.delete_cells(row).await
    }

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        self.store.get_guarded(row).await
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        self.store.swap_guarded(row, expected, value).await
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        self.store.delete_guarded(row).await
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        self.store.get_block(row, index).await
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        self.store.delete_blocks(row).await
    }
}
