//! Reads lines that differ from an earlier one only in their tags' values, their numbers and their time.
//!
//! Nearly all of a fleet's lines do. The text between those values was checked with the earlier line, so here it is
//! only compared. A line that differs in any other way is left to the [`Parser`].

use std::ops::Range;

use multiversion::multiversion;
use penstock_event::{NAME_BYTES_MAX, Series, Value};

use super::parser::Parser;
use crate::clock::narrow;
use crate::find;
use crate::number::Plain;
use crate::sink::Sink;

/// A copy of a fixed size needs no call to `memcpy`.
const COPY_BYTES: usize = 32;
/// Lines are read side by side, a value of each at a time. Along one line, each step would wait for the one before.
const LINES_MAX: usize = 64;
/// The first try takes this many, since it may well fail.
const LINES_MIN: usize = 4;

pub(super) struct Pattern<'a> {
    /// The text before each tag's value, in the order of the line.
    tag_leads: Vec<&'a [u8]>,
    /// The text before each number, and whether that is an integer.
    field_leads: Vec<(&'a [u8], bool)>,
    time_lead: &'a [u8],
    columns: Vec<usize>,
    /// The earlier line's series, padded for copies.
    series: Vec<u8>,
    /// A stretch of `series`, and the tag whose value follows it.
    series_parts: Vec<(Range<usize>, usize)>,
    series_end: Range<usize>,
}

/// Neighbouring lines that fit the pattern as far as they have been read.
#[derive(Default)]
struct Lines {
    /// What has been read of each.
    spans: Vec<Range<usize>>,
    /// For each tag and each field, its value in each line.
    tags: Vec<[(usize, usize); LINES_MAX]>,
    words: Vec<[u64; LINES_MAX]>,
    times: Vec<i64>,
    series: Vec<u8>,
    series_ends: Vec<usize>,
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
            series: format!("{}{:COPY_BYTES$}", series.key(), "").into(),
            series_parts: values.iter().map(|&(ours, theirs)| (series_gap(ours), place(theirs))).collect(),
            series_end: series_gap(&series.key()[series.key().len()..]),
        })
    }

    /// Adds the lines that fit, and stops before the first that does not. Gives their count.
    pub fn read_on(&self, parser: &mut Parser, sink: &mut Sink) -> usize {
        let (tags, words) =
            (vec![[(0, 0); LINES_MAX]; self.tag_leads.len()], vec![[0; LINES_MAX]; self.columns.len()]);
        let (mut lines, mut count, mut wanted) = (Lines { tags, words, ..Lines::default() }, 0, LINES_MIN);
        while sink.has_room() && parser.find_line() {
            lines.find(parser.text.as_bytes(), parser.at, wanted);
            scan(self, parser.text.as_bytes(), sink, &mut lines);
            let Lines { spans, words, times, series, series_ends, .. } = &lines;
            let (Some(last), Some(&series_end)) = (spans.last(), series_ends.last()) else { break };
            let (keys, mut start) =
                (str::from_utf8(&series[..series_end]).expect("they are cut at ASCII"), 0);
            let series = series_ends
                .iter()
                .map(|&end| Series::from_key(&keys[std::mem::replace(&mut start, end)..end]));
            let columns =
                self.columns.iter().zip(words).map(|(&column, words)| (column, &words[..spans.len()]));
            sink.builder.push_numbers(series, &times[..spans.len()], columns);
            (parser.at, count) = (last.end, count + spans.len());
            wanted = (4 * spans.len()).min(LINES_MAX);
        }
        count
    }

    /// Gives its length, or `None` if it is long enough that it might break a limit.
    #[inline(always)]
    fn write_series(
        &self,
        text: &[u8],
        value_of: impl Fn(usize) -> (usize, usize),
        key: &mut [u8],
    ) -> Option<usize> {
        let mut length = 0;
        for (before, tag) in &self.series_parts {
            let (start, end) = value_of(*tag);
            length += copy(key.get_mut(length..)?, &self.series, before)?;
            length += copy(key.get_mut(length..)?, text, &(start..end))?;
        }
        length += copy(key.get_mut(length..)?, &self.series, &self.series_end)?;
        (length <= NAME_BYTES_MAX).then_some(length)
    }
}

