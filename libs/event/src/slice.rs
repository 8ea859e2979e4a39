//! A part of a batch that can stand for a batch of its own, with no copy.

use std::ops::Range;

use crate::Batch;

/// Neighbouring rows, whose series are neighbours too and have no row elsewhere.
#[derive(Clone)]
pub struct Slice<'a> {
    pub batch: &'a Batch,
    pub rows: Range<usize>,
    pub series: Range<usize>,
}

impl<'a> From<&'a Batch> for Slice<'a> {
    fn from(batch: &'a Batch) -> Self {
        Self { batch, rows: 0..batch.len(), series: 0..batch.series_keys.len() }
    }
}

impl Batch {
    /// From the lowest series number in `rows` to the highest.
    pub(crate) fn series_span(&self, rows: &Range<usize>) -> Range<usize> {
        let widen = |(low, high): (u32, u32), &number: &u32| (low.min(number), high.max(number + 1));
        let (low, high) = self.series_numbers[rows.clone()].iter().fold((u32::MAX, 0), widen);
        low.min(high) as usize..high as usize
    }

    /// For all its rows, or for a piece of [`Batch::take_pieces`] that shares no series with the others.
    pub fn slice(&self, rows: Range<usize>) -> Slice<'_> {
        Slice { batch: self, series: self.series_span(&rows), rows }
    }
}
