//! The write parameters, from a query string, a token's defaults or flags.

use std::char::REPLACEMENT_CHARACTER;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use penstock_event::NAME_BYTES_MAX;

use crate::rejects::Quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// An object, an array of objects, or NDJSON.
    Json,
    LineProtocol,
    Csv,
    SenmlJson,
    SenmlCbor,
    /// JSON in which `ts` is a time only beside `values`, and numeric strings are numbers.
    ThingsBoard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Hours,
    Minutes,
    Seconds,
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
    YearFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TimeKey {
    #[default]
    Usual,
    /// Every event takes the arrival time.
    None,
    /// A dotted path; or a date's and a time of day's, with a comma between them.
    Path(String),
}

/// A parameter's values. The first spelling of each is the one that is sent and shown.
type Spellings<T> = &'static [(T, &'static [&'static str])];

const FORMATS: Spellings<Format> = &[
    (Format::Json, &["json", "ndjson", "jsonl"]),
    (Format::LineProtocol, &["line", "lp", "line_protocol", "line-protocol", "influx"]),
    (Format::Csv, &["csv", "tsv"]),
    (Format::SenmlJson, &["senml", "senml_json", "senml-json"]),
    (Format::SenmlCbor, &["senml_cbor", "senml-cbor", "cbor"]),
    (Format::ThingsBoard, &["thingsboard"]),
];
const PRECISIONS: Spellings<Precision> = &[
    (Precision::Seconds, &["s", "second"]),
    (Precision::Millis, &["ms", "millisecond"]),
    (Precision::Micros, &["us", "u", "µs", "µ", "microsecond"]),
    (Precision::Nanos, &["ns", "n", "nanosecond"]),
    (Precision::Minutes, &["m"]),
    (Precision::Hours, &["h"]),
];
const DATE_ORDERS: Spellings<DateOrder> =
    &[(DateOrder::DayFirst, &["dmy"]), (DateOrder::MonthFirst, &["mdy"]), (DateOrder::YearFirst, &["ymd"])];
const DECIMAL_MARKS: Spellings<DecimalMark> =
    &[(DecimalMark::Point, &["point", ".", "dot"]), (DecimalMark::Comma, &["comma", ","])];
const DELIMITERS: Spellings<u8> = &[
    (b',', &["comma", ","]),
    (b';', &["semicolon", ";"]),
    (b'\t', &["tab", "\t", "\\t"]),
    (b'|', &["pipe", "|"]),
    (b' ', &["space", " "]),
];
const FLAGS: Spellings<bool> = &[(true, &["true", "1", "yes", ""]), (false, &["false", "0", "no"])];

/// Each is compared with every new key of a body.
const TAG_KEYS_MAX: usize = 64;

impl Format {
    /// As the `format` parameter spells it.
    pub fn name(self) -> &'static str {
        spell(FORMATS, self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParamError {
    #[error("unknown parameter {}; a write takes {}", Quoted(.0), known_names())]
    Unknown(String),
    #[error("parameter {name} cannot be {}; give {expected}", Quoted(.value))]
    Invalid { name: String, value: String, expected: String },
    #[error("parameter {0} is given twice; give it once")]
    Repeated(String),
    #[error("parameters {0} and {0}_key are both given; give one of them")]
    Rivals(&'static str),
}

fn known_names() -> String {
    WriteParams::NAMES.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

#[derive(Clone, Debug, Default)]
pub struct WriteParams {
    pub device: Option<String>,
    pub device_key: Option<String>,
    pub time_key: TimeKey,
    pub precision: Option<Precision>,
    /// The zone as it was spelled, and its rules.
    pub tz: Option<(String, TimeZone)>,
    pub date_order: Option<DateOrder>,
    pub kind: Option<String>,
    pub kind_key: Option<String>,
    pub tag_keys: Vec<String>,
    pub values_key: Option<String>,
    pub records_key: Option<String>,
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    pub decimal: Option<DecimalMark>,
    pub dry_run: bool,
    /// Set by InfluxDB's routes, whose senders know no devices: a line with no tags takes its measurement.
    pub is_influx: bool,
    /// Set by the routes on which InfluxDB reads a time with no `precision` as nanoseconds.
    pub expects_nanos: bool,
}

impl WriteParams {
    /// Every parameter, with one line of help.
    pub const NAMES: &[(&str, &str)] = &[
        ("device", "The device of every record"),
        ("device_key", "Where a record's device id is, as a dotted path"),
        ("time_key", "Where a record's time is: a dotted path, DATE,TIME for two keys, or none"),
        ("precision", "The unit of numeric times: s, ms, us or ns; else by the number's size"),
        ("tz", "The zone of times with no offset, such as Europe/Paris or +02:00; else UTC"),
        ("date_order", "How to read 01/02/2027: dmy, mdy or ymd; else what the rows prove"),
        ("kind", "The kind of every record"),
        ("kind_key", "Where a record's kind is, as a dotted path; else kind"),
        ("tag_keys", "The keys to treat as tags, with commas between them"),
        ("values_key", "The object whose keys are stored without its name in front; else values"),
        ("records_key", "Where the records are in a wrapper object, as a dotted path"),
        ("format", "json, line, csv, senml, senml_cbor or thingsboard; else as the body shows"),
        ("delimiter", "Between CSV cells: comma, semicolon, tab, pipe or space; else as the body shows"),
        ("decimal", "The decimal mark in CSV: point or comma; else as the body shows"),
        ("dry_run", "If true, store nothing and return the events as they were read"),
    ];

    /// The values of a parameter that takes one of a few.
    pub fn choices(name: &str) -> Option<Vec<&'static str>> {
        match name {
            "precision" => Some(first_spellings(PRECISIONS)),
            "date_order" => Some(first_spellings(DATE_ORDERS)),
            "format" => Some(first_spellings(FORMATS)),
            "delimiter" => Some(first_spellings(DELIMITERS)),
            "decimal" => Some(first_spellings(DECIMAL_MARKS)),
            _ => None,
        }
    }

    /// A later call overrides an earlier one, also between `device` and `device_key`, and `kind` and
    /// `kind_key`. An empty value restores the default, except that a bare `dry_run` is true and `device`
    /// needs a value.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), ParamError> {
        let invalid = |expected| ParamError::Invalid { name: name.into(), value: value.into(), expected };
        // Bytes of a query string that are not UTF-8 arrive replaced, which would make two ids one.
        let text = || match value.len() > NAME_BYTES_MAX || value.contains(['\0', REPLACEMENT_CHARACTER]) {
            true => Err(invalid(format!("at most {NAME_BYTES_MAX} bytes of UTF-8, and no NUL"))),
            false => Ok((!value.is_empty()).then(|| value.to_owned())),
        };
        match name {
            "device" if value.is_empty() => return Err(invalid("a device id".into())),
            "device" => (self.device, self.device_key) = (text()?, None),
            "device_key" => (self.device, self.device_key) = (None, text()?),
            "kind" => (self.kind, self.kind_key) = (text()?, None),
            "kind_key" => (self.kind, self.kind_key) = (None, text()?),
            "time_key" if value == "none" => self.time_key = TimeKey::None,
            "time_key" => self.time_key = text()?.map_or(TimeKey::Usual, TimeKey::Path),
            "values_key" => self.values_key = text()?,
            "records_key" => self.records_key = text()?,
            "tag_keys" => {
                let keys = value.split(',').map(str::trim).filter(|key| !key.is_empty());
                if keys.clone().count() > TAG_KEYS_MAX {
                    return Err(invalid(format!("at most {TAG_KEYS_MAX} keys")));
                }
                self.tag_keys = keys.map(str::to_owned).collect();
            }
            "tz" if value.is_empty() => self.tz = None,
            "tz" => {
                // A query string turns the `+` of an offset into a space.
                let spelled = value.replace(' ', "+");
                let zone = DateTimeParser::new().parse_time_zone(&spelled).ok();
                // POSIX reads `UTC+2` as two hours behind UTC, which is not what people mean by it.
                let is_plain = spelled.starts_with(['+', '-']);
                let zone = zone.filter(|zone| is_plain || zone.iana_name().is_some());
                let expected = "a zone such as Europe/Paris, or an offset such as +02:00";
                self.tz = Some((spelled, zone.ok_or_else(|| invalid(expected.into()))?));
            }
            "precision" => self.precision = choose(PRECISIONS, value).map_err(invalid)?,
            "date_order" => self.date_order = choose(DATE_ORDERS, value).map_err(invalid)?,
            "format" => self.format = choose(FORMATS, value).map_err(invalid)?,
            "delimiter" => self.delimiter = choose(DELIMITERS, value).map_err(invalid)?,
            "decimal" => self.decimal = choose(DECIMAL_MARKS, value).map_err(invalid)?,
            "dry_run" => self.dry_run = choose(FLAGS, value).map_err(invalid)?.unwrap_or_default(),
            _ => return Err(ParamError::Unknown(name.into())),
        }
        Ok(())
    }

    /// For parameters that come from one place, where the last must not silently beat the others.
    pub fn set_all(&mut self, pairs: &[(String, String)]) -> Result<(), ParamError> {
        for (name, value) in pairs {
            self.set(name, value)?;
            if pairs.iter().find(|(first, _)| first == name).is_some_and(|(_, first)| first != value) {
                return Err(ParamError::Repeated(name.clone()));
            }
        }
        let has = |wanted: &str| pairs.iter().any(|(name, _)| name == wanted);
        match [("device", "device_key"), ("kind", "kind_key")].iter().find(|(own, key)| has(own) && has(key))
        {
            Some((name, _)) => Err(ParamError::Rivals(name)),
            None => Ok(()),
        }
    }

    /// The names and values that [`WriteParams::set`] turns back into these parameters.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let time_key = match &self.time_key {
            TimeKey::Usual => None,
            TimeKey::None => Some("none".into()),
            TimeKey::Path(path) => Some(path.clone()),
        };
        let pairs = [
            ("device_key", self.device_key.clone()),
            ("device", self.device.clone()),
            ("time_key", time_key),
            ("precision", self.precision.map(|unit| spell(PRECISIONS, unit).into())),
            ("tz", self.tz.as_ref().map(|(spelled, _)| spelled.clone())),
            ("date_order", self.date_order.map(|order| spell(DATE_ORDERS, order).into())),
            ("kind_key", self.kind_key.clone()),
            ("kind", self.kind.clone()),
            ("tag_keys", (!self.tag_keys.is_empty()).then(|| self.tag_keys.join(","))),
            ("values_key", self.values_key.clone()),
            ("records_key", self.records_key.clone()),
            ("format", self.format.map(|format| format.name().into())),
            ("delimiter", self.delimiter.map(|byte| spell(DELIMITERS, byte).into())),
            ("decimal", self.decimal.map(|mark| spell(DECIMAL_MARKS, mark).into())),
            ("dry_run", self.dry_run.then(|| "true".into())),
        ];
        pairs.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// The error lists the choices.
fn choose<T: Copy>(choices: Spellings<T>, value: &str) -> Result<Option<T>, String> {
    match choices.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(value))) {
        Some(&(choice, _)) => Ok(Some(choice)),
        None if value.is_empty() || value == "auto" => Ok(None),
        None => Err(format!("one of {}", first_spellings(choices).join(", "))),
    }
}

fn first_spellings<T>(choices: Spellings<T>) -> Vec<&'static str> {
    choices.iter().map(|(_, names)| names[0]).collect()
}

fn spell<T: PartialEq>(choices: Spellings<T>, value: T) -> &'static str {
    choices.iter().find(|(choice, _)| *choice == value).map_or("auto", |(_, names)| names[0])
}
