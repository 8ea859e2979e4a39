//! Flush, compact and delete. Each travels through the log, and is answered once the heads show it done.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{delete, post};
use penstock_api::{ApiError, Caller, Node, PathParts, Result, Visit, json_response};
use penstock_backend::{Edge, Offset, PartitionId};
use penstock_catalog::Scope;
use penstock_codec::{Command, encode_command};
use penstock_event::{DEFAULT_KIND, SeriesKey};
use penstock_runs::Head;
use serde_json::json;
use tokio::time::Instant;

use crate::Query;
use crate::read::{partitions_of, take_time_range};

const FLUSH_WAIT: Duration = Duration::from_secs(10);
/// Inside the minute after which common proxies give up. Asking again goes on waiting for the same work.
const COMPACT_WAIT: Duration = Duration::from_secs(50);

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new()
        .route("/v1/flush", post(flush))
        .route("/v1/compact", post(compact))
        .route("/v1/devices/{device}", delete(erase))
}

async fn whole_namespace(node: &Node, mut visit: Visit) -> Result<Caller> {
    let caller = visit.authorize(node, Scope::Manage).await?;
    caller.require_whole_namespace().and(visit.params.finish())?;
    Ok(caller)
}

async fn flush(State(query): State<Arc<Query>>, visit: Visit) -> Result<Response> {
    let node = &query.node;
    let all = partitions_of(&whole_namespace(node, visit).await?.namespace, None);
    let flushed = async {
        let targets = unfinished(node, ends_of(node, all).await?, is_stored).await?;
        send(node, &Command::Flush, targets.iter().map(|(partition, _)| *partition)).await?;
        wait(node, targets, is_stored).await
    };
    within(FLUSH_WAIT, "storing what was acknowledged", flushed).await?;
    Ok(json_response(StatusCode::OK, &json!({"flushed": true})))
}

async fn compact(State(query): State<Arc<Query>>, visit: Visit) -> Result<Response> {
    let node = &query.node;
    let caller = whole_namespace(node, visit).await?;
    let compacted = async {
        let mut targets = ends_of(node, partitions_of(&caller.namespace, None)).await?;
        targets.retain(|(_, end)| *end > Offset(0));
        send(node, &Command::Compact, targets.iter().map(|(partition, _)| *partition)).await?;
        wait(node, targets, |head, end_before| head.compact_done > end_before).await?;
        // Only the admin deletes namespaces, and a tenant should not wait for another's.
        if caller.token.is_none() {
            deleted_namespaces_erased(node).await?;
        }
        Ok(node.log.reclaim().await?)
    };
    within(COMPACT_WAIT, "compaction, which goes on,", compacted).await?;
    Ok(json_response(StatusCode::OK, &json!({"compacted": true})))
}

/// Waits for those that were deleted before this call.
async fn deleted_namespaces_erased(node: &Node) -> Result<()> {
    node.catalog.refresh().await?;
    let mut snapshots = node.catalog.changes();
    let deleted = snapshots.borrow().deleted.clone();
    let erased = snapshots.wait_for(|now| deleted.iter().all(|namespace| !now.deleted.contains(namespace)));
    erased.await.map(drop).map_err(ApiError::unavailable)
}

async fn erase(
    State(query): State<Arc<Query>>,
    PathParts(device): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let node = &query.node;
    let caller = visit.authorize(node, Scope::Manage).await?;
    caller.device(Some(device.clone()))?;
    SeriesKey::default().build(&device, DEFAULT_KIND, &mut []).map_err(ApiError::invalid)?;
    let time = take_time_range(&mut visit.params, node.clock.now())?;
    visit.params.finish()?;
    let partitions = partitions_of(&caller.namespace, Some(&device));
    let hidden = async {
        send(node, &Command::Delete { device: device.clone(), time }, partitions.iter().copied()).await?;
        // Writes may follow the delete before the end is asked, and this stores them without waiting for their age.
        let targets = ends_of(node, partitions.clone()).await?;
        send(node, &Command::Flush, partitions.iter().copied()).await?;
        wait(node, targets, is_stored).await
    };
    within(FLUSH_WAIT, "the delete, which will still be carried out,", hidden).await?;
    tracing::info!(?device, first = time.first, last = time.last, "erased a device's events");
    Ok(json_response(StatusCode::OK, &json!({"deleted": true})))
}

fn is_stored(head: &Head, end: Offset) -> bool {
    head.checkpoint.offset >= end
}

async fn within(limit: Duration, what: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    let late = |_| ApiError {
        code: "not_finished",
        ..ApiError::unavailable(format!("{what} is taking over {limit:?}"))
    };
    tokio::time::timeout(limit, work).await.map_err(late)?
}

type Targets = Vec<(PartitionId, Offset)>;

async fn ends_of(node: &Node, partitions: Vec<PartitionId>) -> Result<Targets> {
    let ends = node.log.offsets(Edge::End, &partitions).await?;
    Ok(partitions.into_iter().zip(ends).collect())
}

async fn send(node: &Node, command: &Command, partitions: impl Iterator<Item = PartitionId>) -> Result<()> {
    let record = encode_command(command, node.clock.now());
    let records: Vec<_> = partitions.map(|partition| (partition, record.clone())).collect();
    if !records.is_empty() {
        node.log.append(records).await?;
    }
    Ok(())
}

async fn unfinished(node: &Node, targets: Targets, is_done: fn(&Head, Offset) -> bool) -> Result<Targets> {
    let partitions: Vec<_> = targets.iter().map(|(partition, _)| *partition).collect();
    let heads = node.runs.heads(&partitions).await?;
    Ok(targets
        .into_iter()
        .zip(heads)
        .filter(|((_, end), head)| !is_done(head, *end))
        .map(|(target, _)| target)
        .collect())
}

async fn wait(node: &Node, mut targets: Targets, is_done: fn(&Head, Offset) -> bool) -> Result<()> {
    let began = Instant::now();
    while !targets.is_empty() {
        // Looking ever less often adds about a tenth to any wait.
        tokio::time::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(500)))
            .await;
        targets = unfinished(node, targets, is_done).await?;
    }
    Ok(())
}
