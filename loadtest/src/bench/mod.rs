//! The benchmark: runs the rows that are asked for, judges them, and keeps their results.

mod chart;
pub(crate) mod contender;
mod figures;
pub mod group_commit;
mod peer;
mod race;
mod results;
mod rows;
mod shapes;
mod targets;
mod trial;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

pub(crate) use self::figures::{Figure, Samples};
pub(crate) use self::peer::Peer;
use self::results::{Outcome, Results};
use self::rows::Row;
use self::shapes::Shape;
use crate::reads::Reads;
use crate::server::Launch;
use crate::trucks::at_least_one;

const RESULTS_FILE: &str = "results.json";

#[derive(Clone, Debug, Args)]
pub struct Bench {
    /// [default: trucks to disk; with a cluster's flags, cluster]
    rows: Vec<Row>,
    /// Race only these of each row's peers; none if the flag is given alone
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    peers: Option<Vec<Peer>>,
    /// The folder that loadtest/fetch-peers.sh prints
    #[arg(long, value_name = "DIR")]
    peers_dir: Option<PathBuf>,
    /// Times that each server runs a row of writes
    #[arg(long, default_value_t = 3, value_parser = at_least_one)]
    rounds: u64,
    /// Timed events [default: 20 million, or as few as 4 million if memory is short; 50 million for reads and disk]
    #[arg(long, value_parser = at_least_one)]
    events: Option<u64>,
    /// Events sent before the clock starts
    #[arg(long, default_value_t = 1_000_000)]
    warm_up: u64,
    /// How long the row `single` sends
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// A slow peer is sent nothing new after this long, and the result says so
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    peer_limit: Duration,
    /// The same seed gives the same trucks and values
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// [default: the row's]
    #[arg(long, value_parser = at_least_one)]
    devices: Option<u64>,
    /// [default: the row's]
    #[arg(long, value_parser = at_least_one)]
    events_per_request: Option<u64>,
    /// [default: the row's]
    #[arg(long, value_parser = at_least_one)]
    connections: Option<u64>,
    /// For the row `shapes` [default: all]
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// For the row `sweep`: a flag of `penstock serve` and its values
    #[arg(long, value_name = "FLAG=A,B", default_values = [
        "batch-bytes=128KiB,256KiB,1MiB,2MiB", "tail-bytes=12MiB,24MiB,96MiB", "flush-age=1s,3s,30s", "merge-runs=4,8,32",
    ])]
    vary: Vec<String>,
    #[command(flatten)]
    reads: Reads,
    /// Merge each row into results.json in this folder, and draw its chart there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run nothing: print the results in --out, and draw their charts again
    #[arg(long, requires = "out", conflicts_with = "rows")]
    saved: bool,
    /// Earlier results; fail if a ratio is over 10% worse than there
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

impl Bench {
    /// Without `penstock`, the peers race alone. A missed target is printed, but is no error.
    pub async fn run(&self, penstock: Option<Launch>) -> Result<()> {
        // Both are read first: they may be one file, and a bad one should not cost a run.
        let baseline = self.baseline.as_deref().map(Results::read).transpose()?;
        let stored = self.stored()?;
        let results = if self.saved {
            ensure!(!stored.rows.is_empty(), "--out holds no results");
            stored.rows.iter().try_for_each(|(name, outcome)| self.publish(name, outcome))?;
            stored
        } else {
            self.run_rows(penstock.as_ref()).await?
        };
        let Some(baseline) = baseline else { return Ok(()) };
        let falls = results.falls_since(&baseline)?;
        falls.iter().for_each(|fall| println!("FELL      {fall}"));
        ensure!(falls.is_empty(), "{} of the ratios fell by more than 10%", falls.len());
        println!("No ratio fell by more than 10%.");
        Ok(())
    }

    /// A row that fails does not stop the later ones.
    async fn run_rows(&self, penstock: Option<&Launch>) -> Result<Results> {
        let is_clustered = penstock.is_some_and(Launch::is_clustered);
        let rows = match self.rows.as_slice() {
            [] if is_clustered => &[Row::Cluster][..],
            [] => &Row::EMBEDDED,
            rows => rows,
        };
        ensure!(
            is_clustered || !rows.contains(&Row::Cluster),
            "the row `cluster` needs a cluster: run make bench-cluster"
        );
        ensure!(
            !is_clustered || !rows.contains(&Row::Disk),
            "the row `disk` measures an embedded server's folder"
        );
        let (mut results, mut runs, mut failed) =
            (Results::default(), Vec::<(Row, Outcome)>::new(), Vec::new());
        for &row in rows {
            let name = if is_clustered && row != Row::Cluster {
                format!("cluster-{}", row.name())
            } else {
                row.name()
            };
            let shared = runs.iter().find(|(earlier, _)| row.shares_run_with(*earlier));
            let outcome = match shared {
                Some((_, outcome)) => Ok(outcome.clone()),
                None => self.trial(row, rows, penstock).await,
            };
            match outcome {
                Ok(mut outcome) => {
                    runs.push((row, outcome.clone()));
                    outcome
                        .standings
                        .iter_mut()
                        .for_each(|standing| standing.figures.retain(|&figure, _| row.shows(figure)));
                    outcome.verdicts = row
                        .targets()
                        .into_iter()
                        .filter_map(|target| target.judge(&outcome.standings))
                        .collect();
                    self.publish(&name, &outcome)?;
                    results.rows.insert(name, outcome);
                }
                Err(error) => {
                    eprintln!("error: {name}: {error:#}");
                    failed.push(name);
                }
            }
        }
        ensure!(failed.is_empty(), "these rows failed: {}", failed.join(", "));
        Ok(results)
    }

    fn stored(&self) -> Result<Results> {
        let path = self.out.as_ref().map(|folder| folder.join(RESULTS_FILE)).filter(|path| path.exists());
        path.map_or_else(|| Ok(Results::default()), |path| Results::read(&path))
    }

    fn publish(&self, name: &str, outcome: &Outcome) -> Result<()> {
        println!("## {name}\n\n{outcome}");
        let Some(folder) = &self.out else { return Ok(()) };
        ensure!(
            name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '-'),
            "{name:?} is no row"
        );
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let mut stored = self.stored()?;
        stored.rows.insert(name.into(), outcome.clone());
        stored.write(&folder.join(RESULTS_FILE))?;
        Ok(fs::write(folder.join(format!("{name}.svg")), chart::draw(outcome))?)
    }
}
