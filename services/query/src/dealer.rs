//! Puts a fleet's history in time order, at a cost that is linear in its events.
//!
//! Runs are sorted by series. For each window, a sample of its times cuts it into slices; a sweep deals the events
//! into those slices, encoded, in a temporary file; then each slice is read back and sorted alone.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use penstock_backend::BackendError;
use penstock_codec::{BLOCK_MEMORY_BYTES, Effort, decode_block, encode_block};
use penstock_event::{Batch, Builder, Fields, Filter, Selection, TimeRange};
use penstock_flow::{Charge, compute_for};
use penstock_runs::{Order, Result, Step, Sweep};

use crate::choice::Choice;
use crate::read::Snapshot;
use crate::scan::{chosen_events, scan};

/// In memory, on average: about 170,000 truck readings.
const SLICE_BYTES: usize = 12 << 20;
/// A slice, its sorted copy, and the two before it that are on their way out.
pub(crate) const MEMORY_BYTES: usize = 5 * SLICE_BYTES;
/// Keeps a slice within about half of its size either way.
const SAMPLES_PER_SLICE: usize = 32;
/// More would cut each step of a sweep into pieces too small to encode well. A longer window takes more sweeps.
const SLICES_PER_SWEEP: usize = 128;

/// The time and series at which a slice starts. The series parts events when a great many share one time.
type Edge = (i128, String);
/// Where an encoded block is in the file, and its length.
type Place = (u64, usize);

pub(crate) struct Dealer {
    snapshot: Snapshot,
    filter: Filter,
    choice: Arc<Choice>,
    order: Order,
    /// What is left, at three sizes. Each list ascends, and is used up from the end that `order` starts at.
    windows: VecDeque<TimeRange>,
    sweeps: VecDeque<Arc<[Edge]>>,
    slices: VecDeque<Vec<Place>>,
    /// Has no name, so it goes when it is dropped, or the process dies.
    file: Arc<File>,
    _memory: Charge,
}

fn nearest<T>(list: &mut VecDeque<T>, order: Order) -> Option<T> {
    if order == Order::Asc { list.pop_front() } else { list.pop_back() }
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    Ok(outcome.map_err(|error| BackendError::unavailable("sort events in a file under TMPDIR", error))?)
}

impl Dealer {
    pub async fn new(
        snapshot: Snapshot,
        filter: Filter,
        choice: Arc<Choice>,
        order: Order,
        memory: Charge,
    ) -> Result<Self> {
        Ok(Self {
            windows: Sweep::stretches(&snapshot.partitions.concat(), filter.time).into(),
            sweeps: VecDeque::new(),
            slices: VecDeque::new(),
            file: Arc::new(on_disk(tempfile::tempfile).await?),
            snapshot,
            filter,
            choice,
            order,
            _memory: memory,
        })
    }

