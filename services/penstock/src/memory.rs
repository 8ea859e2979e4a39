//! Gives freed memory back to the system. The allocator does that only as it is used, so an idle server would keep
//! all that its last burst took.

use std::cell::Cell;
use std::time::{Duration, Instant};

use penstock_flow::Budget;

/// Rare, since a busy server has to fault the same pages in again.
const INTERVAL: Duration = Duration::from_secs(10);

const PRESSED_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_RELEASE: Cell<Instant> = Cell::new(Instant::now());
}

/// The allocator keeps what was freed for seconds, which would take a server that is short of memory past its budget.
pub(crate) async fn release_while_pressed(budget: &Budget) {
    loop {
        let is_pressed = budget.used() > budget.limit() / 2;
        if is_pressed {
            mimalloc::collect(true);
        }
        tokio::time::sleep(if is_pressed { PRESSED_INTERVAL } else { Duration::from_secs(1) }).await;
    }
}

/// For each of the runtime's threads, when it has nothing to do.
pub(crate) fn release_if_due() {
    if LAST_RELEASE.get().elapsed() >= INTERVAL {
        mimalloc::collect(true);
        LAST_RELEASE.set(Instant::now());
    }
}
