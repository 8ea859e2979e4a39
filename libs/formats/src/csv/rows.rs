//! Cuts CSV into rows and cells.
//!
//! The `csv` crate lets one stray quote swallow the rows after it without an error. Here it costs its own
//! row.

use std::borrow::Cow;
use std::ops::Range;

use crate::record::{ENTRIES_MAX, Span};

#[derive(Clone, Copy)]
pub(crate) struct Cell {
    /// Less the quotes, and the blanks outside them.
    pub span: Span,
    pub is_quoted: bool,
    pub has_doubled_quotes: bool,
}

impl Cell {
    #[inline]
    pub fn raw(self, text: &str) -> &str {
        &text[self.span.start..self.span.end]
    }

    pub fn text(self, text: &str) -> Cow<'_, str> {
        if self.has_doubled_quotes {
            self.raw(text).replace("\"\"", "\"").into()
        } else {
            self.raw(text).into()
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    pub span: Range<usize>,
    /// One more than a record can hold, at most.
    pub cells: Vec<Cell>,
    pub has_open_quote: bool,
}

pub(crate) struct Rows<'a> {
    text: &'a str,
    delimiter: u8,
    at: usize,
    /// A quote was still open at the end of the text.
    pub ran_out: bool,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, delimiter: u8, at: usize) -> Self {
        Self { text, delimiter, at, ran_out: false }
    }

    /// Reads the next row that has anything in it. False at the end.
    #[inline]
    pub fn read(&mut self, row: &mut Row) -> bool {
        let bytes = self.text.as_bytes();
        while self.at < bytes.len() {
            row.cells.clear();
            (row.span.start, row.has_open_quote) = (self.at, false);
            loop {
                let cell = self.cell(&mut row.has_open_quote);
                if row.cells.len() <= ENTRIES_MAX {
                    row.cells.push(cell);
                }
                self.at += 1;
                if bytes.get(self.at - 1) != Some(&self.delimiter) {
                    break;
                }
            }
            row.span.end = self.at - 1;
            // DOS ends a file with Ctrl-Z.
            if row.cells.iter().any(|cell| !matches!(cell.raw(self.text), "" | "\u{1a}")) {
                return true;
            }
        }
        false
    }

    pub fn sample(mut self, count: usize) -> Vec<Row> {
        let mut row = Row::default();
        std::iter::from_fn(|| self.read(&mut row).then(|| row.clone())).take(count).collect()
    }

    #[inline(always)]
    fn ends_cell(&self, at: usize) -> bool {
        self.text
            .as_bytes()
            .get(at)
            .is_none_or(|&byte| byte == self.delimiter || byte == b'\n' || byte == b'\r')
    }

    #[inline(always)]
    fn is_blank(&self, at: usize) -> bool {
        self.text
            .as_bytes()
            .get(at)
            .is_some_and(|&byte| byte == b' ' || byte == b'\t' && byte != self.delimiter)
    }

    #[inline(always)]
    fn cell(&mut self, has_open_quote: &mut bool) -> Cell {
        let bytes = self.text.as_bytes();
        while self.is_blank(self.at) {
            self.at += 1;
        }
        let start = self.at;
        if bytes.get(start) == Some(&b'"') {
            match self.quoted() {
                Some(cell) => return cell,
                None => *has_open_quote = true,
            }
        }
        self.at = crate::find::candidate(bytes, start, b'\r' + 1, [self.delimiter; 2]);
        while !self.ends_cell(self.at) {
            self.at += 1;
        }
        let mut end = self.at;
        while end > start && self.is_blank(end - 1) {
            end -= 1;
        }
        Cell { span: Span { start, end }, is_quoted: false, has_doubled_quotes: false }
    }

    fn quoted(&mut self) -> Option<Cell> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let (mut end, mut has_doubled_quotes) = (start, false);
        loop {
            let found = memchr::memchr(b'"', &bytes[end..]);
            self.ran_out |= found.is_none();
            end += found?;
            if bytes.get(end + 1) != Some(&b'"') {
                break;
            }
            (end, has_doubled_quotes) = (end + 2, true);
        }
        let mut after = end + 1;
        while !self.ends_cell(after) && self.is_blank(after) {
            after += 1;
        }
        self.ends_cell(after).then(|| {
            self.at = after;
            Cell { span: Span { start, end }, is_quoted: true, has_doubled_quotes }
        })
    }
}
