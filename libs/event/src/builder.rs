//! Fills a batch, from single events or from other batches.

use std::cmp::Reverse;
use std::ops::Range;

use crate::dictionary::Dictionary;
use crate::{Batch, Column, EventError, Series, Slice, Spill, Texts, Value, ValueType, is_same_name};

pub const FIELD_NAME_BYTES_MAX: usize = 1024;
/// With a series and the inline texts, one event stays inside a log record of 256 KB.
pub const EVENT_BYTES_MAX: usize = 160 * 1024;
/// Covers a column's header and a number, or a spilled value's hash.
const FIELD_OVERHEAD_BYTES: usize = 80;
const INLINE_TEXT_BYTES_MAX: usize = 64 * 1024;
/// Covers most devices.
const USUAL_FIELDS: usize = 8;
const NONE: u32 = u32::MAX;

struct Field {
    /// For each value type.
    columns: [u32; ValueType::ALL.len()],
    /// Its place among the staged values, if that place still holds this field.
    staged_at: u32,
}

#[derive(Clone, Copy)]
struct Staged {
    field: u32,
    value_type: ValueType,
    /// For a textual value, an index into the staged texts.
    word: u64,
}

/// Call [`Builder::set`] for each of an event's values, then [`Builder::commit`] or [`Builder::discard`].
#[derive(Default)]
pub struct Builder {
    batch: Batch,
    series: Dictionary,
    field_names: Texts,
    field_numbers: Dictionary,
    fields: Vec<Field>,
    staged: Vec<Staged>,
    staged_texts: Texts,
    staged_bytes: usize,
    /// The last event's values, since the next one usually has the same fields in the same order.
    previous: Vec<Staged>,
    spills: Vec<Spill>,
}

impl Builder {
    /// With room for a usual event, which spares a request of one from growing each list step by step.
    pub fn for_single_events() -> Self {
        let mut builder = Self::default();
        builder.field_names.reserve(USUAL_FIELDS, 16 * USUAL_FIELDS);
        builder.field_numbers.reserve(USUAL_FIELDS);
        builder.fields.reserve(USUAL_FIELDS);
        builder.staged.reserve(USUAL_FIELDS);
        builder.batch.columns.reserve(USUAL_FIELDS);
        builder
    }

    /// The events so far.
    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn finish(self) -> Batch {
        self.batch
    }

    pub fn take_spills(&mut self) -> Vec<Spill> {
        std::mem::take(&mut self.spills)
    }

    /// Makes room for about `count` more events like those so far, which saves growing step by step.
    pub fn reserve(&mut self, count: usize) {
        let batch = &mut self.batch;
        let rows = batch.len().max(1);
        let share = |so_far: usize| so_far * count / rows;
        let series_count = share(batch.series_keys.len());
        self.series.reserve(series_count);
        batch.series_keys.reserve(series_count, share(batch.series_keys.joined().len()));
        batch.arrivals.reserve(series_count);
        batch.series_numbers.reserve(count);
        batch.times.reserve(count);
        batch.columns.iter_mut().for_each(|column| column.reserve(share(column.words().len())));
    }

    /// Gives the event in progress a value. The last one given for a name wins.
    #[inline]
    pub fn set(&mut self, name: &str, value: Value<'_>) {
        if self.staged_bytes > EVENT_BYTES_MAX {
            // The event is refused anyway, so it need not take more memory.
            return;
        }
        let field = match self.previous.get(self.staged.len()) {
            Some(guess) if is_same_name(self.field_names.bytes(guess.field as usize), name.as_bytes()) => {
                guess.field
            }
            _ => self.field(name),
        };
        let (value_type, mut word, text) = value.into_parts();
        if value_type.is_textual() {
            word = self.staged_texts.len() as u64;
            self.staged_texts.push(text);
        }
        let staged_at = &mut self.fields[field as usize].staged_at;
        match self.staged.get_mut(*staged_at as usize) {
            Some(earlier) if earlier.field == field => *earlier = Staged { field, value_type, word },
            _ => {
                *staged_at = self.staged.len() as u32;
                self.staged.push(Staged { field, value_type, word });
                self.staged_bytes += name.len() + FIELD_OVERHEAD_BYTES;
            }
        }
    }

    /// Forgets the event in progress.
    pub fn discard(&mut self) {
        self.staged.clear();
        self.staged_texts.clear();
        self.staged_bytes = 0;
    }

    /// Adds the event in progress, or discards it and says why.
    pub fn commit(&mut self, series: Series<'_>, time: i64) -> Result<(), EventError> {
        if self.staged_bytes > FIELD_NAME_BYTES_MAX {
            self.check_limits().inspect_err(|_| self.discard())?;
        }
        if self.staged_texts.joined().len() > INLINE_TEXT_BYTES_MAX {
            self.spill_largest_texts(series.device(), time);
        }
        let row = self.batch.len() as u32;
        for index in 0..self.staged.len() {
            let Staged { field, value_type, word } = self.staged[index];
            let column = self.column(field, value_type);
            match value_type.is_textual() {
                true => self.batch.columns[column].push(row, 0, self.staged_texts.get(word as usize)),
                false => self.batch.columns[column].push_word(row, word),
            }
        }
        let number = self.series_number(series.key(), 0);
        self.batch.series_numbers.push(number);
        self.batch.times.push(time);
        std::mem::swap(&mut self.staged, &mut self.previous);
        self.discard();
        Ok(())
    }

