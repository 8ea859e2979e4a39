//! Reads sources side by side in series order, in bounded memory. Merges, counts and aggregates share it.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_event::{Batch, Builder, Fields, Filter, TimeRange};
use penstock_flow::Charge;

use crate::run_store::CALLS_AT_ONCE;
use crate::source::{BlockLister, BlockRef, Fetched, decoding, fetch};
use crate::{Result, RunStore, Shelf, Source};

/// Decoded bytes loaded for one step, at least. Eight blocks, so that few output blocks end short.
const STEP_BYTES: usize = 8 * penstock_codec::BLOCK_MEMORY_BYTES;
const CACHED_STEP_BYTES: usize = 256 * 1024;
const NARROW_FIELDS_MAX: usize = 4;

struct Input {
    lister: BlockLister,
    queue: VecDeque<BlockRef>,
}

/// A decoded block with rows that no step has taken.
struct Open {
    fetched: Arc<Fetched>,
    batch: Arc<Batch>,
    taken: usize,
}

pub struct Sweep {
    runs: Arc<RunStore>,
    filter: Arc<Filter>,
    fields: Arc<Fields>,
    whole_devices: bool,
    step_bytes: usize,
    unstarted: Vec<BlockLister>,
    inputs: Vec<Input>,
    open: Vec<Open>,
    memory: Charge,
}

/// Every matching event in a range of series and time. Events that tie are never split between steps, and on the
/// shelves other than `Events` nor is a device.
pub struct Step {
    /// In the order of arrival.
    pieces: Vec<(Arc<Fetched>, Piece)>,
    filter: Arc<Filter>,
    is_projected: bool,
}

/// Neighbouring rows of a shared batch. In a sweep, they are sorted by series, time and arrival.
pub struct Piece {
    pub batch: Arc<Batch>,
    pub rows: Range<usize>,
}

impl Sweep {
    pub fn new(
        runs: &Arc<RunStore>,
        sources: &[Source],
        shelf: Shelf,
        filter: Filter,
        fields: Fields,
    ) -> Self {
        let overlapping =
            sources.iter().enumerate().filter(|(_, source)| source.time().overlaps(filter.time));
        Self {
            unstarted: overlapping.map(|(place, source)| BlockLister::new(source.clone(), place)).collect(),
            memory: runs.budget.charge(0),
            runs: runs.clone(),
            filter: Arc::new(filter),
            fields: Arc::new(fields),
            whole_devices: shelf != Shelf::Events,
            step_bytes: STEP_BYTES,
            inputs: Vec::new(),
            open: Vec::new(),
        }
    }

    /// Loads as little as it can for each step, for a reader that will stop soon.
    pub fn in_small_steps(self) -> Self {
        Self { step_bytes: 1, ..self }
    }

    /// For work in the background, whose memory counts for more than its speed.
    pub(crate) fn in_half_steps(self) -> Self {
        Self { step_bytes: STEP_BYTES / 2, ..self }
    }

    /// For a reader of a few fields that gains nothing from long steps: each then stays in a core's cache, and is too
    /// short to be worth another thread.
    pub fn in_cached_steps(self) -> Self {
        let is_narrow = matches!(&*self.fields, Fields::Only(names) if names.len() <= NARROW_FIELDS_MAX);
        if is_narrow { Self { step_bytes: CACHED_STEP_BYTES, ..self } } else { self }
    }

    /// Cuts `time` at the starts of the sources' windows. A sweep holds a block of each source that it overlaps,
    /// so a long history is swept one of these at a time.
    pub fn stretches(sources: &[Source], time: TimeRange) -> Vec<TimeRange> {
        let mut starts: Vec<i64> = sources.iter().filter_map(|source| Some(source.window()?.first)).collect();
        starts.retain(|&start| time.first < start && start <= time.last);
        starts.sort_unstable();
        starts.dedup();
        let firsts = std::iter::once(time.first).chain(starts.iter().copied());
        let lasts = starts.iter().map(|start| start - 1).chain([time.last]);
        firsts.zip(lasts).map(|(first, last)| TimeRange { first, last }).collect()
    }

