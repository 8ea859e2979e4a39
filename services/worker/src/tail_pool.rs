//! The memory that all tails share. When it is spent, the largest is asked to flush.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_backend::PartitionId;
use penstock_flow::{Budget, Charge};
use tokio::sync::Notify;

pub(crate) struct TailPool {
    limit: usize,
    state: Mutex<State>,
    freed: Notify,
}

struct State {
    slots: HashMap<PartitionId, Slot>,
    /// Of all tails, and of those that have been asked to flush.
    total: Charge,
    asked_bytes: usize,
}

#[derive(Default)]
struct Slot {
    bytes: usize,
    is_asked: bool,
    ask: Arc<Notify>,
}

/// A partition's part of the pool, given back when dropped.
pub(crate) struct Share<'a> {
    pool: &'a TailPool,
    partition: PartitionId,
    ask: Arc<Notify>,
}

impl TailPool {
    pub fn new(limit: usize, budget: &Arc<Budget>) -> Self {
        let state = State { slots: HashMap::default(), total: budget.charge(0), asked_bytes: 0 };
        Self { limit, state: Mutex::new(state), freed: Notify::new() }
    }

    pub fn join(&self, partition: PartitionId) -> Share<'_> {
        let ask = self.state.lock().slots.entry(partition).or_default().ask.clone();
        Share { pool: self, partition, ask }
    }

    pub fn partition_count(&self) -> usize {
        self.state.lock().slots.len()
    }
}

impl Share<'_> {
    /// 0 after a flush.
    pub fn set(&self, bytes: usize) {
        let State { slots, total, asked_bytes } = &mut *self.pool.state.lock();
        let slot = slots.entry(self.partition).or_default();
        total.set(total.bytes() - slot.bytes + bytes);
        if slot.is_asked {
            *asked_bytes = *asked_bytes - slot.bytes + bytes;
        }
        slot.bytes = bytes;
        if bytes == 0 {
            slot.is_asked = false;
            self.pool.freed.notify_waiters();
        }
        if total.bytes() - *asked_bytes > self.pool.limit
            && let Some(largest) =
                slots.values_mut().filter(|slot| !slot.is_asked).max_by_key(|slot| slot.bytes)
        {
            largest.is_asked = true;
            *asked_bytes += largest.bytes;
            largest.ask.notify_one();
        }
    }

    pub async fn asked_to_flush(&self) {
        self.ask.notified().await;
    }

    /// Waits while flushes are far behind. A small tail goes on, so that a flood does not hold up its reads.
    pub async fn room(&self, own_bytes: usize) {
        let limit = self.pool.limit;
        let is_full = || {
            let total = self.pool.state.lock().total.bytes();
            total > limit * 2 || (total > limit * 3 / 2 && own_bytes > limit / 256)
        };
        while is_full() {
            let freed = self.pool.freed.notified();
            if is_full() {
                freed.await;
            }
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.set(0);
        self.pool.state.lock().slots.remove(&self.partition);
    }
}
