//! What one read sees of one partition.

use std::sync::Arc;

use penstock_backend::PartitionId;
use penstock_event::{Batch, Filter};
use penstock_flow::compute_for;

use crate::{Checkpoint, Head, Result, RunStore, Shelf, Source, Tail};

pub struct View {
    head: Arc<Head>,
    shelf: Shelf,
    filter: Filter,
    /// The tail's matching rows, in the order of arrival.
    unstored: Batch,
    lists_apart: bool,
    /// It shows every record before this.
    pub end: Checkpoint,
}

impl View {
    /// Copies from `tail`, so that its lock is soon free again.
    pub fn new(tail: &Tail, shelf: Shelf, filter: &Filter) -> Self {
        let rows = if shelf == Shelf::Rejects { &tail.rejects } else { &tail.events };
        let unstored = rows.batch().filtered(filter);
        Self {
            head: tail.head.clone(),
            shelf,
            filter: filter.clone(),
            unstored,
            lists_apart: tail.lists_apart,
            end: tail.end,
        }
    }

    /// In the order of arrival, wherever their times overlap.
    pub async fn into_sources(self, runs: &RunStore, partition: PartitionId) -> Result<Vec<Source>> {
        let Self { head, shelf, filter, unstored, lists_apart, .. } = self;
        let archive = match shelf {
            Shelf::Events => runs.archive(partition.namespace, &head).await?,
            _ => Arc::default(),
        };
        let overlapping = archive.iter().chain(head.runs(shelf)).filter(|run| run.time.overlaps(filter.time));
        let mut sources = Source::of_runs(partition.namespace, overlapping, &head.deletes, shelf);
        let sorted = compute_for(partition.namespace, unstored.memory_bytes(), move || {
            let unstored = if lists_apart { unstored.with_series_joined() } else { unstored };
            Source::of_batch(unstored.take(shelf.kept_rows(&unstored, unstored.rows_by_series())))
        });
        sources.extend(sorted.await);
        Ok(sources)
    }
}
