//! Reads lines that differ from an earlier one only in their tags' values, their numbers and their time.
//!
//! Nearly all of a fleet's lines do. The text between those values was checked with the earlier line, so here it is
//! only compared. A line that differs in any other way is left to the [`Parser`].

use std::ops::Range;

use penstock_event::{NAME_BYTES_MAX, Series, Value};

use super::parser::Parser;
use crate::clock::narrow;
use crate::find;
use crate::number::Plain;
use crate::sink::Sink;

/// A copy of a fixed size needs no call to `memcpy`.
const COPY_BYTES: usize = 32;

pub(super) struct Pattern<'a> {
    /// The text before each tag's value, in the order of the line.
    tag_leads: Vec<&'a [u8]>,
    /// The text before each number, and whether that is an integer.
    field_leads: Vec<(&'a [u8], bool)>,
    time_lead: &'a [u8],
    columns: Vec<usize>,
    /// The earlier line's series, padded for copies.
    series: String,
    /// A stretch of `series`, and the tag whose value follows it.
    series_parts: Vec<(Range<usize>, usize)>,
    series_end: Range<usize>,
}

/// What varies from line to line.
#[derive(Default)]
struct Values {
    tags: Vec<Range<usize>>,
    words: Vec<u64>,
    series: String,
}

/// Gives, for each slice of `whole` in turn, the stretch between it and the one before.
fn gaps(whole: &str, mut end: usize) -> impl FnMut(&str) -> Range<usize> {
    move |part| {
        let start = part.as_ptr().addr() - whole.as_ptr().addr();
        std::mem::replace(&mut end, start + part.len())..start
    }
}

impl<'a> Pattern<'a> {
    /// Of the line at `start`, which has no escapes and has just become the last event in `sink`.
    pub fn of(line: &Parser<'a>, start: usize, device: &str, sink: &Sink) -> Option<Self> {
        let columns = sink.builder.last_columns();
        let are_numbers =
            line.fields.iter().all(|field| matches!(field.value, Value::Float(_) | Value::Signed(_)));
        if !are_numbers || columns.len() != line.fields.len() {
            return None;
        }
        let series = sink.builder.batch().series_of(sink.builder.batch().len() - 1);
        // Each value in the series and in the line. Making the series has sorted the line's tags.
        let own_device = sink.given_device().is_none().then_some((series.device(), device));
        let tags = series.tags().zip(&line.tags).map(|((_, in_series), &(_, in_line))| (in_series, in_line));
        let values: Vec<(&str, &str)> = own_device.into_iter().chain(tags).collect();
        let mut in_line: Vec<&str> = values.iter().map(|&(_, in_line)| in_line).collect();
        in_line.sort_unstable_by_key(|value| value.as_ptr());

        let (mut line_gap, mut series_gap) = (gaps(line.text, start), gaps(series.key(), 0));
        let mut lead = |value| &line.text.as_bytes()[line_gap(value)];
        let place = |value: &str| in_line.partition_point(|other| other.as_ptr() < value.as_ptr());
        let is_integer = |value| matches!(value, Value::Signed(_));
        Some(Self {
            tag_leads: in_line.iter().map(|value| lead(value)).collect(),
            field_leads: line
                .fields
                .iter()
                .map(|field| (lead(field.text), is_integer(field.value)))
                .collect(),
            time_lead: lead(line.timestamp),
            columns,
            series: format!("{}{:COPY_BYTES$}", series.key(), ""),
            series_parts: values.iter().map(|&(ours, theirs)| (series_gap(ours), place(theirs))).collect(),
            series_end: series_gap(&series.key()[series.key().len()..]),
        })
    }

    /// Adds the lines that fit, and stops before the first that does not. Gives their count.
    pub fn read_on(&self, parser: &mut Parser, sink: &mut Sink) -> usize {
        let (tags, words) = (vec![0..0; self.tag_leads.len()], vec![0; self.columns.len()]);
        let (mut values, mut count) = (Values { tags, words, ..Values::default() }, 0);
        while parser.find_line()
            && let Some((number, end)) = self.scan(parser.text.as_bytes(), parser.at, &mut values)
            && let Ok(time) = narrow(sink.clock.whole_epoch(number))
            && let Some(series) = self.series(parser.text, &values.tags, &mut values.series)
            && sink.has_no_objection(&(parser.at..end), time)
        {
            sink.builder.push_numbers(series, time, &self.columns, &values.words);
            (parser.at, count) = (end, count + 1);
        }
        count
    }

    /// Gives the timestamp, and where the line ends.
    #[inline(always)]
    fn scan(&self, bytes: &[u8], mut at: usize, values: &mut Values) -> Option<(i64, usize)> {
        for (lead, value) in self.tag_leads.iter().zip(&mut values.tags) {
            let start = past(bytes, at, lead)?;
            at = find::candidate(bytes, start, b' ' + 1, [b',', b'\\']);
            if at == start || !matches!(bytes.get(at), Some(b',' | b' ')) {
                return None;
            }
            *value = start..at;
        }
        for (&(lead, is_integer), word) in self.field_leads.iter().zip(&mut values.words) {
            at = past(bytes, at, lead)?;
            let plain = Plain::scan(&bytes[at..])?;
            *word = if is_integer { plain.signed()? as u64 } else { plain.float()?.to_bits() };
            at += plain.len;
        }
        at = past(bytes, at, self.time_lead)?;
        let plain = Plain::scan(&bytes[at..])?;
        let is_whole = matches!(bytes.get(at + plain.len), Some(b'\n' | b'\r'));
        plain.signed().filter(|&number| is_whole && number > 0).map(|number| (number, at + plain.len))
    }

    /// `None` if it is long enough that it might break a limit.
    #[inline(always)]
    fn series<'k>(&self, text: &str, tags: &[Range<usize>], key: &'k mut String) -> Option<Series<'k>> {
        key.clear();
        for (before, tag) in &self.series_parts {
            push(key, &self.series, before);
            push(key, text, &tags[*tag]);
        }
        push(key, &self.series, &self.series_end);
        (key.len() <= NAME_BYTES_MAX).then_some(Series::from_key(key))
    }
}

/// The end of `lead`, if that is what stands at `at`.
#[inline(always)]
fn past(bytes: &[u8], at: usize, lead: &[u8]) -> Option<usize> {
    find::is_same(bytes.get(at..at + lead.len())?, lead).then_some(at + lead.len())
}

#[inline(always)]
fn push(key: &mut String, source: &str, span: &Range<usize>) {
    let (length, end) = (span.end - span.start, key.len());
    match source.get(span.start..span.start + COPY_BYTES) {
        Some(more) if length <= COPY_BYTES => {
            key.push_str(more);
            key.truncate(end + length);
        }
        _ => key.push_str(&source[span.clone()]),
    }
}
