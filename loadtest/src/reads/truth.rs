//! The right answers, worked out from the workload alone. Each is a list of values of one field.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::questions::Question;
use crate::trucks::{FIELDS, Readings, Trucks};

/// Velocity, whose whole numbers every server keeps exactly.
const FIELD_INDEX: usize = 3;
pub const FIELD: &str = FIELDS[FIELD_INDEX].name;
pub const HOUR_NANOS: i64 = 3_600_000_000_000;

pub struct Truth {
    pub events: u64,
    /// The start of the first hour of the clock that has events.
    pub first_hour: i64,
    /// The time of the last event.
    pub last_time: i64,
    /// For each truck, its values in the hour up to `last_time`, oldest first.
    last_hours: Vec<Vec<f64>>,
    hourly_means: Vec<f64>,
}

impl Truth {
    /// Every truck has taken the same number of turns.
    pub fn of(trucks: Trucks) -> Self {
        let (events, devices) = (trucks.events(), trucks.workload.devices);
        let mut readings = Readings::new(trucks);
        let last_time = (events - devices..events).map(|number| readings.get(number).time_nanos).max();
        let last_time = last_time.expect("there is at least one truck");
        let (mut last_hours, mut hours) =
            (vec![Vec::new(); devices as usize], BTreeMap::<i64, (f64, f64)>::new());
        for reading in (0..events).map(|number| readings.get(number)) {
            let value = reading.units[FIELD_INDEX] as f64;
            let (sum, count) = hours.entry(reading.time_nanos / HOUR_NANOS).or_default();
            (*sum, *count) = (*sum + value, *count + 1.0);
            if reading.time_nanos > last_time - HOUR_NANOS {
                last_hours[reading.truck as usize].push(value);
            }
        }
        let first_hour = hours.keys().next().map_or(0, |hour| hour * HOUR_NANOS);
        let hourly_means = hours.into_values().map(|(sum, count)| sum / count).collect();
        Self { events, first_hour, last_time, last_hours, hourly_means }
    }

    /// The servers answer in different orders, so order is not checked.
    pub fn check(&self, question: Question, truck: u64, mut found: Vec<f64>) -> Result<()> {
        let own = &self.last_hours[truck as usize];
        let mut expected = match question {
            Question::DeviceLatest => own[own.len() - 1..].to_vec(),
            Question::DeviceHour => own.clone(),
            Question::FleetLatest => {
                self.last_hours.iter().filter_map(|values| values.last().copied()).collect()
            }
            Question::FleetMean => self.hourly_means.clone(),
            Question::Ndjson | Question::Csv => bail!("an export is checked by its lines"),
        };
        ensure!(
            found.len() == expected.len(),
            "the answer has {} values, not {}",
            found.len(),
            expected.len()
        );
        found.sort_by(f64::total_cmp);
        expected.sort_by(f64::total_cmp);
        for (found, expected) in found.into_iter().zip(expected) {
            ensure!(
                (found - expected).abs() < 1e-6,
                "the answer has the {FIELD} {found} in place of {expected}"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trucks::Workload;

    #[test]
    fn a_short_or_wrong_answer_is_caught() {
        let truth = Truth::of(Trucks::new(Workload { devices: 2, ..Workload::default() }, 2000).unwrap());
        let right = truth.last_hours[1].clone();
        assert_eq!(right.len(), 360);
        assert!(truth.check(Question::DeviceHour, 1, right[1..].to_vec()).is_err());
        assert!(truth.check(Question::DeviceLatest, 1, vec![right[359] + 1.0]).is_err());
        truth.check(Question::DeviceHour, 1, right).unwrap();
    }
}
