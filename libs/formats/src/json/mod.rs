//! JSON bodies: objects and arrays of objects, one after another. NDJSON is one case of that.

pub(crate) mod scanner;

use penstock_event::Value;

use self::scanner::{Fault, Scanner};
use crate::keys::{Keys, RoleCache, UNRANKED};
use crate::mapper::{Mapper, named_device};
use crate::record::{Record, TEXT};
use crate::rejects::{LIMIT, Place, Quoted, SYNTAX};
use crate::senml::Pack;
use crate::sink::Sink;
use crate::{Format, TimeKey};

/// Each is looked at again for every record in the wrapper.
const WRAPPER_ENTRIES_MAX: usize = 64;

struct Reader<'a, 's> {
    text: &'a str,
    format: Format,
    sink: &'a mut Sink<'s>,
    keys: Keys<'s>,
    roles: RoleCache,
    record: Record<'a>,
    mapper: Mapper,
    pack: Pack,
    element_count: usize,
}

pub(crate) fn read(text: &str, format: Format, sink: &mut Sink) {
    let mut reader = Reader {
        text,
        format,
        keys: Keys::of(sink, format),
        sink,
        roles: RoleCache::default(),
        record: Record::new(text),
        mapper: Mapper::default(),
        pack: Pack::default(),
        element_count: 0,
    };
    let mut scanner = Scanner::new(text, 0);
    // A line that was cut short makes the scanner run into the next ones. Those are then read each by itself.
    let mut overrun_end = 0;
    while let Some(byte) = scanner.peek() {
        let start = scanner.at;
        if start < overrun_end {
            scanner.text = &text[..line_end(text, start)];
        }
        match byte {
            // A byte order mark is left inside when files are joined.
            _ if text[start..].starts_with('\u{feff}') => scanner.at += '\u{feff}'.len_utf8(),
            b',' | 0x1e | 0x1a | 0 => scanner.at += 1,
            b'[' if start == text.len() - text.trim_ascii_start().len() || opens_records(&text[start..]) => {
                reader.pack = Pack::default();
                reader.array(&mut scanner);
            }
            _ => {
                if let Err(fault) = reader.top_object(&mut scanner) {
                    overrun_end = overrun_end.max(scanner.at);
                    let fault_at = scanner.at;
                    scanner.at = broken_object_end(scanner.text, start);
                    reader.sink.place = Place { span: start..scanner.at, number: None };
                    reader.reject(fault, fault_at);
                }
            }
        }
        scanner.text = text;
    }
}

/// Tells an array of records from a log line such as `[INFO] ready`.
pub(crate) fn opens_records(text: &str) -> bool {
    text.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start().starts_with(['{', ']']))
}

pub(crate) fn line_end(text: &str, at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text.as_bytes()[at..]).map_or(text.len(), |found| at + found)
}

/// The end of its line, unless it is laid out over several: then the objects inside it must not pass for
/// records.
pub(crate) fn broken_object_end(text: &str, start: usize) -> usize {
    let end = line_end(text, start);
    let (line, rest) = (text[start..end].trim_ascii_end(), text[end..].trim_start_matches(['\r', '\n']));
    if !(line.starts_with('{') && line.ends_with(['{', '[', ',', ':']) && rest.starts_with([' ', '\t', '"']))
    {
        return end;
    }
    let mut scanner = Scanner::new(text, start);
    scanner.skip_value();
    scanner.at
}

