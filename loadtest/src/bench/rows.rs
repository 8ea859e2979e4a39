//! The rows of the benchmark: each one's workload, peers and targets.

use clap::ValueEnum;

use super::figures::Figure::{self, *};
use super::peer::Peer::{self, GroupCommit, Influxdb, Questdb, VictoriaMetrics};
use super::targets::Target;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    /// 10,000 devices, 1,000 events a request
    Trucks,
    /// Peak memory under the load of `trucks`
    Memory,
    /// The best peer's best settings
    BestBatch,
    /// A million devices
    Million,
    /// One event a request
    Single,
    /// Reads of a stored fleet
    Reads,
    /// The data folder after that load and a compaction
    Disk,
    /// Penstock on Kafka and Cassandra
    Cluster,
    /// Penstock alone, on other kinds of input
    Shapes,
    /// Penstock alone, with each batch and flush setting varied
    Sweep,
    /// Penstock alone, on one core and on two
    Scaling,
}

impl Row {
    pub const EMBEDDED: [Self; 7] =
        [Self::Trucks, Self::Memory, Self::BestBatch, Self::Million, Self::Single, Self::Reads, Self::Disk];

    pub fn name(self) -> String {
        self.to_possible_value().expect("no row is hidden").get_name().into()
    }

    /// Devices, events a request, and connections.
    pub fn load(self) -> (u64, u64, u64) {
        match self {
            Self::BestBatch => (10_000, 50_000, 2),
            Self::Million => (1_000_000, 1000, 4),
            Self::Single => (10_000, 1, 256),
            Self::Cluster => (10_000, 1000, 32),
            _ => (10_000, 1000, 4),
        }
    }

    pub fn peers(self) -> &'static [Peer] {
        match self {
            Self::Trucks => &[Questdb, VictoriaMetrics, Influxdb],
            Self::Single => &[Questdb, VictoriaMetrics, GroupCommit],
            Self::Shapes | Self::Sweep | Self::Scaling => &[],
            _ => &[Questdb, VictoriaMetrics],
        }
    }

    /// Whether one run gives the figures of both.
    pub fn shares_run_with(self, earlier: Self) -> bool {
        matches!(
            (earlier, self),
            (Self::Trucks, Self::Memory) | (Self::Reads, Self::Disk) | (Self::Disk, Self::Reads)
        )
    }

    pub fn shows(self, figure: Figure) -> bool {
        match self {
            Self::Memory => matches!(figure, PeakRssMb | Events),
            Self::Disk => figure == BytesPerEvent,
            _ => figure != BytesPerEvent,
        }
    }

    pub fn targets(self) -> Vec<Target> {
        let of_fastest = |(figure, ratio)| Target { figure, ratio, best_by: EventsPerSecond };
        let of_least = |figure, ratio| Target { figure, ratio, best_by: figure };
        match self {
            Self::Trucks => [(EventsPerSecond, 3.0), (CpuMicrosPerEvent, 1.0 / 3.0)].map(of_fastest).into(),
            Self::BestBatch => vec![of_fastest((EventsPerSecond, 2.0))],
            Self::Million => [(EventsPerSecond, 3.0), (PeakRssMb, 0.5)].map(of_fastest).into(),
            Self::Single => {
                [(EventsPerSecond, 2.0), (CpuMicrosPerEvent, 0.7), (P99Ms, 0.5)].map(of_fastest).into()
            }
            Self::Cluster => vec![of_fastest((EventsPerSecond, 1.0))],
            Self::Memory => vec![of_least(PeakRssMb, 1.0)],
            Self::Disk => vec![of_least(BytesPerEvent, 0.75)],
            Self::Reads => [DeviceLatestMs, DeviceHourMs, FleetLatestMs, FleetMeanMs, CsvMs]
                .map(|read| of_least(read, 0.5))
                .into(),
            Self::Shapes | Self::Sweep | Self::Scaling => Vec::new(),
        }
    }
}
