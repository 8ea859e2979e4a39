//! Cuts JSON between records, also inside an array or a wrapper that is too large for one request.

use std::collections::BTreeMap;

use penstock_event::Value;

use super::cutter::Opening;
use crate::json::scanner::Scanner;
use crate::json::{broken_object_end, line_end, opens_records};
use crate::record::Record;
use crate::senml::BASE_LABELS;
use crate::{Format, write_json_value};

/// The array that a cut falls in.
#[derive(Clone, Default)]
struct Array {
    /// The wrapper up to the array, if there is one.
    wrapper: String,
    wrapper_depth: usize,
    /// Its place among the arrays that have been cut.
    number: Option<usize>,
    /// The SenML base fields in force, as JSON.
    bases: [Vec<u8>; BASE_LABELS.len()],
    has_lost_bases: bool,
}

/// For each wrapper that is cut and has keys after its records: its text from the records' `]` on. Those keys
/// apply to all its records, so every part of it must end that way.
pub(super) type Endings = BTreeMap<usize, String>;

pub(super) struct JsonCutter {
    pub endings: Endings,
    /// One that came after parts that lacked it.
    pub late_ending: Option<(usize, String)>,
    cut_array_count: usize,
    format: Format,
    records_key: Option<String>,
    array: Option<Array>,
    /// Records are numbered by line until an array is seen.
    has_elements: bool,
}

impl JsonCutter {
    pub fn new(format: Format, records_key: Option<String>, endings: Endings) -> Self {
        Self {
            endings,
            late_ending: None,
            cut_array_count: 0,
            format,
            records_key,
            array: None,
            has_elements: false,
        }
    }

    pub fn is_in_array(&self) -> bool {
        self.array.is_some()
    }

    /// The end of the last whole record, or 0; what closes a part there; and how many array elements it
    /// holds.
    pub fn cut(&mut self, text: &str, opening: &mut Opening) -> (usize, String, Option<usize>) {
        let (mut scanner, mut record) = (Scanner::new(text, 0), Record::new(text));
        let (mut end, mut element_count) = (0, 0);
        // An array counts as entered only once an element of it is whole.
        let mut entered: Option<Array> = None;
        while let Some(byte) = scanner.peek() {
            let start = scanner.at;
            record.clear();
            if let Some(array) = entered.as_mut().or(self.array.as_mut()) {
                if scanner.eat(b']') {
                    if !(0..array.wrapper_depth).all(|_| close_object(&mut scanner)) {
                        break;
                    }
                    let ending = &text[start..scanner.at];
                    if let Some(number) = array.number
                        && ending.contains(':')
                        && !self.endings.contains_key(&number)
                    {
                        self.late_ending = Some((number, ending.into()));
                    }
                    (entered, self.array) = (None, None);
                } else {
                    let is_whole = scanner.skip_value();
                    scanner.at = scanner.at.max(start + 1);
                    if !is_whole || scanner.peek().is_none() {
                        break;
                    }
                    if self.format == Format::SenmlJson {
                        array.has_lost_bases |= Scanner::new(text, start).record(&mut record).is_err();
                        array.note_bases(&record);
                    }
                    scanner.eat(b',');
                    element_count += 1;
                    self.array = entered.take().or(self.array.take());
                }
            } else if byte == b',' {
                scanner.at += 1;
                continue;
            } else if opens_records(&text[start..]) {
                scanner.at += 1;
                entered = Some(Array::default());
                continue;
            } else {
                scanner.records_key = self.records_key.as_deref();
                let outcome = scanner.record(&mut record);
                let records = scanner.records_at.take().filter(|&at| text[at..].starts_with('['));
                if let (Some(at), Some(path)) = (records, &self.records_key) {
                    // Keys after the records apply to them too, so a wrapper is cut only if it fills a part.
                    if outcome.is_err() && end > 0 {
                        break;
                    }
                    let (wrapper, wrapper_depth) = (text[start..at].into(), path.split('.').count());
                    entered = Some(Array { wrapper, wrapper_depth, ..Array::default() });
                    scanner.at = at + 1;
                    continue;
                }
                if outcome.is_err() {
                    let ran_out = line_end(text, scanner.at) == text.len();
                    scanner.at = broken_object_end(text, start);
                    if ran_out {
                        break;
                    }
                }
            }
            // A CR at the very end may be half of a CRLF.
            if self.array.is_none() && entered.is_none() && scanner.at + 1 >= text.len() && byte != b']' {
                break;
            }
            end = scanner.at;
        }
        *opening = self.array.as_ref().map(Array::opening).unwrap_or_default();
        let closing = self.array.as_mut().map(|array| {
            if array.number.is_none() {
                array.number = Some(self.cut_array_count);
                self.cut_array_count += 1;
            }
            let known = array.number.and_then(|number| self.endings.get(&number)).cloned();
            known.unwrap_or_else(|| format!("]{}", "}".repeat(array.wrapper_depth)))
        });
        self.has_elements |= element_count > 0;
        (end, closing.unwrap_or_default(), self.has_elements.then_some(element_count))
    }
}

/// Passes the rest of an object. False if the text ends first.
fn close_object(scanner: &mut Scanner) -> bool {
    while !scanner.eat(b'}') {
        if !scanner.eat(b',') && !scanner.eat(b']') && !scanner.skip_value() {
            return false;
        }
    }
    true
}

impl Array {
    fn note_bases(&mut self, record: &Record) {
        for entry in &record.entries {
            if let Some(index) = BASE_LABELS.iter().position(|label| *label == record.get(entry.name)) {
                let base = &mut self.bases[index];
                base.clear();
                match record.value(entry) {
                    text @ Value::Text(_) => write_json_value(base, text),
                    _ => base.extend_from_slice(record.get(entry.text).as_bytes()),
                }
            }
        }
    }

    fn opening(&self) -> Opening {
        let mut bytes = format!("{}[", self.wrapper).into_bytes();
        let bases = BASE_LABELS.iter().zip(&self.bases).filter(|(_, json)| !json.is_empty());
        let mut members: Vec<Vec<u8>> =
            bases.map(|(label, json)| [format!("\"{label}\":").as_bytes(), json].concat()).collect();
        if self.has_lost_bases {
            // A base name of the wrong type has the rest rejected, as it would be in one body.
            members.push(b"\"bn\":false".into());
        }
        if !members.is_empty() {
            bytes.extend([b"{".as_slice(), &members.join(&b','), b"},"].concat());
        }
        Opening { bytes, record_count: usize::from(!members.is_empty()) }
    }
}
