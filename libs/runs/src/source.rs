//! One input of a scan, a run or a tail, and the way from it to decoded blocks.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_backend::{NamespaceId, RowKey};
use penstock_codec::decode_block;
use penstock_event::{Batch, Fields, Filter, TimeRange};
use penstock_flow::{compute, compute_for};

use crate::run::BlockEntry;
use crate::run_store::CALLS_AT_ONCE;
use crate::{Delete, Result, Run, RunStore, Shelf};

/// For each device, the sequence and the time of its pending deletes.
type Hidden = HashMap<String, Vec<(u64, TimeRange)>>;

/// Distinct events, sorted by series and time. Scans take a partition's sources in the order of arrival.
#[derive(Clone)]
pub struct Source(Arc<Content>);

enum Content {
    Run { namespace: NamespaceId, run: Run, hidden: Arc<Hidden> },
    Memory { batch: Batch, entry: Arc<[BlockEntry]> },
}

/// A block that has not been fetched.
#[derive(Clone)]
pub(crate) struct BlockRef {
    source: Source,
    /// Its source's place among a scan's sources, its row, and its place in that. Sorts by arrival.
    pub order: (usize, u32, u32),
    index: Arc<[BlockEntry]>,
}

pub(crate) struct Fetched {
    pub block: BlockRef,
    bytes: Bytes,
}

impl Source {
    pub(crate) fn of_runs<'a>(
        namespace: NamespaceId,
        runs: impl Iterator<Item = &'a Run>,
        deletes: &[Delete],
        shelf: Shelf,
    ) -> Vec<Self> {
        let mut hidden = Hidden::default();
        for delete in deletes {
            hidden
                .entry(delete.device.clone())
                .or_default()
                .push((delete.sequence, delete.hidden_time(shelf)));
        }
        let hidden = Arc::new(hidden);
        runs.map(|run| Self(Arc::new(Content::Run { namespace, run: run.clone(), hidden: hidden.clone() })))
            .collect()
    }

    /// `batch` is sorted and distinct. `None` if it is empty.
    pub(crate) fn of_batch(batch: Batch) -> Option<Self> {
        let entry = Arc::new([BlockEntry::of(&batch)?]);
        Some(Self(Arc::new(Content::Memory { batch, entry })))
    }

    pub fn time(&self) -> TimeRange {
        match &*self.0 {
            Content::Run { run, .. } => run.time,
            Content::Memory { entry, .. } => entry[0].time,
        }
    }

    /// With those that deletes hide.
    pub fn events(&self) -> u64 {
        match &*self.0 {
            Content::Run { run, .. } => run.events,
            Content::Memory { batch, .. } => batch.len() as u64,
        }
    }

    /// How many of its events match, if that is known without reading them.
    pub fn known_count(&self, filter: &Filter) -> Option<u64> {
        let hides_none = match &*self.0 {
            Content::Run { hidden, .. } => hidden.is_empty(),
            Content::Memory { .. } => true,
        };
        (hides_none && filter.takes_every_series() && filter.time.covers(self.time())).then(|| self.events())
    }

    pub(crate) fn window(&self) -> Option<TimeRange> {
        match &*self.0 {
            Content::Run { run, .. } => run.window,
            Content::Memory { .. } => None,
        }
    }

    fn namespace(&self) -> Option<NamespaceId> {
        match &*self.0 {
            Content::Run { namespace, .. } => Some(*namespace),
            Content::Memory { .. } => None,
        }
    }

    fn part_count(&self) -> u32 {
        match &*self.0 {
            Content::Run { run, .. } => run.parts,
            Content::Memory { .. } => 1,
        }
    }

    fn row(&self, part: u32) -> Option<RowKey> {
        match &*self.0 {
            Content::Run { namespace, run, .. } => Some(run.row(*namespace, part)),
            Content::Memory { .. } => None,
        }
    }

    async fn index(&self, runs: &RunStore, part: u32) -> Result<Arc<[BlockEntry]>> {
        match &*self.0 {
            Content::Run { namespace, run, .. } => runs.index(&run.row(*namespace, part)).await,
            Content::Memory { entry, .. } => Ok(entry.clone()),
        }
    }
}

/// Lists the blocks of a source that may match a filter, a row at a time.
pub(crate) struct BlockLister {
    source: Source,
    place: usize,
    next_part: Option<u32>,
}

