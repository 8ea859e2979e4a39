//! One count of the memory that buffers take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

/// Work that can wait (bodies, reads) reserves; work that frees memory (tails, merges) charges and never waits.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

/// Given back when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Charge { budget: self.clone(), bytes }
    }

    /// `None` if there is no room within `patience`.
    pub async fn reserve(self: &Arc<Self>, bytes: usize, patience: Duration) -> Option<Charge> {
        let mut charge = self.charge(0);
        charge.grow(bytes, patience).await.then_some(charge)
    }

    fn try_take(&self, bytes: usize) -> bool {
        // One that asks for more than half may still go when the rest is quiet, so nothing is refused for ever.
        let fits = |used: usize| (used + bytes.min(self.limit / 2) <= self.limit).then_some(used + bytes);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, fits).is_ok()
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// False, and unchanged, if there is no room within `patience`.
    pub async fn grow(&mut self, bytes: usize, patience: Duration) -> bool {
        let budget = &self.budget;
        let wait = async {
            loop {
                let freed = budget.freed.notified();
                if budget.try_take(bytes) {
                    return;
                }
                freed.await;
            }
        };
        let granted = budget.try_take(bytes) || tokio::time::timeout(patience, wait).await.is_ok();
        if granted {
            self.bytes += bytes;
        }
        granted
    }

    pub fn set(&mut self, bytes: usize) {
        self.budget.used.fetch_add(bytes.wrapping_sub(self.bytes), Ordering::Relaxed);
        if bytes < self.bytes {
            self.budget.freed.notify_waiters();
        }
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reservation_waits_for_room_and_then_gives_up() {
        let (budget, patience) = (Budget::new(100), Duration::from_secs(3));
        let held = budget.charge(80);
        assert!(budget.reserve(30, patience).await.is_none());
        let (granted, ()) = tokio::join!(budget.reserve(30, patience), async { drop(held) });
        assert_eq!((granted.is_some(), budget.used()), (true, 30));
    }
}
