//! Events as the JSON that reads return.

use std::ops::Range;

use penstock_event::{Batch, Rows, Series, Value};

use crate::time::write_rfc3339;

/// Writes a batch's rows, escaping each series and each field name once.
pub struct JsonEvents<'a> {
    batch: &'a Batch,
    rows: Rows<'a>,
    /// The pieces of JSON that the ranges below point into.
    pieces: Vec<u8>,
    /// For each column, `"name":`.
    names: Vec<Range<usize>>,
    /// For each series that has been written, what goes before the time and what goes after it.
    series: Vec<Option<[Range<usize>; 2]>>,
}

impl<'a> JsonEvents<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let (rows, mut pieces) = (batch.rows(), Vec::new());
        let name = |column: &&penstock_event::Column| {
            let start = pieces.len();
            write_text(&mut pieces, &column.name);
            pieces.push(b':');
            start..pieces.len()
        };
        let names = rows.columns().iter().map(name).collect();
        Self { batch, rows, pieces, names, series: vec![None; batch.series_keys().len()] }
    }

    /// One event, with no newline. `spilled` gives the text that a hash stands for; without one, the value is
    /// null.
    pub fn write(&mut self, out: &mut Vec<u8>, row: usize, spilled: &dyn Fn(&str) -> Option<&'a str>) {
        let [before_time, after_time] = self.series[self.batch.series_numbers()[row] as usize]
            .get_or_insert_with(|| write_series(&mut self.pieces, self.batch.series_of(row)))
            .clone();
        out.extend_from_slice(&self.pieces[before_time]);
        write_rfc3339(out, self.batch.times()[row]);
        out.extend_from_slice(&self.pieces[after_time]);
        for (index, (column, value)) in self.rows.cells(row).enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(&self.pieces[self.names[column].clone()]);
            let value = match value {
                Value::SpilledText(hash) => spilled(hash).map_or(value, Value::Text),
                Value::SpilledArray(hash) => spilled(hash).map_or(value, Value::Array),
                _ => value,
            };
            write_json_value(out, value);
        }
        out.extend_from_slice(b"}}");
    }
}

fn write_series(out: &mut Vec<u8>, series: Series) -> [Range<usize>; 2] {
    let start = out.len();
    out.extend_from_slice(br#"{"device":"#);
    write_text(out, series.device());
    out.extend_from_slice(br#","kind":"#);
    write_text(out, series.kind());
    out.extend_from_slice(br#","time":""#);
    let middle = out.len();
    out.extend_from_slice(br#"","tags":{"#);
    for (index, (key, value)) in series.tags().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_text(out, key);
        out.push(b':');
        write_text(out, value);
    }
    out.extend_from_slice(br#"},"values":{"#);
    [start..middle, middle..out.len()]
}

/// A float always has a point or an exponent, so it reads back as a float. A spilled value is null: fetch it
/// first.
#[inline]
pub fn write_json_value(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        // Many readings are whole, and an integer prints in a third of the time.
        Value::Float(number) if f64::from(number as i32).to_bits() == number.to_bits() => {
            out.extend_from_slice(itoa::Buffer::new().format(number as i32).as_bytes());
            out.extend_from_slice(b".0");
        }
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
