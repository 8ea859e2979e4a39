//! Gathers the samples of one answer, within its limits.

use std::collections::BTreeMap;

use penstock_api::{ApiError, Result};
use penstock_event::NANOS_PER_MILLI;

use super::names::{FLEET, Labels, METRIC};
use super::wire::{Label, Sample, SelectionResult, TimeSeries};
use crate::aggregate::too_large;

const SERIES_MAX: usize = 10_000;
/// Held, then encoded, then compressed: about 100 MB.
const SAMPLES_MAX: usize = 2_000_000;
const SAMPLE_BYTES: usize = 48;

/// Some readings of one field of one series.
pub struct Readings {
    /// The metric's name among them.
    pub labels: Labels,
    pub kind_and_field: (String, String),
    /// Each with its time in nanoseconds. Those at one time come in the order of arrival.
    pub values: Vec<(i64, f64)>,
}

#[derive(Default)]
pub struct Found {
    series: BTreeMap<Labels, Readings>,
    /// These three also count the request's earlier queries.
    series_count: usize,
    sample_count: usize,
    label_bytes: usize,
}

impl Found {
    pub fn add(&mut self, mut readings: Readings) -> Result<()> {
        self.sample_count += readings.values.len();
        match self.series.get_mut(&readings.labels) {
            Some(known) if known.kind_and_field == readings.kind_and_field => {
                known.values.append(&mut readings.values)
            }
            Some(known) => {
                let (one, other, name) =
                    (&known.kind_and_field, &readings.kind_and_field, &readings.labels[METRIC]);
                let message =
                    format!("the kinds and fields {one:?} and {other:?} are both {name} to Prometheus");
                return Err(ApiError::invalid(format!("{message}; read them from /v1/events")));
            }
            None => {
                self.series_count += 1;
                self.label_bytes +=
                    readings.labels.iter().map(|(name, value)| 64 + name.len() + value.len()).sum::<usize>();
                self.series.insert(std::mem::take(&mut readings.labels), readings);
            }
        }
        let advice = format!("choose devices, or ask for one function over them all with {FLEET}=\"mean\"");
        match (self.series_count > SERIES_MAX, self.sample_count > SAMPLES_MAX) {
            (true, _) => Err(too_large(format!("over {SERIES_MAX} series match; {advice}"))),
            (_, true) => {
                Err(too_large(format!("over {SAMPLES_MAX} samples match; shorten the range, {advice}")))
            }
            _ => Ok(()),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        SAMPLE_BYTES * self.sample_count + 2 * self.label_bytes
    }

    /// What was added since the last call.
    pub fn take(&mut self) -> SelectionResult {
        let series = std::mem::take(&mut self.series).into_iter().map(|(labels, mut readings)| {
            // A series has one value a millisecond: the last.
            readings.values.sort_by_key(|&(time, _)| time);
            let millis = |(time, _): &(i64, f64)| time.div_euclid(NANOS_PER_MILLI);
            let lasts =
                readings.values.chunk_by(|left, right| millis(left) == millis(right)).filter_map(<[_]>::last);
            TimeSeries {
                labels: labels.into_iter().map(|(name, value)| Label { name, value }).collect(),
                samples: lasts.map(|last| Sample { time: millis(last), value: last.1 }).collect(),
            }
        });
        SelectionResult { series: series.collect() }
    }
}