impl Lines {
    /// Starts on `count` lines at most, of which the first is at `start`.
    fn find(&mut self, text: &[u8], start: usize, count: usize) {
        let later = memchr::memchr2_iter(b'\n', b'\r', &text[start..]).map(|end| start + end + 1);
        let later = later.filter(|&next| !matches!(text.get(next), None | Some(b'\n' | b'\r')));
        self.spans.clear();
        self.spans.extend(std::iter::once(start).chain(later).take(count).map(|start| start..start));
    }
}

/// Takes each line past `lead` and a value, whose end `read` gives. Drops the first that fails, and those after it.
#[inline(always)]
fn advance(
    spans: &mut Vec<Range<usize>>,
    text: &[u8],
    lead: &[u8],
    mut read: impl FnMut(usize, usize) -> Option<usize>,
) {
    let mut fitted = 0;
    for (line, span) in spans.iter_mut().enumerate().take(LINES_MAX) {
        let Some(end) = past(text, span.end, lead).and_then(|start| read(line, start)) else { break };
        (span.end, fitted) = (end, fitted + 1);
    }
    spans.truncate(fitted);
}

/// Leaves the first of `lines` that fit, read to their ends.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn scan(pattern: &Pattern, text: &[u8], sink: &mut Sink, lines: &mut Lines) {
    let Lines { spans, tags, words, times, series, series_ends } = lines;
    for (lead, values) in pattern.tag_leads.iter().zip(&mut *tags) {
        advance(spans, text, lead, |line, start| {
            let end = find::candidate(text, start, b' ' + 1, [b',', b'\\']);
            values[line] = (start, end);
            (end > start && matches!(text.get(end), Some(b',' | b' '))).then_some(end)
        });
    }
    let mut plains = [Plain::default(); LINES_MAX];
    for (&(lead, is_integer), words) in pattern.field_leads.iter().zip(words) {
        advance(spans, text, lead, |line, start| {
            plains[line] = Plain::scan(&text[start..])?;
            Some(start + plains[line].len)
        });
        let mut fitted = 0;
        for (plain, word) in plains.iter().zip(words).take(spans.len()) {
            let bits = if is_integer {
                plain.signed().map(i64::cast_unsigned)
            } else {
                plain.float().map(f64::to_bits)
            };
            let Some(bits) = bits else { break };
            (*word, fitted) = (bits, fitted + 1);
        }
        spans.truncate(fitted);
    }
    times.clear();
    advance(spans, text, pattern.time_lead, |_, start| {
        let plain = Plain::scan(&text[start..])?;
        let is_whole = matches!(text.get(start + plain.len), Some(b'\n' | b'\r'));
        let number = plain.signed().filter(|&number| is_whole && number > 0)?;
        times.push(narrow(sink.clock.whole_epoch(number)).ok()?);
        Some(start + plain.len)
    });
    series_ends.clear();
    let mut end = 0;
    for (line, (span, &time)) in spans.iter().zip(&*times).enumerate() {
        if series.len() < end + NAME_BYTES_MAX {
            series.resize(2 * end + NAME_BYTES_MAX, 0);
        }
        match pattern.write_series(text, |tag| tags[tag][line], &mut series[end..]) {
            Some(length) if sink.has_no_objection(span, time) => end += length,
            _ => break,
        }
        series_ends.push(end);
    }
    spans.truncate(series_ends.len());
}

/// The end of `lead`, if that is what stands at `at`.
#[inline(always)]
fn past(bytes: &[u8], at: usize, lead: &[u8]) -> Option<usize> {
    find::is_same(bytes.get(at..at + lead.len())?, lead).then_some(at + lead.len())
}

/// Gives the length of `span`, or `None` if it does not fit. May write past it.
#[inline(always)]
fn copy(target: &mut [u8], source: &[u8], span: &Range<usize>) -> Option<usize> {
    let (source, length) = (&source[span.start..], span.end - span.start);
    match (target.first_chunk_mut::<COPY_BYTES>(), source.first_chunk()) {
        (Some(target), Some(more)) if length <= COPY_BYTES => *target = *more,
        _ => target.get_mut(..length)?.copy_from_slice(&source[..length]),
    }
    Some(length)
}
