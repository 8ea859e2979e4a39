//! The groups of one question.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use penstock_event::{Batch, Fields, Series};

use crate::summary::{Needs, Summary};
use crate::{Answer, Function};

/// About 60 MB in memory, and half of that as JSON.
const GROUPS_MAX: usize = 250_000;
/// Percentiles, and texts for `first` and `last`, can outgrow any count of groups.
const MEMORY_BYTES_MAX: usize = 160 << 20;
/// Percentiles are exact up to this many numbers in all, which take 16 MB.
const EXACT_NUMBERS_MAX: u64 = 2_000_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Device,
    Kind,
    Tag(String),
}

#[derive(Clone, Debug)]
pub struct Question {
    pub functions: Vec<Function>,
    pub fields: Fields,
    /// In nanoseconds, above zero. Intervals start at its multiples since 1970.
    pub every: Option<i64>,
    pub by: Vec<Label>,
}

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error(
        "the answer has over {GROUPS_MAX} rows; use a longer every, or narrow it with from, to, device or fields"
    )]
    Groups,
    #[error(
        "the answer needs over {} MiB to work out; ask for fewer rows, or leave out percentiles, first and last",
        MEMORY_BYTES_MAX >> 20
    )]
    Memory,
}

type Labels = Arc<[Option<Box<str>>]>;

/// Sorts in the order of the answer.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Group {
    time: Option<i64>,
    labels: Labels,
    /// `None` where events are counted.
    field: Option<Arc<str>>,
}

pub struct Table {
    question: Arc<Question>,
    groups: HashMap<Group, Summary>,
    /// These two count only what was merged in.
    number_count: u64,
    memory_bytes: usize,
}

pub struct Row(Group, Summary);

impl Label {
    fn of(&self, series: Series<'_>) -> Option<Box<str>> {
        match self {
            Self::Device => Some(series.device().into()),
            Self::Kind => Some(series.kind().into()),
            Self::Tag(wanted) => series.tags().find(|(key, _)| key == wanted).map(|(_, value)| value.into()),
        }
    }
}

impl Question {
    pub fn counts_events(&self) -> bool {
        self.functions == [Function::Count] && self.fields == Fields::All
    }

    /// Cuts a series' rows at the ends of intervals. Gives where each part ends, with the start of its interval.
    fn intervals(&self, times: &[i64], mut rows: Range<usize>) -> impl Iterator<Item = (usize, Option<i64>)> {
        std::iter::from_fn(move || {
            let rest = &times[rows.clone()];
            let first = *rest.first()?;
            let Some(every) = self.every else {
                rows.start = rows.end;
                return Some((rows.end, None));
            };
            let into = first.rem_euclid(every);
            let last = first.saturating_add(every - 1 - into);
            rows.start += count_until(rest, last);
            Some((rows.start, Some(first.saturating_sub(into))))
        })
    }
}

/// How many of the sorted `times` are at most `last`, which the first is. Devices report evenly, so a guess is
/// usually right, where each probe of a search may miss the cache.
fn count_until(times: &[i64], last: i64) -> usize {
    let (first, end) = (times[0], times[times.len() - 1]);
    if end <= last {
        return times.len();
    }
    let share = last.abs_diff(first) as f64 / end.abs_diff(first) as f64;
    let guess = ((share * (times.len() - 1) as f64) as usize).min(times.len() - 2);
    match times[guess] <= last && last < times[guess + 1] {
        true => guess + 1,
        false => times.partition_point(|&time| time <= last),
    }
}

impl Table {
    pub fn new(question: Arc<Question>) -> Self {
        Self { question, groups: HashMap::default(), number_count: 0, memory_bytes: 0 }
    }

    /// `stretches` follow each other, and each holds distinct events of one series in time order.
    pub fn add(&mut self, batch: &Batch, stretches: impl Iterator<Item = Range<usize>>) {
        let question = &*self.question;
        // Rows of one series and interval, with the interval's start and a place in `labels`.
        let (mut spans, mut labels) =
            (Vec::<(Range<usize>, Option<i64>, usize)>::new(), Vec::<Labels>::new());
        for rows in stretches {
            let mut start = rows.start;
            if labels.is_empty() || !question.by.is_empty() {
                labels.push(question.by.iter().map(|label| label.of(batch.series_of(start))).collect());
            }
            for (end, time) in question.intervals(batch.times(), rows) {
                spans.push((start..end, time, labels.len() - 1));
                start = end;
            }
        }
        let Some(((first, ..), (last, ..))) = spans.first().zip(spans.last()) else { return };
        // One key for every lookup, since making one for each span would cost more than adding its values.
        let mut group = Group { time: None, labels: labels[0].clone(), field: None };
        let mut update = |group: &mut Group, time, place: usize, change: &dyn Fn(&mut Summary)| {
            group.time = time;
            if !Arc::ptr_eq(&group.labels, &labels[place]) {
                group.labels = labels[place].clone();
            }
            match self.groups.get_mut(group) {
                Some(summary) => change(summary),
                None => change(self.groups.entry(group.clone()).or_default()),
            }
        };
        if question.counts_events() {
            for (rows, time, label) in &spans {
                update(&mut group, *time, *label, &|summary| summary.count += rows.len() as u64);
            }
            return;
        }
        let needs = Needs::of(&question.functions);
        for column in batch.columns().iter().filter(|column| question.fields.includes(&column.name)) {
            let (mut left, mut place) = (column.indexes_in(&(first.start..last.end)), 0);
            group.field = Some(column.name.as_str().into());
            while !left.is_empty() {
                // A search, so that a sparse column costs only its own values.
                let row = column.row(left.start) as usize;
                if spans[place].0.end <= row {
                    place += spans[place..].partition_point(|(rows, ..)| rows.end <= row);
                }
                let (rows, time, label) = &spans[place];
                let indexes = column.indexes_in(rows);
                (left.start, place) = (indexes.end, place + 1);
                update(&mut group, *time, *label, &|summary| {
                    summary.add(batch, column, indexes.clone(), needs)
                });
            }
        }
    }

