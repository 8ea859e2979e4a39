//! The truck workload, shaped like TSBS's `iot` readings: five tags, seven fields, about 200 bytes a line.
//!
//! Events are numbered from 0, and trucks take turns: event `n` is turn `n / devices` of truck
//! `n % devices`. An event follows from its number and the seed, so none has to be remembered.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use jiff::Timestamp;
use serde::Serialize;

use crate::body::Format;
use crate::seeded::{draw, draw_below};

pub const KIND: &str = "readings";
pub const DEVICE_PREFIX: &str = "truck_";

const TAGS: [(&str, &[&str]); 4] = [
    ("driver", &["Albert", "Andy", "Bo", "Derek", "Rodney", "Trish"]),
    ("firmware", &["v1.0", "v1.5", "v2.0", "v2.3"]),
    ("fleet", &["East", "North", "South", "West"]),
    ("model", &["F-150", "G-2000", "H-2"]),
];

/// A random walk, counted in units of its last decimal so that printing it is exact.
pub struct Field {
    pub name: &'static str,
    pub decimals: u32,
    start_max: u64,
    step_max: u64,
}

pub const FIELDS: [Field; 7] = [
    Field { name: "latitude", decimals: 5, start_max: 9_000_000, step_max: 500 },
    Field { name: "longitude", decimals: 5, start_max: 18_000_000, step_max: 500 },
    Field { name: "elevation", decimals: 0, start_max: 500, step_max: 10 },
    Field { name: "velocity", decimals: 0, start_max: 100, step_max: 10 },
    Field { name: "heading", decimals: 0, start_max: 360, step_max: 5 },
    Field { name: "grade", decimals: 0, start_max: 100, step_max: 5 },
    Field { name: "fuel_consumption", decimals: 1, start_max: 500, step_max: 50 },
];

const NANOS_PER_MILLI: i64 = 1_000_000;
const TURN_MILLIS: u64 = 10_000;
const TURN_NANOS: i64 = TURN_MILLIS as i64 * NANOS_PER_MILLI;
/// A year, which every peer's retention covers.
const TURNS_MAX: u64 = 365 * 24 * 3600 * 1000 / TURN_MILLIS;

/// Where in a truck's sequence of random numbers each of its traits is drawn.
const DRAW_OFFSET: u64 = 0;
const DRAW_TAGS: u64 = 1;
const DRAW_WALKS: u64 = DRAW_TAGS + TAGS.len() as u64;

#[derive(Clone, Copy, Debug, Parser, Serialize)]
pub struct Workload {
    /// The same seed gives the same trucks and values
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Trucks in the fleet
    #[arg(long, default_value_t = 10_000, value_parser = at_least_one)]
    pub devices: u64,
    /// Events in each request
    #[arg(long, default_value_t = 1000, value_parser = at_least_one)]
    pub events_per_request: u64,
    /// How request bodies are written
    #[arg(long, value_enum, default_value_t = Format::LineProtocol)]
    pub format: Format,
}

impl Default for Workload {
    fn default() -> Self {
        Self::parse_from([""])
    }
}

pub(crate) fn at_least_one(text: &str) -> Result<u64> {
    Ok(text.parse::<NonZeroU64>()?.get())
}

/// A workload fixed in time: its last event is just before the moment it was made.
#[derive(Clone, Copy, Debug)]
pub struct Trucks {
    pub(crate) workload: Workload,
    events: u64,
    start_nanos: i64,
}

impl Trucks {
    pub fn new(workload: Workload, events: u64) -> Result<Self> {
        let Workload { devices, .. } = workload;
        ensure!(
            events.div_ceil(devices) <= TURNS_MAX,
            "{events} events from {devices} devices would span over a year: use more devices or fewer events"
        );
        Ok(Self::ending_now(workload, events))
    }

    /// A year of events, for a load that ends by time or when told to.
    pub fn endless(workload: Workload) -> Self {
        Self::ending_now(workload, workload.devices * TURNS_MAX)
    }

    /// A year of events, of which only the first `history` has happened yet.
    pub(crate) fn since(workload: Workload, history: Duration) -> Self {
        let past = workload.devices * (history.as_millis() as u64 / TURN_MILLIS);
        Self { events: workload.devices * TURNS_MAX, ..Self::ending_now(workload, past) }
    }

    fn ending_now(workload: Workload, events: u64) -> Self {
        let turn_now = Timestamp::now().as_millisecond() / TURN_MILLIS as i64;
        let turns = events.div_ceil(workload.devices) as i64;
        Self { workload, events, start_nanos: (turn_now - turns) * TURN_NANOS }
    }

    pub fn events(&self) -> u64 {
        self.events
    }

    pub(crate) fn is_endless(&self) -> bool {
        self.events == self.workload.devices * TURNS_MAX
    }

    /// The number of the event that `device` reports at `time`, if it reports one then.
    pub(crate) fn number_of(&self, device: &str, time: Timestamp) -> Option<u64> {
        let digits = device.strip_prefix(DEVICE_PREFIX)?;
        let truck = digits.parse().ok().filter(|&truck| truck < self.workload.devices)?;
        let since_first = i64::try_from(time.as_nanosecond()).ok()?.checked_sub(self.time_nanos(truck, 0))?;
        let turn = u64::try_from(since_first.div_euclid(TURN_NANOS)).ok()?;
        let exact = since_first % TURN_NANOS == 0 && itoa::Buffer::new().format(truck) == digits;
        exact.then_some(turn * self.workload.devices + truck)
    }