    /// Where the values of the last event that was committed went, in the order that they were set.
    pub fn last_columns(&self) -> Vec<usize> {
        let column = |staged: &Staged| self.fields[staged.field as usize].columns[staged.value_type as usize];
        self.previous.iter().map(|staged| column(staged) as usize).collect()
    }

    /// Adds an event for each of `series` and `times`. Each of `columns`, which [`Builder::last_columns`] gave, comes
    /// with the bits of a number for each event.
    #[inline]
    pub fn push_numbers<'a>(
        &mut self,
        series: impl Iterator<Item = Series<'a>>,
        times: &[i64],
        columns: impl Iterator<Item = (usize, &'a [u64])>,
    ) {
        let row = self.batch.len() as u32;
        columns.for_each(|(column, words)| self.batch.columns[column].push_words(row, words));
        for series in series {
            let number = self.series_number(series.key(), 0);
            self.batch.series_numbers.push(number);
        }
        self.batch.times.extend_from_slice(times);
    }

    pub fn append(&mut self, source: &Batch) {
        self.append_range(source, 0..source.len());
    }

    pub fn append_range(&mut self, source: &Batch, rows: Range<usize>) {
        let span = source.series_span(&rows);
        let mut numbers = vec![NONE; span.len()];
        self.batch.series_numbers.reserve(rows.len());
        for &theirs in &source.series_numbers[rows.clone()] {
            let (theirs, number) = (theirs as usize, &mut numbers[theirs as usize - span.start]);
            if *number == NONE {
                *number = self.series_number(source.series_keys.get(theirs), source.arrivals[theirs]);
            }
            self.batch.series_numbers.push(*number);
        }
        self.append_values(source, rows);
    }

    /// Lists the slice's series anew, with no search. If the builder had any of them, its batch is good only for
    /// [`Batch::filtered`] and [`Batch::with_series_joined`]. No other way of adding rows may follow.
    pub fn append_apart(&mut self, Slice { batch: source, rows, series }: Slice) {
        let batch = &mut self.batch;
        let shift = (batch.series_keys.len() as u32).wrapping_sub(series.start as u32);
        batch.series_keys.extend(&source.series_keys, series.clone());
        batch.arrivals.extend_from_slice(&source.arrivals[series]);
        batch
            .series_numbers
            .extend(source.series_numbers[rows.clone()].iter().map(|number| number.wrapping_add(shift)));
        self.append_values(source, rows);
    }

    fn append_values(&mut self, source: &Batch, rows: Range<usize>) {
        let shift = (self.batch.len() as u32).wrapping_sub(rows.start as u32);
        self.batch.times.extend_from_slice(&source.times[rows.clone()]);
        for theirs in &source.columns {
            let indexes = theirs.indexes_in(&rows);
            if !indexes.is_empty() {
                let field = self.field(&theirs.name);
                let column = self.column(field, theirs.value_type);
                self.batch.columns[column].extend(theirs, indexes, shift);
            }
        }
    }

    #[inline]
    fn series_number(&mut self, key: &str, arrival: i64) -> u32 {
        let number = self.series.intern(&mut self.batch.series_keys, key);
        match self.batch.arrivals.get_mut(number as usize) {
            Some(last) => *last = arrival.max(*last),
            None => self.batch.arrivals.push(arrival),
        }
        number
    }

    fn field(&mut self, name: &str) -> u32 {
        let number = self.field_numbers.intern(&mut self.field_names, name);
        if number as usize == self.fields.len() {
            self.fields.push(Field { columns: [NONE; ValueType::ALL.len()], staged_at: NONE });
        }
        number
    }

    #[inline(always)]
    fn column(&mut self, field: u32, value_type: ValueType) -> usize {
        match self.fields[field as usize].columns[value_type as usize] {
            NONE => self.add_column(field, value_type),
            column => column as usize,
        }
    }

    #[inline(never)]
    fn add_column(&mut self, field: u32, value_type: ValueType) -> usize {
        let column = self.batch.columns.len();
        self.fields[field as usize].columns[value_type as usize] = column as u32;
        self.batch.columns.push(Column::new(self.field_names.get(field as usize), value_type));
        column
    }

    fn check_limits(&self) -> Result<(), EventError> {
        let name_lengths = self.staged.iter().map(|staged| self.field_names.get(staged.field as usize).len());
        match name_lengths.max() {
            Some(longest) if longest > FIELD_NAME_BYTES_MAX => Err(EventError::LongFieldName(longest)),
            _ if self.staged_bytes > EVENT_BYTES_MAX => Err(EventError::TooManyFields(self.staged.len())),
            _ => Ok(()),
        }
    }

    /// The choice rests on the event alone, so that a resent event spills the same values and compares equal.
    #[cold]
    fn spill_largest_texts(&mut self, device: &str, time: i64) {
        let mut textual: Vec<&mut Staged> =
            self.staged.iter_mut().filter(|staged| staged.value_type.is_textual()).collect();
        let length = |staged: &Staged| self.staged_texts.get(staged.word as usize).len();
        textual.sort_by_key(|staged| (Reverse(length(staged)), self.field_names.get(staged.field as usize)));
        let mut inline_bytes: usize = textual.iter().map(|staged| length(staged)).sum();
        for staged in textual {
            if inline_bytes <= INLINE_TEXT_BYTES_MAX {
                break;
            }
            let text = self.staged_texts.get(staged.word as usize);
            inline_bytes -= text.len();
            let (spill, value_type, hash) = Spill::new(device, time, staged.value_type, text);
            self.spills.push(spill);
            *staged = Staged { field: staged.field, value_type, word: self.staged_texts.len() as u64 };
            self.staged_texts.push(&hash);
        }
    }
}
