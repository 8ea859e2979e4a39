//! A batch to bytes. Rows keep their order, and pack best when sorted by series and time.

use std::cell::LazyCell;

use penstock_event::{Slice, ValueType};

use crate::chunks::{CHUNK_ROWS_MAX, chunk_of_row, put_chunks, sparse_lengths};
use crate::numbers::{put_floats, put_times, put_words};
use crate::texts::{Effort, put_texts};
use crate::wire::{put_bytes, put_ints, put_varint};

pub(crate) fn batch(out: &mut Vec<u8>, Slice { batch, rows, series }: Slice, effort: Effort) {
    put_varint(out, series.len() as u64);
    put_texts(out, batch.series_keys(), series.clone(), effort);
    put_ints(out, batch.arrivals()[series.clone()].iter().copied());

    let (mut numbers, mut lengths) = (Vec::with_capacity(series.len()), Vec::with_capacity(series.len()));
    let stretches = batch.series_numbers()[rows.clone()].chunk_by(|left, right| left == right);
    stretches.flat_map(|stretch| stretch.chunks(CHUNK_ROWS_MAX)).for_each(|chunk| {
        numbers.push(i64::from(chunk[0]) - series.start as i64);
        lengths.push(chunk.len() as u32);
    });
    put_varint(out, lengths.len() as u64);
    put_ints(out, lengths.iter().map(|&length| i64::from(length)));
    put_steps(out, &numbers);
    put_times(out, &batch.times()[rows.clone()], &lengths);

    let chunk_of_row = LazyCell::new(|| chunk_of_row(&lengths));
    let mut body = Vec::with_capacity(4 * rows.len() + 64);
    let columns = batch.columns().iter().map(|column| (column, column.indexes_in(&rows)));
    let columns = columns.filter(|(_, indexes)| !indexes.is_empty());
    put_varint(out, columns.clone().count() as u64);
    for (column, indexes) in columns {
        body.clear();
        put_varint(&mut body, indexes.len() as u64);
        let own_lengths = (indexes.len() < rows.len()).then(|| {
            let rows = indexes.clone().map(|index| column.row(index) - rows.start as u32);
            put_steps(&mut body, &rows.clone().map(i64::from).collect::<Vec<_>>());
            sparse_lengths(rows, &chunk_of_row)
        });
        let lengths = own_lengths.as_ref().unwrap_or(&lengths);
        match column.value_type {
            ValueType::Float => put_floats(&mut body, &column.words()[indexes], lengths),
            textual if textual.is_textual() => put_texts(&mut body, column.texts(), indexes, effort),
            _ => put_words(&mut body, &column.words()[indexes], lengths),
        }
        put_bytes(out, column.name.as_bytes());
        out.push(column.value_type as u8);
        put_bytes(out, &body);
    }
}

/// For numbers that mostly count up: one chunk of them all.
fn put_steps(out: &mut Vec<u8>, values: &[i64]) {
    if !values.is_empty() {
        put_chunks(out, values, &[values.len() as u32]);
    }
}