    /// Events that tie are never split between slices.
    pub async fn next_slice(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(places) = nearest(&mut self.slices, self.order) {
                return self.read_back(places).await.map(Some);
            } else if let Some(edges) = nearest(&mut self.sweeps, self.order) {
                self.slices = self.deal(edges).await?;
            } else if let Some(window) = nearest(&mut self.windows, self.order) {
                self.sweeps = self.cut(window).await?;
            } else {
                return Ok(None);
            }
        }
    }

    /// For each sweep, the starts of its slices and the end of the last.
    async fn cut(&self, window: TimeRange) -> Result<VecDeque<Arc<[Edge]>>> {
        let (filter, no_fields) = (self.filter.within(window), Fields::Only(Vec::new()));
        let sample = |step: Step| Ok(step.sample(SLICE_BYTES / SAMPLES_PER_SLICE));
        let mut samples = scan(
            &self.snapshot.read,
            &self.snapshot.partitions,
            &filter,
            no_fields,
            Sweep::in_cached_steps,
            sample,
        )
        .try_concat()
        .await?;
        samples.sort_unstable();
        let inner = samples.into_iter().step_by(SAMPLES_PER_SLICE).skip(1);
        let mut edges = vec![(window.first.into(), String::new())];
        edges.extend(inner.map(|(time, series)| (time.into(), series)));
        edges.push((i128::from(window.last) + 1, String::new()));
        let starts = (0..edges.len() - 1).step_by(SLICES_PER_SWEEP);
        Ok(starts.map(|start| edges[start..edges.len().min(start + SLICES_PER_SWEEP + 1)].into()).collect())
    }

    async fn deal(&self, edges: Arc<[Edge]>) -> Result<VecDeque<Vec<Place>>> {
        let (mut slices, mut end) = (vec![Vec::new(); edges.len() - 1], 0);
        let time_of = |edge: &Edge| edge.0.min(i64::MAX.into()) as i64;
        let time = TimeRange { first: time_of(&edges[0]), last: time_of(&edges[edges.len() - 1]) };
        let (choice, fields) = (self.choice.clone(), self.choice.fields_to_decode(&self.choice.fields));
        let encode = move |step| Ok(encode_slices(&chosen_events(step, &choice)?, &edges));
        let mut steps = scan(
            &self.snapshot.read,
            &self.snapshot.partitions,
            &self.filter.within(time),
            fields,
            |sweep| sweep,
            encode,
        );
        while let Some(blocks) = steps.try_next().await? {
            let (mut joined, file, start) = (Vec::new(), self.file.clone(), end);
            for (slice, block) in blocks {
                slices[slice].push((end, block.len()));
                end += block.len() as u64;
                joined.extend_from_slice(&block);
            }
            on_disk(move || file.write_all_at(&joined, start)).await?;
        }
        Ok(slices.into_iter().filter(|places| !places.is_empty()).collect())
    }

    async fn read_back(&self, places: Vec<Place>) -> Result<Batch> {
        let (file, order) = (self.file.clone(), self.order);
        let read = move |(start, length): Place| {
            let mut block = vec![0; length];
            file.read_exact_at(&mut block, start).map(|()| block)
        };
        let blocks: Vec<Vec<u8>> = on_disk(move || places.into_iter().map(read).collect()).await?;
        compute_for(self.snapshot.read.namespace(), SLICE_BYTES, move || {
            let mut builder = Builder::default();
            for block in blocks {
                let batch = decode_block(&block, &Filter::default(), &Fields::All);
                builder.append(&batch.map_err(|error| error.at("an export's temporary file"))?);
            }
            Ok(in_time_order(&builder.finish(), order))
        })
        .await
    }
}

/// Blocks, each with the number of its slice. Leaves out the rows beyond the outer edges.
fn encode_slices(batch: &Batch, edges: &[Edge]) -> Vec<(usize, Bytes)> {
    let mut passed = 0;
    let edges_passed = |row: usize| {
        let time = i128::from(batch.times()[row]);
        let is_passed =
            |edge: &Edge| edge.0 < time || edge.0 == time && *edge.1 <= *batch.series_of(row).key();
        // Most rows go where the one before them went.
        if !edges[..passed].last().is_none_or(is_passed) || edges.get(passed).is_some_and(is_passed) {
            passed = edges.partition_point(is_passed);
        }
        passed
    };
    let passed: Vec<usize> = (0..batch.len()).map(edges_passed).collect();
    let rows = (0..batch.len() as u32).filter(|&row| (1..edges.len()).contains(&passed[row as usize]));
    let selection = Selection::grouped(rows, edges.len() - 1, |row| passed[row as usize] - 1);
    let pieces = batch.gather_within(selection, BLOCK_MEMORY_BYTES);
    pieces.into_iter().map(|(slice, piece)| (slice, encode_block(&piece, Effort::Fast))).collect()
}

/// Unlike [`Batch::rows_by_time`] it keeps equal rows, which may differ in the fields that were left out.
fn in_time_order(batch: &Batch, order: Order) -> Batch {
    let mut rows = batch.in_time_order(&batch.sorted_rows());
    if order == Order::Desc {
        rows.reverse();
    }
    batch.take(rows)
}

#[cfg(test)]
mod tests {
    use penstock_event::testing::{batch_of, events_of, random_events};
    use rand::SeedableRng;
    use rand::rngs::StdRng;

    use super::*;

    #[test]
    fn slices_join_up_in_time_order_wherever_the_edges_fall() {
        for seed in 0..50 {
            let events = random_events(&mut StdRng::seed_from_u64(seed), 300, 1);
            let mut edges: Vec<Edge> =
                events[..9].iter().map(|at| (at.time.into(), at.series.clone())).collect();
            edges.sort();
            let mut expected = events.clone();
            expected
                .retain(|event| (&edges[0]..&edges[8]).contains(&&(event.time.into(), event.series.clone())));
            expected.sort_by_key(|event| (event.time, event.series.clone()));
            let blocks = encode_slices(&batch_of(&events), &edges);
            let decode = |block: &Bytes| decode_block(block, &Filter::default(), &Fields::All).unwrap();
            let found =
                blocks.iter().flat_map(|(_, block)| events_of(&in_time_order(&decode(block), Order::Asc)));
            assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
}
