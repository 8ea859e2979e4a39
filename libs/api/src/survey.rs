//! Measures partitions from the log and their heads, so that lag shows even when no worker runs.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use penstock_backend::{BackendError, Edge, Offset, PartitionId};
use penstock_catalog::Namespace;
use penstock_runs::{Head, RunError};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::Node;

/// Past this a scrape takes the last figures, since it matters most when a backend is slow.
const SCRAPE_WAIT: Duration = Duration::from_secs(2);
/// A survey is followed by a rest of this many times its length, so that many namespaces cost the backends little.
const REST_FACTOR: u32 = 4;
const REST_MAX: Duration = Duration::from_secs(30);
const CALLS_AT_ONCE: usize = 8;
/// A partition with all stored and no record for this long is idle. Its merges are long over.
const ACTIVE_NANOS: i64 = 600 * 1_000_000_000;
/// Only retention changes an idle partition's head.
const IDLE_HEAD_AGE: Duration = Duration::from_secs(3600);
/// A quarter of an hour of scrapes.
const SIGHTINGS_MAX: usize = 64;

/// Looks only when it is asked to, so a process that nothing scrapes pays nothing.
#[derive(Default)]
pub struct Survey {
    asked: Notify,
    /// When the next survey may begin.
    rest_until: watch::Sender<Option<Instant>>,
    pub(crate) findings: Mutex<Findings>,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// Those that were ever written to.
    pub partitions: HashMap<PartitionId, Seen>,
    /// Since when surveys have been under way or failing, with none complete.
    pub incomplete_since: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Seen {
    end: Offset,
    /// Ends of the log past the checkpoint, oldest first, and when each was first seen.
    sightings: VecDeque<(Offset, Instant)>,
    pub head: Option<HeadSummary>,
}

pub(crate) struct HeadSummary {
    pub owner: Option<String>,
    pub stored_bytes: u64,
    pub unmerged_runs: usize,
    checkpoint: Offset,
    last_arrival: i64,
    read: Instant,
}

impl Seen {
    fn note_end(&mut self, end: Offset) {
        // A log that was made again starts over.
        self.sightings.retain(|(sighted, _)| *sighted <= end);
        if end > self.end {
            if self.sightings.len() == SIGHTINGS_MAX {
                // The oldest gives the age now, and the newest will once workers have caught up.
                self.sightings.remove(SIGHTINGS_MAX / 2);
            }
            self.sightings.push_back((end, Instant::now()));
        }
        self.end = end;
    }

    fn note_head(&mut self, head: Head) {
        self.sightings.retain(|(end, _)| *end > head.checkpoint.offset);
        self.head = Some(HeadSummary {
            stored_bytes: head.stored_bytes(),
            unmerged_runs: head.recent.len(),
            checkpoint: head.checkpoint.offset,
            last_arrival: head.checkpoint.arrival,
            read: Instant::now(),
            owner: head.owner,
        });
    }

    pub fn lag_records(&self) -> u64 {
        self.head.as_ref().map_or(0, |head| self.end.0.saturating_sub(head.checkpoint.0))
    }

    /// The oldest record that is not stored has waited at least this long.
    pub fn lag_time(&self) -> Duration {
        self.sightings.front().map_or(Duration::ZERO, |(_, seen)| seen.elapsed())
    }

    pub fn is_active(&self, now: i64) -> bool {
        let is_recent = |head: &HeadSummary| now.saturating_sub(head.last_arrival) < ACTIVE_NANOS;
        self.lag_records() > 0 || self.head.as_ref().is_some_and(is_recent)
    }

    fn needs_head(&self, now: i64) -> bool {
        self.is_active(now) || self.head.as_ref().is_none_or(|head| head.read.elapsed() >= IDLE_HEAD_AGE)
    }
}

impl Survey {
    /// Brings the findings up to date, if that is due and can be done soon.
    pub(crate) async fn refresh(&self) {
        let mut rest_until = self.rest_until.subscribe();
        if rest_until.borrow().is_none_or(|until| until <= Instant::now()) {
            self.asked.notify_waiters();
            let _ = tokio::time::timeout(SCRAPE_WAIT, rest_until.changed()).await;
        }
    }

