//! Judges a batch, a column at a time.

use penstock_event::{Batch, Series, Value};

use crate::Number;
use crate::tree::{Expression, Literal, Name, Test};

/// In this order, `and` is the least of its parts and `or` the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Truth {
    False,
    Unknown,
    True,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// Asks once for each series, and gives the answer for each row.
pub(crate) fn spread<'a, T: Copy>(batch: &'a Batch, answer: impl Fn(Series<'a>) -> T) -> Vec<T> {
    let answers: Vec<T> = batch.all_series().map(answer).collect();
    batch.series_numbers().iter().map(|&number| answers[number as usize]).collect()
}

impl Expression {
    pub(crate) fn evaluate(&self, batch: &Batch) -> Vec<Truth> {
        match self {
            Self::Any(parts) => combine(parts, batch, Truth::max),
            Self::All(parts) => combine(parts, batch, Truth::min),
            Self::Not(inner) => {
                let opposite = |truth| [Truth::True, Truth::Unknown, Truth::False][truth as usize];
                inner.evaluate(batch).into_iter().map(opposite).collect()
            }
            Self::Test(name, test) => test.evaluate(name, batch),
        }
    }
}

fn combine(parts: &[Expression], batch: &Batch, join: impl Fn(Truth, Truth) -> Truth) -> Vec<Truth> {
    let join_rows = |mut all: Vec<Truth>, part: Vec<Truth>| {
        all.iter_mut().zip(part).for_each(|(truth, other)| *truth = join(*truth, other));
        all
    };
    parts.iter().map(|part| part.evaluate(batch)).reduce(join_rows).unwrap_or_default()
}

impl Test {
    fn evaluate(&self, name: &Name, batch: &Batch) -> Vec<Truth> {
        let absent = if matches!(self, Self::Exists) { Truth::False } else { Truth::Unknown };
        let mut truths =
            spread(batch, |series| name.in_series(series).map_or(absent, |text| self.of_label(text)));
        for column in batch.columns().iter().filter(|column| name.field() == Some(&column.name)) {
            for index in 0..column.len() {
                truths[column.row(index) as usize] = self.of_value(column.value(index));
            }
        }
        truths
    }

    /// Devices, kinds and tags are always text, yet `floor = 2` means what it seems to.
    fn of_label(&self, text: &str) -> Truth {
        match self {
            Self::Exists => Truth::True,
            Self::IsOneOf(literals) => Truth::from(literals.iter().any(|literal| match literal {
                Literal::Number(number) => Number::parse(text) == Some(*number),
                Literal::Bool(flag) => text.parse() == Ok(*flag),
                Literal::Text { text: wanted, .. } => wanted == text,
            })),
            _ => self.of_number(Number::parse(text)),
        }
    }

    #[inline]
    fn of_value(&self, value: Value<'_>) -> Truth {
        match self {
            Self::Exists => Truth::True,
            Self::IsOneOf(literals) => Truth::from(literals.iter().any(|literal| match (literal, value) {
                (Literal::Number(number), _) => Number::of(value) == Some(*number),
                (Literal::Bool(wanted), Value::Bool(flag)) => *wanted == flag,
                (Literal::Text { text: wanted, .. }, Value::Text(text)) => wanted == text,
                (Literal::Text { hash: wanted, .. }, Value::SpilledText(hash)) => wanted == hash,
                _ => false,
            })),
            _ => self.of_number(Number::of(value)),
        }
    }

    #[inline]
    fn of_number(&self, number: Option<Number>) -> Truth {
        match (self, number) {
            (Self::Below(limit), Some(number)) => (number < *limit).into(),
            (Self::Above(limit), Some(number)) => (number > *limit).into(),
            _ => Truth::Unknown,
        }
    }
}
