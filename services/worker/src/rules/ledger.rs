//! What a partition's rules keep in the store: one guarded cell, and the write-once pages that it names.
//!
//! As with a head, a new owner raises the epoch, and after any error the owner starts again from what is stored.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use penstock_backend::{Offset, PartitionId, RowKey, Store, Swap, Version};
use penstock_catalog::RuleId;
use penstock_codec::{decode_metadata, encode_metadata};
use penstock_event::bucket_of;
use penstock_rules::{Awake, SHARD_COUNT};
use penstock_runs::{Result, RunError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::outbox::StoredOutbox;

/// Pages are written one at a time in the order of their numbers, so those that a crash left can be found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct PageId {
    epoch: u64,
    number: u64,
}

/// One rule's checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub rule: RuleId,
    pub next: Offset,
    pub awake: Awake,
    pub shards: [Option<PageId>; SHARD_COUNT],
    pub outbox: StoredOutbox,
}

#[derive(Default, Serialize, Deserialize)]
struct Cell {
    next_page: PageId,
    entries: Vec<Entry>,
    /// Pages that are deleted right after the swap, or else by the next owner.
    garbage: Vec<PageId>,
}

pub(super) struct Ledger {
    store: Arc<dyn Store>,
    partition: PartitionId,
    version: Version,
    next_page: PageId,
    /// Every page that may exist.
    pages: BTreeSet<PageId>,
}

fn named_by(entries: &[Entry]) -> BTreeSet<PageId> {
    let of_entries =
        entries.iter().map(|entry| entry.shards.into_iter().flatten().chain(entry.outbox.page_ids()));
    of_entries.flatten().collect()
}

impl Ledger {
    /// Only reads. Call [`Ledger::take_over`] before writing.
    pub async fn load(store: &Arc<dyn Store>, partition: PartitionId) -> Result<(Self, Vec<Entry>)> {
        let (version, next_page, pages) = Default::default();
        let mut ledger = Self { store: store.clone(), partition, version, next_page, pages };
        let row = ledger.row("");
        let Some(stored) = store.get_guarded(&row).await? else { return Ok((ledger, Vec::new())) };
        let cell: Cell = decode_metadata(&stored.value).map_err(|error| error.at(&row))?;
        (ledger.version, ledger.next_page) = (stored.version, cell.next_page);
        ledger.pages = named_by(&cell.entries).into_iter().chain(cell.garbage).collect();
        while store.get_block(&ledger.page_row(ledger.next_page), 0).await?.is_some() {
            ledger.claim_page();
        }
        Ok((ledger, cell.entries))
    }

    pub fn has_pages(&self) -> bool {
        !self.pages.is_empty()
    }

    /// Fences the former owner.
    pub async fn take_over(&mut self, entries: Vec<Entry>) -> Result<()> {
        self.next_page = PageId { epoch: self.next_page.epoch + 1, number: 0 };
        self.commit(entries).await
    }

    fn row(&self, suffix: &str) -> RowKey {
        let PartitionId { namespace, number } = self.partition;
        RowKey::new(namespace, format!("{:02}_rules_{number}{suffix}", bucket_of(number)))
    }

    fn page_row(&self, page: PageId) -> RowKey {
        self.row(&format!("-{}-{}", page.epoch, page.number))
    }

    fn claim_page(&mut self) -> PageId {
        let page = self.next_page;
        self.next_page.number += 1;
        self.pages.insert(page);
        page
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<PageId> {
        let page = self.claim_page();
        self.store.put_blocks(&self.page_row(page), vec![bytes]).await?;
        Ok(page)
    }

    pub async fn read<T: DeserializeOwned>(&self, page: PageId) -> Result<T> {
        let row = self.page_row(page);
        let bytes = self.store.get_block(&row, 0).await?.ok_or_else(|| RunError::Missing(row.clone()))?;
        Ok(decode_metadata(&bytes).map_err(|error| error.at(&row))?)
    }

    /// Moves every rule's checkpoint in one swap, then deletes the pages that none names.
    pub async fn commit(&mut self, entries: Vec<Entry>) -> Result<()> {
        let named = named_by(&entries);
        let garbage = self.pages.difference(&named).copied().collect();
        let cell = Cell { next_page: self.next_page, entries, garbage };
        if self.store.swap_guarded(&self.row(""), self.version, encode_metadata(&cell)).await?
            != Swap::Applied
        {
            self.delete_abandoned().await?;
            return Err(RunError::Fenced(self.partition));
        }
        (self.version, self.pages) = (self.version.next(), named);
        self.delete(cell.garbage).await
    }

    /// The new owner cannot know of pages that this one wrote after being fenced.
    async fn delete_abandoned(&self) -> Result<()> {
        let (current, entries) = Self::load(&self.store, self.partition).await?;
        let named = named_by(&entries);
        let is_past = |page: &PageId| page.epoch < current.next_page.epoch;
        self.delete(self.pages.difference(&named).copied().filter(is_past).collect()).await
    }

    /// The newest first, so that what a crash leaves can still be found.
    async fn delete(&self, pages: Vec<PageId>) -> Result<()> {
        for page in pages.into_iter().rev() {
            self.store.delete_blocks(&self.page_row(page)).await?;
        }
        Ok(())
    }
}

/// Removes what the rules of a deleted namespace kept for a partition. Safe to repeat after a failure.
pub(crate) async fn erase(store: &Arc<dyn Store>, partition: PartitionId) -> Result<()> {
    let (ledger, _) = Ledger::load(store, partition).await?;
    if ledger.version != Version::ABSENT {
        ledger.delete(ledger.pages.iter().copied().collect()).await?;
        store.delete_guarded(&ledger.row("")).await?;
    }
    Ok(())
}
