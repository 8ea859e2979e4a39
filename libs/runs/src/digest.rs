//! Which rows the shelves other than `Events` keep. Merging them applies the same rule again.

use std::cmp::Reverse;
use std::time::Duration;

use penstock_event::Batch;

use crate::Shelf;

/// Bounds a device that puts a new tag value or field name on every event.
const LATEST_ROWS_PER_DEVICE: usize = 1000;
/// So that one noisy device cannot push out the rejects of others.
const REJECTS_PER_DEVICE: usize = 100;
pub const REJECTS_AGE_MAX: Duration = Duration::from_secs(7 * 24 * 3600);

impl Shelf {
    /// `rows` are sorted by series and time. Where they hold only part of a device, more of it is kept than needed.
    pub fn kept_rows(self, batch: &Batch, rows: Vec<u32>) -> Vec<u32> {
        match self {
            Self::Events => rows,
            Self::Latest => newest_of_each_device(batch, latest_rows(batch, &rows), LATEST_ROWS_PER_DEVICE),
            Self::Rejects => newest_of_each_device(batch, rows, REJECTS_PER_DEVICE),
        }
    }
}

/// Each series' last row, and the earlier ones that hold the last value of some field.
fn latest_rows(batch: &Batch, rows: &[u32]) -> Vec<u32> {
    let series_of = |row: &u32| batch.series_numbers()[*row as usize];
    let stretches = rows.chunk_by(|left, right| series_of(left) == series_of(right));
    if batch.columns().iter().all(|column| batch.is_dense(column)) {
        return stretches.filter_map(|rows| rows.last().copied()).collect();
    }
    let view = batch.rows();
    let columns = view.columns();
    let field_of: Vec<usize> =
        columns.iter().map(|of| columns.partition_point(|column| column.name < of.name)).collect();
    // For each field, the last series that had it.
    let mut seen_in = vec![usize::MAX; columns.len()];
    let mut kept = Vec::new();
    for (series, rows) in stretches.enumerate() {
        let start = kept.len();
        for &row in rows.iter().rev() {
            let is_first_seen = |(column, _): &(usize, _)| {
                std::mem::replace(&mut seen_in[field_of[*column]], series) != series
            };
            if view.cells(row as usize).filter(is_first_seen).count() > 0 || kept.len() == start {
                kept.push(row);
            }
        }
        kept[start..].reverse();
    }
    kept
}

fn newest_of_each_device(batch: &Batch, rows: Vec<u32>, count: usize) -> Vec<u32> {
    let device_of = |row: &u32| batch.series_of(*row as usize).device();
    // Cheaper than finding every device's edges, and nearly always true.
    let samples = rows.iter().step_by(count / 2).map(device_of);
    if samples.clone().zip(samples.skip(1)).all(|(device, later)| device != later) {
        return rows;
    }
    let mut kept = Vec::new();
    for rows in rows.chunk_by(|left, right| device_of(left) == device_of(right)) {
        let mut places: Vec<usize> = (0..rows.len()).collect();
        places.sort_by_key(|&place| Reverse((batch.times()[rows[place] as usize], place)));
        places.truncate(count);
        places.sort_unstable();
        kept.extend(places.into_iter().map(|place| rows[place]));
    }
    kept
}