impl<'a, 's: 'a> Reader<'a, 's> {
    fn top_object(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Fault> {
        let (start, records_key) = (scanner.at, self.sink.params.records_key.as_deref());
        let mut records_at = self.scan(scanner, records_key)?;
        if records_at.is_none() && self.is_page() {
            scanner.at = start;
            records_at = self.scan(scanner, Some("events"))?;
        }
        self.sink.place = Place { span: start..scanner.at, number: None };
        let Some(records_at) = records_at else {
            // Without its wrapper an object is one record, unless it seems to wrap others under another key.
            match records_key.and_then(|key| Some((Quoted(key), Quoted(self.record.list_name()?)))) {
                Some((key, list)) => {
                    let message = format_args!("no records under records_key {key}; are they in {list}?");
                    self.sink.reject(SYNTAX, None, message);
                }
                None => self.emit(),
            }
            return Ok(());
        };
        self.assign_roles();
        self.record
            .entries
            .retain_mut(|entry| entry.role.in_wrapper().map(|role| entry.role = role).is_some());
        let text_bytes: usize =
            self.record.entries.iter().map(|entry| entry.name.len() + entry.text.len()).sum();
        if self.record.entries.len() > WRAPPER_ENTRIES_MAX || text_bytes > penstock_event::SERIES_BYTES_MAX {
            self.sink.reject(LIMIT, None, format_args!("the wrapper's tags are too many or too long"));
            return Ok(());
        }
        self.record.keep();
        let mut records = Scanner::new(&self.text[..scanner.at], records_at);
        if records.peek() == Some(b'[') {
            self.array(&mut records);
        } else {
            self.element(&mut records);
        }
        self.record.forget_kept();
        Ok(())
    }

    /// Reads an object into the record, and gives the place of the records that it wraps.
    #[inline]
    fn scan(
        &mut self,
        scanner: &mut Scanner<'a>,
        records_key: Option<&'a str>,
    ) -> Result<Option<usize>, Fault> {
        self.record.clear();
        scanner.records_key = records_key;
        let outcome = scanner.record(&mut self.record);
        scanner.records_key = None;
        let records_at = scanner.records_at.take();
        outcome.map(|()| records_at)
    }

    /// Whether the record is a page of events that a read returned, and not a device's own list called `events`.
    #[inline]
    fn is_page(&self) -> bool {
        let record = &self.record;
        let [events, rest @ ..] = &record.entries[..] else { return false };
        let Value::Array(list) = record.value(events) else { return false };
        record.get(events.name) == "events"
            && (list == "[]" || list.starts_with(r#"[{"device":"#) && list.contains(r#","values":{"#))
            && rest.iter().all(|entry| matches!(record.get(entry.name), "next" | "position" | "gaps"))
    }

    fn array(&mut self, scanner: &mut Scanner) {
        scanner.at += 1;
        while !scanner.eat(b']') {
            if scanner.peek().is_none() {
                self.sink.place =
                    Place { span: scanner.at..scanner.at, number: Some(self.element_count + 1) };
                return self.sink.reject(
                    SYNTAX,
                    None,
                    format_args!("the array has no closing ]; it was cut short"),
                );
            }
            if !self.element(scanner) {
                return;
            }
            scanner.eat(b',');
        }
    }

    /// False if a broken element ran to the end of the body.
    fn element(&mut self, scanner: &mut Scanner) -> bool {
        let start = scanner.at;
        self.element_count += 1;
        self.record.clear();
        let outcome = scanner.record(&mut self.record);
        let (fault_at, mut ends) = (scanner.at, true);
        if outcome.is_err() {
            scanner.at = start;
            ends = scanner.skip_value();
            scanner.at = scanner.at.max(start + 1);
        }
        self.sink.place = Place { span: start..scanner.at, number: Some(self.element_count) };
        match outcome {
            Ok(()) => self.emit(),
            Err(fault) if ends => self.reject(fault, fault_at),
            Err(fault) => {
                let found = Quoted(&self.text[fault_at..]);
                self.sink.reject(
                    SYNTAX,
                    None,
                    format_args!("{fault} at {found}; nothing after it could be read"),
                );
            }
        }
        ends
    }

    #[cold]
    fn reject(&mut self, fault: Fault, at: usize) {
        self.assign_roles();
        self.pack.lose_bases();
        let reason = if fault == Fault::TooDeep { LIMIT } else { SYNTAX };
        let found = self.text.get(at..self.sink.place.span.end).unwrap_or_default();
        let device = named_device(&self.record).filter(|_| self.format != Format::SenmlJson);
        match found.trim_ascii_start() {
            "" => self.sink.reject(reason, device, format_args!("{fault} at the end of the record")),
            found => self.sink.reject(reason, device, format_args!("{fault} at {}", Quoted(found))),
        }
    }

    #[inline]
    fn assign_roles(&mut self) {
        for (place, index) in (self.record.kept_count()..self.record.entries.len()).enumerate() {
            let path = self.record.get(self.record.entries[index].name);
            self.record.entries[index].role = self.roles.get(place, path, |path| self.keys.path_role(path));
        }
    }

    fn emit(&mut self) {
        if self.format == Format::SenmlJson {
            return self.pack.emit(&self.record, self.sink);
        }
        self.assign_roles();
        if self.format == Format::ThingsBoard {
            self.apply_thingsboard_rules();
        }
        self.mapper.emit(&self.record, None, self.sink);
    }

    fn apply_thingsboard_rules(&mut self) {
        let has_values = self.sink.params.time_key != TimeKey::Usual
            || self.record.names().any(|name| name.starts_with("values."));
        for index in 0..self.record.entries.len() {
            let mut entry = self.record.entries[index];
            if !has_values {
                entry.role.time = UNRANKED;
            }
            if let Value::Text(text) = self.record.value(&entry) {
                entry.value = crate::csv::plain_number(text).unwrap_or(TEXT);
            }
            self.record.entries[index] = entry;
        }
    }
}
