//! Copies chosen rows into new batches, at a cost linear in the values however sparse they are.

use std::ops::Range;
use std::sync::Arc;

use crate::keys::partitions_of;
use crate::{Batch, Column, Series, Texts};

/// A sparse column with a value in one of this many rows is quicker to ask about each row than to sort.
const COMMON_ROWS_PER_VALUE: usize = 8;

/// Rows of a batch, each at most once, in a chosen order and cut into pieces.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    rows: Vec<u32>,
    /// Where each piece ends in `rows`.
    ends: Vec<usize>,
}

impl Selection {
    pub fn whole(rows: Vec<u32>) -> Self {
        Self { ends: vec![rows.len()], rows }
    }

    /// One piece for each of `group_count` groups, some perhaps empty. Each keeps the order of `rows`.
    pub fn grouped(
        rows: impl Iterator<Item = u32> + Clone,
        group_count: usize,
        group_of: impl Fn(u32) -> usize,
    ) -> Self {
        let mut ends = vec![0; group_count];
        rows.clone().for_each(|row| ends[group_of(row)] += 1);
        let mut total = 0;
        for end in &mut ends {
            total += std::mem::replace(end, total);
        }
        let mut sorted = vec![0; total];
        for row in rows {
            let next = &mut ends[group_of(row)];
            sorted[*next] = row;
            *next += 1;
        }
        Self { rows: sorted, ends }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &[u32]> {
        self.spans().map(|span| &self.rows[span])
    }

    fn spans(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(&0).chain(&self.ends).zip(&self.ends).map(|(&start, &end)| start..end)
    }

    pub(crate) fn into_parts(self) -> (Vec<u32>, Vec<usize>) {
        (self.rows, self.ends)
    }
}

impl Batch {
    pub fn take(&self, rows: Vec<u32>) -> Self {
        self.gather(&Selection::whole(rows)).pop().unwrap_or_default()
    }

    /// The same, with no copy if `rows` are all of them, in order.
    pub fn take_shared(self: Arc<Self>, rows: Vec<u32>) -> Arc<Self> {
        if rows.iter().copied().eq(0..self.len() as u32) { self } else { Arc::new(self.take(rows)) }
    }

    /// All the pieces in one batch, and where each is in that.
    pub fn take_pieces(&self, selection: Selection) -> (Self, Vec<Range<usize>>) {
        let spans = selection.spans().collect();
        (self.take(selection.rows), spans)
    }

    pub fn keeping(&self, mut wanted: impl FnMut(usize) -> bool) -> Self {
        self.take((0..self.len() as u32).filter(|&row| wanted(row as usize)).collect())
    }

    /// One piece for each partition, in the order of arrival.
    pub fn rows_by_partition(&self, partition_count: u16) -> Selection {
        let partitions = partitions_of(self.all_series().map(Series::device), partition_count);
        let partition_of = |row: u32| partitions[self.series_numbers[row as usize] as usize].into();
        Selection::grouped(0..self.len() as u32, partition_count.into(), partition_of)
    }

    /// Cuts the pieces of `selection` evenly into batches of about `bytes_max` in memory at most. Gives each with
    /// the number of its piece; an empty piece gives none.
    pub fn gather_within(&self, selection: Selection, bytes_max: usize) -> Vec<(usize, Self)> {
        let (mut ends, mut origins, mut end) = (Vec::new(), Vec::new(), 0);
        let row_bytes = (self.memory_bytes() > bytes_max).then(|| self.row_bytes());
        for (origin, rows) in selection.pieces().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            if let Some(row_bytes) = &row_bytes {
                let total: usize = rows.iter().map(|&row| row_bytes[row as usize] as usize).sum();
                let share = total.div_ceil(total.div_ceil(bytes_max));
                let mut filled = 0;
                for (index, &row) in rows.iter().enumerate() {
                    if filled >= share {
                        ends.push(end + index);
                        filled = 0;
                    }
                    filled += row_bytes[row as usize] as usize;
                }
            }
            end += rows.len();
            ends.push(end);
            origins.resize(ends.len(), origin);
        }
        origins.into_iter().zip(self.gather(&Selection { rows: selection.rows, ends })).collect()
    }

    /// Each row's values, with an equal share of its series and of its columns' names.
    fn row_bytes(&self) -> Vec<u32> {
        let mut row_counts = vec![0u32; self.series_keys.len()];
        self.series_numbers.iter().for_each(|&number| row_counts[number as usize] += 1);
        let shares =
            self.series_keys.iter().zip(row_counts).map(|(key, rows)| (key.len() as u32 + 16) / rows.max(1));
        let shares: Vec<u32> = shares.collect();
        let is_plain = |column: &Column| self.is_dense(column) && !column.value_type.is_textual();
        let plain_bytes = 12 + 8 * self.columns.iter().filter(|column| is_plain(column)).count() as u32;
        let mut bytes: Vec<u32> =
            self.series_numbers.iter().map(|&number| plain_bytes + shares[number as usize]).collect();
        for column in self.columns.iter().filter(|column| !is_plain(column)) {
            let share = 12 + (size_of::<Column>() + column.name.len()) / column.len().max(1);
            for index in 0..column.len() {
                bytes[column.row(index) as usize] += (share + column.parts(index).1.len()) as u32;
            }
        }
        bytes
    }

