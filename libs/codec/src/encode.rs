//! A batch to bytes. Rows keep their order, and pack best when sorted by series and time.

use std::cell::LazyCell;

use penstock_event::{Batch, ValueType};

use crate::chunks::{CHUNK_ROWS_MAX, chunk_of_row, put_chunks, sparse_lengths};
use crate::numbers::{put_floats, put_times, put_words};
use crate::texts::{Effort, put_texts};
use crate::wire::{put_bytes, put_ints, put_varint};

pub(crate) fn batch(out: &mut Vec<u8>, batch: &Batch, effort: Effort) {
    put_varint(out, batch.series_keys().len() as u64);
    put_texts(out, batch.series_keys(), effort);
    put_ints(out, batch.arrivals().iter().copied());

    let stretches = batch.series_numbers().chunk_by(|left, right| left == right);
    let chunks = stretches.flat_map(|stretch| stretch.chunks(CHUNK_ROWS_MAX));
    let (series, lengths): (Vec<i64>, Vec<u32>) =
        chunks.map(|chunk| (i64::from(chunk[0]), chunk.len() as u32)).unzip();
    put_varint(out, lengths.len() as u64);
    put_ints(out, lengths.iter().map(|&length| i64::from(length)));
    put_steps(out, &series);
    put_times(out, batch.times(), &lengths);

    let chunk_of_row = LazyCell::new(|| chunk_of_row(&lengths));
    let mut body = Vec::with_capacity(4 * batch.len() + 64);
    put_varint(out, batch.columns().len() as u64);
    for column in batch.columns() {
        body.clear();
        put_varint(&mut body, column.len() as u64);
        let own_lengths = (!batch.is_dense(column)).then(|| {
            let rows = (0..column.len()).map(|index| column.row(index));
            put_steps(&mut body, &rows.clone().map(i64::from).collect::<Vec<_>>());
            sparse_lengths(rows, &chunk_of_row)
        });
        let lengths = own_lengths.as_ref().unwrap_or(&lengths);
        match column.value_type {
            ValueType::Float => put_floats(&mut body, column.words(), lengths),
            textual if textual.is_textual() => put_texts(&mut body, column.texts(), effort),
            _ => put_words(&mut body, column.words(), lengths),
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
