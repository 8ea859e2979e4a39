//! Every series' latest values in device order, a round at a time. It never reads history.
//!
//! Devices are spread evenly over partitions, so a round takes an equal share from each, and keeps what lies
//! before the first place where a share ended.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use penstock_aggregate::{Folded, fold};
use penstock_api::Result;
use penstock_backend::NamespaceId;
use penstock_event::{Batch, Builder, Fields, Filter};
use penstock_flow::{Charge, compute_for};
use penstock_runs::{RunError, Shelf, Sweep};

use crate::ahead::read_ahead;
use crate::read::Snapshot;
use crate::scan::SWEEPS_AT_ONCE;

const ROUND_SERIES_MAX: usize = 64 * 1024;
/// A share stops at the first step past its part of this.
const ROUND_BYTES: usize = 16 << 20;

pub(crate) struct Fleet {
    snapshot: Snapshot,
    fields: Fields,
    /// `None` at the end.
    remaining: Option<Filter>,
    wanted: usize,
    memory: Charge,
}

/// Whole devices of one partition, sorted by series and time.
struct Share {
    batches: Vec<Arc<Batch>>,
    /// Its last device, unless the partition has no more.
    cut_after: Option<String>,
}

/// The least text that sorts after every series of `device`.
pub(crate) fn device_after(device: &str) -> String {
    format!("{device}\u{1}")
}

impl Fleet {
    /// `wanted` is a hint of how many series will be read.
    pub fn new(snapshot: Snapshot, fields: Fields, wanted: usize) -> Self {
        let (remaining, memory) = (Some(snapshot.read.filter.clone()), snapshot.read.charge());
        Self { snapshot, fields, remaining, wanted: wanted.min(ROUND_SERIES_MAX), memory }
    }

    /// A row for each series of the next devices; `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Folded>> {
        while let Some(filter) = self.remaining.clone() {
            let shares = match self.shares(&filter).await {
                Ok(shares) => shares,
                Err(error) => {
                    self.snapshot.reload_after(error).await?;
                    continue;
                }
            };
            self.snapshot.note_progress();
            let end = shares.iter().filter_map(|share| share.cut_after.as_deref()).min().map(device_after);
            self.remaining = end.clone().map(|device| Filter { device_min: Some(device), ..filter });
            // A reader that comes back for more is filtering, or wants them all.
            self.wanted = (2 * self.wanted).min(ROUND_SERIES_MAX);
            let bytes =
                shares.iter().flat_map(|share| &share.batches).map(|batch| batch.memory_bytes()).sum();
            self.memory.set(3 * bytes);
            let round = compute_for(self.snapshot.read.namespace(), bytes, move || join(shares, end)).await;
            if !round.values.is_empty() {
                return Ok(Some(round));
            }
        }
        Ok(None)
    }

    async fn shares(&self, filter: &Filter) -> Result<Vec<Share>, RunError> {
        let Snapshot { read, partitions, .. } = &self.snapshot;
        let even = self.wanted.div_ceil(partitions.len());
        // With this margin, even the partition whose devices lie closest together usually reaches far enough.
        let (series_max, bytes_max) = (even + 3 * even.isqrt() + 1, ROUND_BYTES / partitions.len());
        let share_of = |place: usize| {
            let (runs, fields) = (&read.query.node.runs, self.fields.clone());
            let sweep = Sweep::new(runs, &partitions[place], Shelf::Latest, filter.clone(), fields);
            read_ahead(stream::once(share(read.namespace(), sweep.in_small_steps(), series_max, bytes_max)))
        };
        stream::iter(0..partitions.len())
            .map(share_of)
            .flatten_unordered(2 * *SWEEPS_AT_ONCE)
            .try_collect()
            .await
    }
}

async fn share(
    namespace: NamespaceId,
    mut sweep: Sweep,
    series_max: usize,
    bytes_max: usize,
) -> Result<Share, RunError> {
    let (mut batches, mut series_count, mut bytes) = (Vec::new(), 0, 0);
    while let Some(step) = sweep.next().await? {
        let room = series_max - series_count;
        let kept = compute_for(namespace, step.work_bytes(), move || {
            let (batch, rows) = step.sorted()?;
            let mut rows = Shelf::Latest.kept_rows(&batch, rows);
            rows.truncate(rows_of_first_devices(&batch, &rows, room));
            Ok::<_, RunError>(batch.take_shared(rows))
        });
        let batch = kept.await?;
        if !batch.is_empty() {
            (series_count, bytes) = (series_count + batch.series_keys().len(), bytes + batch.memory_bytes());
            let last_device = batch.series_of(batch.len() - 1).device().to_owned();
            batches.push(batch);
            if series_count >= series_max || bytes >= bytes_max {
                return Ok(Share { batches, cut_after: Some(last_device) });
            }
        }
    }
    Ok(Share { batches, cut_after: None })
}

/// How many of the sorted `rows` make up the fewest whole devices that have `series_count` series.
fn rows_of_first_devices(batch: &Batch, rows: &[u32], series_count: usize) -> usize {
    let number_of = |row: &u32| batch.series_numbers()[*row as usize];
    let mut series = rows.chunk_by(|left, right| number_of(left) == number_of(right));
    let Some(last) = series.nth(series_count - 1) else { return rows.len() };
    let device_of = |row: u32| batch.series_of(row as usize).device();
    rows.partition_point(|&row| device_of(row) <= device_of(last[0]))
}

fn join(shares: Vec<Share>, end: Option<String>) -> Folded {
    let mut builder = Builder::default();
    // No series is in two partitions, or in two steps.
    shares
        .iter()
        .flat_map(|share| &share.batches)
        .for_each(|batch| builder.append_apart(batch.as_ref().into()));
    let batch = builder.finish();
    let mut rows = batch.sorted_rows();
    if let Some(end) = end {
        rows.truncate(rows.partition_point(|&row| *batch.series_of(row as usize).key() < *end));
    }
    let batch = batch.take(rows);
    fold(batch, |batch, row| batch.series_numbers()[row - 1] == batch.series_numbers()[row])
}
