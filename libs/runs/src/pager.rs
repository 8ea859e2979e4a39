//! Reads sources in time order, a slice at a time.
//!
//! Runs are sorted by series, so a slice looks at every block that overlaps it and keeps only the nearest events.
//! That suits a page, or one device; it is quadratic for a whole fleet's history.

use std::cmp::Ordering;
use std::sync::Arc;

use futures::future::try_join_all;
use penstock_event::{Batch, Builder, Fields, Filter, TimeRange};
use penstock_flow::{Charge, compute};
use serde::{Deserialize, Serialize};

use crate::run_store::CALLS_AT_ONCE;
use crate::source::{BlockLister, BlockRef, Fetched, decoding, fetch};
use crate::{Result, RunStore, Source};

/// A slice is cut short at this size, however few its events. Making it takes about three times as much.
const SLICE_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Slices shrink towards this as memory runs short, so that many exports at once stay inside the budget.
const SLICE_BYTES_MIN: usize = 1024 * 1024;

/// Marks a position that has passed every event of its time and series.
const ALL_TIES: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Asc,
    Desc,
}

type Key<'a> = (i64, &'a str);

impl Order {
    pub fn compare<T: Ord>(self, left: T, right: T) -> Ordering {
        if self == Self::Asc { left.cmp(&right) } else { right.cmp(&left) }
    }

    fn nearest(self, range: TimeRange) -> i64 {
        if self == Self::Asc { range.first } else { range.last }
    }

    fn up_to(self, time: i64) -> TimeRange {
        if self == Self::Asc {
            TimeRange { last: time, ..TimeRange::ALL }
        } else {
            TimeRange { first: time, ..TimeRange::ALL }
        }
    }

    pub fn onward_from(self, time: i64) -> TimeRange {
        if self == Self::Asc { Self::Desc.up_to(time) } else { Self::Asc.up_to(time) }
    }

    fn advance(self, time: i64, distance: u64) -> Option<i64> {
        if self == Self::Asc {
            time.checked_add_unsigned(distance)
        } else {
            time.checked_sub_unsigned(distance)
        }
    }
}

/// A place between events. It names no run, so it survives merges.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    time: i64,
    series: String,
    /// How many events of this time and series come before it.
    passed: u64,
}

impl Position {
    /// Just after `row` of a slice.
    pub fn after(slice: &Batch, row: usize) -> Self {
        let key = key_of(slice, row);
        let passed = (0..=row).rev().take_while(|&other| key_of(slice, other) == key).count() as u64;
        Self { time: key.0, series: key.1.to_owned(), passed }
    }

    pub fn time(&self) -> i64 {
        self.time
    }

    /// How many rows of a slice come before it.
    pub fn rows_passed(&self, slice: &Batch, order: Order) -> usize {
        let sides = (0..slice.len()).map(|row| order.compare(key_of(slice, row), self.key()));
        let before = sides.clone().take_while(|side| side.is_lt()).count();
        let tied = sides.skip(before).take_while(|side| side.is_eq()).count();
        before + self.passed.min(tied as u64) as usize
    }

    fn key(&self) -> Key<'_> {
        (self.time, &self.series)
    }
}

fn key_of(batch: &Batch, row: usize) -> Key<'_> {
    (batch.times()[row], batch.series_of(row).key())
}

pub struct Pager {
    runs: Arc<RunStore>,
    sources: Vec<Source>,
    /// Its time narrows as slices are read. `None` at the end.
    remaining: Option<Filter>,
    order: Order,
    position: Option<Position>,
    /// How far the last full slice reached, which spares the next from decoding much that it will not keep.
    reach: Option<u64>,
    memory: Charge,
}

