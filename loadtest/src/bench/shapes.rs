//! Kinds of input other than the tidy fleet, as line protocol.

use std::fmt::{self, Write};
use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;

use crate::body::{Body, Format, push_decimal, push_line_protocol};
use crate::seeded::{draw, draw_below};
use crate::trucks::{DEVICE_PREFIX, FIELDS, KIND, Reading, Readings, Trucks, Workload};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Shape {
    Trucks,
    OtherSeed,
    CpuOnly,
    Sparse,
    Text,
    Floats,
    Late,
    Resends,
    HotDevice,
}

/// With `device` for the host's name, TSBS's ten tags, and how many values each takes.
const CPU_TAGS: [(&str, u64); 9] = [
    ("region", 9),
    ("datacenter", 27),
    ("rack", 100),
    ("os", 3),
    ("arch", 2),
    ("team", 4),
    ("service", 20),
    ("service_version", 2),
    ("service_environment", 3),
];
const CPU_FIELDS: [&str; 10] =
    ["user", "system", "idle", "nice", "iowait", "irq", "softirq", "steal", "guest", "guest_nice"];
const STATES: [&str; 4] = ["driving", "idle", "loading at the depot", "parked"];
const TURN_NANOS: i64 = 10_000_000_000;
const TURNS_A_DAY: u64 = 8640;

/// Makes one shape's bodies, which must be asked for in order.
pub struct Shaper {
    shape: Shape,
    workload: Workload,
    readings: Readings,
    hot_readings: Readings,
    first_nanos: i64,
    usages: Vec<[u64; CPU_FIELDS.len()]>,
    /// The start of the last body.
    to_resend: String,
}

impl Shaper {
    pub fn new(shape: Shape, mut workload: Workload, events: u64) -> Result<Self> {
        if shape == Shape::OtherSeed {
            workload.seed = draw(workload.seed, 0);
        }
        let mut readings = Readings::new(Trucks::new(workload, events)?);
        let hot_readings = Readings::new(Trucks::new(Workload { devices: 1, ..workload }, 1)?);
        let start =
            |host| std::array::from_fn(|field| draw_below(draw(workload.seed, host), field as u64, 101));
        let (first_nanos, usages) =
            (readings.get(0).time_nanos - TURN_NANOS, (0..workload.devices).map(start).collect());
        Ok(Self { shape, workload, readings, hot_readings, first_nanos, usages, to_resend: String::new() })
    }

    /// An event that is sent again is not counted among its body's events.
    pub fn bodies(&mut self, events: Range<u64>) -> Vec<Body> {
        let (per_request, end) = (self.workload.events_per_request, events.end);
        let body = |first: u64| {
            let (events, mut text) = (first..end.min(first + per_request), String::new());
            events
                .clone()
                .try_for_each(|number| self.push(&mut text, number))
                .expect("a string takes any text");
            if self.shape == Shape::Resends {
                let twentieth = text.split_inclusive('\n').take(per_request as usize / 20).collect();
                text += &std::mem::replace(&mut self.to_resend, twentieth);
            }
            Body { events, format: Format::LineProtocol, bytes: Bytes::copy_from_slice(text.as_bytes()) }
        };
        events.step_by(per_request as usize).map(body).collect()
    }

    fn push(&mut self, text: &mut String, number: u64) -> fmt::Result {
        let Workload { seed, devices, .. } = self.workload;
        let (mut reading, luck) = (self.readings.get(number), draw(!seed, number));
        match self.shape {
            Shape::CpuOnly => return self.push_cpu(text, &reading, luck),
            Shape::Sparse | Shape::Text | Shape::Floats => {
                return self.push_other_fields(text, &reading, number, luck);
            }
            Shape::Late if luck.is_multiple_of(10) => {
                // Each delay has a millisecond of its own, so that no event takes another's place.
                reading.time_nanos -=
                    (1 + draw_below(luck, 0, TURNS_A_DAY) as i64) * (TURN_NANOS - 1_000_000);
            }
            Shape::HotDevice if number.is_multiple_of(2) => {
                let time_nanos = self.first_nanos + number as i64 * (TURN_NANOS / devices as i64);
                reading = Reading { truck: devices, time_nanos, ..self.hot_readings.get(number / 2) };
            }
            _ => {}
        }
        push_line_protocol(text, &reading);
        Ok(())
    }

    fn push_cpu(&mut self, text: &mut String, reading: &Reading, luck: u64) -> fmt::Result {
        write!(text, "cpu,device=host_{}", reading.truck)?;
        for (position, (name, choices)) in (0..).zip(CPU_TAGS) {
            write!(text, ",{name}={:.3}-{}", name, draw_below(reading.truck, position, choices))?;
        }
        for (position, (name, usage)) in
            (0..).zip(CPU_FIELDS.iter().zip(&mut self.usages[reading.truck as usize]))
        {
            *usage = (*usage + draw_below(luck, position, 5)).saturating_sub(2).min(100);
            write!(text, "{}usage_{name}={usage}i", if position == 0 { ' ' } else { ',' })?;
        }
        writeln!(text, " {}", reading.time_nanos)
    }

    fn push_other_fields(&self, text: &mut String, reading: &Reading, number: u64, luck: u64) -> fmt::Result {
        write!(text, "{KIND},device={DEVICE_PREFIX}{}", reading.truck)?;
        reading.tags.iter().try_for_each(|(name, value)| write!(text, ",{name}={value}"))?;
        text.push(' ');
        for (position, (field, units)) in (0..).zip(FIELDS.iter().zip(reading.units)) {
            let random = draw(luck, position);
            if self.shape == Shape::Floats {
                let value =
                    (units as f64 + random as f64 / u64::MAX as f64) / 10f64.powi(field.decimals as i32);
                write!(text, "{}={value},", field.name)?;
            } else if self.shape == Shape::Text || random.is_multiple_of(2) {
                text.extend([field.name, "="]);
                push_decimal(text, units, field.decimals);
                text.push(',');
            }
        }
        match self.shape {
            Shape::Sparse => {
                let sensor = (reading.truck + number / self.workload.devices / 100) % 200;
                write!(text, "sensor_{sensor}={}", luck % 1000)?;
            }
            Shape::Text => {
                write!(
                    text,
                    r#"state="{}",note="job {:08x} seen""#,
                    STATES[luck as usize % STATES.len()],
                    luck >> 32
                )?;
            }
            _ => text.truncate(text.len() - 1),
        }
        writeln!(text, " {}", reading.time_nanos)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_shape_has_as_many_distinct_events_as_it_counts() {
        let workload = Workload { devices: 10, events_per_request: 100, ..Workload::default() };
        for &shape in Shape::value_variants() {
            let bodies = Shaper::new(shape, workload, 2000).unwrap().bodies(0..2000);
            let lines =
                Vec::from_iter(bodies.iter().flat_map(|body| str::from_utf8(&body.bytes).unwrap().lines()));
            let distinct: HashSet<_> =
                lines.iter().map(|line| (line.split(' ').next(), line.rsplit(' ').next())).collect();
            let resent = if shape == Shape::Resends { 95 } else { 0 };
            assert_eq!((distinct.len(), lines.len()), (2000, 2000 + resent), "{shape:?}");
        }
    }
}
