//! SenML (RFC 8428). Each record is one event, whose unit is the tag `unit`.

pub(crate) mod cbor;

use penstock_event::{DEFAULT_KIND, SERIES_BYTES_MAX, Value};

use crate::clock::{SECOND, narrow};
use crate::mapper::no_device_message;
use crate::record::{ARRAY, Record};
use crate::rejects::{DEVICE, Quoted, SYNTAX, TIME};
use crate::sink::Sink;
use crate::{Precision, TimeKey, number};

pub(crate) const BASE_LABELS: [&str; 6] = ["bn", "bt", "bu", "bv", "bs", "bver"];
const VERSION_MAX: i64 = 10;
/// A time below this counts from now.
const RELATIVE_NANOS_MAX: i128 = (1 << 28) * SECOND as i128;

/// The base fields in force.
#[derive(Default)]
pub(crate) struct Pack {
    name: String,
    unit: String,
    time: Option<i128>,
    value: Option<Value<'static>>,
    sum: Option<Value<'static>>,
    /// Why no later record can be trusted.
    fault: Option<&'static str>,
    sum_name: String,
}

#[derive(Default)]
struct Reading<'r> {
    name: &'r str,
    unit: Option<&'r str>,
    time: Option<i128>,
    value: Option<Value<'r>>,
    sum: Option<Value<'r>>,
}

impl Pack {
    /// A record that could not be read may have changed the base fields.
    pub fn lose_bases(&mut self) {
        self.fault = Some("an earlier record that could not be read may hold this one's base name or time");
    }

    pub fn emit(&mut self, record: &Record, sink: &mut Sink) {
        let reading = self.read(record, sink.params.precision.unwrap_or(Precision::Seconds));
        let named = (!self.name.is_empty()).then_some(self.name.as_str());
        let reading = match (reading, self.fault) {
            (Err((label, fault)), _) => {
                return sink.reject(SYNTAX, named, format_args!("the SenML label {} {fault}", Quoted(label)));
            }
            (_, Some(fault)) => return sink.reject(SYNTAX, named, format_args!("{fault}")),
            (Ok(reading), None) => reading,
        };
        if record.names().all(|label| BASE_LABELS.contains(&label)) {
            return;
        }
        let device = match (sink.params.device_key.as_deref(), named) {
            (Some("bn"), Some(named)) => Some(sink.device_for(named)),
            _ => sink.given_device().or(named),
        };
        let Some(device) = device else {
            let message = no_device_message(Some("bn"), record.names());
            return sink.reject(DEVICE, None, format_args!("{message}"));
        };
        sink.findings.device_key.note("bn");
        let has_time =
            (self.time.is_some() || reading.time.is_some()) && sink.params.time_key != TimeKey::None;
        let sum = self.time.unwrap_or(0).saturating_add(reading.time.unwrap_or(0));
        let origin = if sum < RELATIVE_NANOS_MAX { sink.context.now } else { 0 };
        if has_time && origin == 0 {
            sink.findings.time_key.note("bt + t");
        }
        let time = match has_time.then(|| narrow(sum.saturating_add(origin.into()))).transpose() {
            Ok(time) => time,
            Err(error) => {
                return sink.reject(TIME, Some(device), format_args!("bt + t, in seconds, {error}"));
            }
        };
        if !sink.admits(device) {
            return;
        }
        let name = if reading.name.is_empty() { "value" } else { reading.name };
        if let Some(value) = reading.value {
            sink.builder.set(name, add(self.value, value));
        }
        if let Some(sum) = reading.sum {
            name.clone_into(&mut self.sum_name);
            self.sum_name.push_str(".sum");
            sink.builder.set(&self.sum_name, add(self.sum, sum));
        }
        // The base name tells readings apart, so it is kept even when the request names the device.
        let base_name = if self.name == device { "" } else { &self.name };
        let mut tags = [("base_name", base_name), ("unit", reading.unit.unwrap_or(&self.unit))];
        let present = usize::from(tags[0].1.is_empty())..2 - usize::from(tags[1].1.is_empty());
        sink.commit(device, sink.params.kind.as_deref().unwrap_or(DEFAULT_KIND), &mut tags[present], time);
    }

