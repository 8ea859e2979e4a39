//! Events, in columns.

use crate::{Column, Series, Texts, TimeRange, Value};

/// Times are in nanoseconds, and arrivals in milliseconds.
pub const NANOS_PER_MILLI: i64 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// Each series once, except after [`crate::Builder::append_apart`]. All of them have rows.
    pub(crate) series_keys: Texts,
    /// When each series was last heard from, in milliseconds since 1970.
    pub(crate) arrivals: Vec<i64>,
    pub(crate) series_numbers: Vec<u32>,
    pub(crate) times: Vec<i64>,
    /// A row has a value in at most one column of a name.
    pub(crate) columns: Vec<Column>,
}

impl Batch {
    /// The caller has checked that every series number and every column's rows are in range.
    pub fn from_parts(
        series_keys: Texts,
        arrivals: Vec<i64>,
        series_numbers: Vec<u32>,
        times: Vec<i64>,
        columns: Vec<Column>,
    ) -> Self {
        assert!(series_keys.len() == arrivals.len() && series_numbers.len() == times.len());
        Self { series_keys, arrivals, series_numbers, times, columns }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn series_keys(&self) -> &Texts {
        &self.series_keys
    }

    /// For each series, in milliseconds since 1970.
    pub fn arrivals(&self) -> &[i64] {
        &self.arrivals
    }

    /// For each row, an index into [`Batch::series_keys`].
    pub fn series_numbers(&self) -> &[u32] {
        &self.series_numbers
    }

    /// For each row, in nanoseconds since 1970.
    pub fn times(&self) -> &[i64] {
        &self.times
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn all_series(&self) -> impl Iterator<Item = Series<'_>> {
        self.series_keys.iter().map(Series::from_key)
    }

    #[inline]
    pub fn series_of(&self, row: usize) -> Series<'_> {
        Series::from_key(self.series_keys.get(self.series_numbers[row] as usize))
    }

    pub fn time_range(&self) -> Option<TimeRange> {
        Some(TimeRange { first: *self.times.iter().min()?, last: *self.times.iter().max()? })
    }

    /// Says that every series was heard from at `now`, in nanoseconds.
    pub fn stamp_arrival(&mut self, now: i64) {
        self.arrivals.fill(now / NANOS_PER_MILLI);
    }

    pub fn memory_bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(Column::memory_bytes).sum();
        self.series_keys.memory_bytes() + 8 * self.arrivals.len() + 12 * self.len() + columns
    }

    /// The share of this many usual rows.
    pub fn memory_bytes_of(&self, row_count: usize) -> usize {
        self.memory_bytes() / self.len().max(1) * row_count
    }

    /// Whether `column`, one of ours, has a value in every row.
    pub fn is_dense(&self, column: &Column) -> bool {
        column.len() == self.len()
    }

    /// Costs a pass over the values, so make it once for a batch.
    pub fn rows(&self) -> Rows<'_> {
        let mut columns: Vec<&Column> = self.columns.iter().collect();
        columns.sort_unstable_by_key(|column| &column.name);
        if columns.iter().all(|column| self.is_dense(column)) {
            return Rows { columns, starts: Vec::new(), cells: Vec::new() };
        }
        let mut starts = vec![0u32; self.len() + 2];
        for column in &columns {
            (0..column.len()).for_each(|index| starts[column.row(index) as usize + 2] += 1);
        }
        (1..starts.len()).for_each(|row| starts[row] += starts[row - 1]);
        let mut cells = vec![(0, 0); starts[self.len() + 1] as usize];
        for (number, column) in columns.iter().enumerate() {
            for index in 0..column.len() {
                let next = &mut starts[column.row(index) as usize + 1];
                cells[*next as usize] = (number as u32, index as u32);
                *next += 1;
            }
        }
        Rows { columns, starts, cells }
    }
}

/// Reads a batch a row at a time, at a cost that does not grow with the columns that a row lacks.
pub struct Rows<'a> {
    columns: Vec<&'a Column>,
    /// Where each row's cells start. Empty if every column is dense.
    starts: Vec<u32>,
    /// A column, and an index in it.
    cells: Vec<(u32, u32)>,
}

impl<'a> Rows<'a> {
    /// In the order of their names.
    pub fn columns(&self) -> &[&'a Column] {
        &self.columns
    }

    /// Where a row's values are, in the order of their names: a place in [`Rows::columns`], and an index in that.
    #[inline]
    pub fn places(&self, row: usize) -> impl Iterator<Item = (usize, usize)> {
        let dense = self.starts.is_empty();
        let span = match dense {
            true => 0..self.columns.len(),
            false => self.starts[row] as usize..self.starts[row + 1] as usize,
        };
        span.map(
            move |at| if dense { (at, row) } else { (self.cells[at].0 as usize, self.cells[at].1 as usize) },
        )
    }

    /// A row's values in that order, each with its place in [`Rows::columns`].
    #[inline]
    pub fn cells(&self, row: usize) -> impl Iterator<Item = (usize, Value<'a>)> {
        self.places(row).map(|(column, index)| (column, self.columns[column].value(index)))
    }

    /// A row's values with their names, in that order.
    pub fn values(&self, row: usize) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.cells(row).map(|(column, value)| (self.columns[column].name.as_str(), value))
    }
}
