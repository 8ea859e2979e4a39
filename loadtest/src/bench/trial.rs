//! Sets up one row's servers and load, and measures them.

use std::slice;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use indicatif::HumanCount;

use super::Bench;
use super::contender::{Contender, Running};
use super::figures::{Figure, Samples};
use super::race::Race;
use super::results::{Outcome, Standing};
use super::rows::Row;
use super::shapes::{Shape, Shaper};
use crate::body::Format;
use crate::load::{Load, Pace};
use crate::process::read_proc_bytes;
use crate::reads::{FLEET_MAX, Truth};
use crate::server::Launch;
use crate::trucks::{Trucks, Workload};

const TIMED_EVENTS_MIN: u64 = 4_000_000;
const TIMED_EVENTS_MAX: u64 = 20_000_000;
const STORED_EVENTS: u64 = 50_000_000;
/// Single events to have ready for each second: more than any server takes from one client thread.
const SINGLE_RATE_MAX: f64 = 250_000.0;

type Contenders = Vec<(String, Contender)>;

impl Bench {
    /// `rows` are all that are to run, since `reads` and `disk` share a load.
    pub(super) async fn trial(&self, row: Row, rows: &[Row], penstock: Option<&Launch>) -> Result<Outcome> {
        let race = self.race(row)?;
        let contenders = self.contenders(row, penstock)?;
        let (standings, amount) = match row {
            Row::Reads | Row::Disk => {
                let events = self.events.unwrap_or(STORED_EVENTS).next_multiple_of(race.workload.devices);
                let standings = self.store_and_read(&race, events, rows, &contenders).await?;
                (standings, format!("{} events stored", HumanCount(events)))
            }
            _ => {
                let standings = match row {
                    Row::Shapes => self.race_shapes(&race, penstock.context("give --binary")?).await?,
                    _ => {
                        let trucks = Trucks::new(race.workload, race.all_events())?;
                        race.run(&contenders, &race.build(|events| trucks.bodies(events))).await?
                    }
                };
                let round = race.pace.duration.map(|duration| format!("{duration:?}"));
                let round = round.unwrap_or_else(|| format!("{} events", HumanCount(race.events)));
                (standings, format!("{} x {round}", race.rounds))
            }
        };
        let [devices, per_request] =
            [race.workload.devices, race.workload.events_per_request].map(HumanCount);
        let connections = race.pace.connections;
        Ok(Outcome {
            settings: format!(
                "{devices} devices, {per_request} a request, {connections} connections, {amount}"
            ),
            machine: machine()?,
            measured_at: format!("{:.0}", jiff::Timestamp::now()),
            notes: notes(&race, &standings, penstock),
            standings,
            verdicts: Vec::new(),
        })
    }

    fn race(&self, row: Row) -> Result<Race> {
        let (devices, events_per_request, connections) = row.load();
        let duration = (row == Row::Single).then_some(self.duration);
        // The bodies may take half of the free memory. The rest is for the server and its page cache.
        let fitting =
            read_proc_bytes("/proc/meminfo", "MemAvailable:")? / 2 / Format::LineProtocol.event_bytes();
        let events = match duration {
            Some(duration) => fitting.min((duration.as_secs_f64() * SINGLE_RATE_MAX) as u64),
            // The longest shapes have lines of twice the size.
            None => {
                (fitting / if row == Row::Shapes { 2 } else { 1 }).clamp(TIMED_EVENTS_MIN, TIMED_EVENTS_MAX)
            }
        };
        Ok(Race {
            workload: Workload {
                seed: self.seed,
                devices: self.devices.unwrap_or(devices),
                events_per_request: self.events_per_request.unwrap_or(events_per_request),
                format: Format::LineProtocol,
            },
            pace: Pace { connections: self.connections.unwrap_or(connections), duration, ..Pace::default() },
            warm_up_events: self.warm_up,
            events: self.events.filter(|_| duration.is_none()).unwrap_or(events),
            rounds: self.rounds,
            peer_limit: self.peer_limit,
            is_table_made_ahead: row == Row::Million,
        })
    }

