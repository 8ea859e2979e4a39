//! Counts events.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_api::{Result, Visit, json_response};
use penstock_event::Fields;
use penstock_flow::compute;
use penstock_runs::{RunError, Shelf, Source, Sweep};
use serde_json::json;

use crate::Query;
use crate::read::Read;

const PARTITIONS_AT_ONCE: usize = 4;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/aggregate", get(aggregate))
}

async fn aggregate(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let read = Read::begin(query, &mut visit).await?;
    visit.params.take_choice("fn", &[("count", ())])?;
    visit.params.finish()?;
    let count_all = |partitions| {
        let counts = stream::iter(partitions)
            .map(|sources| count(&read, sources))
            .buffer_unordered(PARTITIONS_AT_ONCE);
        counts.try_fold(0, |total, count| async move { Ok(total + count) })
    };
    let count = read.with_sources(Shelf::Events, count_all).await?;
    Ok(read.stamp(json_response(StatusCode::OK, &json!({"rows": [{"count": count}]}))))
}

async fn count(read: &Read, sources: Vec<Source>) -> Result<u64, RunError> {
    let (mut total, mut unknown) = (0, Vec::new());
    for source in &sources {
        // One that shares no time with another shares no event with it.
        let is_alone = sources.iter().filter(|other| other.time().overlaps(source.time())).count() == 1;
        match source.known_count(&read.filter).filter(|_| is_alone) {
            Some(count) => total += count,
            None => unknown.push(source.clone()),
        }
    }
    for time in Sweep::stretches(&unknown, read.filter.time) {
        let (filter, fields) = (read.filter.within(time), Fields::Only(Vec::new()));
        let mut sweep = Sweep::new(&read.query.node.runs, &unknown, Shelf::Events, filter, fields);
        while let Some(step) = sweep.next().await? {
            let pieces = compute(step.work_bytes(), || step.distinct()).await?;
            total += pieces.iter().map(|piece| piece.rows.len() as u64).sum::<u64>();
        }
    }
    Ok(total)
}
