//! Wakes each of the runtime's threads on a core of its own. Linux tends to wake a thread on the core of whoever sent
//! it data, so that two of them share one core while another idles.
//!
//! A thread is bound only while it sleeps. At work it may move, and the threads that it starts may use every core.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// `None` under a quota, where the process may be one of many on a large machine.
static ALLOWED: LazyLock<Option<CpuSet>> = LazyLock::new(|| {
    sched_getaffinity(None)
        .ok()
        .filter(|cores| cores.count() > 1 && cores.count() as usize == penstock_flow::cores())
});
static PLACED_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HOME: Option<CpuSet> = ALLOWED.as_ref().and_then(|allowed| {
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let mut home = CpuSet::new();
        home.set(cores.nth(PLACED_COUNT.fetch_add(1, Ordering::Relaxed))?);
        Some(home)
    });
}

/// A refusal costs only speed.
fn bind(cores: &Option<CpuSet>) {
    if let Some(cores) = cores {
        let _ = sched_setaffinity(None, cores);
    }
}

pub(crate) fn before_sleep() {
    HOME.with(bind);
}

pub(crate) fn after_sleep() {
    bind(&ALLOWED);
}
