//! The `where` language, shared by reads, streams and rules. `docs/reading.md` has the grammar.
//!
//! ```
//! use penstock_condition::Condition;
//! use penstock_event::{Builder, SeriesKey, Value};
//!
//! let (mut builder, mut key) = (Builder::default(), SeriesKey::default());
//! for temp in [Value::Signed(19), Value::Float(30.5)] {
//!     builder.set("temp", temp);
//!     builder.commit(key.build("pump-1", "env", &mut [("site", "north")])?, 1_000)?;
//! }
//! let condition = Condition::parse(r#"temp > 30 and site = "north""#)?;
//! assert_eq!(condition.matches(&builder.finish()), [false, true]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Texts are only compared for equality, so one that is in object storage is judged exactly by its hash.

mod evaluate;
mod number;
mod parse;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::str::FromStr;

use penstock_event::Batch;

pub use number::Number;
pub use parse::ParseError;

use crate::evaluate::Truth;
use crate::tree::{Expression, Name};

/// Displays as it was written.
#[derive(Clone, Debug)]
pub struct Condition {
    text: String,
    root: Expression,
    /// Each once.
    names: Vec<Name>,
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let (root, mut names) = (parse::parse(text)?, Vec::new());
        root.collect_names(&mut names);
        Ok(Self { text: text.to_owned(), root, names })
    }

    /// The columns that it needs. A plain name is among them, though it may turn out to be a tag.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.names.iter().filter_map(Name::field)
    }

    /// For each row. As in SQL, a comparison with a value that the row lacks holds neither with `not` nor without.
    pub fn matches(&self, batch: &Batch) -> Vec<bool> {
        self.root.evaluate(batch).into_iter().map(|truth| truth == Truth::True).collect()
    }

    /// For each row, whether it has any of the fields that the condition names, or needs none because its series
    /// answers every name. The other rows say nothing about the condition, either way.
    pub fn concerns(&self, batch: &Batch) -> Vec<bool> {
        let needs_no_field = |series| self.names.iter().all(|name| name.in_series(series).is_some());
        let mut concerned = evaluate::spread(batch, needs_no_field);
        for column in batch.columns().iter().filter(|column| self.fields().any(|name| name == column.name)) {
            (0..column.len()).for_each(|index| concerned[column.row(index) as usize] = true);
        }
        concerned
    }
}

impl FromStr for Condition {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse(text)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
