//! Named consumers: a durable position in the log, and pages of what arrived after it.

mod cursors;
mod page;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use penstock_api::{
    ApiError, Caller, JsonBody, Node, PathParts, Result, Visit, json_response, parse_duration,
};
use penstock_backend::{Edge, NamespaceId, Offset};
use penstock_catalog::{Bookmark, CatalogError, LogReader, Namespace, Scope, check_name};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) use self::cursors::Cursors;
use self::page::Page;
use crate::Query;
use crate::arrivals::Interest;
use crate::read::partitions_of;

/// Workers read every position before each trim.
const CONSUMERS_MAX: usize = 100;
const PAGE_EVENTS_DEFAULT: usize = 1000;
const PAGE_EVENTS_MAX: usize = 100_000;
/// The minute after which common proxies give up.
const WAIT_MAX: Duration = Duration::from_secs(60);
/// How often a long poll asks where the log ends, at first and at last. Asking holds no cursor.
const POLL_MIN: Duration = Duration::from_millis(5);
const POLL_MAX: Duration = Duration::from_millis(100);

type Name = PathParts<String>;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new()
        .route("/v1/consumers", get(list))
        .route("/v1/consumers/{name}", get(show).put(create).delete(delete))
        .route("/v1/consumers/{name}/events", get(events))
        .route("/v1/consumers/{name}/commit", post(commit))
}

/// A position covers every device, so a token that is bound to one cannot have it.
async fn authorize(node: &Node, visit: &mut Visit, scopes: &[Scope]) -> Result<Caller> {
    let caller = visit.caller(node).await?;
    scopes.iter().map(|&scope| caller.require(scope)).reduce(Result::or).transpose()?;
    caller.require_whole_namespace().map(|()| caller)
}

async fn committed(node: &Node, namespace: &Namespace, name: &str) -> Result<Vec<Bookmark>> {
    check_name("consumer", name)?;
    let position = node.catalog.position(namespace.id, LogReader::Consumer(name)).await?;
    Ok(position.ok_or_else(|| CatalogError::NotFound { what: "consumer", name: name.to_owned() })?)
}

async fn edge(node: &Node, namespace: &Namespace, edge: Edge) -> Result<Vec<Offset>> {
    Ok(node.log.offsets(edge, &partitions_of(namespace, None)).await?)
}

fn describe(name: &str, position: &[Bookmark], ends: &[Offset]) -> Value {
    let lag: u64 = position.iter().zip(ends).map(|(mark, end)| end.0.saturating_sub(mark.next.0)).sum();
    json!({"name": name, "lag": lag})
}

/// Each consumer's name, and how many log records it has yet to commit.
pub(crate) async fn describe_all(node: &Node, namespace: &Namespace, ends: &[Offset]) -> Result<Value> {
    let consumers = node.catalog.consumers(namespace.id).await?;
    Ok(consumers.iter().map(|(name, position)| describe(name, position, ends)).collect())
}

async fn list(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let node = &query.node;
    let Caller { namespace, .. } = authorize(node, &mut visit, &[Scope::Manage, Scope::Read]).await?;
    visit.params.finish()?;
    let consumers = describe_all(node, &namespace, &edge(node, &namespace, Edge::End).await?).await?;
    Ok(json_response(StatusCode::OK, &json!({"consumers": consumers})))
}

async fn show(State(query): State<Arc<Query>>, PathParts(name): Name, mut visit: Visit) -> Result<Response> {
    let node = &query.node;
    let Caller { namespace, .. } = authorize(node, &mut visit, &[Scope::Manage, Scope::Read]).await?;
    visit.params.finish()?;
    let position = committed(node, &namespace, &name).await?;
    Ok(json_response(StatusCode::OK, &describe(&name, &position, &edge(node, &namespace, Edge::End).await?)))
}

/// Leaves one that exists where it is, so that a program can make its consumer at every start.
async fn create(
    State(query): State<Arc<Query>>,
    PathParts(name): Name,
    mut visit: Visit,
) -> Result<Response> {
    let node = &query.node;
    let Caller { namespace, .. } = authorize(node, &mut visit, &[Scope::Manage, Scope::Read]).await?;
    let start = visit.params.take_choice("start", &[("now", Edge::End), ("oldest", Edge::Start)])?;
    visit.params.finish()?;
    check_name("consumer", &name)?;
    let _changing = query.cursors.changing(&name).await;
    let consumers = node.catalog.consumers(namespace.id).await?;
    let (status, position) = match consumers.iter().find(|(other, _)| *other == name) {
        Some((_, position)) => (StatusCode::OK, position.clone()),
        None if consumers.len() >= CONSUMERS_MAX => {
            let message =
                format!("this namespace has {CONSUMERS_MAX} consumers, which is the limit; delete one");
            return Err(ApiError::invalid(message));
        }
        None => {
            let offsets = (0..).zip(edge(node, &namespace, start).await?);
            let position: Vec<_> =
                offsets.map(|(partition, next)| Bookmark::before(partition, next)).collect();
            node.catalog.put_position(namespace.id, LogReader::Consumer(&name), &position).await?;
            (StatusCode::CREATED, position)
        }
    };
    Ok(json_response(status, &describe(&name, &position, &edge(node, &namespace, Edge::End).await?)))
}