    /// `part` was filled by [`Table::add`] alone.
    pub fn merge(&mut self, part: Self) -> Result<(), TooLarge> {
        let was_exact = self.number_count <= EXACT_NUMBERS_MAX;
        for (group, other) in part.groups {
            self.number_count += other.number_count();
            let key_bytes = group.memory_bytes();
            let summary = self.groups.entry(group).or_insert_with(|| {
                self.memory_bytes += key_bytes;
                Summary::default()
            });
            self.memory_bytes -= summary.heap_bytes();
            summary.merge(other);
            if !was_exact {
                summary.percentiles.shrink();
            }
            self.memory_bytes += summary.heap_bytes();
        }
        if was_exact && self.number_count > EXACT_NUMBERS_MAX {
            for summary in self.groups.values_mut() {
                self.memory_bytes -= summary.heap_bytes();
                summary.percentiles.shrink();
                self.memory_bytes += summary.heap_bytes();
            }
        }
        match (self.groups.len() > GROUPS_MAX, self.memory_bytes > MEMORY_BYTES_MAX) {
            (true, _) => Err(TooLarge::Groups),
            (_, true) => Err(TooLarge::Memory),
            _ => Ok(()),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// By time, labels and field. Leaves out the groups for which no function has an answer.
    pub fn into_rows(self) -> Vec<Row> {
        let takes_any_type =
            |function: &Function| matches!(function, Function::Count | Function::First | Function::Last);
        let takes_any_type = self.question.functions.iter().any(takes_any_type);
        let answered =
            self.groups.into_iter().filter(|(_, summary)| takes_any_type || summary.number_count() > 0);
        let mut rows: Vec<Row> = answered.map(|(group, summary)| Row(group, summary)).collect();
        rows.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        rows.iter_mut().for_each(|Row(_, summary)| summary.percentiles.sort());
        rows
    }
}

impl Group {
    fn memory_bytes(&self) -> usize {
        let texts = self.labels.iter().flatten().map(|label| 16 + label.len());
        size_of::<(Self, Summary)>() + texts.sum::<usize>() + self.field.as_deref().map_or(0, str::len)
    }
}

impl Row {
    pub fn time(&self) -> Option<i64> {
        self.0.time
    }

    /// In the order of [`Question::by`]; `None` for a tag that the group's series lack.
    pub fn labels(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.labels.iter().map(Option::as_deref)
    }

    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }

    pub fn answer(&self, function: Function) -> Answer<'_> {
        self.1.answer(function)
    }
}

#[cfg(test)]
mod tests {
    use penstock_condition::Number;
    use penstock_event::{Builder, SeriesKey, Value};

    use super::*;

    fn readings(count: i64) -> Batch {
        let (mut builder, mut key) = (Builder::default(), SeriesKey::default());
        let series = key.build("pump", "env", &mut []).unwrap();
        for time in 0..count {
            builder.set("level", Value::Float(if time == 0 { 3.4e38 } else { time as f64 }));
            builder.commit(series, time).unwrap();
        }
        builder.finish()
    }

    fn table(batch: &Batch, every: Option<i64>, copies: usize) -> Result<Table, TooLarge> {
        let functions = vec![Function::Quantile(0.5)];
        let question = Arc::new(Question { functions, fields: Fields::All, every, by: Vec::new() });
        let mut total = Table::new(question.clone());
        for _ in 0..copies {
            let mut part = Table::new(question.clone());
            part.add(batch, std::iter::once(0..batch.len()));
            total.merge(part)?;
        }
        Ok(total)
    }

    #[test]
    fn percentiles_turn_into_small_sketches_that_a_wild_reading_does_not_spoil() {
        let batch = readings(100_000);
        let median = |table: Table| match table.into_rows()[0].answer(Function::Quantile(0.5)) {
            Answer::Number(Number::Float(median)) => median,
            _ => panic!("no median"),
        };
        assert_eq!(median(table(&batch, None, 1).unwrap()), 50_000.5);
        let sketched = table(&batch, None, 22).unwrap();
        assert!(sketched.memory_bytes() < 100_000);
        assert!((median(sketched) / 50_000.5 - 1.0).abs() <= 0.0101);
    }

    #[test]
    fn an_interval_ends_at_its_last_time_however_the_times_are_spread() {
        for times in
            [[0, 10, 20, 30, 40], [0, 1, 2, 3, 40], [0, 20, 20, 20, 40], [i64::MIN, 0, 0, 39, i64::MAX]]
        {
            for last in 0..50 {
                assert_eq!(count_until(&times, last), times.iter().filter(|&&time| time <= last).count());
            }
        }
    }

    #[test]
    fn too_many_groups_are_refused() {
        assert!(matches!(table(&readings(GROUPS_MAX as i64 + 1), Some(1), 1), Err(TooLarge::Groups)));
    }
}
