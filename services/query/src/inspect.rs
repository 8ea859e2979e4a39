//! Shows the store as it is: row keys, and a row's events with no delete or retention applied.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::stream;
use penstock_api::{ApiError, Caller, PathParts, Result, Visit, json_response};
use penstock_backend::{PartitionId, RowKey};
use penstock_formats::JsonEvents;
use penstock_formats::time::rfc3339;
use penstock_runs::{Run, Shelf};
use serde_json::json;

use crate::Query;
use crate::read::partitions_of;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/rows", get(rows)).route("/v1/rows/{key}", get(row))
}

/// For the admin alone, since rows may still hold erased events.
async fn all_runs(query: &Query, mut visit: Visit) -> Result<(Caller, Vec<(PartitionId, Shelf, Run)>)> {
    visit.authorize_server(&query.node, None).await?;
    let caller = visit.caller(&query.node).await?;
    visit.params.finish()?;
    let (partitions, mut runs) = (partitions_of(&caller.namespace, None), Vec::new());
    for (&partition, head) in partitions.iter().zip(query.node.runs.heads(&partitions).await?) {
        let archive = query.node.runs.archive(partition.namespace, &head).await?;
        runs.extend(archive.iter().map(|run| (partition, Shelf::Events, run.clone())));
        for shelf in [Shelf::Events, Shelf::Latest, Shelf::Rejects] {
            let own =
                head.runs(shelf).iter().filter(|run| shelf != Shelf::Latest || !head.recent.contains(run));
            runs.extend(own.map(|run| (partition, shelf, run.clone())));
        }
    }
    runs.sort_by(|left, right| left.2.name.cmp(&right.2.name));
    Ok((caller, runs))
}

async fn rows(State(query): State<Arc<Query>>, visit: Visit) -> Result<Response> {
    let describe = |(partition, shelf, run): &(PartitionId, Shelf, Run)| {
        json!({
            "key": run.name,
            "partition": partition.number,
            "holds": format!("{shelf:?}").to_lowercase(),
            "parts": run.parts,
            "events": run.events,
            "bytes": run.bytes,
            "first": rfc3339(run.time.first),
            "last": rfc3339(run.time.last),
        })
    };
    let rows: Vec<_> = all_runs(&query, visit).await?.1.iter().map(describe).collect();
    Ok(json_response(StatusCode::OK, &json!({"rows": rows})))
}

async fn row(
    State(query): State<Arc<Query>>,
    PathParts(key): PathParts<String>,
    visit: Visit,
) -> Result<Response> {
    let (caller, runs) = all_runs(&query, visit).await?;
    let (_, _, run) = runs.into_iter().find(|(_, _, run)| run.name == key).ok_or_else(|| {
        ApiError::not_found(format!("no head names the row {key:?}; a merge may have replaced it"))
    })?;
    let rows: Vec<RowKey> = run.row_keys().map(|key| RowKey::new(caller.namespace.id, key)).collect();
    let blocks = stream::try_unfold((query, rows, 0), |(query, mut rows, mut number)| async move {
        while let Some(row) = rows.first() {
            let Some(batch) = query.node.runs.raw_block(row, number).await? else {
                (_, number) = (rows.remove(0), 0);
                continue;
            };
            let (mut events, mut out) = (JsonEvents::new(&batch), Vec::new());
            for row in 0..batch.len() {
                events.write(&mut out, row, &|_| None);
                out.push(b'\n');
            }
            return Ok(Some((out, (query.clone(), rows, number + 1))));
        }
        Ok::<_, ApiError>(None)
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(blocks)).into_response())
}
