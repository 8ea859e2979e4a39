//! Keeps long computations off the threads that answer requests.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

/// About a millisecond of work. Below it, the hop to another thread costs more than it frees.
const INLINE_BYTES_MAX: usize = 512 * 1024;

/// More jobs at once than cores would only hold more memory.
static CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, NonZero::get)));

/// Runs `work`, which handles about `bytes` of data and does no IO.
pub async fn compute<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= INLINE_BYTES_MAX {
        return work();
    }
    let core = CORES.acquire().await;
    let job = tokio::task::spawn_blocking(move || {
        let _core = core;
        work()
    });
    match job.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Cancelled: the runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}