    fn contenders(&self, row: Row, penstock: Option<&Launch>) -> Result<Contenders> {
        let named = |contender: Contender| (contender.name().to_owned(), contender);
        let mut contenders = Contenders::new();
        match (row, penstock.cloned()) {
            (_, None) => {}
            (Row::Scaling, Some(launch)) => {
                for (name, cores) in [("One core", "0"), ("Two cores", "0,1")] {
                    contenders.push((name.into(), Contender::Penstock(launch.clone().on_cores(cores))));
                }
            }
            (Row::Sweep, Some(launch)) => {
                contenders.push(("The defaults".into(), Contender::Penstock(launch.clone())));
                for varied in &self.vary {
                    let (flag, values) =
                        varied.split_once('=').context("--vary takes FLAG=A,B, as in merge-runs=4,8")?;
                    for setting in values.split(',').map(|value| format!("--{flag}={value}")) {
                        contenders
                            .push((setting.clone(), Contender::Penstock(launch.clone().args([setting]))));
                    }
                }
            }
            (_, Some(launch)) => contenders.push(named(Contender::Penstock(launch))),
        }
        for &peer in
            row.peers().iter().filter(|peer| self.peers.as_ref().is_none_or(|chosen| chosen.contains(peer)))
        {
            contenders.push(named(Contender::peer(peer, self.peers_dir.as_deref())?));
        }
        ensure!(!contenders.is_empty(), "nothing to race: give --binary");
        Ok(contenders)
    }

    async fn race_shapes(&self, race: &Race, launch: &Launch) -> Result<Vec<Standing>> {
        let mut standings = Vec::new();
        for &shape in if self.shapes.is_empty() { Shape::value_variants() } else { &self.shapes } {
            let mut shaper = Shaper::new(shape, race.workload, race.all_events())?;
            let bodies = race.build(|events| shaper.bodies(events).into_iter());
            let name = shape.to_possible_value().context("a shape has no name")?.get_name().to_owned();
            standings.extend(race.run(&[(name, Contender::Penstock(launch.clone()))], &bodies).await?);
        }
        Ok(standings)
    }

    async fn store_and_read(
        &self,
        race: &Race,
        events: u64,
        rows: &[Row],
        contenders: &Contenders,
    ) -> Result<Vec<Standing>> {
        let (workload, is_read) = (race.workload, rows.contains(&Row::Reads));
        ensure!(
            !is_read || workload.devices <= FLEET_MAX,
            "the fleet's latest is timed as one page: give at most {FLEET_MAX} devices"
        );
        let trucks = Trucks::new(workload, events)?;
        let truth = is_read.then(|| Truth::of(trucks));
        let measure = async |contender: &Contender, running: &Running| {
            running.make_table(workload.devices, true).await?;
            Load::start(slice::from_ref(&running.client), &trucks, race.pace)
                .finish()
                .await?
                .ensure_all_acknowledged()?;
            running.wait_for_count(events).await?;
            running.cpu_seconds_once_settled().await?;
            eprintln!("{}: {} events stored", contender.name(), HumanCount(events));
            let mut samples = Samples::new();
            if let Some(truth) = &truth {
                samples = self.reads.measure(&running.client, contender.as_peer(), workload, truth).await?;
            }
            if rows.contains(&Row::Disk) {
                samples
                    .push((Figure::BytesPerEvent, running.compacted_bytes().await? as f64 / events as f64));
                running.wait_for_count(events).await?;
            }
            anyhow::Ok(samples)
        };
        let mut standings = Vec::new();
        for (name, contender) in contenders {
            let running = contender.start().await.context(name.clone())?;
            let samples =
                running.process().explain(measure(contender, &running).await).context(name.clone())?;
            running.clean_up().await?;
            standings.push(Standing::new(name, contender.acknowledged_means(), &samples));
        }
        Ok(standings)
    }
}

fn notes(race: &Race, standings: &[Standing], penstock: Option<&Launch>) -> Vec<String> {
    let mut notes = Vec::new();
    for Standing { name, figures, .. } in standings {
        let Some(events) = figures.get(&Figure::Events) else { continue };
        if race.pace.duration.is_none() && events.min < race.events as f64 {
            notes.push(format!(
                "{name} was limited to {:?}, in which it took {} events.",
                race.peer_limit,
                events.cell()
            ));
        } else if race.pace.duration.is_some() && events.max >= race.events as f64 {
            notes.push(format!("{name} took all of the events before the time was up."));
        }
    }
    if penstock.is_some_and(Launch::is_clustered) {
        notes.push("Penstock's CPU and memory leave out those of Kafka, Cassandra and S3.".into());
    }
    notes
}

fn machine() -> Result<String> {
    let processors = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let gigabytes = read_proc_bytes("/proc/meminfo", "MemTotal:")? >> 30;
    let cores = std::thread::available_parallelism()?;
    Ok(format!(
        "{cores} cores of {}, {gigabytes} GiB",
        model.map_or(std::env::consts::ARCH, |(_, name)| name)
    ))
}
