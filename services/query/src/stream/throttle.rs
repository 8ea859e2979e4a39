//! Lets one event of each series through in each interval.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use penstock_event::Batch;
use tokio::time::Instant;

/// About 3 MB for one subscriber.
const SERIES_MAX: usize = 100_000;
/// So that a pass over all series is not made for every record.
const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Throttle {
    interval: Duration,
    /// By the hash of the series.
    sent: HashMap<u64, Instant>,
    pruned: Instant,
}

impl Throttle {
    pub fn new(interval: Duration) -> Self {
        Self { interval, sent: HashMap::default(), pruned: Instant::now() }
    }

    /// Keeps the rows that may be sent. Gives how many were left out only because there are too many series.
    pub fn thin(&mut self, batch: &Batch, rows: &mut Vec<u32>, now: Instant) -> u64 {
        if now - self.pruned >= PRUNE_INTERVAL {
            self.sent.retain(|_, sent| now - *sent < self.interval);
            self.pruned = now;
        }
        let mut lost = 0;
        rows.retain(|&row| {
            let series = self.sent.hasher().hash_one(batch.series_of(row as usize).key());
            match self.sent.get(&series) {
                Some(&sent) if now - sent < self.interval => false,
                None if self.sent.len() >= SERIES_MAX => {
                    lost += 1;
                    false
                }
                _ => {
                    self.sent.insert(series, now);
                    true
                }
            }
        });
        lost
    }
}
