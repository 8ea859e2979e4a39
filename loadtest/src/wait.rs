//! Polling with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

/// Short beside anything that is timed, and long enough to leave the server its CPU.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `probe` until it gives a value or an error, or `limit` has passed. `what` completes "waiting for".
pub async fn wait_for<T, F>(what: &str, limit: Duration, mut probe: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let polling = async {
        loop {
            if let Some(value) = probe().await? {
                return Ok(value);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    timeout(limit, polling).await.with_context(|| format!("gave up after {limit:?} waiting for {what}"))?
}
