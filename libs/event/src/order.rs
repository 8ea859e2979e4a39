//! Sorts rows, and decides which of them are one event.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{Batch, Rows, Selection};

impl Batch {
    /// Every row, by series and then time. Rows that tie keep their order, which is that of arrival.
    pub fn sorted_rows(&self) -> Vec<u32> {
        let mut by_key: Vec<(&str, u32)> = self.series_keys.iter().zip(0..).collect();
        // The stable sort is the one that profits from the sorted stretches that a merge brings.
        by_key.sort_by_key(|&(key, _)| key);
        let mut ranks = vec![0u32; by_key.len()];
        (0..).zip(&by_key).for_each(|(rank, &(_, number))| ranks[number as usize] = rank);

        let rank_of = |row: u32| ranks[self.series_numbers[row as usize] as usize] as usize;
        let (mut rows, ends) = Selection::grouped(0..self.len() as u32, ranks.len(), rank_of).into_parts();
        let mut start = 0;
        for end in ends {
            rows[start..end].sort_by_key(|&row| self.times[row as usize]);
            start = end;
        }
        rows
    }

    /// Whether two rows are equal in series and time.
    #[inline]
    pub fn ties(&self, left: u32, right: u32) -> bool {
        let (left, right) = (left as usize, right as usize);
        self.times[left] == self.times[right] && self.series_numbers[left] == self.series_numbers[right]
    }

    pub fn has_ties(&self, sorted_rows: &[u32]) -> bool {
        sorted_rows.windows(2).any(|pair| self.ties(pair[0], pair[1]))
    }

    /// Of rows that are equal in series, time and values, keeps the last to arrive.
    pub fn without_repeats(&self, sorted_rows: Vec<u32>) -> Vec<u32> {
        if !self.has_ties(&sorted_rows) {
            return sorted_rows;
        }
        let (view, hasher) = (self.rows(), RandomState::default());
        let hash = |&row: &u32| {
            let mut state = hasher.build_hasher();
            identities(&view, row).for_each(|value| value.hash(&mut state));
            state.finish()
        };
        let mut kept = Vec::with_capacity(sorted_rows.len());
        for tied in sorted_rows.chunk_by(|&left, &right| self.ties(left, right)) {
            if let [row] = tied {
                kept.push(*row);
                continue;
            }
            let (start, mut seen) = (kept.len(), HashTable::with_capacity(tied.len()));
            for &row in tied.iter().rev() {
                let is_same = |&other: &u32| identities(&view, other).eq(identities(&view, row));
                seen.entry(hash(&row), is_same, hash).or_insert_with(|| {
                    kept.push(row);
                    row
                });
            }
            kept[start..].reverse();
        }
        kept
    }

    /// The distinct events, by series, time and last arrival.
    pub fn rows_by_series(&self) -> Vec<u32> {
        self.without_repeats(self.sorted_rows())
    }

    /// The distinct events, by time, series and last arrival.
    pub fn rows_by_time(&self) -> Vec<u32> {
        let mut timed: Vec<(i64, u32)> =
            self.rows_by_series().into_iter().map(|row| (self.times[row as usize], row)).collect();
        timed.sort_by_key(|&(time, _)| time);
        timed.into_iter().map(|(_, row)| row).collect()
    }
}

fn identities<'a>(view: &Rows<'a>, row: u32) -> impl Iterator<Item = impl Hash + Eq> {
    view.values(row as usize).map(|(name, value)| (name, value.identity()))
}
