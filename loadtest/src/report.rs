//! What a load sent, what was acknowledged, and how quickly.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Serialize;

/// The events of a load, by number. Requests leave in order and few fail for good, so this stays small.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub sent: Range<u64>,
    pub unacknowledged: Vec<Range<u64>>,
}

impl Ledger {
    pub fn sent_count(&self) -> u64 {
        self.sent.end - self.sent.start
    }

    pub fn acknowledged_count(&self) -> u64 {
        self.sent_count() - self.unacknowledged.iter().map(|events| events.end - events.start).sum::<u64>()
    }

    pub(crate) fn acknowledged(&self) -> impl Iterator<Item = u64> {
        self.sent.clone().filter(|number| !self.unacknowledged.iter().any(|events| events.contains(number)))
    }
}

/// From when a request was due until it was acknowledged, resends included.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

impl Latency {
    pub(crate) fn of(micros: &Histogram<u64>) -> Self {
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
        Self { p50_ms: at(0.5), p90_ms: at(0.9), p99_ms: at(0.99), p999_ms: at(0.999), max_ms: at(1.0) }
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    pub ledger: Ledger,
    pub elapsed: Duration,
    /// Requests that were acknowledged.
    pub requests: u64,
    pub resends: u64,
    pub latency: Latency,
    /// Why the load ended early: a request was refused for good, or ran out of time.
    pub failure: Option<String>,
}

impl Report {
    pub fn ensure_all_acknowledged(&self) -> Result<()> {
        match &self.failure {
            Some(failure) => bail!("the load ended early: {failure}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (events, seconds) = (self.ledger.acknowledged_count(), self.elapsed.as_secs_f64());
        let rate = HumanCount((events as f64 / seconds) as u64);
        let Latency { p50_ms, p90_ms, p99_ms, p999_ms, max_ms } = self.latency;
        writeln!(
            f,
            "load      {} events acknowledged in {seconds:.1} s, {rate} a second",
            HumanCount(events)
        )?;
        writeln!(f, "requests  {} acknowledged, {} resends", HumanCount(self.requests), self.resends)?;
        write!(f, "latency   p50 {p50_ms:.1}, p90 {p90_ms:.1}, p99 {p99_ms:.1}, ")?;
        write!(f, "p99.9 {p999_ms:.1}, max {max_ms:.1} ms")
    }
}
