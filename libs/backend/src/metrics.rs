//! Declares metrics in the process's Prometheus registry.

use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts};

/// From 100 µs to 52 s. The library's own start at 5 ms, above most of what we time.
fn duration_buckets() -> Vec<f64> {
    (0..20).map(|doublings| 0.0001 * f64::from(1 << doublings)).collect()
}

fn register<C: Collector + Clone + 'static>(made: prometheus::Result<C>) -> C {
    let collector = made.expect("a metric has a valid name");
    prometheus::register(Box::new(collector.clone())).expect("a metric is declared once");
    collector
}

pub fn counter(name: &str, help: &str) -> IntCounter {
    register(IntCounter::new(name, help))
}

pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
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
