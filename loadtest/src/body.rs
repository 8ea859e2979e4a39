//! Truck readings as request bodies.

use std::fmt::Write;
use std::ops::Range;

use bytes::Bytes;
use clap::ValueEnum;
use jiff::Timestamp;
use serde::Serialize;

use crate::trucks::{DEVICE_PREFIX, FIELDS, KIND, Reading, Readings, Trucks};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    LineProtocol,
    Ndjson,
}

impl Format {
    pub(crate) fn route(self) -> &'static str {
        match self {
            Self::LineProtocol => "/write",
            Self::Ndjson => "/v1/events",
        }
    }

    /// A little over the usual line, so that a body is allocated once.
    pub(crate) fn event_bytes(self) -> u64 {
        match self {
            Self::LineProtocol => 210,
            Self::Ndjson => 300,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Body {
    /// The numbers of the events that it holds.
    pub events: Range<u64>,
    pub format: Format,
    pub bytes: Bytes,
}

impl Body {
    pub fn event_count(&self) -> u64 {
        self.events.end - self.events.start
    }
}

impl Trucks {
    /// The requests that carry the events numbered `events`, each made when it is asked for.
    pub fn bodies(&self, events: Range<u64>) -> impl Iterator<Item = Body> + Send + use<> {
        assert!(events.end <= self.events(), "later events would lie in the future");
        let (format, per_request) = (self.workload.format, self.workload.events_per_request);
        let mut readings = Readings::new(*self);
        let end = events.end;
        events.step_by(per_request as usize).map(move |first| {
            let events = first..end.min(first + per_request);
            let mut text = String::with_capacity(((events.end - first) * format.event_bytes()) as usize);
            for number in events.clone() {
                match format {
                    Format::LineProtocol => push_line_protocol(&mut text, &readings.get(number)),
                    Format::Ndjson => push_json(&mut text, &readings.get(number)),
                }
            }
            Body { events, format, bytes: text.into() }
        })
    }
}

pub(crate) fn push_line_protocol(text: &mut String, reading: &Reading) {
    let mut digits = itoa::Buffer::new();
    text.extend([KIND, ",device=", DEVICE_PREFIX, digits.format(reading.truck)]);
    for (name, value) in reading.tags {
        text.extend([",", name, "=", value]);
    }
    for (position, (field, units)) in FIELDS.iter().zip(reading.units).enumerate() {
        text.extend([if position == 0 { " " } else { "," }, field.name, "="]);
        push_decimal(text, units, field.decimals);
    }
    text.extend([" ", digits.format(reading.time_nanos), "\n"]);
}

fn push_json(text: &mut String, reading: &Reading) {
    let time = Timestamp::from_nanosecond(reading.time_nanos.into()).expect("any i64 is in range");
    write!(text, r#"{{"device":"{DEVICE_PREFIX}{}","kind":"{KIND}","time":"{time}""#, reading.truck)
        .expect("a string takes any text");
    for (position, (name, value)) in reading.tags.into_iter().enumerate() {
        text.extend([if position == 0 { r#","tags":{""# } else { r#",""# }, name, r#"":""#, value, "\""]);
    }
    for (position, (field, units)) in FIELDS.iter().zip(reading.units).enumerate() {
        text.extend([if position == 0 { r#"},"values":{""# } else { r#",""# }, field.name, "\":"]);
        push_decimal(text, units, field.decimals);
    }
    text.push_str("}}\n");
}

/// Printing floats would cost the client more CPU than all the rest of a request.
pub(crate) fn push_decimal(text: &mut String, units: i64, decimals: u32) {
    let mut digits = itoa::Buffer::new();
    let (magnitude, scale) = (units.unsigned_abs(), 10u64.pow(decimals));
    text.extend([if units < 0 { "-" } else { "" }, digits.format(magnitude / scale)]);
    if decimals > 0 {
        // Adding the scale keeps the fraction's leading zeros.
        text.extend([".", &digits.format(scale + magnitude % scale)[1..]]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Workload;

    const READING: Reading = Reading {
        truck: 12,
        time_nanos: 1_798_761_600_250_000_000,
        tags: [("driver", "Bo"), ("firmware", "v1.0"), ("fleet", "North"), ("model", "F-150")],
        units: [3_000_061, -5, 238, -2, 301, 0, 100],
    };

    #[test]
    fn writes_line_protocol() {
        let mut text = String::new();
        push_line_protocol(&mut text, &READING);
        assert_eq!(
            text,
            "readings,device=truck_12,driver=Bo,firmware=v1.0,fleet=North,model=F-150 latitude=30.00061,\
             longitude=-0.00005,elevation=238,velocity=-2,heading=301,grade=0,fuel_consumption=10.0 \
             1798761600250000000\n"
        );
    }

    #[test]
    fn writes_json() {
        let mut text = String::new();
        push_json(&mut text, &READING);
        let expected = serde_json::json!({
            "device": "truck_12", "kind": "readings", "time": "2027-01-01T00:00:00.25Z",
            "tags": {"driver": "Bo", "firmware": "v1.0", "fleet": "North", "model": "F-150"},
            "values": {"latitude": 30.00061, "longitude": -0.00005, "elevation": 238, "velocity": -2,
                       "heading": 301, "grade": 0, "fuel_consumption": 10.0},
        });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), expected);
    }

    #[test]
    fn the_last_body_holds_what_is_left() {
        let trucks = Trucks::new(Workload { events_per_request: 10, ..Workload::default() }, 30).unwrap();
        let bodies: Vec<_> = trucks
            .bodies(5..28)
            .map(|body| (body.events, memchr::memchr_iter(b'\n', &body.bytes).count()))
            .collect();
        assert_eq!(bodies, [(5..15, 10), (15..25, 10), (25..28, 3)]);
    }
}
