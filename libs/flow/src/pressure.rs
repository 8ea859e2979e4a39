//! How near each part of the pipeline is to its limit.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use penstock_backend::{NamespaceId, PartitionId, metrics};
use prometheus::GaugeVec;
use serde::{Deserialize, Serialize};

use crate::exchange::Report;
use crate::senders::Senders;
use crate::{Budget, Sender};

static PRESSURE: LazyLock<GaugeVec> = LazyLock::new(|| {
    metrics::gauges(
        "penstock_pressure_ratio",
        "This process's worst reading; 1 is the soft limit",
        &["measure"],
    )
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    #[default]
    Memory,
    Disk,
    /// The bytes that the one machine's log holds.
    LogSize,
    /// The bytes in a partition's log that no worker has read.
    Unstored,
    MergeBacklog,
    /// From a record's arrival until a worker takes it up.
    Delay,
}

impl Measure {
    const ALL: [Self; 6] =
        [Self::Memory, Self::Disk, Self::LogSize, Self::Unstored, Self::MergeBacklog, Self::Delay];

    pub fn name(self) -> &'static str {
        ["memory", "disk", "log_size", "unstored", "merge_backlog", "delay"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub measure: Measure,
    /// 1 is the soft limit.
    pub level: f32,
}

impl Reading {
    pub fn new(measure: Measure, amount: f64, limit: f64) -> Self {
        Self { measure, level: (amount / limit.max(f64::MIN_POSITIVE)).min(1000.0) as f32 }
    }

    /// Delay alone only paces, so any other measure at its limit is worse than any delay.
    pub fn worse(self, other: Self) -> Self {
        if (other.refuses(), other.level) > (self.refuses(), self.level) { other } else { self }
    }

    pub(crate) fn refuses(self) -> bool {
        self.level >= 1.0 && self.measure != Measure::Delay
    }
}

/// What this process measures, and what the others last reported.
pub struct Flow {
    budget: Arc<Budget>,
    pub(crate) own_partitions: Mutex<HashMap<PartitionId, Reading>>,
    pub(crate) senders: Mutex<Senders>,
    pub(crate) summary: RwLock<Summary>,
}

/// Worked out once a tick, so that a request only looks things up.
#[derive(Default)]
pub(crate) struct Summary {
    pub storage: [Reading; 2],
    pub disk_free: Option<u64>,
    pub partitions: HashMap<PartitionId, Reading>,
    pub namespaces: HashMap<NamespaceId, Reading>,
    pub heaviest: Vec<(Sender, f32)>,
}

impl Flow {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        let (own_partitions, senders, summary) = Default::default();
        Arc::new(Self { budget, own_partitions, senders, summary })
    }

    /// From a worker. `None` when it stops making progress on the partition, since old readings mislead.
    pub fn report(&self, partition: PartitionId, reading: Option<Reading>) {
        match reading {
            Some(reading) => self.own_partitions.lock().insert(partition, reading),
            None => self.own_partitions.lock().remove(&partition),
        };
    }

    /// From the embedded backends. At these limits every write is refused.
    pub fn report_storage(&self, disk_free: u64, disk_reserve: u64, log_bytes: u64, log_bytes_max: u64) {
        let mut summary = self.summary.write();
        summary.disk_free = Some(disk_free);
        summary.storage = [
            Reading::new(Measure::Disk, disk_reserve as f64, disk_free as f64),
            Reading::new(Measure::LogSize, log_bytes as f64, log_bytes_max as f64),
        ];
    }

    /// `None` on a cluster.
    pub fn disk_free(&self) -> Option<u64> {
        self.summary.read().disk_free
    }

    pub(crate) fn memory(&self) -> Reading {
        Reading::new(Measure::Memory, self.budget.used() as f64, self.budget.limit() as f64)
    }

    /// The worst reading on the way to a partition.
    pub fn pressure(&self, partition: PartitionId) -> Reading {
        let summary = self.summary.read();
        summary
            .storage
            .iter()
            .chain(summary.partitions.get(&partition))
            .copied()
            .fold(self.memory(), Reading::worse)
    }

    /// Across all processes, heaviest first, in events a second.
    pub fn heaviest_senders(&self) -> Vec<(Sender, f32)> {
        self.summary.read().heaviest.clone()
    }

    pub(crate) fn summarize(&self, own: &Report, others: &[Report]) {
        let (mut partitions, mut namespaces) =
            (HashMap::<_, Reading>::default(), HashMap::<_, Reading>::default());
        let mut rates = HashMap::<Sender, f32>::default();
        for report in others.iter().chain([own]) {
            for &(partition, reading) in &report.partitions {
                for worst in [
                    partitions.entry(partition).or_default(),
                    namespaces.entry(partition.namespace).or_default(),
                ] {
                    *worst = worst.worse(reading);
                }
            }
            report.heaviest.iter().for_each(|&(sender, rate)| *rates.entry(sender).or_default() += rate);
        }
        let mut heaviest: Vec<_> = rates.into_iter().collect();
        heaviest.sort_by(|left, right| right.1.total_cmp(&left.1));

        let mut summary = self.summary.write();
        (summary.partitions, summary.namespaces, summary.heaviest) = (partitions, namespaces, heaviest);
        for measure in Measure::ALL {
            let readings = own
                .partitions
                .iter()
                .map(|(_, reading)| *reading)
                .chain(summary.storage)
                .chain([self.memory()]);
            let worst = readings
                .filter(|reading| reading.measure == measure)
                .map(|reading| reading.level)
                .fold(0.0, f32::max);
            PRESSURE.with_label_values(&[measure.name()]).set(worst.into());
        }
    }
}
