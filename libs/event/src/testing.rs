//! Seeded events and a plain model of them, for the tests of every stage.

use rand::Rng;
use rand::rngs::StdRng;

use crate::{Batch, Builder, Series, SeriesKey, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub series: String,
    pub time: i64,
    /// In the order of their names.
    pub values: Vec<(String, Reading)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    /// The bits, so that -0.0 is not 0.0.
    Float(u64),
    Signed(i64),
    Unsigned(u64),
    Bool(bool),
    Text(String),
    Array(String),
}

impl Reading {
    fn value(&self) -> Value<'_> {
        match self {
            Self::Float(bits) => Value::Float(f64::from_bits(*bits)),
            Self::Signed(number) => Value::Signed(*number),
            Self::Unsigned(number) => Value::Unsigned(*number),
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Text(text) => Value::Text(text),
            Self::Array(text) => Value::Array(text),
        }
    }

    fn of(value: Value<'_>) -> Self {
        match value {
            Value::Float(number) => Self::Float(number.to_bits()),
            Value::Signed(number) => Self::Signed(number),
            Value::Unsigned(number) => Self::Unsigned(number),
            Value::Bool(flag) => Self::Bool(flag),
            Value::Text(text) | Value::SpilledText(text) => Self::Text(text.into()),
            Value::Array(text) | Value::SpilledArray(text) => Self::Array(text.into()),
        }
    }

    /// Spelled so that 19 and 19.0 agree.
    fn spelling(&self) -> String {
        match self.value() {
            Value::Float(number) => (number + 0.0).to_string(),
            Value::Signed(number) => number.to_string(),
            Value::Unsigned(number) => number.to_string(),
            other => format!("{other:?}"),
        }
    }

    fn random(rng: &mut StdRng) -> Self {
        match rng.random_range(0..10) {
            0 => Self::Float(f64::from(rng.random_range(-1..2)).to_bits()),
            1 => Self::Float([-0.0, f64::MAX, 5e-324, rng.random()][rng.random_range(0..4)].to_bits()),
            2 => Self::Signed(rng.random_range(-1..2)),
            3 => Self::Signed([i64::MIN, i64::MAX, rng.random()][rng.random_range(0..3)]),
            4 => Self::Unsigned([1, u64::MAX][rng.random_range(0..2)]),
            5 => Self::Bool(rng.random()),
            6 => Self::Text("é\"\n".repeat(rng.random_range(0..40))),
            7 => Self::Array(format!("[{}]", rng.random_range(0..3))),
            _ => Self::Float((f64::from(rng.random_range(-5000..5000)) / 100.0).to_bits()),
        }
    }
}

/// Events that often tie, repeat, lack fields and change types. Their times are `time_step` apart.
pub fn random_events(rng: &mut StdRng, count: usize, time_step: i64) -> Vec<Event> {
    let (device_count, time_count) = (rng.random_range(1..12), rng.random_range(1..200));
    let (has_level, field_count) = (rng.random_bool(0.7), rng.random_range(0..4));
    let mut key = SeriesKey::default();
    let event = |_| {
        let device = format!("pump-{}", rng.random_range(0..device_count));
        let kind = if rng.random_bool(0.8) { "env" } else { "status" };
        let tags = &mut [("site", "north")][..rng.random_range(0..2)];
        let series = key.build(&device, kind, tags).expect("the names are short").key().to_owned();
        let mut values = Vec::new();
        for field in 0..field_count {
            if rng.random_bool(0.4) {
                values.push((format!("field{field}"), Reading::random(rng)));
            }
        }
        if has_level {
            values
                .push(("level".into(), Reading::Float((f64::from(rng.random_range(0..3)) / 2.0).to_bits())));
        }
        Event { series, time: rng.random_range(-10..time_count) * time_step, values }
    };
    (0..count).map(event).collect()
}

pub fn batch_of(events: &[Event]) -> Batch {
    let mut builder = Builder::default();
    for event in events {
        event.values.iter().for_each(|(name, reading)| builder.set(name, reading.value()));
        builder.commit(Series::from_key(&event.series), event.time).expect("the event is small");
    }
    builder.finish()
}

pub fn events_of(batch: &Batch) -> Vec<Event> {
    let rows = batch.rows();
    let event = |row| Event {
        series: batch.series_of(row).key().into(),
        time: batch.times()[row],
        values: rows.values(row).map(|(name, value)| (name.into(), Reading::of(value))).collect(),
    };
    (0..batch.len()).map(event).collect()
}

/// What a read must give after `arrivals`: each event once, by time, series and last arrival.
pub fn distinct_by_time(arrivals: &[Event]) -> Vec<Event> {
    let mut seen = std::collections::HashSet::new();
    let is_new = |event: &&Event| {
        let values: Vec<_> =
            event.values.iter().map(|(name, reading)| (name.clone(), reading.spelling())).collect();
        seen.insert((event.series.clone(), event.time, values))
    };
    let mut distinct: Vec<Event> = arrivals.iter().rev().filter(is_new).cloned().collect();
    distinct.reverse();
    distinct.sort_by(|left, right| (left.time, &left.series).cmp(&(right.time, &right.series)));
    distinct
}
