//! One count of the memory that buffers take.
//!
//! Work that frees memory (tails, merges) charges and never waits. Work for a request waits for room, and a
//! namespace may hold only as much as it leaves free: so a flood takes half, a second flood a third, and the next
//! namespace still finds room.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use penstock_backend::NamespaceId;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

use crate::tenants::Tenants;

/// What a device's request needs. It may take any free memory, so its namespace's large ones cannot stall it.
const SMALL_BYTES: usize = 48 * 1024;
/// A namespace that holds under this part of the limit does not wait, unless the budget is far overdrawn.
const QUIET_PARTS: usize = 64;

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
    accounts: Tenants<Account>,
    export_accounts: Tenants<Account>,
}

#[derive(Default)]
struct Account {
    held: AtomicUsize,
    /// Only the first in line looks for room, so that freed memory does not wake a whole flood.
    line: Mutex<()>,
    /// Its holder may go past the namespace's share. Else bodies that each hold a part would all wait for the rest.
    right_of_way: Arc<Mutex<()>>,
}

/// Given back when dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
    account: Option<Arc<Account>>,
    right_of_way: Option<OwnedMutexGuard<()>>,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        let (accounts, export_accounts) = (Tenants::new(Account::default), Tenants::new(Account::default));
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new(), accounts, export_accounts })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    pub fn free(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Ordering::Relaxed);
        Charge { budget: self.clone(), bytes, account: None, right_of_way: None }
    }

    /// An empty charge, which counts against the namespace's share as it [grows](Charge::grow).
    pub fn charge_to(self: &Arc<Self>, namespace: NamespaceId) -> Charge {
        self.open(self.accounts.of(namespace))
    }

    /// As [`Self::charge_to`], in a share of its own: an export holds much for long, and would shut out its
    /// namespace's other requests.
    pub fn charge_to_exports(self: &Arc<Self>, namespace: NamespaceId) -> Charge {
        self.open(self.export_accounts.of(namespace))
    }

    fn open(self: &Arc<Self>, account: Arc<Account>) -> Charge {
        Charge { budget: self.clone(), bytes: 0, account: Some(account), right_of_way: None }
    }
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// False, and unchanged, if there is no room within `patience`.
    pub async fn grow(&mut self, bytes: usize, patience: Duration) -> bool {
        let account = self.account.clone().unwrap_or_default();
        let is_in_turn = || self.skips_line(&account, bytes) || account.line.try_lock().is_ok();
        if !(self.fits(&account, bytes) && is_in_turn()) {
            // Boxed, since most requests never wait and each would carry its state.
            let room = Box::pin(tokio::time::timeout(patience, self.wait_for_room(&account, bytes)));
            if room.await.is_err() {
                return false;
            }
        }
        self.set(self.bytes + bytes);
        true
    }

    /// One that is under way goes before new ones, since finishing it frees memory.
    fn skips_line(&self, account: &Account, bytes: usize) -> bool {
        self.bytes > SMALL_BYTES
            || (self.bytes + bytes <= SMALL_BYTES && self.fits(account, bytes))
            || self.right_of_way.is_some()
    }

    fn fits(&self, account: &Account, bytes: usize) -> bool {
        let (limit, used, total) = (self.budget.limit, self.budget.used(), self.bytes + bytes);
        let held = account.held.load(Ordering::Relaxed) + bytes;
        let free = limit.saturating_sub(used + bytes);
        // Capped, so that the largest body gets through the smallest budget beside those that wait behind it.
        let has_way = self.right_of_way.is_some() && used - self.bytes + total.min(limit / 8) <= limit;
        has_way
            || (held <= limit / QUIET_PARTS && used <= limit + limit / 4)
            || (total <= SMALL_BYTES && free > 0)
            || held <= if self.bytes > SMALL_BYTES { 2 * free } else { free }
    }

    async fn wait_for_room(&mut self, account: &Account, bytes: usize) {
        let _first = if self.skips_line(account, bytes) { None } else { Some(account.line.lock().await) };
        let budget = self.budget.clone();
        loop {
            let freed = budget.freed.notified();
            if self.fits(account, bytes) {
                return;
            }
            // One that holds nothing leaves it to the others, unless it is too large ever to fit a share.
            let may_pass = self.bytes > 0 || account.held.load(Ordering::Relaxed) < bytes;
            if may_pass && self.right_of_way.is_none() {
                self.right_of_way = account.right_of_way.clone().try_lock_owned().ok();
                if self.fits(account, bytes) {
                    return;
                }
            }
            freed.await;
        }
    }

    pub fn set(&mut self, bytes: usize) {
        let change = bytes.wrapping_sub(self.bytes);
        self.budget.used.fetch_add(change, Ordering::Relaxed);
        if let Some(account) = &self.account {
            account.held.fetch_add(change, Ordering::Relaxed);
        }
        if bytes < self.bytes {
            self.right_of_way = None;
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
    use tokio::task::JoinSet;

    use super::*;

    const MB: usize = 1 << 20;
    const PATIENCE: Duration = Duration::from_secs(3);
    const FLOOD: NamespaceId = NamespaceId(1);
    const QUIET: NamespaceId = NamespaceId(2);

    async fn reserve(budget: &Arc<Budget>, namespace: NamespaceId, bytes: usize) -> Option<Charge> {
        let mut charge = budget.charge_to(namespace);
        charge.grow(bytes, PATIENCE).await.then_some(charge)
    }

    #[tokio::test(start_paused = true)]
    async fn a_reservation_waits_for_room_and_then_gives_up() {
        let budget = Budget::new(100 * MB);
        let held = budget.charge(90 * MB);
        assert!(reserve(&budget, QUIET, 30 * MB).await.is_none());
        let (granted, ()) = tokio::join!(reserve(&budget, QUIET, 30 * MB), async { drop(held) });
        assert_eq!((granted.is_some(), budget.used()), (true, 30 * MB));
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_leaves_room_for_other_namespaces_and_for_its_own_devices() {
        let (budget, mut bodies) = (Budget::new(100 * MB), Vec::new());
        while let Some(body) = reserve(&budget, FLOOD, MB).await {
            bodies.push(body);
        }
        assert_eq!(bodies.len(), 50);
        assert!(reserve(&budget, FLOOD, 1000).await.is_some());
        assert!(reserve(&budget, QUIET, 20 * MB).await.is_some());
        let _merges = budget.charge(60 * MB);
        assert!(reserve(&budget, FLOOD, 1000).await.is_none());
        assert!(reserve(&budget, QUIET, MB).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn exports_that_fill_their_share_leave_room_for_the_reads_of_their_namespace() {
        let budget = Budget::new(120 * MB);
        let mut exports = [(); 2].map(|()| budget.charge_to_exports(FLOOD));
        assert!(exports[0].grow(60 * MB, PATIENCE).await);
        assert!(!exports[1].grow(60 * MB, PATIENCE).await);
        let reads = [reserve(&budget, FLOOD, 10 * MB).await, reserve(&budget, FLOOD, 10 * MB).await];
        assert!(reads.iter().all(Option::is_some));
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_that_together_pass_the_limit_all_finish() {
        let (budget, mut bodies) = (Budget::new(128 * MB), JoinSet::new());
        let _caches = budget.charge(64 * MB);
        for _ in 0..8 {
            let mut body = budget.charge_to(FLOOD);
            bodies.spawn(async move {
                while body.bytes() < 96 * MB && body.grow(MB, PATIENCE).await {
                    tokio::task::yield_now().await;
                }
                body.bytes()
            });
        }
        assert_eq!(bodies.join_all().await, [96 * MB; 8]);
    }
}