impl Pager {
    /// The first slice has every event that ties with `start`, so that a reader may fold or filter them before it
    /// skips [`Position::rows_passed`].
    pub fn new(
        runs: &Arc<RunStore>,
        sources: Vec<Source>,
        filter: Filter,
        order: Order,
        start: Option<Position>,
    ) -> Self {
        let filter = start.iter().fold(filter, |filter, start| filter.within(order.onward_from(start.time)));
        let memory = runs.budget.charge(0);
        Self {
            runs: runs.clone(),
            sources,
            remaining: Some(filter),
            order,
            position: start,
            reach: None,
            memory,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.remaining.is_none()
    }

    /// The next distinct events in order, about `wanted` of them and at least one; `None` at the end. Events that
    /// tie in series and time are never split between slices.
    pub async fn next_slice(&mut self, wanted: usize) -> Result<Option<Batch>> {
        while let Some(remaining) = self.remaining.clone() {
            let (order, start) = (self.order, self.order.nearest(remaining.time));
            let horizon = self.reach.and_then(|reach| order.advance(start, reach));
            let filter = horizon.map_or(remaining.clone(), |horizon| remaining.within(order.up_to(horizon)));
            let nearest = self.collect(Nearest::new(filter, order, self.position.clone(), wanted)).await?;
            self.memory.set(2 * nearest.bytes);
            let (slice, bound) = compute(nearest.bytes, move || nearest.into_slice()).await;

            let next_start = match &bound {
                Some(bound) => Some(bound.time),
                None => horizon.and_then(|horizon| order.advance(horizon, 1)),
            };
            self.reach = match (&bound, slice.time_range()) {
                (_, None) => None,
                (Some(_), Some(time)) => Some(time.last.abs_diff(time.first)),
                (None, Some(_)) => {
                    self.reach.map(|reach| (reach / slice.len() as u64 + 1).saturating_mul(wanted as u64))
                }
            };
            self.position = bound;
            self.remaining = next_start
                .filter(|&start| remaining.time.contains(start))
                .map(|start| remaining.within(order.onward_from(start)));
            if !slice.is_empty() {
                return Ok(Some(slice));
            }
        }
        Ok(None)
    }

    async fn collect(&mut self, mut nearest: Nearest) -> Result<Nearest> {
        let order = self.order;
        let by_nearness = |left, right| order.compare(order.nearest(left), order.nearest(right));
        let mut places: Vec<usize> = (0..self.sources.len()).collect();
        places.retain(|&place| self.sources[place].time().overlaps(nearest.filter.time));
        places.sort_by(|&left, &right| by_nearness(self.sources[left].time(), self.sources[right].time()));
        for places in places.chunks(CALLS_AT_ONCE) {
            let lists = places
                .iter()
                .map(|&place| list_blocks(&self.runs, &self.sources[place], place, &nearest.filter));
            let mut blocks = try_join_all(lists.collect::<Vec<_>>()).await?.concat();
            blocks.sort_by(|left, right| by_nearness(left.entry().time, right.entry().time));
            for blocks in blocks.chunks(CALLS_AT_ONCE) {
                let mut blocks = blocks.to_vec();
                blocks.retain(|block| block.entry().time.overlaps(nearest.filter.time));
                let fetched = fetch(&self.runs, blocks).await?;
                nearest.slice_bytes = (self.runs.budget.free() / 16).clamp(SLICE_BYTES_MIN, SLICE_BYTES_MAX);
                let filter = nearest.filter.clone();
                nearest =
                    decoding(fetched, &filter, &Fields::All, move |fetched| nearest.add(&fetched)).await?;
                self.memory.set(nearest.bytes);
            }
        }
        Ok(nearest)
    }
}

async fn list_blocks(
    runs: &RunStore,
    source: &Source,
    place: usize,
    filter: &Filter,
) -> Result<Vec<BlockRef>> {
    let (mut lister, mut blocks) = (BlockLister::new(source.clone(), place), Vec::new());
    while source.time().overlaps(filter.time) {
        match lister.next_blocks(runs, filter).await? {
            more if more.is_empty() => break,
            more => blocks.extend(more),
        }
    }
    Ok(blocks)
}

/// Holds every event seen so far from `start` up to a bound, which it draws in whenever it holds too many.
struct Nearest {
    filter: Filter,
    order: Order,
    start: Option<Position>,
    bound: Option<Position>,
    wanted: usize,
    slice_bytes: usize,
    pieces: Vec<((usize, u32, u32), Batch)>,
    rows: usize,
    bytes: usize,
    /// Where the bound is next drawn in. Raised when ties keep it from dropping anything.
    rows_max: usize,
    bytes_max: usize,
}

impl Nearest {
    fn new(filter: Filter, order: Order, start: Option<Position>, wanted: usize) -> Self {
        let (rows_max, bytes_max) = (2 * wanted, 0);
        Self {
            filter,
            order,
            start,
            bound: None,
            wanted,
            slice_bytes: SLICE_BYTES_MAX,
            pieces: Vec::new(),
            rows: 0,
            bytes: 0,
            rows_max,
            bytes_max,
        }
    }

    fn add(mut self, blocks: &[Fetched]) -> Result<Self> {
        for fetched in blocks {
            if fetched.block.entry().time.overlaps(self.filter.time) {
                self.keep(fetched.block.order, fetched.decode(&self.filter, &Fields::All)?);
            }
            if self.rows > self.rows_max || self.bytes > self.bytes_max.max(self.slice_bytes * 3 / 2) {
                self.draw_in();
            }
        }
        Ok(self)
    }

    fn keep(&mut self, place: (usize, u32, u32), batch: Batch) {
        let side = |row: usize, edge: &Position| match self.order.compare(batch.times()[row], edge.time) {
            Ordering::Equal => self.order.compare(batch.series_of(row).key(), &edge.series),
            side => side,
        };
        let is_inside = |row| {
            self.start
                .as_ref()
                .is_none_or(|start| side(row, start).then(start.passed.cmp(&ALL_TIES).reverse()).is_gt())
                && self.bound.as_ref().is_none_or(|bound| side(row, bound).is_le())
        };
        let batch = if (0..batch.len()).all(is_inside) { batch } else { batch.keeping(is_inside) };
        if !batch.is_empty() {
            self.rows += batch.len();
            self.bytes += batch.memory_bytes();
            self.pieces.push((place, batch));
        }
    }

    fn draw_in(&mut self) {
        let kept = self.wanted.min(self.slice_bytes / self.bytes.div_ceil(self.rows)).clamp(1, self.rows);
        let keys =
            self.pieces.iter().flat_map(|(_, batch)| (0..batch.len()).map(move |row| key_of(batch, row)));
        let mut keys: Vec<Key> = keys.collect();
        let (_, &mut (time, series), _) =
            keys.select_nth_unstable_by(kept - 1, |left, right| self.order.compare(left, right));
        self.bound = Some(Position { time, series: series.to_owned(), passed: ALL_TIES });
        self.filter = self.filter.within(self.order.up_to(time));
        (self.rows, self.bytes) = (0, 0);
        std::mem::take(&mut self.pieces).into_iter().for_each(|(place, batch)| self.keep(place, batch));
        self.rows_max = self.rows_max.max(self.rows * 3 / 2);
        self.bytes_max = self.bytes * 3 / 2;
    }

    /// Also gives where the next slice starts, if events were left out.
    fn into_slice(mut self) -> (Batch, Option<Position>) {
        self.pieces.sort_by_key(|(place, _)| *place);
        let mut builder = Builder::default();
        self.pieces.into_iter().for_each(|(_, batch)| builder.append(&batch));
        let batch = builder.finish();
        let mut rows = batch.rows_by_time();
        if self.order == Order::Desc {
            rows.reverse();
        }
        (batch.take(rows), self.bound)
    }
}
