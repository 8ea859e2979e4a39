//! What `GET /metrics` shows: the process's registry, and gauges that are worked out afresh for each scrape.

use std::sync::OnceLock;

use penstock_backend::metrics;
use penstock_catalog::Namespace;
use prometheus::proto::{LabelPair, MetricFamily};
use prometheus::{GaugeVec, Opts, Registry};

use crate::Node;
use crate::survey::Findings;

static IDENTITY: OnceLock<Identity> = OnceLock::new();

/// Who this process is. Like the registry, it belongs to the whole process.
pub struct Identity {
    pub environment: String,
    pub roles: Vec<String>,
}

impl Identity {
    /// Every series then carries the environment, so that one Prometheus can watch several.
    pub fn show_in_metrics(self) {
        IDENTITY.get_or_init(|| self);
    }
}

/// Lasts for one scrape, so no series outlives what it describes.
#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    fn declare(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        metrics::register_in(&self.0, GaugeVec::new(Opts::new(name, help), labels))
    }

    fn set(&self, name: &str, help: &str, value: f64) {
        self.declare(name, help, &[]).with_label_values::<&str>(&[]).set(value);
    }
}

pub(crate) async fn gather(node: &Node) -> Vec<MetricFamily> {
    let gauges = Gauges::default();
    if let Some(survey) = &node.survey {
        survey.refresh().await;
        describe_partitions(&gauges, node, &survey.findings.lock());
    }
    describe_process(&gauges, node);
    let snapshot = node.catalog.snapshot();
    metrics::keep_namespaces(&snapshot.namespaces().map(|namespace| namespace.name.as_str()).collect());

    let mut families = prometheus::gather();
    families.extend(gauges.0.gather());
    if let Some(identity) = IDENTITY.get() {
        let mut environment = LabelPair::default();
        environment.set_name("environment".into());
        environment.set_value(identity.environment.clone());
        for metric in families.iter_mut().flat_map(|family| family.mut_metric()) {
            let mut labels = metric.take_label();
            labels.push(environment.clone());
            metric.set_label(labels);
        }
    }
    families
}

fn describe_process(gauges: &Gauges, node: &Node) {
    let labels = ["role", "process", "version"];
    let info = gauges.declare("penstock_info", "1 for each role of this process", &labels);
    for role in IDENTITY.get().map_or(&[][..], |identity| &identity.roles) {
        info.with_label_values(&[role.as_str(), node.instance.as_str(), env!("CARGO_PKG_VERSION")]).set(1.0);
    }
    gauges.set("penstock_memory_used_bytes", "Taken from the memory budget", node.budget.used() as f64);
    gauges.set("penstock_memory_limit_bytes", "The memory budget", node.budget.limit() as f64);
    if let Some(free) = node.flow.disk_free() {
        gauges.set("penstock_disk_free_bytes", "Free where the data folder is", free as f64);
    }
}

fn describe_partitions(gauges: &Gauges, node: &Node, findings: &Findings) {
    let stale = findings.incomplete_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
    gauges.set("penstock_survey_stale_seconds", "How long partitions could not all be measured", stale);

    let of_namespace = |name, help| gauges.declare(name, help, &["namespace"]);
    let partition_count = of_namespace("penstock_namespace_partitions", "Partitions, idle or not");
    let namespace_bytes = of_namespace("penstock_namespace_stored_bytes", "The size of the runs of events");
    let quota = of_namespace("penstock_namespace_quota_bytes", "The storage quota, if there is one");
    let of_partition = |name, help| gauges.declare(name, help, &["namespace", "partition"]);
    let lag_records = of_partition("penstock_partition_lag_records", "Log records that are not yet stored");
    let lag_seconds =
        of_partition("penstock_partition_lag_seconds", "The wait of the oldest of those records");
    let unmerged = of_partition("penstock_partition_unmerged_runs", "Flushed runs that wait for a merge");
    let skew = of_partition("penstock_partition_skew_ratio", "Stored bytes over the mean of the namespace");
    let labels = ["namespace", "partition", "owner"];
    let owners = gauges.declare("penstock_partition_owner", "1 for the worker that last took it", &labels);

    let (snapshot, now) = (node.catalog.snapshot(), node.clock.now());
    for namespace in snapshot.namespaces() {
        let Namespace { name, settings, .. } = &**namespace;
        let written = namespace.topic().partitions().filter_map(|partition| {
            let seen = findings.partitions.get(&partition)?;
            Some((partition.number, seen, seen.head.as_ref()?))
        });
        let written: Vec<_> = written.collect();
        let stored_bytes = written.iter().map(|(_, _, head)| head.stored_bytes).sum::<u64>() as f64;
        let mean_bytes = stored_bytes / f64::from(namespace.partition_count);
        partition_count.with_label_values(&[name]).set(namespace.partition_count.into());
        namespace_bytes.with_label_values(&[name]).set(stored_bytes);
        if let Some(bytes) = settings.storage_quota {
            quota.with_label_values(&[name]).set(bytes as f64);
        }
        for (number, seen, head) in written.into_iter().filter(|(_, seen, _)| seen.is_active(now)) {
            let number = number.to_string();
            let labels = [name, &number];
            lag_records.with_label_values(&labels).set(seen.lag_records() as f64);
            lag_seconds.with_label_values(&labels).set(seen.lag_time().as_secs_f64());
            unmerged.with_label_values(&labels).set(head.unmerged_runs as f64);
            if mean_bytes > 0.0 {
                skew.with_label_values(&labels).set(head.stored_bytes as f64 / mean_bytes);
            }
            if let Some(owner) = &head.owner {
                owners.with_label_values(&[name, &number, owner]).set(1.0);
            }
        }
    }
}
