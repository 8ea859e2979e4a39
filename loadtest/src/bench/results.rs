//! The outcome of each row: as a table, as JSON, and beside an earlier one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use serde::{Deserialize, Serialize};

use super::figures::{Figure, Spread};
use super::targets::Verdict;

const VERSION: u32 = 1;
const FALL_MAX: f64 = 0.1;
/// A table of more standings than this has a line for each, with the main figures alone.
const COLUMNS_MAX: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub name: String,
    pub acknowledged_means: String,
    pub figures: BTreeMap<Figure, Spread>,
}

impl Standing {
    pub fn new(name: &str, acknowledged_means: &str, samples: &[(Figure, f64)]) -> Self {
        let figures = BTreeSet::from_iter(samples.iter().map(|sample| sample.0));
        let spread = |figure| {
            Some((
                figure,
                Spread::of(samples.iter().filter(|sample| sample.0 == figure).map(|sample| sample.1))?,
            ))
        };
        let figures = figures.into_iter().filter_map(spread).collect();
        Self { name: name.into(), acknowledged_means: acknowledged_means.into(), figures }
    }

    pub fn median(&self, figure: Figure) -> Option<f64> {
        self.figures.get(&figure).map(|spread| spread.median)
    }

    fn cell(&self, figure: Figure) -> String {
        self.figures.get(&figure).map(|spread| spread.cell()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub settings: String,
    pub machine: String,
    pub measured_at: String,
    pub notes: Vec<String>,
    pub standings: Vec<Standing>,
    pub verdicts: Vec<Verdict>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        if self.standings.len() > COLUMNS_MAX {
            let figures =
                [Figure::EventsPerSecond, Figure::CpuMicrosPerEvent, Figure::PeakRssMb, Figure::P99Ms];
            table.set_header(["Median (range)"].into_iter().chain(figures.map(Figure::label)));
            for standing in &self.standings {
                table.add_row(
                    [standing.name.clone()].into_iter().chain(figures.map(|figure| standing.cell(figure))),
                );
            }
        } else {
            let line = |label: &str, cell: &dyn Fn(&Standing) -> String| {
                Vec::from_iter([label.into()].into_iter().chain(self.standings.iter().map(cell)))
            };
            table.set_header(line("Median (range)", &|standing| standing.name.clone()));
            for &figure in
                BTreeSet::from_iter(self.standings.iter().flat_map(|standing| standing.figures.keys()))
            {
                table.add_row(line(figure.label(), &|standing| standing.cell(figure)));
            }
            table.add_row(line("Acknowledged means", &|standing| standing.acknowledged_means.clone()));
        }
        writeln!(f, "{}; {}\n\n{table}\n", self.settings, self.machine)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note      {note}"))?;
        self.verdicts.iter().try_for_each(|verdict| writeln!(f, "{verdict}"))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Results {
    version: u32,
    pub rows: BTreeMap<String, Outcome>,
}

impl Default for Results {
    fn default() -> Self {
        Self { version: VERSION, rows: BTreeMap::new() }
    }
}

impl Results {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let results: Self = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(results.version == VERSION, "they have version {}, not {VERSION}", results.version);
            Ok(results)
        };
        read().with_context(|| format!("cannot read results from {}", path.display()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// A line for each ratio that is over a tenth worse. It is an error if no ratio is in both.
    pub fn falls_since(&self, baseline: &Self) -> Result<Vec<String>> {
        let (mut compared, mut falls) = (0, Vec::new());
        for (row, outcome) in &self.rows {
            let Some(before) = baseline.rows.get(row) else { continue };
            for now in &outcome.verdicts {
                let Some(then) = before.verdicts.iter().find(|then| then.figure == now.figure) else {
                    continue;
                };
                compared += 1;
                if now.fall_since(then) > FALL_MAX {
                    let caveat =
                        if before.settings == outcome.settings { "" } else { ", with other settings" };
                    let label = now.figure.label();
                    falls.push(format!("{row}: {label}: {:.2}x, was {:.2}x{caveat}", now.ratio, then.ratio));
                }
            }
        }
        ensure!(compared > 0, "the baseline has none of these rows' ratios");
        Ok(falls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(speed: f64, cost: f64) -> Results {
        let verdict =
            |(figure, ratio)| Verdict { figure, peer: "peer".into(), ratio, target: 1.0, is_met: true };
        let verdicts = [(Figure::EventsPerSecond, speed), (Figure::PeakRssMb, cost)].map(verdict).into();
        Results {
            rows: [("trucks".into(), Outcome { verdicts, ..Outcome::default() })].into(),
            ..Results::default()
        }
    }

    #[test]
    fn a_fall_of_over_a_tenth_from_stored_results_is_flagged() {
        let file = tempfile::NamedTempFile::new().unwrap();
        results(3.0, 0.5).write(file.path()).unwrap();
        let baseline = Results::read(file.path()).unwrap();
        let falls = |speed, cost| results(speed, cost).falls_since(&baseline).unwrap();
        assert!(falls(2.75, 0.55).is_empty() && falls(9.0, 0.1).is_empty());
        assert_eq!(falls(2.6, 0.5), ["trucks: Events a second: 2.60x, was 3.00x"]);
        assert_eq!(falls(3.0, 0.6), ["trucks: Peak memory, MB: 0.60x, was 0.50x"]);
        assert!(results(3.0, 0.5).falls_since(&Results::default()).is_err());
    }
}
