//! What a worker counts.

use std::sync::LazyLock;

use penstock_backend::metrics::{counter, durations, gauge, namespace_counters};
use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge};

pub(crate) struct Metrics {
    pub flushes: IntCounter,
    pub merges: IntCounter,
    events_stored: IntCounterVec,
    partition_events: IntCounterVec,
    pub store_delay: Histogram,
    pub failures: IntCounter,
    pub records_parked: IntCounter,
    pub log_breaks: IntCounter,
    pub leases: IntGauge,
    pub lease_moves: IntCounter,
    pub partitions_halted: IntGauge,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    flushes: counter("penstock_worker_flushes_total", "Tails stored"),
    merges: counter("penstock_worker_merges_total", "Merges committed"),
    events_stored: namespace_counters(
        "penstock_worker_events_stored_total",
        "Events flushed, resends included",
        &[],
    ),
    partition_events: namespace_counters(
        "penstock_partition_events_stored_total",
        "Events flushed since the partition last woke",
        &["partition"],
    ),
    store_delay: durations(
        "penstock_worker_store_delay_seconds",
        "From a tail's first arrival to stored",
        &[],
    )
    .with_label_values::<&str>(&[]),
    failures: counter("penstock_worker_failures_total", "Times that a partition had to be acquired again"),
    records_parked: counter(
        "penstock_worker_records_parked_total",
        "Corrupt records moved to object storage",
    ),
    log_breaks: counter("penstock_worker_log_breaks_total", "Gaps and rewinds found in the log"),
    leases: gauge("penstock_worker_leases", "Partitions held"),
    lease_moves: counter("penstock_worker_lease_moves_total", "Partitions gained or lost"),
    partitions_halted: gauge("penstock_worker_partitions_halted", "Partitions stopped by unreadable data"),
});

/// So that each shows as 0 before it first moves.
pub(crate) fn declare() {
    LazyLock::force(&METRICS);
}

/// Counts a busy partition's events. Its own series goes when this is dropped, so an idle partition has none.
pub(crate) struct StoredEvents {
    labels: [String; 2],
}

impl StoredEvents {
    pub fn new(namespace: &str, partition: u16) -> Self {
        let stored = Self { labels: [namespace.to_owned(), partition.to_string()] };
        // Prometheus sees no increase in a series that begins above 0.
        stored.count(0);
        stored
    }

    pub fn count(&self, events: u64) {
        METRICS.events_stored.with_label_values(&self.labels[..1]).inc_by(events);
        METRICS.partition_events.with_label_values(&self.labels).inc_by(events);
    }
}

impl Drop for StoredEvents {
    fn drop(&mut self) {
        // An error only says that the series went with its namespace.
        let _ = METRICS.partition_events.remove_label_values(&self.labels);
    }
}

/// Counts a partition as halted until dropped.
pub(crate) struct Halted(());

impl Halted {
    pub fn count() -> Self {
        METRICS.partitions_halted.inc();
        Self(())
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        METRICS.partitions_halted.dec();
    }
}
