//! Finds a CSV body's delimiter and header, below any title.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::rows::{Row, Rows};
use crate::clock::{Clock, EPOCH_PLAUSIBLE_MIN, TimeError};
use crate::keys::{Keys, UNRANKED};
use crate::rejects::clip;
use crate::{Format, WriteParams, number};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// Enough for the preamble of a data logger, and some rows below it.
const SAMPLE_ROWS: usize = 64;
pub(crate) const SAMPLE_BYTES: usize = 256 * 1024;

pub(crate) struct Layout {
    pub delimiter: u8,
    pub header: Row,
    /// For each cell of a row; `None` for the row numbers that R and pandas write.
    pub names: Vec<Option<String>>,
    pub has_time_column: bool,
    /// The best row for a header holds numbers or dates.
    pub header_holds_data: bool,
}

impl Layout {
    /// `None` if the text has no rows.
    pub fn find(text: &str, params: &WriteParams) -> Option<Self> {
        let text = clip(text, SAMPLE_BYTES);
        let (declared, start) = match text.as_bytes() {
            [b's' | b'S', b'e', b'p', b'=', delimiter @ ..0x80, b'\r' | b'\n', ..] => (Some(*delimiter), 6),
            [b'"', b's', b'e', b'p', b'=', delimiter @ ..0x80, b'"', ..] => (Some(*delimiter), 7),
            _ => (None, 0),
        };
        let given = params.delimiter.or(declared);
        let delimiters = if given.is_some() { given.as_slice() } else { &DELIMITERS };
        let keys = Keys::new(params, Format::Csv);
        // Most bodies start with their header, and then need no search.
        let at_top = delimiters.iter().find_map(|&delimiter| {
            let top = Rows::new(text, delimiter, start).sample(2);
            let score = score(text, top.get(..2)?, keys);
            let rows = || Rows::new(text, delimiter, start).sample(SAMPLE_ROWS);
            (score.names_time && score.heads_a_table).then(|| (score, delimiter, rows(), 0))
        });
        let candidates = delimiters.iter().filter_map(|&delimiter| {
            let rows = Rows::new(text, delimiter, start).sample(SAMPLE_ROWS);
            let mut scores = (0..rows.len()).map(|index| (score(text, &rows[index..], keys), Reverse(index)));
            // The rows above the header are passed over, so the first that convinces is taken, not the best.
            let best = scores.clone().max()?;
            let (score, Reverse(index)) = scores
                .find(|(score, _)| score.heads_a_table && score.names_time == best.0.names_time)
                .unwrap_or(best);
            Some((score, delimiter, rows, index))
        });
        let (score, delimiter, rows, index) = at_top.or_else(|| {
            candidates.rev().max_by_key(|(score, ..)| (score.names_time, score.name_count > 1, *score))
        })?;
        let names = column_names(text, &rows[index], &rows[index + 1..], keys);
        Some(Self {
            delimiter,
            header: rows[index].clone(),
            names,
            has_time_column: score.names_time,
            header_holds_data: !score.holds_no_data,
        })
    }
}

/// How much a row looks like the header. The fields are in the order of their weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    names_time: bool,
    holds_no_data: bool,
    fits_next_rows: bool,
    name_count: usize,
    heads_a_table: bool,
}

fn score(text: &str, rows: &[Row], keys: Keys) -> Score {
    let cells = || rows[0].cells.iter().map(|cell| cell.raw(text)).filter(|cell| !cell.is_empty());
    let width = rows[0].cells.len();
    let name_count = cells().count();
    let holds_data = |row: &Row| {
        row.cells.iter().map(|cell| cell.raw(text)).any(|cell| number::float(cell).is_some() || is_time(cell))
    };
    let holds_no_data = !holds_data(&rows[0]);
    let names_time = cells().any(|cell| keys.time_rank(column_name(cell)) != UNRANKED);
    let mut next_rows = rows[1..].iter().take(3);
    let fits_next_rows = next_rows.clone().any(|row| row.cells.len().abs_diff(width) <= 1);
    let has_table_below = match names_time {
        true => {
            next_rows.take(2).any(|row| (width..=width + 1).contains(&row.cells.len()) && holds_data(row))
        }
        false => name_count + 1 >= width && next_rows.all(|row| row.cells.len() == width && holds_data(row)),
    };
    Score {
        names_time,
        holds_no_data,
        fits_next_rows,
        name_count: if holds_no_data { name_count } else { width },
        heads_a_table: holds_no_data && fits_next_rows && name_count > 1 && has_table_below,
    }
}

/// NumPy writes the header as a comment.
fn column_name(cell: &str) -> &str {
    let name = cell.trim_start_matches('\u{feff}').trim();
    name.strip_prefix('#').map(str::trim).filter(|rest| rest.starts_with(char::is_alphabetic)).unwrap_or(name)
}

fn is_time(cell: &str) -> bool {
    match number::scale(cell, 1) {
        Some(number) => number >= EPOCH_PLAUSIBLE_MIN,
        None => Clock::default().parse(cell) != Err(TimeError::Unreadable),
    }
}

fn column_names(text: &str, header: &Row, rows: &[Row], keys: Keys) -> Vec<Option<String>> {
    let cells = header.cells.iter().map(|cell| column_name(&cell.text(text)).to_owned());
    let mut names: Vec<String> = cells.collect();
    let wider: Vec<&Row> = rows.iter().filter(|row| row.cells.len() == names.len() + 1).collect();
    let is_shifted = 2 * wider.len() > rows.len() && {
        // An extra cell may also be at the end, or come from a decimal comma. Then the time has not moved.
        let time_column = (0..names.len()).min_by_key(|&column| keys.time_rank(&names[column]));
        let is_in_place = |column: usize| wider.iter().any(|row| is_time(row.cells[column].raw(text)));
        let ends_empty = wider.iter().all(|row| row.cells[names.len()].span.len() == 0);
        let is_quoted = wider.iter().all(|row| row.cells[0].is_quoted);
        !ends_empty
            && !time_column.is_some_and(is_in_place)
            && (is_quoted || names.len() > 1 && counts_rows(text, &wider))
    };
    if is_shifted {
        names.insert(0, String::new());
    }
    let same_width: Vec<&Row> = rows.iter().filter(|row| row.cells.len() == names.len()).collect();
    let has_row_numbers = is_shifted || names[0].is_empty() && counts_rows(text, &same_width);
    let mut taken = HashSet::new();
    let unique_name = |(column, name): (usize, String)| {
        let mut name = if name.is_empty() { format!("column_{}", column + 1) } else { name };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{}", column + 1);
        }
        (column > 0 || !has_row_numbers).then_some(name)
    };
    names.into_iter().enumerate().map(unique_name).collect()
}

/// Whether the rows start with whole numbers that only go up.
fn counts_rows(text: &str, rows: &[&Row]) -> bool {
    let numbers: Option<Vec<u64>> = rows.iter().map(|row| row.cells[0].raw(text).parse().ok()).collect();
    numbers.is_some_and(|numbers| numbers.is_sorted_by(|left, right| left < right))
}
