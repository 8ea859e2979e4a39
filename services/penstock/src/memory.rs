//! Gives freed memory back to the system. The allocator does that only as it is used, so an idle server would keep
//! all that its last burst took.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Rare, since a busy server has to fault the same pages in again.
const INTERVAL: Duration = Duration::from_secs(10);

thread_local! {
    static LAST_RELEASE: Cell<Instant> = Cell::new(Instant::now());
}

/// For each of the runtime's threads, when it has nothing to do.
pub(crate) fn release_if_due() {
    if LAST_RELEASE.get().elapsed() >= INTERVAL {
        mimalloc::collect(true);
        LAST_RELEASE.set(Instant::now());
    }
}
