//! Events as the JSON that reads return.

use penstock_event::{Batch, Rows, Series, Value};

use crate::digits::append_start;
use crate::{Numerals, Openings, Phrase, Phrases};

/// Writes a batch's rows, escaping each series and each field name once.
pub struct JsonEvents<'a> {
    batch: &'a Batch,
    rows: Rows<'a>,
    /// May be handed on to another writer of the same batch.
    pub openings: Openings,
    phrases: Phrases,
    /// For each column, `"name":` and its numbers.
    fields: Vec<(Phrase, Numerals)>,
}

impl<'a> JsonEvents<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let (rows, mut phrases) = (batch.rows(), Phrases::default());
        let name = |column: &&penstock_event::Column| {
            phrases.add(|out| {
                write_text(out, &column.name);
                out.push(b':');
            })
        };
        let fields = rows.columns().iter().map(name).map(|name| (name, Numerals::default())).collect();
        Self { batch, rows, phrases, openings: Openings::default(), fields }
    }

    /// One event, with no newline. `spilled` gives the text that a hash stands for; without one, the value is
    /// null.
    pub fn write(&mut self, out: &mut Vec<u8>, row: usize, spilled: &dyn Fn(&str) -> Option<&'a str>) {
        self.openings.write(out, self.batch, row, |out, series| {
            write_json_series(out, series, |out| {
                out.extend_from_slice(br#""time":"","#);
                out.len() - 2
            })
        });
        for (place, index) in self.rows.places(row) {
            let (column, (name, numerals)) = (self.rows.columns()[place], &mut self.fields[place]);
            self.phrases.copy(out, *name);
            if !numerals.write(out, column, index) {
                let value = match column.value(index) {
                    value @ Value::SpilledText(hash) => spilled(hash).map_or(value, Value::Text),
                    value @ Value::SpilledArray(hash) => spilled(hash).map_or(value, Value::Array),
                    value => value,
                };
                write_json_value(out, value);
            }
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"}}");
    }
}

/// `{"device":...,"kind":...,` then what `between` writes, then `"tags":{...},"values":{`.
#[inline]
pub fn write_json_series<T>(out: &mut Vec<u8>, series: Series, between: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    // One look at the whole key, where NUL only parts the texts, is far quicker than one at each of them.
    let needs_escape = |byte: u8| (1..b' ').contains(&byte) | (byte == b'"') | (byte == b'\\');
    let is_plain = !series.key().bytes().fold(false, |any, byte| any | needs_escape(byte));
    let write = |out: &mut Vec<u8>, text: &str| {
        if !is_plain {
            return write_text(out, text);
        }
        out.push(b'"');
        let start = text.as_ptr().addr().wrapping_sub(series.key().as_ptr().addr());
        append_start(out, series.key().as_bytes().get(start..).unwrap_or(text.as_bytes()), text.len());
        out.push(b'"');
    };
    let (device, kind, tags) = series.split();
    out.extend_from_slice(br#"{"device":"#);
    write(out, device);
    out.extend_from_slice(br#","kind":"#);
    write(out, kind);
    out.push(b',');
    let outcome = between(out);
    out.extend_from_slice(br#""tags":{"#);
    for (key, value) in tags {
        write(out, key);
        out.push(b':');
        write(out, value);
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(br#"},"values":{"#);
    outcome
}

/// A float always has a point or an exponent, so it reads back as a float. A spilled value is null: fetch it
/// first.
pub fn write_json_value(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Float(number) if number.is_finite() => {
            out.extend_from_slice(zmij::Buffer::new().format_finite(number).as_bytes());
        }
        Value::Signed(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Unsigned(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        Value::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Text(text) => write_text(out, text),
        Value::Array(json) => out.extend_from_slice(json.as_bytes()),
        Value::Float(_) | Value::SpilledText(_) | Value::SpilledArray(_) => out.extend_from_slice(b"null"),
    }
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a vector takes every write");
}
