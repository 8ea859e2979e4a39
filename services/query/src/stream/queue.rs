//! One subscriber's unsent events. When they are too many, the oldest go.

use std::collections::VecDeque;
use std::sync::LazyLock;

use bytes::Bytes;
use parking_lot::Mutex;
use penstock_backend::metrics::{counter, gauge};
use penstock_event::Batch;
use prometheus::{IntCounter, IntGauge};
use tokio::sync::Notify;

/// Holds the largest log record of usual events, so that a reader that keeps up survives a burst.
const QUEUE_BYTES_MAX: usize = 2 << 20;
/// Once all queues together hold this much, each is cut to a few hundred events.
const CROWDED_BYTES: i64 = 64 << 20;
const CROWDED_QUEUE_BYTES_MAX: usize = 64 << 10;
/// Keeps what waits in the connection's own buffer small.
const CHUNK_BYTES: usize = 32 << 10;

pub(super) struct Metrics {
    pub subscribers: IntGauge,
    queued_bytes: IntGauge,
    sent: IntCounter,
    dropped: IntCounter,
}

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    subscribers: gauge("penstock_stream_subscribers", "Open live streams"),
    queued_bytes: gauge("penstock_stream_queued_bytes", "Events that wait for their subscribers"),
    sent: counter("penstock_stream_events_sent_total", "Events handed to subscribers"),
    dropped: counter("penstock_stream_events_dropped_total", "Events that slow subscribers missed"),
});

#[derive(Clone)]
pub(super) enum Item {
    /// As it goes on the wire.
    Message(Bytes),
    /// One event with values in object storage. Its subscriber fetches them, so that no other waits.
    Spilled(Box<Batch>),
}

impl Item {
    fn bytes(&self) -> usize {
        match self {
            Self::Message(message) => message.len(),
            Self::Spilled(event) => size_of::<Batch>() + event.memory_bytes(),
        }
    }
}

pub(super) struct Taken {
    /// Lost since the last take.
    pub dropped: u64,
    pub items: Vec<Item>,
}

#[derive(Default)]
struct Waiting {
    items: VecDeque<Item>,
    bytes: usize,
    dropped: u64,
    ended: Option<&'static str>,
}

impl Waiting {
    fn pop(&mut self) -> Option<Item> {
        let item = self.items.pop_front()?;
        self.bytes -= item.bytes();
        METRICS.queued_bytes.sub(item.bytes() as i64);
        Some(item)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        METRICS.queued_bytes.sub(self.bytes as i64);
    }
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    changed: Notify,
}

impl Queue {
    /// `lost` counts events that never came this far.
    pub fn push(&self, items: impl Iterator<Item = Item>, mut lost: u64) {
        let is_crowded = METRICS.queued_bytes.get() > CROWDED_BYTES;
        let bytes_max = if is_crowded { CROWDED_QUEUE_BYTES_MAX } else { QUEUE_BYTES_MAX };
        let mut waiting = self.waiting.lock();
        for item in items {
            while waiting.bytes + item.bytes() > bytes_max && waiting.pop().is_some() {
                lost += 1;
            }
            waiting.bytes += item.bytes();
            METRICS.queued_bytes.add(item.bytes() as i64);
            waiting.items.push_back(item);
        }
        waiting.dropped += lost;
        METRICS.dropped.inc_by(lost);
        self.changed.notify_one();
    }

    pub fn end(&self, reason: &'static str) {
        self.waiting.lock().ended = Some(reason);
        self.changed.notify_one();
    }

    /// About a chunk, or why there will be no more.
    pub fn take(&self) -> Result<Taken, &'static str> {
        let mut waiting = self.waiting.lock();
        if let Some(reason) = waiting.ended.filter(|_| waiting.items.is_empty()) {
            return Err(reason);
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(item) = waiting.pop()
        {
            bytes += if matches!(item, Item::Spilled(_)) { CHUNK_BYTES } else { item.bytes() };
            items.push(item);
        }
        METRICS.sent.inc_by(items.len() as u64);
        Ok(Taken { dropped: std::mem::take(&mut waiting.dropped), items })
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
