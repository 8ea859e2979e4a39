//! How each server is asked each question, and where the values are in its answer.

use anyhow::{Context, Result};
use serde_json::Value;

use super::truth::{FIELD, HOUR_NANOS, Truth};
use crate::bench::{Figure, Peer};
use crate::trucks::{DEVICE_PREFIX, FIELDS, KIND};

/// About as many trucks as fit the bytes of one page.
pub const FLEET_MAX: u64 = 50_000;
/// The finest time that all the servers keep.
const MILLI_NANOS: i64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    DeviceLatest,
    DeviceHour,
    FleetLatest,
    FleetMean,
    Ndjson,
    Csv,
}

/// A path and its query.
type Request = (&'static str, Vec<(&'static str, String)>);

fn request(path: &'static str, query: &[(&'static str, &str)]) -> Option<Request> {
    Some((path, query.iter().map(|&(name, value)| (name, value.to_owned())).collect()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Question {
    pub const ALL: [Self; 6] =
        [Self::DeviceLatest, Self::DeviceHour, Self::FleetLatest, Self::FleetMean, Self::Ndjson, Self::Csv];

    pub fn figure(self) -> Figure {
        match self {
            Self::DeviceLatest => Figure::DeviceLatestMs,
            Self::DeviceHour => Figure::DeviceHourMs,
            Self::FleetLatest => Figure::FleetLatestMs,
            Self::FleetMean => Figure::FleetMeanMs,
            Self::Ndjson => Figure::NdjsonMs,
            Self::Csv => Figure::CsvMs,
        }
    }

    pub fn is_export(self) -> bool {
        matches!(self, Self::Ndjson | Self::Csv)
    }

    /// For Penstock, where `peer` is `None`. All but the mean ask for every field.
    pub fn request(self, peer: Option<Peer>, truck: u64, truth: &Truth) -> Option<Request> {
        let (device, hour_start) =
            (format!("{DEVICE_PREFIX}{truck}"), truth.last_time - HOUR_NANOS + MILLI_NANOS);
        match peer {
            None => self.for_penstock(&device, hour_start),
            Some(Peer::Questdb) => self.for_questdb(&device, hour_start),
            Some(Peer::VictoriaMetrics) => self.for_victoria_metrics(&device, hour_start, truth),
            Some(Peer::Influxdb | Peer::GroupCommit) => None,
        }
    }

    fn for_penstock(self, device: &str, hour_start: i64) -> Option<Request> {
        match self {
            Self::DeviceLatest => request("/v1/latest", &[("device", device)]),
            Self::DeviceHour => {
                request("/v1/events", &[("device", device), ("from", &hour_start.to_string())])
            }
            Self::FleetLatest => request("/v1/latest", &[("limit", &FLEET_MAX.to_string())]),
            Self::FleetMean => {
                request("/v1/aggregate", &[("fn", "mean"), ("fields", FIELD), ("every", "1h")])
            }
            Self::Ndjson => request("/v1/events", &[("format", "ndjson")]),
            Self::Csv => request("/v1/events", &[("format", "csv")]),
        }
    }

    fn for_questdb(self, device: &str, hour_start: i64) -> Option<Request> {
        let (all, latest) = (format!("select * from {KIND}"), "latest on timestamp partition by device");
        let query = match self {
            Self::DeviceLatest => format!("{all} where device = '{device}' {latest}"),
            Self::DeviceHour => {
                format!("{all} where device = '{device}' and timestamp >= {}", hour_start / 1000)
            }
            Self::FleetLatest => format!("{all} {latest}"),
            Self::FleetMean => format!("select timestamp, avg({FIELD}) {FIELD} from {KIND} sample by 1h"),
            Self::Ndjson => return None,
            Self::Csv => return request("/exp", &[("query", &all), ("timeout", "3600")]),
        };
        request("/exec", &[("query", &query)])
    }

    /// With `nocache`, since a cached answer times no read, and times are otherwise rounded.
    fn for_victoria_metrics(self, device: &str, hour_start: i64, truth: &Truth) -> Option<Request> {
        let seconds = |nanos: i64| format!("{}.{:03}", nanos / 1_000_000_000, nanos / MILLI_NANOS % 1000);
        let (own, all) = (format!(r#"{{device="{device}"}}"#), format!(r#"{{__name__=~"{KIND}_.*"}}"#));
        let latest = |series: &str| {
            let (query, time) =
                (format!("last_over_time({series}[1m])"), seconds(truth.last_time + MILLI_NANOS));
            request("/api/v1/query", &[("query", &query), ("time", &time), ("nocache", "1")])
        };
        match self {
            Self::DeviceLatest => latest(&own),
            Self::DeviceHour => {
                let (start, end) = (seconds(hour_start), seconds(truth.last_time + MILLI_NANOS));
                request("/api/v1/export", &[("match[]", &own), ("start", &start), ("end", &end)])
            }
            Self::FleetLatest => latest(&all),
            Self::FleetMean => {
                // Every truck has as many events in an hour as any other, so the mean of their means is the mean.
                let query = format!("avg(avg_over_time({KIND}_{FIELD}[1h]))");
                let hour_end = |time: i64| seconds(time - time % HOUR_NANOS + HOUR_NANOS - MILLI_NANOS);
                let (start, end) = (hour_end(truth.first_hour), hour_end(truth.last_time));
                let query =
                    [("query", &*query), ("start", &start), ("end", &end), ("step", "1h"), ("nocache", "1")];
                request("/api/v1/query_range", &query)
            }
            Self::Ndjson => None,
            Self::Csv => request(
                "/api/v1/export/csv",
                &[("match[]", &all), ("format", "device,__name__,__timestamp__,__value__")],
            ),
        }
    }

    /// How many an export of `events` has.
    pub fn lines(self, peer: Option<Peer>, events: u64) -> u64 {
        match peer {
            Some(Peer::VictoriaMetrics) => events * FIELDS.len() as u64,
            _ => events + u64::from(self == Self::Csv),
        }
    }

    /// The values of [`FIELD`] in an answer.
    pub fn numbers(self, peer: Option<Peer>, body: &[u8]) -> Result<Vec<f64>> {
        let documents: Vec<Value> =
            serde_json::Deserializer::from_slice(body).into_iter().collect::<Result<_, _>>()?;
        let answer = documents.first().context("the answer is empty")?;
        let is_ours = |series: &&Value| series["metric"]["__name__"] == format!("{KIND}_{FIELD}");
        let values: Vec<&Value> = match (peer, self) {
            (None, Self::DeviceHour) => {
                items(&answer["events"]).map(|event| &event["values"][FIELD]).collect()
            }
            (None, Self::FleetMean) => items(&answer["rows"]).map(|row| &row["mean"]).collect(),
            (None, _) => items(&answer["series"]).map(|series| &series["values"][FIELD]["value"]).collect(),
            (Some(Peer::Questdb), _) => {
                let place = items(&answer["columns"]).position(|column| column["name"] == FIELD);
                let place = place.with_context(|| format!("no column {FIELD} in {}", answer["columns"]))?;
                items(&answer["dataset"]).map(|row| &row[place]).collect()
            }
            (_, Self::DeviceHour) => {
                documents.iter().filter(is_ours).flat_map(|series| items(&series["values"])).collect()
            }
            (_, Self::FleetMean) => {
                items(&answer["data"]["result"][0]["values"]).map(|point| &point[1]).collect()
            }
            (_, _) => {
                items(&answer["data"]["result"]).filter(is_ours).map(|series| &series["value"][1]).collect()
            }
        };
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        values
            .into_iter()
            .map(|value| number(value).with_context(|| format!("{value} is not a number")))
            .collect()
    }
}
