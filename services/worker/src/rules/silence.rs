//! Finds silent devices from the latest runs, so that no memory is spent on the devices that are heard.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_api::Node;
use penstock_backend::{Offset, PartitionId};
use penstock_event::{Fields, Filter, NANOS_PER_MILLI};
use penstock_runs::{Result, Shelf, Sweep, Tail, View};

/// Other rules of the partition wait meanwhile.
const TAIL_WAIT: Duration = Duration::from_millis(200);

/// Whether a device that wrote to the partition now would be heard.
pub(super) async fn is_listening(node: &Node, partition: PartitionId) -> Result<bool> {
    let ingests_here = !node.needs_store;
    let has_room = node.flow.pressure(partition).level < 1.0 && !node.draining.is_cancelled();
    Ok(has_room && (ingests_here || node.catalog.has_intake().await?))
}

/// `None` if storing has not come as far as `end`.
async fn view(node: &Node, partition: PartitionId, end: Offset, filter: &Filter) -> Result<Option<View>> {
    let view = match node.live_tails.get(partition) {
        Some(live) if tokio::time::timeout(TAIL_WAIT, live.reaches(end)).await == Ok(true) => {
            View::new(&live.tail.read(), Shelf::Latest, filter)
        }
        _ => View::new(&Tail::new(Arc::new(node.runs.head(partition).await?)), Shelf::Latest, filter),
    };
    Ok((view.end.offset >= end).then_some(view))
}

/// Gives `visit` each device and its last arrival, in order, until that returns false. False unless it saw all.
pub(super) async fn visit_devices(
    node: &Node,
    partition: PartitionId,
    end: Offset,
    filter: Filter,
    mut visit: impl FnMut(&str, i64) -> bool,
) -> Result<bool> {
    let Some(view) = view(node, partition, end, &filter).await? else { return Ok(false) };
    let sources = view.into_sources(&node.runs, partition).await?;
    let mut sweep = Sweep::new(&node.runs, &sources, Shelf::Latest, filter, Fields::Only(Vec::new()));
    while let Some(step) = sweep.next().await? {
        let (pieces, mut last_seen) = (step.distinct()?, BTreeMap::<&str, i64>::default());
        for piece in &pieces {
            for rows in piece.stretches() {
                let millis = piece.batch.arrivals()[piece.batch.series_numbers()[rows.start] as usize];
                let last = last_seen.entry(piece.batch.series_of(rows.start).device()).or_default();
                *last = (millis * NANOS_PER_MILLI).max(*last);
            }
        }
        if !last_seen.into_iter().all(|(device, last)| visit(device, last)) {
            return Ok(false);
        }
    }
    Ok(true)
}
