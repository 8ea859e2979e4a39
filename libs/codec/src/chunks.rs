//! A column of integers as chunks: stretches of one series, each a first value and bit-packed deltas.

use multiversion::multiversion;

use crate::wire::{GROUP, Input, Result, ensure, frame, pack, packed_bytes, put_ints, unpack};

/// Limits how many rows one outlier widens, and how many a narrow read unpacks in vain.
pub(crate) const CHUNK_ROWS_MAX: usize = 256;

/// The lengths of the chunks of a column that has values only in `rows`.
pub(crate) fn sparse_lengths(rows: impl Iterator<Item = u32>, chunk_of_row: &[u32]) -> Vec<u32> {
    let (mut lengths, mut current) = (Vec::new(), u32::MAX);
    for row in rows {
        let chunk = chunk_of_row[row as usize];
        match lengths.last_mut() {
            Some(length) if chunk == current => *length += 1,
            _ => lengths.push(1),
        }
        current = chunk;
    }
    lengths
}

pub(crate) fn chunk_of_row(lengths: &[u32]) -> Vec<u32> {
    (0..).zip(lengths).flat_map(|(chunk, &length)| std::iter::repeat_n(chunk, length as usize)).collect()
}

fn split<'a>(mut values: &'a [i64], lengths: &'a [u32]) -> impl ExactSizeIterator<Item = &'a [i64]> + Clone {
    lengths.iter().map(move |&length| {
        let chunk;
        (chunk, values) = values.split_at(length as usize);
        chunk
    })
}

fn deltas(chunk: &[i64]) -> impl ExactSizeIterator<Item = i64> {
    chunk[1..].iter().zip(chunk).map(|(value, before)| value.wrapping_sub(*before))
}

/// First values; then, for chunks of more than one, smallest deltas, widths and packed deltas.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
pub(crate) fn put_chunks(out: &mut Vec<u8>, values: &[i64], lengths: &[u32]) {
    if lengths.len() == values.len() {
        return put_ints(out, values.iter().copied());
    }
    put_ints(out, split(values, lengths).map(|chunk| chunk[0]));
    let long_chunks = split(values, lengths).filter(|chunk| chunk.len() > 1);
    let mut frames = Vec::with_capacity(lengths.len());
    for chunk in long_chunks.clone() {
        frames.push(frame(deltas(chunk)));
    }
    put_ints(out, frames.iter().map(|frame| frame.0));
    put_ints(out, frames.iter().map(|frame| i64::from(frame.1)));
    for (chunk, (min, width)) in long_chunks.zip(frames) {
        pack(out, width, deltas(chunk).map(|delta| delta.wrapping_sub(min) as u64));
    }
}

/// The values at `wanted`, which ascends, or all of them. Unpacks only the chunks that hold those.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
pub(crate) fn get_chunks(input: &mut Input, lengths: &[u32], wanted: Option<&[u32]>) -> Result<Vec<u64>> {
    let firsts = input.ints(lengths.len())?;
    let long_count = lengths.iter().map(|&length| u32::from(length > 1)).sum::<u32>() as usize;
    if long_count == 0 {
        return Ok(match wanted {
            Some(wanted) => wanted.iter().map(|&index| firsts[index as usize]).collect(),
            None => firsts,
        });
    }
    let (mins, widths) = (input.ints(long_count)?, input.ints(long_count)?);
    let mut frames = mins.into_iter().zip(widths);
    let total = wanted.map_or_else(|| lengths.iter().sum::<u32>() as usize, <[u32]>::len);
    let mut values = Vec::with_capacity(total + CHUNK_ROWS_MAX + GROUP);
    let (mut start, mut rest) = (0, wanted.unwrap_or_default());
    for (&length, first) in lengths.iter().zip(firsts) {
        let (min, width) = if length > 1 { frames.next().unwrap_or_default() } else { (0, 0) };
        ensure(width <= 64, "width out of range")?;
        let (packed, delta_count) = (input.0, length as usize - 1);
        input.take(packed_bytes(delta_count, width as u32))?;
        let pick_count = rest.iter().take_while(|&&index| index < start + length).count();
        if wanted.is_none() || pick_count > 0 {
            let (base, mut value) = (values.len(), first);
            values.push(first);
            unpack(&mut values, packed, width as u32, delta_count, move |distance| {
                value = value.wrapping_add(distance.wrapping_add(min));
                value
            });
            if (1..length as usize).contains(&pick_count) {
                for (place, &index) in rest[..pick_count].iter().enumerate() {
                    values[base + place] = values[base + (index - start) as usize];
                }
                values.truncate(base + pick_count);
            }
            rest = &rest[pick_count..];
        }
        start += length;
    }
    Ok(values)
}