async fn delete(
    State(query): State<Arc<Query>>,
    PathParts(name): Name,
    mut visit: Visit,
) -> Result<StatusCode> {
    let node = &query.node;
    let Caller { namespace, .. } = authorize(node, &mut visit, &[Scope::Manage]).await?;
    visit.params.finish()?;
    let _changing = query.cursors.changing(&name).await;
    committed(node, &namespace, &name).await?;
    node.catalog.delete_position(namespace.id, LogReader::Consumer(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn spell_position(namespace: NamespaceId, name: &str, position: &[Bookmark]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(encode_metadata(&(namespace, name, position)))
}

fn parse_position(text: &str, namespace: &Namespace, name: &str) -> Option<Vec<Bookmark>> {
    let (id, of, position): (NamespaceId, String, Vec<Bookmark>) =
        decode_metadata(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
    let is_whole = position.iter().map(|mark| mark.partition).eq(0..namespace.partition_count);
    (id == namespace.id && of == name && is_whole).then_some(position)
}

async fn events(
    State(query): State<Arc<Query>>,
    PathParts(name): Name,
    mut visit: Visit,
) -> Result<Response> {
    let node = &query.node;
    let caller = authorize(node, &mut visit, &[Scope::Read]).await?;
    let interest = Interest::take(&caller, &mut visit.params, node.clock.now())?;
    let limit = visit.params.take_limit(PAGE_EVENTS_MAX)?.unwrap_or(PAGE_EVENTS_DEFAULT);
    let wait = visit.params.take_with("wait", |text| match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => parse_duration(text).map(|wait| wait.min(WAIT_MAX)),
    })?;
    std::mem::take(&mut visit.params).finish()?;

    let (mut namespace, began) = (caller.namespace, Instant::now());
    let deadline = began + wait.unwrap_or_default();
    let mut page = Page::new(committed(node, &namespace, &name).await?, limit);
    loop {
        page.fill(&query, &namespace, &name, &interest).await?;
        if page.has_news() || Instant::now() >= deadline || node.draining.is_cancelled() {
            break;
        }
        tokio::time::sleep((began.elapsed() / 8).clamp(POLL_MIN, POLL_MAX)).await;
        // The token may have been revoked meanwhile, or the namespace deleted.
        let caller = visit.caller_in(node, Some(&namespace.name)).await?;
        caller.require(Scope::Read)?;
        if caller.namespace.id != namespace.id {
            return Err(ApiError::not_found("the namespace was deleted"));
        }
        namespace = caller.namespace;
    }
    let position = spell_position(namespace.id, &name, &page.position);
    Ok(([(header::CONTENT_TYPE, "application/json")], page.into_json(&position)).into_response())
}

#[derive(Deserialize)]
struct Commit {
    position: String,
}

async fn commit(
    State(query): State<Arc<Query>>,
    PathParts(name): Name,
    mut visit: Visit,
    body: Body,
) -> Result<Response> {
    let node = &query.node;
    let Caller { namespace, .. } = authorize(node, &mut visit, &[Scope::Read]).await?;
    visit.params.finish()?;
    let Commit { position } = JsonBody::read(body).await?;
    let ends = edge(node, &namespace, Edge::End).await?;
    let _changing = query.cursors.changing(&name).await;
    let before = committed(node, &namespace, &name).await?;
    let mut position = parse_position(&position, &namespace, &name)
        .filter(|position| position.iter().zip(&ends).all(|(mark, end)| mark.next <= *end))
        .ok_or_else(|| ApiError::invalid("expected the position from a page of this consumer's events"))?;
    // A late commit moves nothing back, unless the log itself has gone back. Its end is asked afresh for that,
    // since another commit may have come in between.
    if position.iter().zip(&before).any(|(mark, before)| mark < before) {
        let ends = edge(node, &namespace, Edge::End).await?;
        for ((mark, before), end) in position.iter_mut().zip(&before).zip(ends) {
            if before.next <= end {
                *mark = *before.max(mark);
            }
        }
    }
    if position != before {
        node.catalog.put_position(namespace.id, LogReader::Consumer(&name), &position).await?;
    }
    Ok(json_response(StatusCode::OK, &describe(&name, &position, &ends)))
}
