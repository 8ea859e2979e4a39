//! Takes a backup's events and objects from `penstock restore`. They yield to pressure like any write, but were
//! accepted once already, so no rate limit, quota or bound on their times applies.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{post, put};
use penstock_api::backup::{not_from_a_backup, restorer_in, take_object_key};
use penstock_api::{ApiError, PathParts, Result, Visit};
use penstock_codec::{BLOCK_MEMORY_BYTES, DecodeError, Stream, decode_block, decode_metadata};
use penstock_event::{Batch, Fields, Filter};
use penstock_flow::{Sender, compute_for};

use crate::Ingest;
use crate::appender::joined;
use crate::blobs::pour;
use crate::body::Incoming;

/// They share one sync, and are all that a request holds decoded.
const BLOCKS_PER_APPEND: usize = 8;

pub(crate) fn routes() -> Router<Arc<Ingest>> {
    Router::new().route("/v1/restore/{id}/events", post(events)).route("/v1/restore/{id}/object", put(object))
}

fn decode_together(blocks: &[Vec<u8>]) -> Result<Batch, DecodeError> {
    let batches = blocks.iter().map(|block| decode_block(block, &Filter::default(), &Fields::All));
    batches.collect::<Result<_, _>>().map(joined)
}

async fn events(
    State(ingest): State<Arc<Ingest>>,
    PathParts(id): PathParts<String>,
    visit: Visit,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let node = &ingest.node;
    let caller = restorer_in(node, &visit, &id).await?;
    visit.params.finish()?;
    ingest.yield_to_pressure(&caller, None).await?;
    let topic = caller.namespace.topic();
    let mut memory = node.budget.charge_to(topic.namespace);
    let body = ingest.receive(topic.namespace, &headers, body, &mut memory).await?;
    let blocks = compute_for(topic.namespace, body.len(), move || decode_metadata::<Vec<Vec<u8>>>(&body));
    let mut blocks = blocks.await.map_err(not_from_a_backup)?;
    // One append at a time, which keeps the order of events that tie.
    while !blocks.is_empty() {
        let group: Vec<_> = blocks.drain(..blocks.len().min(BLOCKS_PER_APPEND)).collect();
        let batch =
            compute_for(topic.namespace, group.len() * BLOCK_MEMORY_BYTES, move || decode_together(&group));
        let batch = batch.await.map_err(not_from_a_backup)?;
        node.flow.count_events(Sender::from(&caller), batch.len());
        let mut decoded = node.budget.charge_to(topic.namespace);
        decoded.set(2 * batch.memory_bytes());
        ingest.appender.start_stamped(topic, Stream::Events, batch, Arc::new(decoded)).await.finish().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}

async fn object(
    State(ingest): State<Arc<Ingest>>,
    PathParts(id): PathParts<String>,
    mut visit: Visit,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let node = &ingest.node;
    let caller = restorer_in(node, &visit, &id).await?;
    let (key, sha256) = (take_object_key(&mut visit.params)?, visit.params.take("sha256"));
    visit.params.finish()?;
    ingest.yield_to_pressure(&caller, None).await?;
    let mut incoming = Incoming::new(&headers, body, u64::MAX, ingest.settings.stall_max)?;
    let mut upload = node.blobs.upload(caller.namespace.id, &key);
    let mut memory = node.budget.charge_to(caller.namespace.id);
    if Some(pour(&mut incoming, &mut upload, &mut memory).await?) != sha256 {
        return Err(ApiError::invalid(format!("the body of {key} does not have the sha256 that was given")));
    }
    upload.finish().await?;
    Ok(StatusCode::NO_CONTENT)
}