    /// One batch for each piece.
    pub fn gather(&self, selection: &Selection) -> Vec<Self> {
        // For each series: the last piece that had it, and its number there.
        let mut renumbered = vec![(u32::MAX, 0); self.series_keys.len()];
        let series_of = |(piece, rows)| self.take_series(rows, piece, &mut renumbered);
        let mut pieces: Vec<Self> = (0..).zip(selection.pieces()).map(series_of).collect();
        self.gather_values(selection, &mut pieces);
        pieces
    }

    /// Gives `pieces` their times and columns.
    pub(crate) fn gather_values(&self, selection: &Selection, pieces: &mut [Self]) {
        let (dense, sparse): (Vec<&Column>, Vec<&Column>) =
            self.columns.iter().partition(|column| self.is_dense(column));
        for (rows, piece) in selection.pieces().zip(&mut *pieces).filter(|(rows, _)| !rows.is_empty()) {
            piece.times = rows.iter().map(|&row| self.times[row as usize]).collect();
            piece.columns = dense.iter().map(|column| column.pick(rows)).collect();
        }
        let (common, rare): (Vec<&Column>, Vec<&Column>) =
            sparse.into_iter().partition(|column| column.len() * COMMON_ROWS_PER_VALUE >= self.len());
        common.into_iter().for_each(|column| self.look_up(column, selection, pieces));
        if !rare.is_empty() {
            self.scatter(&rare, selection, pieces);
        }
    }

    fn take_series(&self, rows: &[u32], piece: u32, renumbered: &mut [(u32, u32)]) -> Self {
        let series_count = rows.len().min(self.series_keys.len());
        let key_bytes = self.series_keys.joined().len() / self.series_keys.len().max(1) + 2;
        let mut series_keys = Texts::with_capacity(series_count, series_count * key_bytes);
        let mut arrivals = Vec::with_capacity(series_count);
        let renumber = |&row: &u32| {
            let ours = self.series_numbers[row as usize] as usize;
            if renumbered[ours].0 != piece {
                renumbered[ours] = (piece, arrivals.len() as u32);
                series_keys.push(self.series_keys.get(ours));
                arrivals.push(self.arrivals[ours]);
            }
            renumbered[ours].1
        };
        let series_numbers = rows.iter().map(renumber).collect();
        Self { series_keys, arrivals, series_numbers, ..Self::default() }
    }

    fn look_up(&self, column: &Column, selection: &Selection, pieces: &mut [Self]) {
        let (mut index_of_row, mut indexes) = (vec![u32::MAX; self.len()], Vec::new());
        (0..column.len()).for_each(|index| index_of_row[column.row(index) as usize] = index as u32);
        for (rows, piece) in selection.pieces().zip(pieces) {
            let (mut places, mut count) = (vec![0; rows.len()], 0);
            indexes.resize(rows.len(), 0);
            // With no branch, which would guess wrongly for every other row.
            for (place, &row) in (0..).zip(rows) {
                (places[count], indexes[count]) = (place, index_of_row[row as usize]);
                count += usize::from(indexes[count] != u32::MAX);
            }
            if count > 0 {
                places.truncate(count);
                piece.columns.push(column.pick(&indexes[..count]).in_rows(places));
            }
        }
    }

    /// Sends each sparse value to its piece, rather than asking every column about every piece.
    fn scatter(&self, sparse: &[&Column], selection: &Selection, pieces: &mut [Self]) {
        let mut destinations = vec![None; self.len()];
        for (piece, rows) in (0u32..).zip(selection.pieces()) {
            for (place, &row) in (0u32..).zip(rows) {
                destinations[row as usize] = Some((piece, place));
            }
        }
        let mut moves = Vec::new();
        for column in sparse {
            moves.clear();
            let destination = |index| Some((destinations[column.row(index) as usize]?, index));
            moves.extend((0..column.len()).filter_map(destination));
            moves.sort_unstable();
            for same_piece in moves.chunk_by(|left, right| left.0.0 == right.0.0) {
                let mut part = Column::new(&column.name, column.value_type);
                for &((_, place), index) in same_piece {
                    let (word, text) = column.parts(index);
                    part.push(place, word, text);
                }
                pieces[same_piece[0].0.0 as usize].columns.push(part);
            }
        }
    }
}
