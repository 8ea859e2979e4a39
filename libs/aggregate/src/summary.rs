//! What is known of one group's values.

use std::ops::Range;

use penstock_condition::Number;
use penstock_event::{Batch, Column, Series, Texts, ValueType};

use crate::percentiles::Percentiles;
use crate::{Answer, Function};

/// Independent sums and extremes, which the compiler turns into vector instructions.
const LANES: usize = 8;

#[derive(Default)]
pub(crate) struct Summary {
    pub count: u64,
    /// Of those that are numbers.
    number_count: u64,
    /// Integers are summed apart, and exactly.
    whole_sum: i128,
    float_sum: Option<f64>,
    extremes: Option<(Number, Number)>,
    first: Option<Box<Reading>>,
    last: Option<Box<Reading>>,
    pub percentiles: Percentiles,
}

struct Reading {
    time: i64,
    series: String,
    /// Orders the events that tie in series and time, which always come in one batch.
    row: usize,
    /// Of this value alone.
    column: Column,
}

/// What the functions of a question need, so that no other work is done.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    sum: bool,
    extremes: bool,
    first: bool,
    last: bool,
    percentiles: bool,
}

impl Needs {
    pub fn of(functions: &[Function]) -> Self {
        let has = |function| functions.contains(&function);
        Self {
            sum: has(Function::Sum) || has(Function::Mean),
            extremes: has(Function::Min) || has(Function::Max),
            first: has(Function::First),
            last: has(Function::Last),
            percentiles: functions.iter().any(|function| matches!(function, Function::Quantile(_))),
        }
    }
}

impl Reading {
    fn place_of<'a>(batch: &'a Batch, column: &Column, index: usize) -> (i64, &'a str, usize) {
        let row = column.row(index) as usize;
        (batch.times()[row], batch.series_of(row).key(), row)
    }

    fn of(batch: &Batch, column: &Column, index: usize) -> Box<Self> {
        let (time, series, row) = Self::place_of(batch, column, index);
        let (mut words, mut texts) = (Vec::new(), Texts::default());
        match column.value_type.is_textual() {
            true => texts.push(column.texts().get(index)),
            false => words = vec![column.words()[index]],
        }
        let column = Column::from_parts("", column.value_type, Vec::new(), words, texts);
        Box::new(Self { time, series: series.to_owned(), row, column })
    }

    fn place(&self) -> (i64, &str, usize) {
        (self.time, &self.series, self.row)
    }

    fn answer(&self) -> Answer<'_> {
        let device = Series::from_key(&self.series).device();
        Answer::Reading { value: self.column.value(0), device, time: self.time }
    }
}

impl Summary {
    /// `indexes` is not empty, and its values are of one series, in time order.
    pub fn add(&mut self, batch: &Batch, column: &Column, indexes: Range<usize>, needs: Needs) {
        self.count += indexes.len() as u64;
        let place = |index| Reading::place_of(batch, column, index);
        if needs.first && self.first.as_ref().is_none_or(|first| place(indexes.start) < first.place()) {
            self.first = Some(Reading::of(batch, column, indexes.start));
        }
        if needs.last && self.last.as_ref().is_none_or(|last| place(indexes.end - 1) > last.place()) {
            self.last = Some(Reading::of(batch, column, indexes.end - 1));
        }
        match column.value_type {
            ValueType::Float => self.add_floats(&column.words()[indexes], needs),
            ValueType::Signed => self.add_integers(&column.words()[indexes], |word| word as i64, needs),
            ValueType::Unsigned => self.add_integers(&column.words()[indexes], |word| word, needs),
            _ => {}
        }
    }

    fn add_floats(&mut self, words: &[u64], needs: Needs) {
        self.number_count += words.len() as u64;
        if needs.sum {
            *self.float_sum.get_or_insert(0.0) += reduce(words, 0.0, |sum, number| sum + number);
        }
        if needs.extremes {
            let (min, max) = (reduce(words, f64::MAX, f64::min), reduce(words, f64::MIN, f64::max));
            self.widen((Number::Float(min), Number::Float(max)));
        }
        if needs.percentiles {
            self.percentiles.extend(words.iter().copied().map(f64::from_bits));
        }
    }

    fn add_integers<T: Ord + Into<i128>>(&mut self, words: &[u64], read: impl Fn(u64) -> T, needs: Needs) {
        self.number_count += words.len() as u64;
        let numbers = || words.iter().map(|&word| read(word));
        if needs.sum {
            self.whole_sum += numbers().map(T::into).sum::<i128>();
        }
        if needs.extremes
            && let Some((min, max)) = numbers().min().zip(numbers().max())
        {
            self.widen((Number::Whole(min.into()), Number::Whole(max.into())));
        }
        if needs.percentiles {
            self.percentiles.extend(numbers().map(|number| number.into() as f64));
        }
    }

    fn widen(&mut self, (min, max): (Number, Number)) {
        let (least, greatest) = self.extremes.unwrap_or((min, max));
        self.extremes = Some((least.min(min), greatest.max(max)));
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.number_count += other.number_count;
        self.whole_sum += other.whole_sum;
        self.float_sum = self.float_sum.into_iter().chain(other.float_sum).reduce(|left, right| left + right);
        other.extremes.into_iter().for_each(|extremes| self.widen(extremes));
        let by_place = |left: &Reading, right: &Reading| left.place().cmp(&right.place());
        self.first =
            self.first.take().into_iter().chain(other.first).min_by(|left, right| by_place(left, right));
        self.last =
            self.last.take().into_iter().chain(other.last).max_by(|left, right| by_place(left, right));
        self.percentiles.merge(other.percentiles);
    }

    pub fn number_count(&self) -> u64 {
        self.number_count
    }

    /// Beside its own size.
    pub fn heap_bytes(&self) -> usize {
        let readings = self.first.iter().chain(&self.last);
        let texts = |reading: &Reading| reading.series.len() + reading.column.texts().joined().len();
        self.percentiles.memory_bytes()
            + readings.map(|reading| size_of::<Reading>() + texts(reading)).sum::<usize>()
    }

    pub fn answer(&self, function: Function) -> Answer<'_> {
        let float = |number: f64| number.is_finite().then_some(Number::Float(number));
        let total = self.whole_sum as f64 + self.float_sum.unwrap_or_default();
        let number = match function {
            Function::First => return self.first.as_ref().map_or(Answer::None, |first| first.answer()),
            Function::Last => return self.last.as_ref().map_or(Answer::None, |last| last.answer()),
            Function::Count => Some(Number::Whole(self.count.into())),
            _ if self.number_count == 0 => None,
            Function::Min => self.extremes.map(|(min, _)| min),
            Function::Max => self.extremes.map(|(_, max)| max),
            Function::Sum if self.float_sum.is_none() => Some(Number::Whole(self.whole_sum)),
            Function::Sum => float(total),
            Function::Mean => float(total / self.number_count as f64),
            Function::Quantile(quantile) => self.percentiles.at(quantile).and_then(float),
        };
        number.map_or(Answer::None, Answer::Number)
    }
}

/// `join` must not care about order, and `start` must leave any number as it is.
#[inline]
fn reduce(words: &[u64], start: f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let (chunks, rest) = words.as_chunks::<LANES>();
    let mut lanes = [start; LANES];
    for chunk in chunks {
        lanes = std::array::from_fn(|lane| join(lanes[lane], f64::from_bits(chunk[lane])));
    }
    lanes.into_iter().chain(rest.iter().copied().map(f64::from_bits)).fold(start, join)
}
