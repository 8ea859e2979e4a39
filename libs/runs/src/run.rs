//! A run: distinct events sorted by series and time, in blocks, in one or more rows.

use jiff::Timestamp;
use penstock_backend::{NamespaceId, PartitionId, RowKey};
use penstock_event::{Batch, Fields, Filter, Series, TimeRange, bucket_of};
use serde::{Deserialize, Serialize};

use crate::Epoch;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// `BUCKET_TIMESTAMP_PARTITION-EPOCH-COUNTER`, never used for other bytes.
    pub name: String,
    /// Rows, which follow each other in series order.
    pub parts: u32,
    /// Its place in the order of arrival. Offsets cannot serve, since a log can restart.
    pub sequence: u64,
    /// It holds nothing that a delete up to this sequence hides.
    pub deletes_applied: u64,
    /// Set once a merge has moved its events into a window.
    pub window: Option<TimeRange>,
    pub time: TimeRange,
    pub events: u64,
    pub bytes: u64,
}

impl Run {
    pub fn row_keys(&self) -> impl Iterator<Item = String> {
        (0..self.parts).map(|part| part_key(&self.name, part))
    }

    pub(crate) fn is_among(&self, runs: &[Run]) -> bool {
        runs.iter().any(|run| run.name == self.name)
    }

    pub(crate) fn row(&self, namespace: NamespaceId, part: u32) -> RowKey {
        RowKey::new(namespace, part_key(&self.name, part))
    }
}

pub(crate) fn part_key(name: &str, part: u32) -> String {
    if part == 0 { name.to_owned() } else { format!("{name}.{part}") }
}

pub(crate) fn run_name(partition: PartitionId, time: i64, epoch: Epoch, counter: u64) -> String {
    let time =
        Timestamp::from_nanosecond(time.into()).expect("jiff spans more years than an i64 of nanoseconds");
    let (bucket, number) = (bucket_of(partition.number), partition.number);
    format!("{bucket:02}_{}_{number}-{}-{counter}", time.strftime("%Y%m%dT%H%M%SZ"), epoch.0)
}

/// Cell 0 of a row lists these, for cells 1, 2 and so on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BlockEntry {
    pub first_series: String,
    pub first_time: i64,
    pub last_device: String,
    pub time: TimeRange,
    pub events: u32,
    pub memory_bytes: u32,
}

impl BlockEntry {
    /// `batch` is sorted by series and time. `None` if it is empty.
    pub fn of(batch: &Batch) -> Option<Self> {
        Some(Self {
            time: batch.time_range()?,
            first_series: batch.series_of(0).key().to_owned(),
            first_time: batch.times()[0],
            last_device: batch.series_of(batch.len() - 1).device().to_owned(),
            events: batch.len() as u32,
            memory_bytes: batch.memory_bytes() as u32,
        })
    }

    /// About the work of decoding only these fields. Never under a quarter of all, since they may be long texts.
    pub fn bytes_of(&self, fields: &Fields) -> usize {
        let all = self.memory_bytes as usize;
        match fields {
            Fields::Only(names) => (self.events as usize * (12 + 8 * names.len())).clamp(all / 4, all),
            _ => all,
        }
    }

    pub fn first_device(&self) -> &str {
        Series::from_key(&self.first_series).device()
    }

    pub fn ends_before(&self, filter: &Filter) -> bool {
        filter.device.iter().chain(&filter.device_min).any(|device| self.last_device < *device)
    }

    pub fn starts_after(&self, filter: &Filter) -> bool {
        filter.device.as_deref().is_some_and(|device| self.first_device() > device)
    }
}

#[cfg(test)]
mod tests {
    use penstock_event::{Builder, Value};

    use super::*;

    #[test]
    fn a_block_of_long_texts_is_not_taken_for_a_small_one() {
        let mut builder = Builder::default();
        builder.set("log", Value::Text(&"x".repeat(16_000)));
        builder.commit(Series::from_key("pump\0env"), 0).unwrap();
        let entry = BlockEntry::of(builder.batch()).unwrap();
        assert!(entry.bytes_of(&Fields::Only(vec!["log".into()])) >= 4000);
    }
}
