//! A read's events in time order, from a position on, for as long as they are wanted.

use std::sync::Arc;
use std::time::Duration;

use penstock_api::Result;
use penstock_event::Batch;
use penstock_flow::{Charge, compute_for};
use penstock_runs::{Order, Pager, Piece, Position, RunError, Shelf};

use crate::choice::Choice;
use crate::dealer::{self, Dealer};
use crate::read::Snapshot;

/// About what fills the largest slice that a pager makes.
const SLICE_EVENTS_MAX: usize = 256 * 1024;
/// Where a filter leaves little of a slice, the next is this much longer.
const SLICE_GROWTH: usize = 8;
/// Each slice of a pager looks at all of a fleet's blocks. After this many, dealing them once is cheaper.
const PAGED_SLICES_MAX: usize = 4;
/// For a reader that wants everything. An answer that fits needs no temporary file.
const FIRST_SLICE_EVENTS: usize = 32 * 1024;
/// With no room to deal in after this, a read pages on: slower, but an export that has begun must not break off.
const MEMORY_PATIENCE: Duration = Duration::from_secs(1);

enum Method {
    Paging { pager: Pager, slices_left: Option<usize> },
    Dealing(Dealer),
}

pub(crate) struct Timeline {
    snapshot: Snapshot,
    choice: Arc<Choice>,
    order: Order,
    /// Counts only the events that `choice` keeps.
    position: Option<Position>,
    /// How many to ask of a pager next; `None` if the reader wants them all.
    wanted: Option<usize>,
    /// `None` until it is needed, and again after a reload.
    method: Option<Method>,
}

impl Timeline {
    /// `wanted` is a hint of how many events will be read.
    pub fn new(
        snapshot: Snapshot,
        choice: Arc<Choice>,
        order: Order,
        start: Option<Position>,
        wanted: Option<usize>,
    ) -> Self {
        let wanted = wanted.filter(|&wanted| wanted <= SLICE_EVENTS_MAX);
        Self { snapshot, choice, order, position: start, wanted, method: None }
    }

    /// Never empty. Its batch has every event that ties with one of its rows, as [`Position::after`] needs.
    pub async fn next(&mut self) -> Result<Option<Piece>> {
        loop {
            if let Some(Method::Paging { pager, slices_left: Some(left @ 0) }) = &mut self.method
                && !pager.is_finished()
            {
                *left = PAGED_SLICES_MAX;
                let read = &self.snapshot.read;
                let mut memory = read.query.node.budget.charge_to_exports(read.namespace());
                if memory.grow(dealer::MEMORY_BYTES, MEMORY_PATIENCE).await {
                    self.method = Some(Method::Dealing(self.dealer(memory).await?));
                }
            }
            let slice = match self.next_slice().await {
                Ok(Some(slice)) => slice,
                Ok(None) => return Ok(None),
                Err(error) => {
                    self.snapshot.reload_after(error).await?;
                    self.method = None;
                    continue;
                }
            };
            let passed =
                self.position.as_ref().map_or(0, |position| position.rows_passed(&slice, self.order));
            if passed < slice.len() {
                self.position = Some(Position::after(&slice, slice.len() - 1));
                self.snapshot.note_progress();
                return Ok(Some(Piece { rows: passed..slice.len(), batch: Arc::new(slice) }));
            }
        }
    }

    async fn next_slice(&mut self) -> Result<Option<Batch>, RunError> {
        let method = match self.method.take() {
            Some(method) => method,
            None => self.paging(),
        };
        let (pager, slices_left) = match self.method.insert(method) {
            Method::Dealing(dealer) => return dealer.next_slice().await,
            Method::Paging { pager, slices_left } => (pager, slices_left),
        };
        let wanted = self.wanted.unwrap_or(FIRST_SLICE_EVENTS);
        let Some(slice) = pager.next_slice(wanted).await? else { return Ok(None) };
        self.wanted = Some((wanted * SLICE_GROWTH).min(SLICE_EVENTS_MAX));
        *slices_left = slices_left.map(|left| left.saturating_sub(1));
        let (choice, order) = (self.choice.clone(), self.order);
        let work_bytes = if choice.keeps_every_event() { 0 } else { slice.memory_bytes() };
        Ok(Some(
            compute_for(self.snapshot.read.namespace(), work_bytes, move || choice.apply(slice, order)).await,
        ))
    }

    fn paging(&self) -> Method {
        let Snapshot { read, partitions, shelf, .. } = &self.snapshot;
        let (sources, filter) = (partitions.concat(), read.filter.clone());
        let is_fleet = *shelf == Shelf::Events && filter.device.is_none();
        let slices_left = is_fleet.then_some(if self.wanted.is_some() { PAGED_SLICES_MAX } else { 1 });
        let pager = Pager::new(&read.query.node.runs, sources, filter, self.order, self.position.clone());
        Method::Paging { pager, slices_left }
    }

    async fn dealer(&mut self, memory: Charge) -> Result<Dealer> {
        let filter = &self.snapshot.read.filter;
        let onward = |position: &Position| filter.within(self.order.onward_from(position.time()));
        let filter = self.position.as_ref().map_or_else(|| filter.clone(), onward);
        Ok(Dealer::new(self.snapshot.clone(), filter, self.choice.clone(), self.order, memory).await?)
    }
}
