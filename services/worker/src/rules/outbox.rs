//! One rule's unsent webhooks in one partition. They wait in the store, so a dead endpoint holds nothing back.

use std::collections::VecDeque;

use penstock_codec::encode_metadata;
use penstock_rules::Webhook;
use penstock_runs::Result;
use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, PageId};
use super::metrics::METRICS;

/// About 200 webhooks.
const PAGE_BYTES: usize = 64 << 10;
/// For one rule over all partitions: 512 MB, which holds a webhook for each of a million devices.
const PAGES_MAX: usize = 8192;
const PARTITION_PAGES_MIN: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Page {
    id: PageId,
    last_number: u64,
    unsent: usize,
    has_room: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct StoredOutbox {
    pages: VecDeque<Page>,
    last_number: u64,
    /// All up to this number are delivered or given up on.
    last_done: u64,
}

impl StoredOutbox {
    pub fn page_ids(&self) -> impl Iterator<Item = PageId> {
        self.pages.iter().map(|page| page.id)
    }
}

pub(super) struct Outbox {
    pub stored: StoredOutbox,
    /// Not to be sent before a checkpoint holds them.
    fresh: Vec<Webhook>,
    /// A copy of the oldest stored ones.
    front: VecDeque<Webhook>,
    pages_max: usize,
    /// Its part of the gauge.
    counted: i64,
}

impl Outbox {
    pub fn new(stored: StoredOutbox, partition_count: usize) -> Self {
        let pages_max = (PAGES_MAX / partition_count).max(PARTITION_PAGES_MIN);
        let mut outbox = Self { stored, fresh: Vec::new(), front: VecDeque::new(), pages_max, counted: 0 };
        outbox.count();
        outbox
    }

    fn count(&mut self) {
        let pending = self.stored.pages.iter().map(|page| page.unsent as i64).sum();
        METRICS.pending.add(pending - std::mem::replace(&mut self.counted, pending));
    }

    pub fn push(&mut self, webhook: Webhook) {
        self.stored.last_number += 1;
        self.fresh.push(Webhook { number: self.stored.last_number, ..webhook });
    }

    pub fn fresh_count(&self) -> usize {
        self.fresh.len()
    }

    async fn unsent_in(&self, ledger: &Ledger, page: Page) -> Result<Vec<Webhook>> {
        let mut webhooks: Vec<Webhook> = ledger.read(page.id).await?;
        webhooks.retain(|webhook| webhook.number > self.stored.last_done);
        Ok(webhooks)
    }

    async fn append(&mut self, ledger: &mut Ledger, mut webhooks: &[Webhook]) -> Result<()> {
        while !webhooks.is_empty() {
            let mut bytes = 0;
            let fills = |webhook: &Webhook| {
                bytes += webhook.body.len() + webhook.device.len();
                bytes >= PAGE_BYTES
            };
            let filled_at = webhooks.iter().position(fills);
            let (page, rest) = webhooks.split_at(filled_at.map_or(webhooks.len(), |last| last + 1));
            self.stored.pages.push_back(Page {
                id: ledger.write(encode_metadata(&page)).await?,
                last_number: page[page.len() - 1].number,
                unsent: page.len(),
                has_room: filled_at.is_none(),
            });
            webhooks = rest;
        }
        Ok(())
    }

    /// Writes the fresh ones. Commit before asking for the next to send.
    pub async fn save(&mut self, ledger: &mut Ledger) -> Result<()> {
        let mut webhooks = std::mem::take(&mut self.fresh);
        if let Some(last) = self.stored.pages.pop_back_if(|page| page.has_room && !webhooks.is_empty()) {
            webhooks.splice(..0, self.unsent_in(ledger, last).await?);
        }
        self.append(ledger, &webhooks).await?;
        while self.stored.pages.len() > self.pages_max
            && let Some(oldest) = self.stored.pages.pop_front()
        {
            tracing::error!(count = oldest.unsent, "dropped the oldest of too many unsent webhooks");
            METRICS.dropped.inc_by(oldest.unsent as u64);
            self.stored.last_done = oldest.last_number;
            self.front.clear();
        }
        self.count();
        Ok(())
    }

    /// The oldest that is stored and not done.
    pub async fn next(&mut self, ledger: &Ledger) -> Result<Option<&Webhook>> {
        if let (true, Some(&page)) = (self.front.is_empty(), self.stored.pages.front()) {
            self.front = self.unsent_in(ledger, page).await?.into();
        }
        Ok(self.front.front())
    }

    /// Does nothing if the webhook was dropped while it was being sent.
    pub fn done(&mut self, number: u64) {
        if self.front.pop_front_if(|webhook| webhook.number == number).is_some() {
            self.stored.last_done = number;
            self.stored.pages[0].unsent -= 1;
            self.stored.pages.pop_front_if(|page| page.unsent == 0);
            self.count();
        }
    }

    /// Commit before asking for the next to send.
    pub async fn erase(&mut self, ledger: &mut Ledger, is_erased: impl Fn(&Webhook) -> bool) -> Result<()> {
        self.fresh.retain(|webhook| !is_erased(webhook));
        self.front.retain(|webhook| !is_erased(webhook));
        for page in std::mem::take(&mut self.stored.pages) {
            let mut webhooks: Vec<Webhook> = ledger.read(page.id).await?;
            if webhooks.iter().any(&is_erased) {
                webhooks.retain(|webhook| webhook.number > self.stored.last_done && !is_erased(webhook));
                self.append(ledger, &webhooks).await?;
            } else {
                self.stored.pages.push_back(page);
            }
        }
        Ok(())
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        METRICS.pending.sub(self.counted);
    }
}
