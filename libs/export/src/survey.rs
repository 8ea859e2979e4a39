//! The tags and fields that a table needs columns for.

use std::collections::{BTreeMap, BTreeSet};

use penstock_event::{Batch, Column, ValueType};

use crate::{ExportError, Result};

/// Every row costs every column, and Parquet keeps a note of each column of each row group until the end.
const COLUMNS_MAX: usize = 2000;
/// A float holds every integer up to this size.
const EXACT_IN_FLOAT_MAX: u64 = 1 << 53;

#[derive(Debug, Default)]
pub struct Survey {
    pub(crate) tags: BTreeSet<String>,
    pub(crate) fields: BTreeMap<String, Traits>,
}

/// What a field's values have been, as bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Traits(u8);

impl Traits {
    pub const FLOAT: Self = Self(1);
    pub const SIGNED: Self = Self(2);
    /// An integer that a signed one cannot hold.
    pub const HUGE: Self = Self(4);
    /// An integer that a float may not hold.
    pub const LONG: Self = Self(8);
    pub const BOOL: Self = Self(16);
    pub const TEXT: Self = Self(32);
    pub const ARRAY: Self = Self(64);
    pub const UNSIGNED: Self = Self(128);

    pub fn of(column: &Column) -> Self {
        let words = column.words().iter();
        let if_any = |holds: bool, other: Self| if holds { other } else { Self::default() };
        match column.value_type {
            ValueType::Float => Self::FLOAT,
            ValueType::Signed => {
                let largest = words.map(|&word| (word as i64).unsigned_abs()).max().unwrap_or_default();
                Self::SIGNED.with(if_any(largest > EXACT_IN_FLOAT_MAX, Self::LONG))
            }
            ValueType::Unsigned => {
                let largest = words.copied().max().unwrap_or_default();
                let long = if_any(largest > EXACT_IN_FLOAT_MAX, Self::LONG);
                Self::UNSIGNED.with(long).with(if_any(largest > i64::MAX as u64, Self::HUGE))
            }
            ValueType::Bool => Self::BOOL,
            ValueType::Text | ValueType::SpilledText => Self::TEXT,
            ValueType::Array | ValueType::SpilledArray => Self::ARRAY,
        }
    }

    fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.with(other) == self
    }
}

impl Survey {
    pub fn of(batch: &Batch) -> Self {
        let (mut tags, mut last_keys) = (BTreeSet::new(), Vec::new());
        for keys in batch.all_series().map(|series| move || series.tags().map(|(key, _)| key)) {
            if !keys().eq(last_keys.iter().copied()) {
                last_keys = keys().collect();
                tags.extend(keys());
            }
        }
        let mut survey = Self { tags: tags.into_iter().map(str::to_owned).collect(), ..Self::default() };
        batch.columns().iter().for_each(|column| survey.note(column.name.clone(), Traits::of(column)));
        survey
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        self.tags.extend(other.tags);
        other.fields.into_iter().for_each(|(name, traits)| self.note(name, traits));
        if self.tags.len() + self.fields.len() > COLUMNS_MAX {
            return Err(ExportError::TooWide(COLUMNS_MAX));
        }
        Ok(())
    }

    fn note(&mut self, field: String, traits: Traits) {
        let known = self.fields.entry(field).or_default();
        *known = known.with(traits);
    }

    /// A read that resumes after a merge may meet events that its survey did not.
    pub(crate) fn ensure_covers(&self, batch: &Batch) -> Result<()> {
        let found = Self::of(batch);
        let is_known = |name, traits| self.fields.get(name).is_some_and(|known| known.has(traits));
        let new_fields = found.fields.iter().filter(|(name, traits)| !is_known(*name, **traits));
        match found.tags.difference(&self.tags).chain(new_fields.map(|(name, _)| name)).next() {
            Some(name) => Err(ExportError::Unsurveyed(name.clone())),
            None => Ok(()),
        }
    }
}
