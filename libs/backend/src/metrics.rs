//! Declares metrics in the process's Prometheus registry.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry,
};

const NAMESPACE: &str = "namespace";

static NAMESPACE_COUNTERS: Mutex<Vec<IntCounterVec>> = Mutex::new(Vec::new());

/// From 100 µs to 52 s. The library's own start at 5 ms, above most of what we time.
fn duration_buckets() -> Vec<f64> {
    (0..20).map(|doublings| 0.0001 * f64::from(1 << doublings)).collect()
}

fn register<C: Collector + Clone + 'static>(made: prometheus::Result<C>) -> C {
    register_in(prometheus::default_registry(), made)
}

pub fn register_in<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
    let collector = made.expect("a metric has a valid name");
    registry.register(Box::new(collector.clone())).expect("a metric is declared once");
    collector
}

pub fn counter(name: &str, help: &str) -> IntCounter {
    register(IntCounter::new(name, help))
}

pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Its first label is `namespace`. [`keep_namespaces`] drops the series of those that are deleted.
pub fn namespace_counters(name: &str, help: &str, more_labels: &[&str]) -> IntCounterVec {
    let made = counters(name, help, &[&[NAMESPACE][..], more_labels].concat());
    NAMESPACE_COUNTERS.lock().unwrap_or_else(PoisonError::into_inner).push(made.clone());
    made
}

pub fn keep_namespaces(names: &HashSet<&str>) {
    for counters in NAMESPACE_COUNTERS.lock().unwrap_or_else(PoisonError::into_inner).iter() {
        for series in counters.collect().iter().flat_map(|family| family.get_metric()) {
            let labels = || series.get_label().iter().map(|label| (label.name(), label.value()));
            if labels().any(|(label, name)| label == NAMESPACE && !names.contains(name)) {
                // An error only says that it is gone already.
                let _ = counters.remove(&labels().collect::<HashMap<_, _>>());
            }
        }
    }
}

pub fn gauge(name: &str, help: &str) -> IntGauge {
    register(IntGauge::new(name, help))
}

pub fn gauges(name: &str, help: &str, labels: &[&str]) -> GaugeVec {
    register(GaugeVec::new(Opts::new(name, help), labels))
}

pub fn durations(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(duration_buckets()), labels))
}
