//! Bodies go in, and what was read comes out as short lines of text.

mod csv;
mod json;
mod limits;
mod line;
mod properties;
mod senml;
mod split;
mod times;

use penstock_event::TimeRange;
use penstock_formats::{BodyError, Context, Decoded, WriteParams, decode, time, write_json_value};

/// 2027-01-01T12:00:00Z.
const NOW: i64 = 1_798_804_800_000_000_000;
const CONTEXT: Context = Context { now: NOW, allowed: TimeRange::ALL, device: None };

fn params(query: &str) -> WriteParams {
    let mut params = WriteParams::default();
    for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        params.set(name, value).expect("the test's parameters are valid");
    }
    params
}

fn read(query: &str, body: impl AsRef<[u8]>) -> Result<Decoded, BodyError> {
    decode(body.as_ref(), None, &params(query), &CONTEXT)
}

/// Each event as `device/kind,tag=value field=value time`, less the default kind. The time is `now+N` for an
/// arrival time, and in seconds if it is in the first minutes of 1970. Then each reject as `!record:reason`.
fn summary(decoded: &Decoded, record_offset: usize) -> Vec<String> {
    let rows = decoded.batch.rows();
    let event = |row| {
        let series = decoded.batch.series_of(row);
        let mut text = format!("{}/{}", series.device(), series.kind()).replace("/telemetry", "");
        series.tags().for_each(|(key, value)| text += &format!(",{key}={value}"));
        for (name, value) in rows.values(row) {
            let mut json = Vec::new();
            write_json_value(&mut json, value);
            text += &format!(" {name}={}", String::from_utf8_lossy(&json));
        }
        match decoded.batch.times()[row] {
            nanos if (NOW..NOW + 1000).contains(&nanos) => format!("{text} now+{}", nanos - NOW),
            nanos @ 0..1_000_000_000_000 => format!("{text} {}", nanos as f64 / 1e9),
            nanos => format!("{text} {}", time::rfc3339(nanos)),
        }
    };
    let rejects =
        decoded.rejects.iter().map(|reject| format!("!{}:{}", reject.record + record_offset, reject.reason));
    (0..decoded.batch.len()).map(event).chain(rejects).collect()
}

/// Each case is a query string, a body, and its summary joined by ` | `; or `error: ` and a part of the message.
#[track_caller]
fn check(cases: &[(&str, &str, &str)]) {
    let mut failures = String::new();
    for (query, body, expected) in cases {
        let found = read(query, body)
            .map_or_else(|error| format!("error: {error}"), |decoded| summary(&decoded, 0).join(" | "));
        let is_expected = match expected.strip_prefix("error: ") {
            Some(part) => found.starts_with("error: ") && found.contains(part),
            None => found == *expected,
        };
        if !is_expected {
            failures += &format!("\n?{query} {body:?}\n  expected {expected}\n     found {found}");
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
