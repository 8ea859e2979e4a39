//! Keeps long computations off the threads that answer requests.

use std::num::NonZero;
use std::sync::LazyLock;

use penstock_backend::NamespaceId;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::tenants::Tenants;

/// About a millisecond of work. Below it, the hop to another thread costs more than it frees.
const INLINE_BYTES_MAX: usize = 512 * 1024;

/// A device's request, which is too little work to be worth a turn.
const UNQUEUED_BYTES_MAX: usize = 32 * 1024;

/// More jobs at once than cores would only hold more memory.
static CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));
/// Each namespace has only a few jobs in line for the cores, so a long queue delays only its own.
static TURNS: LazyLock<Tenants<Semaphore>> = LazyLock::new(|| Tenants::new(|| Semaphore::new(2 * cores())));

/// The same few threads take every job. Passed among all those that wait for IO, jobs left freed memory in each
/// one's heap: several times the budget in all.
static POOL: LazyLock<Runtime> = LazyLock::new(|| {
    let pool = Builder::new_current_thread().max_blocking_threads(cores()).thread_name("compute").build();
    pool.expect("a runtime with no drivers needs nothing from the system")
});

fn pool() -> Handle {
    let own = Handle::current();
    // A test's paused clock waits only for the jobs of its own runtime.
    if own.runtime_flavor() == RuntimeFlavor::CurrentThread { own } else { POOL.handle().clone() }
}

/// Asked once, since the answer comes from reading files.
pub fn cores() -> usize {
    static COUNT: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(2, NonZero::get));
    *COUNT
}

/// Runs `work`, which handles about `bytes` of data and does no IO. Such jobs take turns as one namespace would.
pub async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= INLINE_BYTES_MAX { work() } else { compute_for(NamespaceId::CATALOG, bytes, work).await }
}

/// The same, in turn with the other namespaces.
pub async fn compute_for<T: Send + 'static>(
    namespace: NamespaceId,
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= UNQUEUED_BYTES_MAX {
        return work();
    }
    let turns = TURNS.of(namespace);
    let _turn = turns.acquire().await;
    if bytes <= INLINE_BYTES_MAX {
        // The rest of a flood then waits for a turn, and not ahead of others in the runtime's queue.
        tokio::task::yield_now().await;
        return work();
    }
    let core = CORES.acquire().await;
    let job = pool().spawn_blocking(move || {
        let _core = core;
        work()
    });
    joined(job).await
}

/// What a task gives, as if it had run in this one: its panic goes on here.
pub async fn joined<T>(task: impl Future<Output = Result<T, JoinError>>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Cancelled: the runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::{Mutex, RwLock};
    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    #[expect(clippy::await_holding_lock, reason = "it holds the jobs back until all are in line")]
    async fn a_quiet_namespace_does_not_wait_for_the_whole_of_a_flood() {
        let (order, gate) = (Arc::new(Mutex::new(Vec::new())), Arc::new(RwLock::new(())));
        let (closed, mut jobs) = (gate.write(), JoinSet::new());
        for namespace in std::iter::repeat_n(1, 100 * cores()).chain([2]) {
            let (order, gate) = (order.clone(), gate.clone());
            let (queued, is_queued) = tokio::sync::oneshot::channel();
            jobs.spawn(async move {
                queued.send(()).ok();
                let work = move || {
                    let _open = gate.read();
                    order.lock().push(namespace);
                };
                compute_for(NamespaceId(namespace), usize::MAX, work).await;
            });
            is_queued.await.ok();
        }
        drop(closed);
        jobs.join_all().await;
        assert!(order.lock()[..90 * cores()].contains(&2));
    }
}
