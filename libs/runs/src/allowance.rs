//! How many bytes of rows a process writes at once.
//!
//! Given all its flushes and merges together, a slow store would finish none by its deadline, and every partition
//! would start over. So rows wait here, before their deadline begins, and the allowance follows the store's pace.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

const BYTES_MIN: usize = 512 * 1024;
const BYTES_AT_START: usize = 2 << 20;
const BYTES_MAX: usize = 32 << 20;
/// A row is built in memory.
const ROW_BYTES_MAX: usize = 4 << 20;
/// A quiet partition's flush, which adds little and does not wait behind a flood's.
const UNCOUNTED_BYTES_MAX: usize = 16 * 1024;
/// The allowance is shared out in parts, so that it can change while some are held.
const PARTS: usize = 256;
/// A quicker write raises the allowance by its size, and a slower one halves it. Both are far inside the deadline.
const QUICK: Duration = Duration::from_millis(750);
const SLOW: Duration = Duration::from_secs(2);

pub(crate) struct Allowance {
    bytes: AtomicUsize,
    line: Mutex<()>,
    parts: Semaphore,
}

impl Allowance {
    pub fn new() -> Self {
        Self { bytes: BYTES_AT_START.into(), line: Mutex::default(), parts: Semaphore::new(PARTS) }
    }

    /// Where a run is cut into rows.
    pub fn row_bytes(&self) -> usize {
        (self.bytes.load(Ordering::Relaxed) / 2).min(ROW_BYTES_MAX)
    }

    /// Starts `write`, of this many bytes, in its turn.
    pub async fn spend<T>(&self, bytes: usize, write: impl Future<Output = T>) -> T {
        if bytes <= UNCOUNTED_BYTES_MAX {
            return write.await;
        }
        // Measured only at the head of the line, since the allowance may fall during the wait.
        let first = self.line.lock().await;
        let parts = (bytes * PARTS).div_ceil(self.bytes.load(Ordering::Relaxed)).min(PARTS);
        let _held = self.parts.acquire_many(parts as u32).await;
        drop(first);
        let began = Instant::now();
        let outcome = write.await;
        let taken = began.elapsed();
        self.bytes.update(Ordering::Relaxed, Ordering::Relaxed, |allowed| match taken {
            _ if taken < QUICK => (allowed + bytes).min(BYTES_MAX),
            _ if taken > SLOW => (allowed / 2).max(BYTES_MIN),
            _ => allowed,
        });
        outcome
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// The longest write of 16 partitions, on a store that takes one row at a time.
    async fn longest_write(allowance: &Allowance, bytes_per_second: f64) -> Duration {
        let store = Mutex::new(());
        let partition = async |_| {
            let mut longest = Duration::ZERO;
            for _ in 0..10 {
                let bytes = allowance.row_bytes();
                let write = async {
                    let (began, _busy) = (Instant::now(), store.lock().await);
                    sleep(Duration::from_secs_f64(bytes as f64 / bytes_per_second)).await;
                    began.elapsed()
                };
                longest = longest.max(allowance.spend(bytes, write).await);
            }
            longest
        };
        join_all((0..16).map(partition)).await.into_iter().max().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn rows_meet_their_deadline_on_a_slow_store_and_grow_back_on_a_fast_one() {
        let allowance = Allowance::new();
        assert!(longest_write(&allowance, 400e3).await < Duration::from_secs(6));
        assert!(longest_write(&allowance, 400e3).await < SLOW + QUICK);
        longest_write(&allowance, 100e6).await;
        assert_eq!(allowance.row_bytes(), ROW_BYTES_MAX);
    }
}
