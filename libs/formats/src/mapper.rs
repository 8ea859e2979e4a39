//! Turns a flat record into an event: picks its device, time, kind and tags by the roles of its keys.

use penstock_event::{DEFAULT_KIND, Value};

use crate::TimeKey;
use crate::clock::{EPOCH_PLAUSIBLE_MIN, TimeError, narrow};
use crate::keys::{DATE, DATETIME, Rank, TIME_OF_DAY, UNRANKED, Usage, is_about_drives};
use crate::number;
use crate::record::{Entry, Record};
use crate::rejects::{DEVICE, LIMIT, Listed, Quoted, TIME};
use crate::sink::Sink;

/// What a line of line protocol has beside its tags and fields.
#[derive(Clone, Copy)]
pub(crate) struct LineParts<'r> {
    pub measurement: &'r str,
    pub time: Option<i64>,
}

#[derive(Default)]
pub(crate) struct Mapper {
    tags: Vec<(&'static str, &'static str)>,
    tag_set: String,
}

/// Empties a vector of borrowed tags and keeps its allocation, which collecting in place does.
fn recycle<'new>(mut tags: Vec<(&str, &str)>) -> Vec<(&'new str, &'new str)> {
    tags.clear();
    tags.into_iter().map(|_| ("", "")).collect()
}

/// The entry of lowest rank. Of two with one name, the later wins, as it does for values.
#[inline]
fn best<'r>(record: &'r Record, rank_of: impl Fn(&Entry) -> Rank) -> Option<&'r Entry> {
    let mut best: Option<&Entry> = None;
    for entry in record.entries.iter().filter(|entry| rank_of(entry) != UNRANKED) {
        let beats = |other: &Entry| match rank_of(entry).cmp(&rank_of(other)) {
            std::cmp::Ordering::Equal => record.get(entry.name) == record.get(other.name),
            order => order.is_lt(),
        };
        if best.is_none_or(beats) {
            best = Some(entry);
        }
    }
    best
}

fn device_rank(entry: &Entry) -> Rank {
    if matches!(entry.value, Value::Array(_) | Value::Bool(_)) { UNRANKED } else { entry.role.device }
}

/// The device that a record names, for the reject of one that could not be read to its end.
pub(crate) fn named_device<'r>(record: &'r Record) -> Option<&'r str> {
    best(record, device_rank).map(|entry| record.get(entry.text))
}

impl Mapper {
    pub fn emit(&mut self, record: &Record, line: Option<LineParts>, sink: &mut Sink) {
        let mut tags = recycle(std::mem::take(&mut self.tags));
        emit(record, line, &mut tags, &mut self.tag_set, sink);
        self.tags = recycle(tags);
    }
}

fn emit<'r>(
    record: &'r Record,
    line: Option<LineParts>,
    tags: &mut Vec<(&'r str, &'r str)>,
    tag_set: &mut String,
    sink: &mut Sink,
) {
    if record.is_too_large() {
        let message = "the record has too many fields, or their names are too long; send it in parts";
        return sink.reject(LIMIT, named_device(record), format_args!("{message}"));
    }
    let names_drive = line.is_some_and(|line| is_about_drives(line.measurement))
        && sink.params.device_key.is_none()
        && record.names().any(|name| name == "host");
    let is_drive = |entry: &Entry| names_drive && record.get(entry.name) == "device";
    let mut device_entry = best(record, |entry| if is_drive(entry) { UNRANKED } else { device_rank(entry) });
    let device = match device_entry {
        Some(entry) => {
            let named = record.get(entry.text);
            let device = sink.device_for(named);
            sink.findings.device_key.note(record.get(entry.name));
            device_entry = device_entry.filter(|_| device == named);
            device
        }
        None => match (sink.given_device(), line.filter(|_| sink.params.device_key.is_none())) {
            (Some(given), _) => given,
            (None, Some(_)) if name_by_tags(record, tags, tag_set) => tag_set,
            (None, Some(line)) if sink.params.is_influx => line.measurement,
            (None, _) => return reject_for_no_device(record, sink),
        },
    };
    let Some(Timed { time, entries: [time_entry, date_entry] }) = find_time(record, line, device, sink)
    else {
        return;
    };
    if !sink.admits(device) {
        return;
    }
    let given_kind = sink.params.kind.as_deref();
    let mut kind = given_kind.or(line.map(|line| line.measurement));
    let supplied = [device_entry, time_entry, date_entry];
    for (index, entry) in record.entries.iter().enumerate() {
        let path = record.get(entry.name);
        let is_ranked = entry.role.device.min(entry.role.time) != UNRANKED;
        if is_ranked && supplied.iter().flatten().any(|supplier| record.get(supplier.name) == path) {
            continue;
        }
        let name = &path[entry.role.prefix_bytes.into()..];
        match (entry.role.usage, record.value(entry)) {
            (Usage::Dropped, _) => {}
            (Usage::Tag, _) => {
                // A record's own tag replaces its wrapper's.
                if (1..=index).contains(&record.kept_count()) {
                    tags.retain(|(other, _)| *other != name);
                }
                tags.push((name, record.get(entry.text)));
            }
            (Usage::Kind, Value::Text(text))
                if !text.is_empty() && given_kind.is_none_or(|given| given == text) =>
            {
                kind = Some(text);
            }
            (_, value) => sink.builder.set(name, value),
        }
    }
    sink.commit(device, kind.unwrap_or(DEFAULT_KIND), tags, time);
}

