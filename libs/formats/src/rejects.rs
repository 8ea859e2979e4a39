//! Keeps the first few of a body's bad records, and counts the rest.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use penstock_event::NAME_BYTES_MAX;

const REJECTS_MAX: usize = 1000;
/// So that one noisy device leaves room for the others.
const DEVICE_REJECTS_MAX: usize = 100;
const RAW_BYTES_MAX: usize = 1024;
const QUOTED_BYTES_MAX: usize = 60;
const LISTED_MAX: usize = 30;

pub(crate) const SYNTAX: &str = "syntax";
pub(crate) const DEVICE: &str = "device";
pub(crate) const TIME: &str = "time";
pub(crate) const LIMIT: &str = "limit";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reject {
    /// From 1: the place in an array, else the line on which the record starts.
    pub record: usize,
    /// One of [`Reject::REASONS`].
    pub reason: &'static str,
    pub message: String,
    pub device: Option<String>,
    /// The record's first kilobyte.
    pub raw: String,
}

impl Reject {
    pub const REASONS: [&str; 4] = [SYNTAX, DEVICE, TIME, LIMIT];
}

/// Where a record is in the body's text.
#[derive(Clone, Default)]
pub(crate) struct Place {
    pub span: Range<usize>,
    /// `None` stands for the line number, which is only counted for a reject that is kept.
    pub number: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Rejects {
    pub count: usize,
    pub kept: Vec<Reject>,
    /// Records with no known device share the empty name.
    counts_by_device: HashMap<String, usize>,
    /// An offset, and the number of line ends before it.
    counted: (usize, usize),
}

impl Rejects {
    pub fn add(
        &mut self,
        text: &str,
        place: &Place,
        reason: &'static str,
        device: Option<&str>,
        message: fmt::Arguments,
    ) {
        self.count += 1;
        if self.kept.len() == REJECTS_MAX {
            return;
        }
        let device = device.filter(|device| (1..=NAME_BYTES_MAX).contains(&device.len()));
        let name = device.unwrap_or_default();
        match self.counts_by_device.get_mut(name) {
            Some(&mut DEVICE_REJECTS_MAX) => return,
            Some(count) => *count += 1,
            None => drop(self.counts_by_device.insert(name.into(), 1)),
        }
        let record = place.number.unwrap_or_else(|| self.line_at(text.as_bytes(), place.span.start));
        let raw = clip(text.get(place.span.clone()).unwrap_or_default(), RAW_BYTES_MAX).trim_end().into();
        let (message, device) = (message.to_string(), device.map(str::to_owned));
        self.kept.push(Reject { record, reason, message, device, raw });
    }

    fn line_at(&mut self, text: &[u8], offset: usize) -> usize {
        let (from, line_ends) = self.counted;
        self.counted = (offset, line_ends + count_line_ends(&text[from..offset]));
        self.counted.1 + 1
    }
}

/// LF, CRLF, or CR alone.
pub(crate) fn count_line_ends(text: &[u8]) -> usize {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    memchr::memchr_iter(b'\n', text).count() + lone_returns.count()
}

pub(crate) fn clip(text: &str, bytes_max: usize) -> &str {
    &text[..text.floor_char_boundary(bytes_max)]
}

/// A sender's text inside a message: short, in quotes, with no control characters.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = clip(self.0, QUOTED_BYTES_MAX);
        write!(f, "{start:?}{}", if start.len() < self.0.len() { "..." } else { "" })
    }
}

/// The first few of a sender's names, inside a message.
pub(crate) struct Listed<I>(pub I);

impl<'a, I: Iterator<Item = &'a str> + Clone> fmt::Display for Listed<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = self.0.clone();
        let Some(first) = names.next() else { return f.write_str("none") };
        write!(f, "{}", Quoted(first))?;
        for name in names.by_ref().take(LISTED_MAX - 1) {
            write!(f, ", {}", Quoted(name))?;
        }
        f.write_str(if names.next().is_some() { " and more" } else { "" })
    }
}
