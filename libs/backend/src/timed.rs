//! Gives each call of the traits its deadline and retry policy.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::watch;

use crate::{
    Call, Deadlines, Edge, Guarded, Leases, Log, NamespaceId, Offset, PartitionId, Reader, Result, RowKey,
    Store, Swap, Topic, Version,
};

pub struct Timed<T: ?Sized> {
    inner: Arc<T>,
    deadlines: Deadlines,
}

impl<T: ?Sized> Timed<T> {
    pub fn new(inner: Arc<T>, deadlines: Deadlines) -> Arc<Self> {
        Arc::new(Self { inner, deadlines })
    }
}

#[async_trait]
impl<T: Log + ?Sized> Log for Timed<T> {
    async fn create_topic(&self, topic: Topic) -> Result<()> {
        self.deadlines.retrying(Call::Schema, || self.inner.create_topic(topic)).await
    }

    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()> {
        self.deadlines.retrying(Call::Schema, || self.inner.delete_topic(namespace)).await
    }

    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()> {
        self.deadlines.once(Call::LogAppend, self.inner.append(records)).await
    }

    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>> {
        self.deadlines.retrying(Call::LogOffsets, || self.inner.offsets(edge, partitions)).await
    }

    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()> {
        self.deadlines.retrying(Call::LogTrim, || self.inner.trim(partition, below)).await
    }

    async fn reclaim(&self) -> Result<()> {
        self.deadlines.once(Call::Schema, self.inner.reclaim()).await
    }

    fn partitions_share_appends(&self) -> bool {
        self.inner.partitions_share_appends()
    }

    fn reader(&self) -> Result<Box<dyn Reader>> {
        self.inner.reader()
    }
}

#[async_trait]
impl<T: Leases + ?Sized> Leases for Timed<T> {
    fn compete_for(&self, topics: &[Topic]) {
        self.inner.compete_for(topics);
    }

    fn held(&self) -> watch::Receiver<BTreeSet<PartitionId>> {
        self.inner.held()
    }

    fn report_checkpoint(&self, partition: PartitionId, checkpoint: Offset) {
        self.inner.report_checkpoint(partition, checkpoint);
    }

    async fn leave(&self) -> Result<()> {
        self.deadlines.once(Call::LeasesLeave, self.inner.leave()).await
    }
}

#[async_trait]
impl<T: Store + ?Sized> Store for Timed<T> {
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.put_cell(row, column, value.clone())).await
    }

    async fn put_cells(&self, row: &RowKey, cells: Vec<(String, Bytes)>) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.put_cells(row, cells.clone())).await
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        self.deadlines.retrying(Call::StoreRead, || self.inner.get_cell(row, column)).await
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        self.deadlines.retrying(Call::StoreRead, || self.inner.page_cells(row, after, limit)).await
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.delete_cell(row, column)).await
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.delete_cells(row)).await
    }

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        self.deadlines.retrying(Call::StoreRead, || self.inner.get_guarded(row)).await
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        self.deadlines.once(Call::StoreSwap, self.inner.swap_guarded(row, expected, value)).await
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        self.deadlines.retrying(Call::StoreSwap, || self.inner.delete_guarded(row)).await
    }

    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.put_blocks(row, blocks.clone())).await
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        self.deadlines.retrying(Call::StoreRead, || self.inner.get_block(row, index)).await
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        self.deadlines.retrying(Call::StoreWrite, || self.inner.delete_blocks(row)).await
    }
}