    pub async fn next(&mut self) -> Result<Option<Step>> {
        self.start().await?;
        let blocks = self.choose_blocks().await?;
        if blocks.is_empty() {
            return Ok(None);
        }
        let fetched = fetch(&self.runs, blocks).await?;
        let (filter, fields) = (self.filter.clone(), self.fields.clone());
        let decoded = decoding(fetched, &self.filter, &self.fields, move |fetched| {
            let open = |fetched: Fetched| {
                let batch = Arc::new(fetched.decode(&filter, &fields)?);
                Ok(Open { fetched: Arc::new(fetched), batch, taken: 0 })
            };
            fetched.into_iter().map(open).collect::<Result<Vec<Open>>>()
        });
        self.open.extend(decoded.await?);
        self.open.sort_by_key(|open| open.fetched.block.order);
        // The step's rows are copied about twice on their way out.
        self.memory.set(self.open_bytes() + 2 * STEP_BYTES.min(self.open_bytes()));
        Ok(Some(self.take_step()))
    }

    async fn start(&mut self) -> Result<()> {
        let (runs, filter) = (&self.runs, &self.filter);
        let start = |mut lister: BlockLister| async move {
            lister.next_blocks(runs, filter).await.map(|blocks| Input { lister, queue: blocks.into() })
        };
        let inputs = stream::iter(std::mem::take(&mut self.unstarted)).map(start).buffered(CALLS_AT_ONCE);
        let inputs: Vec<Input> = inputs.try_collect().await?;
        self.inputs.extend(inputs);
        Ok(())
    }

    fn open_bytes(&self) -> usize {
        self.open.iter().map(|open| open.batch.memory_bytes()).sum()
    }

    /// The input whose next block starts first, and where.
    fn frontier(&self) -> Option<((&str, i64), usize)> {
        let starts = self.inputs.iter().enumerate().filter_map(|(place, input)| {
            let entry = input.queue.front()?.entry();
            Some(((entry.first_series.as_str(), entry.first_time), place))
        });
        starts.min()
    }

    async fn choose_blocks(&mut self) -> Result<Vec<BlockRef>> {
        // Each step visits every open block, so steps grow with them.
        let bytes_wanted = self.step_bytes.max(self.open_bytes() / 8);
        let counted = if self.step_bytes == STEP_BYTES { &Fields::All } else { &*self.fields };
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        while bytes < bytes_wanted
            && let Some((_, place)) = self.frontier()
        {
            let input = &mut self.inputs[place];
            blocks.extend(input.queue.pop_front().inspect(|block| bytes += block.entry().bytes_of(counted)));
            if input.queue.is_empty() {
                input.queue = input.lister.next_blocks(&self.runs, &self.filter).await?.into();
            }
        }
        Ok(blocks)
    }

    /// Takes the rows that come before every block not yet loaded.
    fn take_step(&mut self) -> Step {
        let mut open = std::mem::take(&mut self.open);
        let frontier = self.frontier().map(|((series, time), _)| match self.whole_devices {
            true => (penstock_event::Series::from_key(series).device(), i64::MIN),
            false => (series, time),
        });
        let mut pieces = Vec::new();
        for Open { fetched, batch, taken } in &mut open {
            let is_before =
                |row| frontier.is_none_or(|limit| (batch.series_of(row).key(), batch.times()[row]) < limit);
            let (mut end, mut high) = (*taken, batch.len());
            while end < high {
                let middle = end.midpoint(high);
                if is_before(middle) { end = middle + 1 } else { high = middle }
            }
            if end > *taken {
                pieces.push((fetched.clone(), Piece { batch: batch.clone(), rows: *taken..end }));
            }
            *taken = end;
        }
        open.retain(|open| open.taken < open.batch.len());
        self.open = open;
        Step { pieces, filter: self.filter.clone(), is_projected: *self.fields != Fields::All }
    }
}

impl From<Batch> for Piece {
    fn from(batch: Batch) -> Self {
        Self { rows: 0..batch.len(), batch: Arc::new(batch) }
    }
}

impl Piece {
    pub fn memory_bytes(&self) -> usize {
        self.batch.memory_bytes_of(self.rows.len())
    }

    fn place(&self, row: usize) -> (&str, i64) {
        (self.batch.series_of(row).key(), self.batch.times()[row])
    }

