//! Measures how far behind a partition is.

use penstock_backend::{Edge, Offset, PartitionId};
use penstock_flow::{Measure, Reading};
use penstock_runs::Head;

use crate::{Settings, Worker};

const DELAY_SECONDS_MAX: f64 = 30.0;
/// Below this there is too little unread log to be worth a call.
const BEHIND_SECONDS: f64 = 2.0;
/// The weight of the latest tick in the moving average.
const SMOOTHING: f64 = 0.5;
/// The soft limit, in merges' worth of flushed runs.
const BACKLOG_MERGES: usize = 8;

#[derive(Default)]
pub(crate) struct Strain {
    /// Of late, for the size of a typical record.
    records: u64,
    bytes: u64,
    last_arrival: Option<i64>,
    delay_seconds: f64,
}

impl Strain {
    pub fn count(&mut self, bytes: usize, arrival: i64) {
        (self.records, self.bytes, self.last_arrival) =
            (self.records + 1, self.bytes + bytes as u64, Some(arrival));
    }

    pub fn merge_backlog(head: &Head, settings: &Settings) -> Reading {
        let longest = head.recent.len().max(head.latest.len());
        Reading::new(
            Measure::MergeBacklog,
            longest as f64,
            (BACKLOG_MERGES * settings.merge_runs.max(16)) as f64,
        )
    }

    pub async fn measure(
        &mut self,
        worker: &Worker,
        partition: PartitionId,
        head: &Head,
        next: Offset,
    ) -> Reading {
        let mut worst = Self::merge_backlog(head, &worker.settings);
        let node = &worker.node;
        let age = self.last_arrival.map_or(0.0, |arrival| (node.clock.now() - arrival) as f64 / 1e9);
        let mut unread = 0;
        if age > BEHIND_SECONDS
            && let Ok(ends) = node.log.offsets(Edge::End, &[partition]).await
        {
            unread = ends[0].0.saturating_sub(next.0);
        }
        if unread == 0 {
            self.last_arrival = None;
        }
        self.delay_seconds += SMOOTHING * (if unread > 0 { age } else { 0.0 } - self.delay_seconds);
        worst = worst.worse(Reading::new(Measure::Delay, self.delay_seconds, DELAY_SECONDS_MAX));
        let unread_bytes = unread as f64 * self.bytes as f64 / self.records.max(1) as f64;
        if self.records > 1000 {
            (self.records, self.bytes) = (self.records / 2, self.bytes / 2);
        }
        worst.worse(Reading::new(Measure::Unstored, unread_bytes, worker.settings.unstored_bytes as f64))
    }
}
