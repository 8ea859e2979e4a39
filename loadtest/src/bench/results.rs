//! The figures of a race, as a table and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use comfy_table::{Table, presets};
use indicatif::HumanCount;
use serde::Serialize;

use super::Bench;
use super::contender::Contender;
use crate::load::Pace;
use crate::report::Latency;
use crate::trucks::Workload;

#[derive(Clone, Debug, Serialize)]
pub struct Round {
    pub events: u64,
    /// From the first request until a flush has returned and a count gives every event.
    pub seconds: f64,
    pub events_per_second: f64,
    /// Of the server's own process, until its background work has settled.
    pub cpu_micros_per_event: f64,
    pub peak_rss_bytes: u64,
    pub latency: Latency,
    pub resends: u64,
    pub events_per_log_record: Option<f64>,
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (events, rate) = (HumanCount(self.events), HumanCount(self.events_per_second as u64));
        write!(f, "{events} events in {:.1} s, {rate} a second", self.seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (&min, &max) = values.first().zip(values.last())?;
        Some(Self { median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), min, max })
    }

    fn cell(self, decimals: usize) -> String {
        let [median, min, max] = [self.median, self.min, self.max].map(|value| match decimals {
            0 => HumanCount(value.round() as u64).to_string(),
            _ => format!("{value:.decimals$}"),
        });
        if min == max { median } else { format!("{median} ({min}-{max})") }
    }
}

/// A figure that is summed up over the rounds.
struct Figure {
    key: &'static str,
    label: &'static str,
    decimals: usize,
    of: fn(&Round) -> Option<f64>,
}

const SPEED: &str = "events_per_second";

#[rustfmt::skip]
const FIGURES: [Figure; 8] = [
    Figure { key: SPEED, label: "Events a second", decimals: 0, of: |round| Some(round.events_per_second) },
    Figure { key: "cpu_micros_per_event", label: "Server CPU an event, us", decimals: 2, of: |round| Some(round.cpu_micros_per_event) },
    Figure { key: "peak_rss_mb", label: "Peak memory, MB", decimals: 0, of: |round| Some(round.peak_rss_bytes as f64 / 1e6) },
    Figure { key: "p50_ms", label: "Latency p50, ms", decimals: 1, of: |round| Some(round.latency.p50_ms) },
    Figure { key: "p99_ms", label: "Latency p99, ms", decimals: 1, of: |round| Some(round.latency.p99_ms) },
    Figure { key: "max_ms", label: "Latency max, ms", decimals: 1, of: |round| Some(round.latency.max_ms) },
    Figure { key: "resends", label: "Resends", decimals: 0, of: |round| Some(round.resends as f64) },
    Figure { key: "events_per_log_record", label: "Events in a log record", decimals: 0, of: |round| round.events_per_log_record },
];

#[derive(Debug, Serialize)]
pub struct Standing {
    pub name: &'static str,
    pub acknowledged_means: &'static str,
    /// Penstock's median events a second over this peer's.
    pub penstock_ratio: Option<f64>,
    pub figures: BTreeMap<&'static str, Spread>,
    pub rounds: Vec<Round>,
}

#[derive(Debug, Serialize)]
pub struct Results {
    pub workload: Workload,
    pub pace: Pace,
    pub warm_up_events: u64,
    pub cores: usize,
    pub standings: Vec<Standing>,
}

impl Results {
    /// Penstock, if it raced, comes first.
    pub(super) fn new<'a>(bench: &Bench, raced: impl Iterator<Item = (&'a Contender, Vec<Round>)>) -> Self {
        let mut penstock_speed = None;
        let mut standings = Vec::new();
        for (contender, rounds) in raced {
            let spread_of =
                |figure: &Figure| Some((figure.key, Spread::of(rounds.iter().filter_map(figure.of))?));
            let figures: BTreeMap<_, _> = FIGURES.iter().filter_map(spread_of).collect();
            let speed = figures[SPEED].median;
            standings.push(Standing {
                name: contender.name(),
                acknowledged_means: contender.acknowledged_means(),
                penstock_ratio: penstock_speed.map(|penstock: f64| penstock / speed),
                figures,
                rounds,
            });
            if let Contender::Penstock(_) = contender {
                penstock_speed = Some(speed);
            }
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { workload: bench.workload, pace: bench.pace, warm_up_events: bench.warm_up, cores, standings }
    }

    /// Leaves out a row that no contender has a value for.
    fn add_row(&self, table: &mut Table, label: &str, cell: impl Fn(&Standing) -> Option<String>) {
        let cells: Vec<_> = self.standings.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            table.add_row([label.into()].into_iter().chain(cells.into_iter().map(Option::unwrap_or_default)));
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header(
            ["Median (range)"].into_iter().chain(self.standings.iter().map(|standing| standing.name)),
        );
        for Figure { key, label, decimals, .. } in FIGURES {
            self.add_row(&mut table, label, |standing| Some(standing.figures.get(key)?.cell(decimals)));
        }
        self.add_row(&mut table, "Penstock's speed over it", |standing| {
            standing.penstock_ratio.map(|ratio| format!("{ratio:.2}x"))
        });
        self.add_row(&mut table, "Acknowledged means", |standing| Some(standing.acknowledged_means.into()));

        let [devices, per_request] =
            [self.workload.devices, self.workload.events_per_request].map(HumanCount);
        let (connections, cores) = (self.pace.connections, self.cores);
        writeln!(
            f,
            "{devices} devices, {per_request} events a request, {connections} connections, {cores} cores"
        )?;
        write!(f, "\n{table}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spread_is_the_median_and_the_range() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Some(Spread { median: 2.0, min: 1.0, max: 9.0 }));
        assert_eq!(Spread::of([4000.0, 1000.0]).unwrap().cell(0), "2,500 (1,000-4,000)");
        assert_eq!(Spread::of([0.25]).unwrap().cell(2), "0.25");
        assert_eq!(Spread::of([]), None);
    }
}
