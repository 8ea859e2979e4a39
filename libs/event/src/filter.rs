//! Which events, and which of their fields, a reader wants.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, Series};

/// Both ends are included, so that every time can be covered. Empty if `first` is after `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub first: i64,
    pub last: i64,
}

impl TimeRange {
    pub const ALL: Self = Self { first: i64::MIN, last: i64::MAX };

    #[inline]
    pub fn contains(self, time: i64) -> bool {
        self.first <= time && time <= self.last
    }

    pub fn covers(self, other: Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first.max(other.first) <= self.last.min(other.last)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { first: self.first.max(other.first), last: self.last.min(other.last) }
    }

    pub fn hull(self, other: Self) -> Self {
        Self { first: self.first.min(other.first), last: self.last.max(other.last) }
    }
}

impl Default for TimeRange {
    fn default() -> Self {
        Self::ALL
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Fields {
    #[default]
    All,
    Only(Vec<String>),
    /// For a reader that does not know how they are spelled.
    Passing(NameTest),
}

#[derive(Clone)]
pub struct NameTest(pub Arc<dyn Fn(&str) -> bool + Send + Sync>);

impl std::fmt::Debug for NameTest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("NameTest")
    }
}

impl PartialEq for NameTest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for NameTest {}

impl Fields {
    pub fn includes(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => names.iter().any(|wanted| wanted == name),
            Self::Passing(test) => test.0(name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub device: Option<String>,
    /// The first device in byte order; where a page of devices starts.
    pub device_min: Option<String>,
    pub kind: Option<String>,
    pub time: TimeRange,
}

impl Filter {
    pub fn takes_every_series(&self) -> bool {
        self.device.is_none() && self.device_min.is_none() && self.kind.is_none()
    }

    #[inline]
    pub fn matches(&self, series: Series<'_>) -> bool {
        self.device.as_ref().is_none_or(|device| series.device() == device)
            && self.device_min.as_ref().is_none_or(|first| series.key() >= first.as_str())
            && self.kind.as_ref().is_none_or(|kind| series.kind() == kind)
    }

    pub fn within(&self, time: TimeRange) -> Self {
        Self { time: self.time.intersection(time), ..self.clone() }
    }
}

impl Batch {
    pub fn filtered(&self, filter: &Filter) -> Self {
        let wanted: Vec<bool> = self.all_series().map(|series| filter.matches(series)).collect();
        self.keeping(|row| wanted[self.series_numbers[row] as usize] && filter.time.contains(self.times[row]))
    }

    pub fn retain_fields(&mut self, fields: &Fields) {
        self.columns.retain(|column| fields.includes(&column.name));
    }
}
