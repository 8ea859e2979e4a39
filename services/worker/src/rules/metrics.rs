//! What rules count.

use std::sync::LazyLock;

use penstock_backend::metrics::{counter, gauge};
use prometheus::{IntCounter, IntGauge};

pub(super) struct Metrics {
    pub delivered: IntCounter,
    pub tries_failed: IntCounter,
    pub dropped: IntCounter,
    pub pending: IntGauge,
    pub overflows: IntCounter,
    pub records_missed: IntCounter,
    pub failures: IntCounter,
}

pub(super) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    delivered: counter("penstock_webhooks_delivered_total", "Webhooks answered with 2xx"),
    tries_failed: counter("penstock_webhooks_failed_tries_total", "Tries with no answer, or not with 2xx"),
    dropped: counter("penstock_webhooks_dropped_total", "Webhooks given up on"),
    pending: gauge("penstock_webhooks_pending", "Stored webhooks that are not yet delivered"),
    overflows: counter("penstock_rules_overflows_total", "Matches ignored because a rule's state was full"),
    records_missed: counter("penstock_rules_records_missed_total", "Records trimmed before rules read them"),
    failures: counter("penstock_rules_failures_total", "Times that rules went back to their checkpoint"),
});
