//! Bytes to a batch, or to the part of it that a reader wants.

use std::cell::LazyCell;

use penstock_event::{Batch, Column, Fields, Filter, Series, Texts, TimeRange, ValueType};

use crate::DecodeError;
use crate::chunks::{CHUNK_ROWS_MAX, chunk_of_row, get_chunks, sparse_lengths};
use crate::numbers::{get_floats, get_times};
use crate::texts::get_texts;
use crate::wire::{COUNT_MAX, Input, Result, ensure};

/// Which series each stretch of rows belongs to.
struct Layout {
    lengths: Vec<u32>,
    series: Vec<u32>,
    row_count: usize,
}

pub(crate) fn batch(payload: &[u8], filter: &Filter, fields: &Fields) -> Result<Batch> {
    let input = &mut Input(payload);
    let series_count = input.count(COUNT_MAX)?;
    let mut series_keys = get_texts(input, series_count)?;
    let mut arrivals: Vec<i64> = input.ints(series_count)?.into_iter().map(|bits| bits as i64).collect();
    let layout = Layout::get(input, series_count)?;

    let (mut wanted, mut series_numbers) = layout.matching_rows(&series_keys, filter);
    let mut times = get_times(input, &layout.lengths, wanted.as_deref())?;
    if filter.time != TimeRange::ALL && !times.iter().all(|&time| filter.time.contains(time)) {
        let places: Vec<usize> =
            (0..times.len()).filter(|&place| filter.time.contains(times[place])).collect();
        let row = |place: usize| wanted.as_ref().map_or(place as u32, |rows| rows[place]);
        wanted = Some(places.iter().map(|&place| row(place)).collect());
        series_numbers = places.iter().map(|&place| series_numbers[place]).collect();
        times = places.iter().map(|&place| times[place]).collect();
    }
    if times.is_empty() {
        return Ok(Batch::default());
    }
    if wanted.is_some() {
        (series_keys, arrivals) = drop_unused_series(&series_keys, &arrivals, &mut series_numbers);
    }
    let columns = get_columns(input, &layout, wanted.as_deref(), fields)?;
    Ok(Batch::from_parts(series_keys, arrivals, series_numbers, times, columns))
}

impl Layout {
    fn get(input: &mut Input, series_count: usize) -> Result<Self> {
        let chunk_count = input.count(COUNT_MAX)?;
        let lengths = input.ints(chunk_count)?;
        ensure(
            lengths.iter().all(|length| (1..=CHUNK_ROWS_MAX as u64).contains(length)),
            "chunk out of range",
        )?;
        let row_count = lengths.iter().sum::<u64>() as usize;
        ensure(row_count <= COUNT_MAX, "too many rows")?;
        let series = get_steps(input, chunk_count, series_count)?;
        Ok(Self { lengths: lengths.into_iter().map(|length| length as u32).collect(), series, row_count })
    }

    /// The rows of the series that `filter` takes, unless that is all of them, and the series of each.
    fn matching_rows(&self, series_keys: &Texts, filter: &Filter) -> (Option<Vec<u32>>, Vec<u32>) {
        if self.row_count == self.series.len() && filter.takes_every_series() {
            return (None, self.series.clone());
        }
        let mut rows = (!filter.takes_every_series()).then(Vec::new);
        let mut series_numbers = Vec::with_capacity(if rows.is_none() { self.row_count } else { 0 });
        let mut start = 0;
        for (&length, &number) in self.lengths.iter().zip(&self.series) {
            if rows.is_none() || filter.matches(Series::from_key(series_keys.get(number as usize))) {
                rows.iter_mut().for_each(|rows| rows.extend(start..start + length));
                series_numbers.resize(series_numbers.len() + length as usize, number);
            }
            start += length;
        }
        (rows, series_numbers)
    }
}

fn get_steps(input: &mut Input, count: usize, limit: usize) -> Result<Vec<u32>> {
    let values = if count == 0 { Vec::new() } else { get_chunks(input, &[count as u32], None)? };
    ensure(values.iter().all(|&value| value < limit as u64), "index out of range")?;
    Ok(values.into_iter().map(|value| value as u32).collect())
}

fn drop_unused_series(keys: &Texts, arrivals: &[i64], series_numbers: &mut [u32]) -> (Texts, Vec<i64>) {
    let (mut used_keys, mut used_arrivals) = (Texts::default(), Vec::new());
    let mut renumbered = vec![None; keys.len()];
    for number in series_numbers {
        let old = *number as usize;
        *number = *renumbered[old].get_or_insert_with(|| {
            used_keys.push(keys.get(old));
            used_arrivals.push(arrivals[old]);
            used_arrivals.len() as u32 - 1
        });
    }
    (used_keys, used_arrivals)
}

fn get_columns(
    input: &mut Input,
    layout: &Layout,
    wanted: Option<&[u32]>,
    fields: &Fields,
) -> Result<Vec<Column>> {
    let chunk_of_row = LazyCell::new(|| chunk_of_row(&layout.lengths));
    let mut columns = Vec::new();
    for _ in 0..input.count(COUNT_MAX)? {
        let name =
            str::from_utf8(input.bytes()?).map_err(|_| DecodeError::Corrupt("unreadable field name"))?;
        let value_type =
            *ValueType::ALL.get(usize::from(input.byte()?)).ok_or(DecodeError::Corrupt("unknown type"))?;
        let body = &mut Input(input.bytes()?);
        if !fields.includes(name) {
            continue;
        }
        let count = body.count(layout.row_count)?;
        let (rows, (words, texts)) = if count == layout.row_count {
            (Vec::new(), get_values(body, value_type, count, &layout.lengths, wanted)?)
        } else {
            let rows = get_steps(body, count, layout.row_count)?;
            ensure(rows.is_sorted_by(|left, right| left < right), "rows out of order")?;
            let lengths = sparse_lengths(rows.iter().copied(), &chunk_of_row);
            let (indexes, rows) = match wanted {
                None => (None, rows),
                Some(wanted) => {
                    let place = |(index, row)| Some((index, wanted.binary_search(row).ok()? as u32));
                    let (indexes, places): (Vec<u32>, _) = (0u32..).zip(&rows).filter_map(place).unzip();
                    (Some(indexes), places)
                }
            };
            (rows, get_values(body, value_type, count, &lengths, indexes.as_deref())?)
        };
        let column = Column::from_parts(name, value_type, rows, words, texts);
        if !column.is_empty() {
            columns.push(column);
        }
    }
    Ok(columns)
}

fn get_values(
    body: &mut Input,
    value_type: ValueType,
    count: usize,
    lengths: &[u32],
    wanted: Option<&[u32]>,
) -> Result<(Vec<u64>, Texts)> {
    if value_type == ValueType::Float {
        return Ok((get_floats(body, lengths, wanted)?, Texts::default()));
    }
    if !value_type.is_textual() {
        return Ok((get_chunks(body, lengths, wanted)?, Texts::default()));
    }
    let all = get_texts(body, count)?;
    let Some(wanted) = wanted else { return Ok((Vec::new(), all)) };
    let mut picked = Texts::default();
    wanted.iter().for_each(|&index| picked.push(all.get(index as usize)));
    Ok((Vec::new(), picked))
}