    fn seed_of(&self, truck: u64) -> u64 {
        draw(self.workload.seed, truck)
    }

    fn time_nanos(&self, truck: u64, turn: u64) -> i64 {
        let offset_millis = draw_below(self.seed_of(truck), DRAW_OFFSET, TURN_MILLIS);
        self.start_nanos + turn as i64 * TURN_NANOS + offset_millis as i64 * NANOS_PER_MILLI
    }
}

#[derive(Debug, PartialEq)]
pub struct Reading {
    pub truck: u64,
    pub time_nanos: i64,
    pub tags: [(&'static str, &'static str); TAGS.len()],
    /// For each of [`FIELDS`], in units of its last decimal.
    pub units: [i64; FIELDS.len()],
}

impl Reading {
    /// Reflects each walk at the ends of the range that it starts in, so that no truck has a negative speed.
    pub fn within_bounds(mut self) -> Self {
        for (field, units) in FIELDS.iter().zip(&mut self.units) {
            let end = field.start_max as i64;
            *units = end - (units.rem_euclid(2 * end) - end).abs();
        }
        self
    }
}

/// Makes any event from its number. That takes constant time while each truck's events are asked for in order.
pub struct Readings {
    trucks: Trucks,
    walks: Vec<Walk>,
}

#[derive(Clone, Default)]
struct Walk {
    turns_taken: u64,
    units: [i64; FIELDS.len()],
}

impl Readings {
    pub fn new(trucks: Trucks) -> Self {
        Self { trucks, walks: vec![Walk::default(); trucks.workload.devices as usize] }
    }

    pub fn get(&mut self, number: u64) -> Reading {
        let devices = self.trucks.workload.devices;
        let (turn, truck) = (number / devices, number % devices);
        let seed = self.trucks.seed_of(truck);
        let walk = &mut self.walks[truck as usize];
        if walk.turns_taken > turn + 1 {
            *walk = Walk::default();
        }
        while walk.turns_taken <= turn {
            walk.take_turn(seed);
        }
        let tags = std::array::from_fn(|tag| {
            let (name, choices) = TAGS[tag];
            (name, choices[draw_below(seed, DRAW_TAGS + tag as u64, choices.len() as u64) as usize])
        });
        Reading { truck, time_nanos: self.trucks.time_nanos(truck, turn), tags, units: walk.units }
    }
}

impl Walk {
    fn take_turn(&mut self, truck_seed: u64) {
        let seed = draw(truck_seed, DRAW_WALKS + self.turns_taken);
        for (position, (field, units)) in (0..).zip(FIELDS.iter().zip(&mut self.units)) {
            *units += match self.turns_taken {
                0 => draw_below(seed, position, field.start_max) as i64,
                _ => draw_below(seed, position, 2 * field.step_max + 1) as i64 - field.step_max as i64,
            };
        }
        self.turns_taken += 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn trucks(devices: u64, events: u64) -> Trucks {
        Trucks::new(Workload { devices, ..Workload::default() }, events).unwrap()
    }

    #[test]
    fn a_truck_reports_every_ten_seconds_with_fixed_tags_and_drifting_values() {
        let mut readings = Readings::new(trucks(3, 60_000));
        let history: Vec<_> = (1..60_000).step_by(3).map(|number| readings.get(number)).collect();
        let mut steps = FIELDS.map(|_| HashSet::new());
        for [before, after] in history.array_windows() {
            assert_eq!((after.truck, after.tags), (1, before.tags));
            assert_eq!(after.time_nanos - before.time_nanos, 10_000_000_000);
            for (field, seen) in steps.iter_mut().enumerate() {
                seen.insert(after.units[field] - before.units[field]);
            }
        }
        assert_eq!(steps, [500, 500, 10, 10, 5, 5, 50].map(|max| (-max..=max).collect()));
    }

    #[test]
    fn an_event_depends_on_its_number_and_the_seed_alone() {
        let trucks = trucks(7, 100);
        let mut readings = Readings::new(trucks);
        let forwards: Vec<_> = (0..100).map(|number| readings.get(number)).collect();
        for number in (0..100).rev() {
            assert_eq!(readings.get(number), forwards[number as usize]);
        }
        let reseeded = Trucks { workload: Workload { seed: 2, ..trucks.workload }, ..trucks };
        assert_ne!(Readings::new(reseeded).get(0).units, forwards[0].units);
    }

    #[test]
    fn times_end_just_before_now() {
        for trucks in [trucks(1000, 2500), Trucks::endless(Workload::default())] {
            let last_turn = (trucks.events - 1) / trucks.workload.devices;
            let last = (0..1000).map(|truck| trucks.time_nanos(truck, last_turn)).max().unwrap();
            let age_nanos = Timestamp::now().as_nanosecond() as i64 - last;
            assert!((1..3 * TURN_NANOS).contains(&age_nanos), "{age_nanos}");
        }
    }

    #[test]
    fn more_than_a_year_of_events_is_refused() {
        assert!(Trucks::new(Workload { devices: 1, ..Workload::default() }, TURNS_MAX + 1).is_err());
    }
}
