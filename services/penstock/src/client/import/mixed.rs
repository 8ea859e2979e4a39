//! Finds fields that hold numbers in some records and text in others, such as `n/a` or `(3.25)`.
//!
//! Such text is stored as it is, and sums and charts then pass over it, so whoever imports should hear of it.

use std::collections::BTreeMap;

use penstock_event::{Batch, Value};

/// Bounds the memory for a file whose every record has new keys.
const FIELDS_MAX: usize = 10_000;
const SAMPLE_CHARACTERS_MAX: usize = 40;

#[derive(Default)]
struct Seen {
    has_number: bool,
    text: Option<String>,
}

#[derive(Default)]
pub(super) struct FieldTypes(BTreeMap<String, Seen>);

impl FieldTypes {
    pub fn note(&mut self, batch: &Batch) {
        for column in batch.columns().iter().filter(|column| !column.is_empty()) {
            if self.0.len() == FIELDS_MAX && !self.0.contains_key(&column.name) {
                continue;
            }
            let seen = self.0.entry(column.name.clone()).or_default();
            match column.value(0) {
                Value::Float(_) | Value::Signed(_) | Value::Unsigned(_) => seen.has_number = true,
                Value::Text(text) => {
                    seen.text.get_or_insert_with(|| text.chars().take(SAMPLE_CHARACTERS_MAX).collect());
                }
                _ => {}
            }
        }
    }

    /// Each one's name, and its first text.
    pub fn mixed(&self) -> impl Iterator<Item = (&str, &str)> {
        let numeric = self.0.iter().filter(|(_, seen)| seen.has_number);
        numeric.filter_map(|(name, seen)| Some((name.as_str(), seen.text.as_deref()?)))
    }
}