impl BlockLister {
    pub fn new(source: Source, place: usize) -> Self {
        Self { source, place, next_part: None }
    }

    /// Empty once there are no more.
    pub async fn next_blocks(&mut self, runs: &RunStore, filter: &Filter) -> Result<Vec<BlockRef>> {
        let mut part = match self.next_part {
            Some(part) => part,
            None => self.first_part(runs, filter).await?,
        };
        let mut blocks = Vec::new();
        while blocks.is_empty() && part < self.source.part_count() {
            let index = self.source.index(runs, part).await?;
            let start = index.partition_point(|entry| entry.ends_before(filter));
            let end = index.partition_point(|entry| !entry.starts_after(filter));
            blocks.extend((start..end).filter(|&at| index[at].time.overlaps(filter.time)).map(|at| {
                BlockRef {
                    source: self.source.clone(),
                    order: (self.place, part, at as u32),
                    index: index.clone(),
                }
            }));
            part = if end < index.len() { u32::MAX } else { part + 1 };
        }
        self.next_part = Some(part);
        Ok(blocks)
    }

    async fn first_part(&self, runs: &RunStore, filter: &Filter) -> Result<u32> {
        let (mut low, mut high) = (0, self.source.part_count() - 1);
        while low < high && filter.device.as_ref().or(filter.device_min.as_ref()).is_some() {
            let middle = low.midpoint(high);
            match self.source.index(runs, middle).await?.last() {
                Some(entry) if entry.ends_before(filter) => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}

impl BlockRef {
    pub fn entry(&self) -> &BlockEntry {
        &self.index[self.order.2 as usize]
    }
}

/// Runs `work`, which decodes `blocks`, in their namespace's turn.
pub(crate) async fn decoding<T: Send + 'static>(
    blocks: Vec<Fetched>,
    filter: &Filter,
    fields: &Fields,
    work: impl FnOnce(Vec<Fetched>) -> T + Send + 'static,
) -> T {
    let whole: usize = blocks.iter().map(|fetched| fetched.block.entry().bytes_of(fields)).sum();
    // One device is a small part of each block.
    let bytes = if filter.device.is_some() { whole / 64 } else { whole };
    match blocks.iter().find_map(|fetched| fetched.block.source.namespace()) {
        Some(namespace) => compute_for(namespace, bytes, || work(blocks)).await,
        None => compute(bytes, || work(blocks)).await,
    }
}

pub(crate) async fn fetch(runs: &RunStore, blocks: Vec<BlockRef>) -> Result<Vec<Fetched>> {
    let fetch_one = |block: BlockRef| async move {
        let bytes = match block.source.row(block.order.1) {
            Some(row) => runs.cell(&row, block.order.2 + 1).await?,
            None => Bytes::new(),
        };
        Ok(Fetched { block, bytes })
    };
    stream::iter(blocks).map(fetch_one).buffered(CALLS_AT_ONCE).try_collect().await
}

impl Fetched {
    /// Leaves out what deletes hide. May give more fields than asked for.
    pub fn decode(&self, filter: &Filter, fields: &Fields) -> Result<Batch> {
        let (namespace, run, hidden) = match &*self.block.source.0 {
            Content::Run { namespace, run, hidden } => (namespace, run, hidden),
            Content::Memory { batch, .. } => return Ok(batch.filtered(filter)),
        };
        let place =
            || format!("block {} of row {}", self.block.order.2, run.row(*namespace, self.block.order.1));
        // Spares the decoder a look at every time.
        let timeless = filter
            .time
            .covers(self.block.entry().time)
            .then(|| Filter { time: TimeRange::ALL, ..filter.clone() });
        let batch = decode_block(&self.bytes, timeless.as_ref().unwrap_or(filter), fields)
            .map_err(|error| error.at(place()))?;
        if hidden.is_empty() {
            return Ok(batch);
        }
        let deletes: Vec<_> = batch.all_series().map(|series| hidden.get(series.device())).collect();
        if deletes.iter().all(Option::is_none) {
            return Ok(batch);
        }
        Ok(batch.keeping(|row| {
            let mut deletes = deletes[batch.series_numbers()[row] as usize].into_iter().flatten();
            !deletes
                .any(|(sequence, time)| run.deletes_applied < *sequence && time.contains(batch.times()[row]))
        }))
    }
}