    /// Takes up the record's base fields, even if it has a fault: a label, and what is wrong with it.
    fn read<'r>(
        &mut self,
        record: &'r Record,
        unit: Precision,
    ) -> Result<Reading<'r>, (&'r str, &'static str)> {
        let (mut reading, mut fault) = (Reading::default(), None);
        for entry in &record.entries {
            let (label, text) = (record.get(entry.name), record.get(entry.text));
            let is_number = matches!(entry.value, Value::Float(_) | Value::Signed(_) | Value::Unsigned(_));
            match (label, record.value(entry)) {
                ("bn", Value::Text(_)) if text.len() <= SERIES_BYTES_MAX => text.clone_into(&mut self.name),
                ("bu", Value::Text(_)) if text.len() <= SERIES_BYTES_MAX => text.clone_into(&mut self.unit),
                ("bt", _) if is_number => self.time = number::scale(text, unit.nanos()),
                ("bv", _) if is_number => self.value = Some(entry.value),
                ("bs", _) if is_number => self.sum = Some(entry.value),
                ("bver", Value::Signed(..=VERSION_MAX)) => {}
                ("bver", _) => self.fault = Some("the pack's bver is not a SenML version up to 10"),
                ("bn" | "bu" | "bt" | "bv" | "bs", _) => {
                    self.lose_bases();
                    fault = Some((label, "has a value of the wrong type, or too long"));
                }
                ("n", Value::Text(_)) => reading.name = text,
                ("u", Value::Text(_)) => reading.unit = Some(text),
                ("t", _) if is_number => reading.time = number::scale(text, unit.nanos()),
                ("s", value) if is_number => reading.sum = Some(value),
                ("v" | "vs" | "vb" | "vd", _) if reading.value.is_some() => {
                    fault = Some((label, "is a second value; a record has one of v, vs, vb and vd"));
                }
                ("v" | "vs" | "vb" | "vd", value) if entry.value != ARRAY => reading.value = Some(value),
                ("n" | "u" | "t" | "s" | "v" | "vs" | "vb" | "vd", _) => {
                    fault = Some((label, "has a value of the wrong type"))
                }
                _ if label.ends_with('_') => fault = Some((label, "must be understood, and is not known")),
                _ => {}
            }
        }
        // Ignoring unknown labels must not turn ordinary JSON that has a `bt` into empty events.
        let is_known = |label: &str| BASE_LABELS.contains(&label) || ["n", "u", "t", "ut"].contains(&label);
        if reading.value.is_none() && reading.sum.is_none() {
            let unknown = record.names().find(|label| !is_known(label));
            fault = fault
                .or(unknown.map(|label| (label, "holds no SenML value; for plain JSON, set format=json")));
        }
        fault.map_or(Ok(reading), Err)
    }
}

/// A number plus its base: exact for integers. Other values have no base.
fn add<'r>(base: Option<Value>, value: Value<'r>) -> Value<'r> {
    let whole = |value| match value {
        Value::Signed(number) => Some(i128::from(number)),
        Value::Unsigned(number) => Some(number.into()),
        _ => None,
    };
    let float =
        |value| if let Value::Float(number) = value { Some(number) } else { Some(whole(value)? as f64) };
    let Some(base) = base else { return value };
    if let Some(sum) = whole(base).zip(whole(value)).map(|(base, value)| base + value) {
        let exact = sum.try_into().map(Value::Signed).or(sum.try_into().map(Value::Unsigned));
        return exact.unwrap_or(Value::Float(sum as f64));
    }
    let sum = float(base).zip(float(value)).map(|(base, value)| (base + value).clamp(f64::MIN, f64::MAX));
    sum.map_or(value, Value::Float)
}
