//! Sorts rows, and decides which of them are one event.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{Batch, Rows, Selection, Texts};

impl Batch {
    /// Every row, by series and then time. Rows that tie keep their order, which is that of arrival.
    pub fn sorted_rows(&self) -> Vec<u32> {
        let mut ranks = vec![0u32; self.series_keys.len()];
        (0..).zip(self.series_by_key()).for_each(|(rank, number)| ranks[number as usize] = rank);
        let rank_of = |row: u32| ranks[self.series_numbers[row as usize] as usize] as usize;
        self.sort_each_by_time(Selection::grouped(0..self.len() as u32, ranks.len(), rank_of))
    }

    /// For a batch that may list a series more than once: a copy that does not, with the rows of each series
    /// together and in the order that they had.
    pub fn with_series_joined(&self) -> Self {
        let mut series_keys = Texts::with_capacity(self.series_keys.len(), self.series_keys.joined().len());
        let (mut arrivals, mut renumbered) = (Vec::<i64>::new(), vec![0u32; self.series_keys.len()]);
        for old in self.series_by_key().into_iter().map(|number| number as usize) {
            let (key, count) = (self.series_keys.get(old), arrivals.len());
            match arrivals.last_mut() {
                Some(last) if series_keys.bytes(count - 1) == key.as_bytes() => {
                    *last = self.arrivals[old].max(*last)
                }
                _ => {
                    series_keys.push(key);
                    arrivals.push(self.arrivals[old]);
                }
            }
            renumbered[old] = arrivals.len() as u32 - 1;
        }
        let number_of = |row: u32| renumbered[self.series_numbers[row as usize] as usize];
        let selection =
            Selection::grouped(0..self.len() as u32, arrivals.len(), |row| number_of(row) as usize);
        let (rows, _) = selection.into_parts();
        let series_numbers = rows.iter().map(|&row| number_of(row)).collect();
        let mut joined = [Self { series_keys, arrivals, series_numbers, ..Self::default() }];
        self.gather_values(&Selection::whole(rows), &mut joined);
        let [joined] = joined;
        joined
    }

    /// The numbers of its series, in the order of their keys.
    fn series_by_key(&self) -> Vec<u32> {
        let key = |number: u32| self.series_keys.bytes(number as usize);
        let numbers = 0..self.series_keys.len() as u32;
        // Past what all keys share, the next bytes as a number settle nearly every comparison.
        let shared = numbers.clone().fold(usize::MAX, |shared, number| {
            key(0).iter().zip(key(number)).take(shared).take_while(|(ours, theirs)| ours == theirs).count()
        });
        let lead = |number: u32| {
            let rest = &key(number)[shared..];
            let padded = || std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
            u64::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded))
        };
        let mut by_key: Vec<(u64, u32)> = numbers.map(|number| (lead(number), number)).collect();
        // The stable sort is the one that profits from the sorted stretches that a merge brings.
        by_key.sort_by_key(|&(lead, _)| lead);
        for same_lead in by_key.chunk_by_mut(|left, right| left.0 == right.0).filter(|same| same.len() > 1) {
            same_lead.sort_by_key(|&(_, number)| key(number));
        }
        by_key.into_iter().map(|(_, number)| number).collect()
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
        self.in_time_order(&self.rows_by_series())
    }

    /// Rows of one time keep their order.
    pub fn in_time_order(&self, rows: &[u32]) -> Vec<u32> {
        let Some(range) = self.time_range() else { return Vec::new() };
        // Dealt into about as many equal stretches of time as there are rows, few are left to compare.
        let (span, time_of) = (range.last.abs_diff(range.first), |row: u32| self.times[row as usize]);
        let shift = (span / (rows.len() as u64 + 2)).checked_ilog2().map_or(0, |bits| bits + 1);
        let stretch_of = |row: u32| (time_of(row).abs_diff(range.first) >> shift) as usize;
        let stretches = Selection::grouped(rows.iter().copied(), (span >> shift) as usize + 1, stretch_of);
        self.sort_each_by_time(stretches)
    }

    fn sort_each_by_time(&self, pieces: Selection) -> Vec<u32> {
        let ((mut rows, ends), mut start) = (pieces.into_parts(), 0);
        for end in ends {
            rows[start..end].sort_by_key(|&row| self.times[row as usize]);
            start = end;
        }
        rows
    }
}

fn identities<'a>(view: &Rows<'a>, row: u32) -> impl Iterator<Item = impl Hash + Eq> {
    view.values(row as usize).map(|(name, value)| (name, value.identity()))
}
