//! What ingest counts.

use std::sync::LazyLock;

use penstock_backend::metrics::{counter, durations, namespace_counters};
use prometheus::{Histogram, IntCounter, IntCounterVec};

pub(crate) struct Metrics {
    pub accepted: IntCounterVec,
    pub rejected: IntCounterVec,
    pub refused: IntCounterVec,
    pub paced: IntCounter,
    pub records: IntCounter,
    pub record_bytes: IntCounter,
    pub acknowledge: Histogram,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    accepted: namespace_counters("penstock_ingest_events_accepted_total", "Events acknowledged", &[]),
    rejected: namespace_counters(
        "penstock_ingest_events_rejected_total",
        "Records that could not be stored",
        &[],
    ),
    refused: namespace_counters(
        "penstock_ingest_requests_refused_total",
        "Writes refused whole",
        &["status"],
    ),
    paced: counter("penstock_ingest_requests_paced_total", "Writes made to wait by pressure or a rate limit"),
    records: counter("penstock_ingest_records_total", "Records appended to the log"),
    record_bytes: counter("penstock_ingest_record_bytes_total", "Bytes appended to the log"),
    acknowledge: durations(
        "penstock_ingest_acknowledge_seconds",
        "From a write's headers to its acknowledgement",
        &[],
    )
    .with_label_values::<&str>(&[]),
});