    /// Makes the surveys that scrapes ask for. Never returns.
    pub async fn follow(&self, node: &Node) {
        loop {
            self.asked.notified().await;
            let began = Instant::now();
            self.findings.lock().incomplete_since.get_or_insert(began);
            // The deadlines count each failure, and the last figures stand.
            let (has_ends, has_heads) = (self.read_ends(node).await, self.read_heads(node).await);
            if has_ends && has_heads {
                self.findings.lock().incomplete_since = None;
            }
            let rest = (began.elapsed() * REST_FACTOR).min(REST_MAX);
            self.rest_until.send_replace(Some(Instant::now() + rest));
        }
    }

    async fn read_ends(&self, node: &Node) -> bool {
        let snapshot = node.catalog.snapshot();
        self.findings.lock().partitions.retain(|partition, _| snapshot.get(partition.namespace).is_some());
        // A call for each namespace, so that one missing topic hides no other's lag.
        let read = |namespace: Arc<Namespace>| async move {
            let partitions: Vec<_> = namespace.topic().partitions().collect();
            let Ok(ends) = node.log.offsets(Edge::End, &partitions).await else { return false };
            let known = &mut self.findings.lock().partitions;
            for (partition, end) in partitions.into_iter().zip(ends) {
                if end > Offset(0) || known.contains_key(&partition) {
                    known.entry(partition).or_default().note_end(end);
                }
            }
            true
        };
        let reads: Vec<_> = snapshot.namespaces().cloned().map(read).collect();
        let outcomes: Vec<bool> = stream::iter(reads).buffer_unordered(CALLS_AT_ONCE).collect().await;
        !outcomes.contains(&false)
    }

    async fn read_heads(&self, node: &Node) -> bool {
        let (now, mut reads) = (node.clock.now(), Vec::new());
        for (&partition, seen) in &self.findings.lock().partitions {
            if seen.needs_head(now) {
                reads.push(async move { (partition, node.runs.head(partition).await) });
            }
        }
        let (mut heads, mut is_whole) = (pin!(stream::iter(reads).buffer_unordered(CALLS_AT_ONCE)), true);
        while let Some((partition, head)) = heads.next().await {
            match head {
                Ok(head) => self.findings.lock().partitions.entry(partition).or_default().note_head(head),
                Err(RunError::Backend(BackendError::Unreadable(_))) => is_whole = false,
                // The rest would each wait out a deadline too.
                Err(_) => return false,
            }
        }
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use penstock_runs::Checkpoint;
    use tokio::time::advance;

    use super::*;

    fn stored_to(offset: u64) -> Head {
        Head { checkpoint: Checkpoint { offset: Offset(offset), ..Checkpoint::default() }, ..Head::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn lag_is_the_wait_of_the_oldest_unstored_record() {
        let mut seen = Seen::default();
        for end in 1..=200 {
            seen.note_end(Offset(end));
            advance(Duration::from_secs(1)).await;
        }
        assert_eq!(seen.sightings.len(), SIGHTINGS_MAX);
        for (checkpoint, lag) in [(0, 200), (10, 190), (195, 5), (200, 0)] {
            seen.note_head(stored_to(checkpoint));
            assert_eq!((seen.lag_records(), seen.lag_time().as_secs()), (lag, lag));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_partition_has_its_head_read_only_after_a_record_or_an_hour() {
        let mut seen = Seen::default();
        seen.note_end(Offset(5));
        assert!(seen.needs_head(ACTIVE_NANOS));
        seen.note_head(stored_to(5));
        assert!(seen.needs_head(ACTIVE_NANOS - 1) && !seen.needs_head(ACTIVE_NANOS));
        advance(IDLE_HEAD_AGE).await;
        assert!(seen.needs_head(ACTIVE_NANOS) && !seen.is_active(ACTIVE_NANOS));
        seen.note_head(stored_to(5));
        seen.note_end(Offset(6));
        assert!(seen.is_active(ACTIVE_NANOS));
    }
}
