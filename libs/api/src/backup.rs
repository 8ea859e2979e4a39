//! The catalog's side of `penstock backup` and `restore`, and what the roles' sides share. Bodies are in the codec's
//! metadata format, and a namespace is named by its id, so that one made again meanwhile is not taken for it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use penstock_backend::NamespaceId;
use penstock_catalog::{BackupId, Restore, SavedNamespace};
use penstock_codec::{decode_metadata, encode_metadata};
use penstock_event::DEVICES_FOLDER;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::json::read_body;
use crate::{ApiError, Caller, Node, Params, PathParts, Result, Visit, json_response};

pub const BINARY: &str = "application/octet-stream";
/// With the block that fills it, a part stays inside the default limit on a body.
pub const PART_BYTES_MAX: usize = 16 << 20;
const PAGE_TOKENS: usize = 1000;
const BODY_BYTES_MAX: usize = 32 << 20;
const KEY_BYTES_MAX: usize = 200;

/// Some of a partition's events. Those that tie are in one part, in the order of their arrival.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    pub blocks: Vec<Vec<u8>>,
    pub events: u64,
    /// The blobs and spilled values that they point to.
    pub object_keys: Vec<String>,
    /// The cursor of the next part, unless this is the last.
    pub next: Option<String>,
}

pub(crate) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/v1/backup/{id}", get(save))
        .route("/v1/backup/{id}/tokens", get(save_tokens))
        .route("/v1/restore", post(begin))
        .route("/v1/restore/{id}/tokens", post(restore_tokens))
        .route("/v1/restore/{id}/finish", post(finish))
}

/// The admin, in the namespace `id`.
pub async fn admin_in(node: &Node, visit: &Visit, id: &str) -> Result<Caller> {
    visit.authorize_server(node, None).await?;
    node.catalog.refresh().await?;
    let find = |id| node.catalog.snapshot().get(NamespaceId(id)).cloned();
    let namespace = u64::from_str_radix(id, 16).ok().and_then(find);
    let gone = || ApiError::not_found(format!("no namespace has the id {id:?}; was it just deleted?"));
    let namespace = namespace.ok_or_else(gone)?;
    tracing::Span::current().record("namespace", &namespace.name);
    Ok(Caller { namespace, token: None })
}

/// The same, if a restore made that namespace and has yet to finish it.
pub async fn restorer_in(node: &Node, visit: &Visit, id: &str) -> Result<Caller> {
    let caller = admin_in(node, visit, id).await?;
    if node.catalog.snapshot().is_being_restored(caller.namespace.id) {
        return Ok(caller);
    }
    let message = format!("the namespace {:?} is not being restored", caller.namespace.name);
    Err(ApiError::new(StatusCode::CONFLICT, "not_restoring", message))
}

pub fn take_object_key(params: &mut Params) -> Result<String> {
    let is_plain = |part: &str| {
        !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    let is_ours = |key: &String| {
        let parts: Vec<&str> = key.split('/').collect();
        key.len() <= KEY_BYTES_MAX
            && matches!(parts[..], [DEVICES_FOLDER, _, _, _])
            && parts.into_iter().all(is_plain)
    };
    let key = params.take("key").filter(is_ours);
    key.ok_or_else(|| ApiError::invalid("key must be that of a blob or of a spilled value"))
}

pub fn binary_response(body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, BINARY)], body.into()).into_response()
}

pub fn not_from_a_backup(error: impl std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("the body is no part of a backup: {error}"))
}

async fn decoded<T: DeserializeOwned>(body: Body) -> Result<T> {
    decode_metadata(&read_body(body, BODY_BYTES_MAX).await?).map_err(not_from_a_backup)
}

async fn save(
    State(node): State<Arc<Node>>,
    PathParts(id): PathParts<String>,
    visit: Visit,
) -> Result<Response> {
    let caller = admin_in(&node, &visit, &id).await?;
    visit.params.finish()?;
    Ok(binary_response(encode_metadata(&node.catalog.save_namespace(&caller.namespace).await?)))
}

async fn save_tokens(
    State(node): State<Arc<Node>>,
    PathParts(id): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = admin_in(&node, &visit, &id).await?;
    let after = visit.params.take_parsed("after")?;
    visit.params.finish()?;
    Ok(binary_response(encode_metadata(
        &node.catalog.page_tokens(caller.namespace.id, after, PAGE_TOKENS).await?,
    )))
}

async fn begin(State(node): State<Arc<Node>>, mut visit: Visit, body: Body) -> Result<Response> {
    visit.authorize_server(&node, None).await?;
    let backup = visit.params.take_with("backup", |text| u64::from_str_radix(text, 16))?;
    let partitions_min = visit.params.take_parsed("partitions")?.unwrap_or(1);
    let is_dry_run = visit.params.take_parsed("dry_run")?.unwrap_or(false);
    visit.params.finish()?;
    let backup = BackupId(backup.ok_or_else(|| ApiError::invalid("the parameter backup is missing"))?);
    let saved: SavedNamespace = decoded(body).await?;
    let Restore { namespace, is_finished } =
        node.catalog.begin_restore(&saved, backup, partitions_min, is_dry_run).await?;
    if !is_dry_run && !is_finished {
        tracing::info!(namespace = namespace.name, id = %namespace.id, "began to restore a namespace");
    }
    let reply = json!({"id": namespace.id.to_string(), "partitions": namespace.partition_count, "finished": is_finished});
    Ok(json_response(StatusCode::OK, &reply))
}

async fn restore_tokens(
    State(node): State<Arc<Node>>,
    PathParts(id): PathParts<String>,
    visit: Visit,
    body: Body,
) -> Result<StatusCode> {
    let caller = restorer_in(&node, &visit, &id).await?;
    visit.params.finish()?;
    node.catalog.put_tokens(caller.namespace.id, decoded(body).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn finish(
    State(node): State<Arc<Node>>,
    PathParts(id): PathParts<String>,
    visit: Visit,
    body: Body,
) -> Result<StatusCode> {
    let namespace = admin_in(&node, &visit, &id).await?.namespace;
    visit.params.finish()?;
    let saved: SavedNamespace = decoded(body).await?;
    // Otherwise this is a repeat of a request whose reply was lost.
    if node.catalog.snapshot().is_being_restored(namespace.id) {
        node.catalog.finish_restore(&namespace, saved.rules).await?;
        tracing::info!(namespace = namespace.name, "restored a namespace");
    }
    Ok(StatusCode::NO_CONTENT)
}
