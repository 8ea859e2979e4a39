//! Reads heads and runs from the store. What a head names is immutable, so its cache cannot go stale.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_backend::{NamespaceId, PartitionId, RowKey, Store, Version};
use penstock_codec::{decode_block, decode_metadata};
use penstock_event::{Batch, Fields, Filter};
use penstock_flow::{Budget, Charge};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::de::DeserializeOwned;

use crate::allowance::Allowance;
use crate::head::head_row;
use crate::plan::plan;
use crate::run::BlockEntry;
use crate::{Conditions, Head, Result, Run, RunError, notes};

/// Store calls in flight for one job: enough to hide a cluster's round trips.
pub(crate) const CALLS_AT_ONCE: usize = 16;
/// For each of the two caches. Holds the indexes of about 2 GB of blocks.
const CACHE_BYTES: usize = 8 * 1024 * 1024;

/// A decoded list, and about what it takes in memory.
type Cached<T> = (Arc<[T]>, u64);
type ListCache<T> = Cache<RowKey, Cached<T>, BySize>;

#[derive(Clone)]
struct BySize;

impl<T> Weighter<RowKey, Cached<T>> for BySize {
    fn weight(&self, _: &RowKey, cached: &Cached<T>) -> u64 {
        cached.1
    }
}

pub struct RunStore {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) allowance: Allowance,
    indexes: ListCache<BlockEntry>,
    archives: ListCache<Run>,
    _caches: Charge,
}

impl RunStore {
    pub fn new(store: Arc<dyn Store>, budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self {
            store,
            allowance: Allowance::new(),
            indexes: Cache::with_weighter(2048, CACHE_BYTES as u64, BySize),
            archives: Cache::with_weighter(256, CACHE_BYTES as u64, BySize),
            _caches: budget.charge(2 * CACHE_BYTES),
            budget,
        })
    }

    /// A partition that was never written has the default head.
    pub async fn head(&self, partition: PartitionId) -> Result<Head> {
        Ok(self.versioned_head(partition).await?.1)
    }

    pub async fn heads(&self, partitions: &[PartitionId]) -> Result<Vec<Head>> {
        let heads = stream::iter(partitions.to_vec()).map(|partition| self.head(partition));
        heads.buffered(CALLS_AT_ONCE).try_collect().await
    }

    pub(crate) async fn versioned_head(&self, partition: PartitionId) -> Result<(Version, Head)> {
        let row = head_row(partition);
        match self.store.get_guarded(&row).await? {
            Some(cell) => Ok((cell.version, decode_metadata(&cell.value).map_err(|error| error.at(&row))?)),
            None => Ok((Version::ABSENT, Head::default())),
        }
    }

    pub async fn archive(&self, namespace: NamespaceId, head: &Head) -> Result<Arc<[Run]>> {
        match &head.archive {
            Some(key) => self.list(&self.archives, &RowKey::new(namespace, key)).await,
            None => Ok(Arc::default()),
        }
    }

    pub(crate) async fn index(&self, row: &RowKey) -> Result<Arc<[BlockEntry]>> {
        self.list(&self.indexes, row).await
    }

    async fn list<T: DeserializeOwned>(&self, cache: &ListCache<T>, row: &RowKey) -> Result<Arc<[T]>> {
        if let Some((list, _)) = cache.get(row) {
            return Ok(list);
        }
        let bytes = self.cell(row, 0).await?;
        let list: Arc<[T]> = decode_metadata::<Vec<T>>(&bytes).map_err(|error| error.at(row))?.into();
        cache.insert(row.clone(), (list.clone(), (256 + bytes.len() + size_of_val(&*list)) as u64));
        Ok(list)
    }

    pub(crate) async fn cell(&self, row: &RowKey, index: u32) -> Result<Bytes> {
        self.store.get_block(row, index).await?.ok_or_else(|| RunError::Missing(row.clone()))
    }

    /// Block `number` of a run's row as it is stored, with no delete applied; `None` past the last.
    pub async fn raw_block(&self, row: &RowKey, number: u32) -> Result<Option<Batch>> {
        if number as usize >= self.index(row).await?.len() {
            return Ok(None);
        }
        let bytes = self.cell(row, number + 1).await?;
        Ok(Some(decode_block(&bytes, &Filter::default(), &Fields::All).map_err(|error| error.at(row))?))
    }

    pub(crate) async fn delete_rows(&self, namespace: NamespaceId, keys: Vec<String>) -> Result<()> {
        let delete = |key| async move { self.store.delete_blocks(&RowKey::new(namespace, key)).await };
        Ok(stream::iter(keys).map(delete).buffer_unordered(CALLS_AT_ONCE).try_collect().await?)
    }

    /// Whether an owner would find anything to do in a partition that has no records. Changes nothing.
    pub async fn has_upkeep(
        &self,
        partition: PartitionId,
        head: &Head,
        conditions: &Conditions,
    ) -> Result<bool> {
        let archive = self.archive(partition.namespace, head).await?;
        Ok(plan(head, &archive, conditions).is_some()
            || head.blobs_unswept
            || !head.deletes.is_empty()
            || !notes::read_all(self, partition).await?.is_empty())
    }

    /// Removes all that a partition of a deleted namespace has stored. Safe to repeat after a failure.
    pub async fn erase(&self, partition: PartitionId) -> Result<()> {
        let (namespace, head) = (partition.namespace, self.head(partition).await?);
        let archive = match self.archive(namespace, &head).await {
            // It goes after its runs, so an earlier try has removed those.
            Err(RunError::Missing(_)) => Arc::default(),
            archive => archive?,
        };
        self.delete_rows(namespace, archive.iter().flat_map(Run::row_keys).collect()).await?;
        let noted = notes::read_all(self, partition).await?.into_iter().flat_map(|(_, noted)| noted);
        let noted = noted.map(|noted| noted.key);
        self.delete_rows(namespace, head.row_keys(&[]).chain(noted).collect()).await?;
        self.store.delete_cells(&notes::row(partition)).await?;
        Ok(self.store.delete_guarded(&head_row(partition)).await?)
    }
}