    /// Its rows, a series at a time.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let (numbers, mut start) = (&self.batch.series_numbers()[..self.rows.end], self.rows.start);
        let mut length = 1;
        std::iter::from_fn(move || {
            let number = numbers.get(start)?;
            // A fleet's series are mostly of one length, and each probe of a search may miss the cache.
            if numbers.get(start + length - 1) != Some(number) || numbers.get(start + length) == Some(number)
            {
                length = numbers[start..].partition_point(|other| other == number);
            }
            start += length;
            Some(start - length..start)
        })
    }
}

impl Step {
    /// About how much data it holds, for [`penstock_flow::compute`].
    pub fn work_bytes(&self) -> usize {
        self.pieces.iter().map(|(_, piece)| piece.memory_bytes()).sum()
    }

    /// The times of its rows, repeats and all.
    pub(crate) fn times(&self) -> impl Iterator<Item = &[i64]> {
        self.pieces.iter().map(|(_, piece)| &piece.batch.times()[piece.rows.clone()])
    }

    /// The time and series of rows drawn at random: one for every `bytes` that they would take with all their fields.
    pub fn sample(&self, bytes: usize) -> Vec<(i64, String)> {
        let mut keys = Vec::new();
        for (fetched, Piece { batch, rows }) in &self.pieces {
            let entry = fetched.block.entry();
            let draw = |turn: usize| {
                FixedState::default().hash_one((&entry.first_series, entry.first_time, rows.start, turn))
                    as usize
            };
            let piece_bytes = entry.memory_bytes as usize / entry.events as usize * rows.len();
            for turn in 1..=(piece_bytes + draw(0) % bytes) / bytes {
                let row = rows.start + draw(turn) % rows.len();
                keys.push((batch.times()[row], batch.series_of(row).key().to_owned()));
            }
        }
        keys
    }

    /// The blocks that it draws on. Their other rows are in the steps before and after it.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.pieces.iter().map(|(_, piece)| &*piece.batch)
    }

    /// A batch of the step alone, and those of its rows that are distinct events, by series, time and arrival.
    pub fn sorted(self) -> Result<(Arc<Batch>, Vec<u32>)> {
        if let [(_, Piece { batch, rows })] = self.pieces.as_slice()
            && rows.len() == batch.len()
        {
            return Ok((batch.clone(), (0..batch.len() as u32).collect()));
        }
        let mut builder = Builder::default();
        self.pieces.iter().for_each(|(_, piece)| builder.append_range(&piece.batch, piece.rows.clone()));
        let rows = builder.batch().sorted_rows();
        if self.is_projected && builder.batch().has_ties(&rows) {
            // Whether events that tie are the same depends on all their fields. Their rows do not.
            builder = Builder::default();
            for (fetched, piece) in &self.pieces {
                builder.append_range(&fetched.decode(&self.filter, &Fields::All)?, piece.rows.clone());
            }
        }
        let batch = builder.finish();
        let rows = batch.without_repeats(rows);
        Ok((Arc::new(batch), rows))
    }

    /// Each event once, with those that tie side by side in one piece. Copies nothing unless sources interleave.
    pub fn distinct(self) -> Result<Vec<Piece>> {
        if !self.interleaves() {
            return Ok(self.pieces.into_iter().map(|(_, piece)| piece).collect());
        }
        let (batch, rows) = self.sorted()?;
        Ok(vec![batch.take(rows).into()])
    }

    /// Whether some series has an event that is not later than all those of earlier pieces.
    fn interleaves(&self) -> bool {
        let follows = |[(_, left), (_, right)]: &[(_, Piece); 2]| {
            left.place(left.rows.end - 1) < right.place(right.rows.start)
        };
        if self.pieces.array_windows().all(follows) {
            return false;
        }
        let mut last_times = HashMap::<&str, i64>::default();
        self.pieces.iter().any(|(_, piece)| {
            let times = piece.batch.times();
            piece.stretches().any(|rows| {
                let before = last_times.insert(piece.batch.series_of(rows.start).key(), times[rows.end - 1]);
                before.is_some_and(|before| before >= times[rows.start])
            })
        })
    }
}
