//! One rule at work on one partition.

use std::sync::Arc;

use penstock_api::Node;
use penstock_backend::{BackendError, Offset, PartitionId};
use penstock_catalog::{Namespace, Rule};
use penstock_codec::encode_metadata;
use penstock_event::{Batch, TimeRange};
use penstock_formats::JsonEvents;
use penstock_rules::{Alert, Awake, SHARD_COUNT, Watch, Webhook};
use penstock_runs::{Result, RunError};
use tokio::task::AbortHandle;

use super::ledger::{Entry, Ledger, PageId};
use super::metrics::METRICS;
use super::outbox::Outbox;
use super::silence::visit_devices;

/// Webhooks that may wait in memory for a checkpoint: a few megabytes.
pub(super) const FRESH_MAX: usize = 8192;
/// A look at the clock costs a call to the log, and perhaps a pass over devices.
const LOOK_NANOS_MIN: i64 = 100_000_000;
const LOOK_NANOS_MAX: i64 = 10_000_000_000;

pub(super) struct Running {
    pub rule: Arc<Rule>,
    pub next: Offset,
    pub outbox: Outbox,
    /// The webhook that is being delivered.
    pub sending: Option<(AbortHandle, Webhook)>,
    namespace: String,
    watch: Watch,
    shards: [Option<PageId>; SHARD_COUNT],
    awake: Awake,
    awake_saved: Awake,
    looked: i64,
    /// No device can have been silent long enough before this.
    scan_at: i64,
    /// A scan that found too many at once: the device to go on from, and the oldest arrival that is not silence.
    unfinished_scan: Option<(String, i64)>,
}

impl Entry {
    pub fn first(rule: &Rule, partition: PartitionId) -> Self {
        let (awake, shards, outbox) = Default::default();
        Self { rule: rule.id, next: rule.starts[usize::from(partition.number)], awake, shards, outbox }
    }
}

impl Running {
    pub async fn restore(namespace: &Namespace, rule: Rule, entry: Entry, ledger: &Ledger) -> Result<Self> {
        let unreadable =
            |error| BackendError::Unreadable(format!("cannot read the rule {}: {error}", rule.name));
        let mut watch = Watch::new(&rule).map_err(unreadable)?;
        for (shard, page) in entry.shards.into_iter().enumerate() {
            if let Some(page) = page {
                watch.restore(shard, ledger.read(page).await?);
            }
        }
        Ok(Self {
            rule: Arc::new(rule),
            next: entry.next,
            outbox: Outbox::new(entry.outbox, namespace.partition_count.into()),
            sending: None,
            namespace: namespace.name.clone(),
            watch,
            shards: entry.shards,
            awake: entry.awake,
            awake_saved: entry.awake,
            looked: 0,
            scan_at: 0,
            unfinished_scan: None,
        })
    }

    /// Writes the pages that have changed, and gives the checkpoint that names them.
    pub async fn save(&mut self, ledger: &mut Ledger) -> Result<Entry> {
        for (shard, episodes) in self.watch.take_changes() {
            self.shards[shard] = match episodes {
                Some(episodes) => Some(ledger.write(encode_metadata(episodes)).await?),
                None => None,
            };
        }
        self.outbox.save(ledger).await?;
        METRICS.overflows.inc_by(std::mem::take(&mut self.watch.overflows));
        self.awake_saved = self.awake;
        let outbox = self.outbox.stored.clone();
        Ok(Entry { rule: self.rule.id, next: self.next, awake: self.awake, shards: self.shards, outbox })
    }

    fn raise(&mut self, alerts: Vec<Alert>, batch: Option<&Batch>, now: i64) {
        let mut events = batch.filter(|_| !alerts.is_empty()).map(JsonEvents::new);
        for alert in alerts {
            self.outbox.push(Webhook::new(&self.namespace, &self.rule, alert, events.as_mut(), now));
        }
    }

    pub fn observe(&mut self, batch: &Batch, arrival: i64, now: i64) {
        let alerts = self.watch.observe(batch, arrival);
        self.raise(alerts, Some(batch), now);
    }

    pub async fn erase(&mut self, ledger: &mut Ledger, device: &str, time: TimeRange) -> Result<()> {
        let is_erased = |webhook: &Webhook| *webhook.device == *device && time.contains(webhook.time);
        self.watch.forget(device, time);
        if let Some((task, _)) = self.sending.take_if(|(_, webhook)| is_erased(webhook)) {
            task.abort();
        }
        self.outbox.erase(ledger, is_erased).await
    }

    pub fn is_about_silence(&self) -> bool {
        self.watch.silence().is_some()
    }

    /// When the passing of time may next matter.
    pub fn look_at(&self) -> Option<i64> {
        match self.watch.silence() {
            Some(silence) => Some(self.looked + (silence / 16).clamp(LOOK_NANOS_MIN, LOOK_NANOS_MAX)),
            None => self.watch.due().map(|due| due.max(self.looked + LOOK_NANOS_MIN)),
        }
    }

    /// Whether a crash now would make a short break look like an outage.
    pub fn is_awake_unsaved(&self) -> bool {
        self.watch.silence().is_some_and(|silence| self.awake.until - self.awake_saved.until > silence / 8)
    }

    /// Fires for what time alone has brought about. Every record that arrived before `now` was observed.
    pub async fn look(
        &mut self,
        node: &Node,
        partition: PartitionId,
        now: i64,
        is_listening: bool,
    ) -> Result<()> {
        self.looked = now;
        let mut alerts = self.watch.fire_due(now, FRESH_MAX);
        if let Some(silence) = self.watch.silence().filter(|_| is_listening) {
            self.awake.note(now, silence);
            if self.awake.has_lasted(silence) && now >= self.scan_at {
                self.scan(node, partition, silence, &mut alerts).await?;
            }
        }
        self.raise(alerts, None, now);
        Ok(())
    }

    async fn scan(
        &mut self,
        node: &Node,
        partition: PartitionId,
        silence: i64,
        alerts: &mut Vec<Alert>,
    ) -> Result<()> {
        let (now, snapshot) = (self.looked, node.catalog.snapshot());
        let first =
            snapshot.get(partition.namespace).map_or(i64::MIN, |namespace| namespace.oldest_kept(now));
        let mut filter = self.watch.filter.within(TimeRange { first, ..TimeRange::ALL });
        let (device_min, oldest_heard) = self.unfinished_scan.take().unzip();
        let mut oldest_heard = oldest_heard.unwrap_or(now);
        filter.device_min = device_min;
        let visit = |device: &str, last_seen: i64| {
            if now - last_seen < silence {
                oldest_heard = oldest_heard.min(last_seen);
            } else {
                alerts.extend(self.watch.fire_silent(device, last_seen, now));
            }
            self.unfinished_scan = (alerts.len() >= FRESH_MAX).then(|| (device.to_owned(), oldest_heard));
            self.unfinished_scan.is_none()
        };
        match visit_devices(node, partition, self.next, filter, visit).await {
            Ok(true) => self.scan_at = oldest_heard.saturating_add(silence),
            // Storing is behind, there is more to come, or a merge replaced a run. The next look tries again.
            Ok(false) | Err(RunError::Missing(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
