//! What is measured, and how repeated measurements are summed up.

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

/// Its name is its key in stored results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    EventsPerSecond,
    CpuMicrosPerEvent,
    PeakRssMb,
    P50Ms,
    P99Ms,
    MaxMs,
    Events,
    Resends,
    EventsPerLogRecord,
    BytesPerEvent,
    DeviceLatestMs,
    DeviceHourMs,
    FleetLatestMs,
    FleetMeanMs,
    NdjsonMs,
    CsvMs,
}

pub type Samples = Vec<(Figure, f64)>;

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::EventsPerSecond => "Events a second",
            Self::CpuMicrosPerEvent => "Server CPU an event, us",
            Self::PeakRssMb => "Peak memory, MB",
            Self::P50Ms => "Latency p50, ms",
            Self::P99Ms => "Latency p99, ms",
            Self::MaxMs => "Latency max, ms",
            Self::Events => "Events timed",
            Self::Resends => "Resends",
            Self::EventsPerLogRecord => "Events in a log record",
            Self::BytesPerEvent => "Bytes an event on disk",
            Self::DeviceLatestMs => "One device's latest, ms",
            Self::DeviceHourMs => "One device's last hour, ms",
            Self::FleetLatestMs => "The fleet's latest, ms",
            Self::FleetMeanMs => "The fleet's hourly mean, ms",
            Self::NdjsonMs => "Everything as NDJSON, ms",
            Self::CsvMs => "Everything as CSV, ms",
        }
    }

    /// Every other figure that is compared is a cost.
    pub fn is_more_better(self) -> bool {
        self == Self::EventsPerSecond
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// Given a hundred samples or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p99: Option<f64>,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let ((&min, &max), count) = (values.first().zip(values.last())?, values.len());
        let p99 = (count >= 100).then(|| values[(count * 99).div_ceil(100) - 1]);
        Some(Self { median: values[(count - 1) / 2].midpoint(values[count / 2]), min, max, p99 })
    }

    pub fn cell(self) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(rounded);
        match self.p99 {
            Some(p99) => format!("{median} (p99 {})", rounded(p99)),
            None if min == max => median,
            None => format!("{median} ({min}-{max})"),
        }
    }
}

/// To at least three digits.
pub fn rounded(value: f64) -> String {
    if value >= 100.0 || value.fract() == 0.0 {
        return HumanCount(value.round() as u64).to_string();
    }
    format!(
        "{value:.*}",
        if value >= 10.0 {
            1
        } else if value >= 1.0 {
            2
        } else {
            3
        }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_the_median_and_the_range() {
        assert_eq!(Spread::of([9.0, 1.0, 2.5]).unwrap().cell(), "2.50 (1-9)");
        assert_eq!(Spread::of([4000.0, 1000.0]).unwrap().cell(), "2,500 (1,000-4,000)");
        assert_eq!(Spread::of((1..=201).map(f64::from)).unwrap().cell(), "101 (p99 199)");
        assert_eq!(Spread::of([]), None);
    }
}
