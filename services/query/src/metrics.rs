//! What the query role counts.

use std::sync::LazyLock;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use penstock_backend::metrics::{counter, counters, durations, namespace_counters};
use prometheus::{HistogramVec, IntCounter, IntCounterVec};
use tokio::time::Instant;

pub(crate) struct Metrics {
    pub reads: IntCounterVec,
    pub reads_behind: IntCounter,
    requests: IntCounterVec,
    seconds: HistogramVec,
}

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    reads: namespace_counters("penstock_query_reads_total", "Reads of stored events begun", &[]),
    reads_behind: counter("penstock_query_reads_behind_total", "Reads that missed acknowledged writes"),
    requests: counters("penstock_query_requests_total", "Requests answered", &["route", "status"]),
    seconds: durations("penstock_query_answer_seconds", "From a request to its reply's headers", &["route"]),
});

/// Labels by the route's pattern, since a path may hold a device's id.
pub(crate) async fn observe(route: MatchedPath, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let response = next.run(request).await;
    METRICS.seconds.with_label_values(&[route.as_str()]).observe(began.elapsed().as_secs_f64());
    METRICS.requests.with_label_values(&[route.as_str(), response.status().as_str()]).inc();
    response
}