/// Writes `key=value,key=value` in the order of the keys. False if there are no tags.
fn name_by_tags<'r>(record: &'r Record, tags: &mut Vec<(&'r str, &'r str)>, name: &mut String) -> bool {
    let entries = record.entries.iter().filter(|entry| entry.role.usage == Usage::Tag);
    tags.extend(entries.map(|entry| (record.get(entry.name), record.get(entry.text))));
    tags.sort_unstable();
    name.clear();
    for (key, value) in tags.drain(..) {
        for (text, end) in [(key, '='), (value, ',')] {
            for letter in text.chars() {
                if matches!(letter, ',' | '=' | '\\') {
                    name.push('\\');
                }
                name.push(letter);
            }
            name.push(end);
        }
    }
    name.pop().is_some()
}

#[cold]
fn reject_for_no_device(record: &Record, sink: &mut Sink) {
    let message = std::fmt::from_fn(|f| {
        write!(f, "{}", no_device_message(sink.params.device_key.as_deref(), record.names()))?;
        record
            .list_name()
            .map_or(Ok(()), |name| write!(f, "; if the records are in {}, set records_key", Quoted(name)))
    });
    sink.reject(DEVICE, None, format_args!("{message}"));
}

pub(crate) fn no_device_message<'a>(
    device_key: Option<&str>,
    names: impl Iterator<Item = &'a str> + Clone,
) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| {
        f.write_str("no device id")?;
        device_key.map_or(Ok(()), |key| write!(f, " under {}", Quoted(key)))?;
        let advice = "name its key with device_key (--device-key), or give the id with device (--device)";
        write!(f, "; the keys are {}; {advice}", Listed(names.clone()))
    })
}

struct Timed<'r> {
    /// `None` for the arrival time.
    time: Option<i64>,
    /// Those that supplied it.
    entries: [Option<&'r Entry>; 2],
}

/// `None` if the record was rejected.
fn find_time<'r>(
    record: &'r Record,
    line: Option<LineParts>,
    device: &str,
    sink: &mut Sink,
) -> Option<Timed<'r>> {
    let Some(entry) = best(record, |entry| entry.role.time) else {
        let time = line.and_then(|line| line.time);
        if let (TimeKey::Path(path), None) = (&sink.params.time_key, time) {
            let (path, names) = (Quoted(path), Listed(record.names()));
            sink.reject(
                TIME,
                Some(device),
                format_args!("no time under time_key {path}; the keys are {names}"),
            );
            return None;
        }
        return Some(Timed { time, entries: [None; 2] });
    };
    let text = record.get(entry.text);
    let is_date = |other: &&Entry| other.role.time == DATE;
    let date = (entry.role.time == TIME_OF_DAY).then(|| record.entries.iter().find(is_date)).flatten();
    let joined = date.and_then(|date| sink.clock.join(record.get(date.text), text));
    let expects_date = date.is_some() || matches!(entry.role.time, DATE | DATETIME);
    let time = joined.unwrap_or_else(|| match entry.value {
        _ if expects_date && sink.params.precision.is_none() && is_implausible(text) => {
            Err(TimeError::Implausible)
        }
        // Shorter numbers may be dates, such as 20270131120000.
        Value::Signed(number) if !matches!(text.len(), 8 | 12 | 14) => Ok(sink.clock.whole_epoch(number)),
        _ => sink.clock.parse(text),
    });
    let date = date.filter(|_| joined.is_some());
    let name = record.get(entry.name);
    match date {
        Some(date) if sink.findings.time_key.first.is_none() => {
            sink.findings.time_key.note(&format!("{},{name}", record.get(date.name)));
        }
        Some(_) => {}
        None => sink.findings.time_key.note(name),
    }
    match time.and_then(narrow) {
        Ok(time) => Some(Timed { time: Some(time), entries: [Some(entry), date] }),
        Err(error) => {
            let culprit = date.unwrap_or(entry);
            let (text, name) = (Quoted(record.get(culprit.text)), Quoted(record.get(culprit.name)));
            sink.reject(TIME, Some(device), format_args!("{text} under {name} {error}"));
            None
        }
    }
}

/// A number such as a spreadsheet's 46418.5 or a time of day's 1230. Eight digits may be a date.
fn is_implausible(text: &str) -> bool {
    let is_small = |number: i128| number < EPOCH_PLAUSIBLE_MIN / 10;
    !text.contains([':', '/']) && number::scale(text, 1).is_some_and(is_small)
}
