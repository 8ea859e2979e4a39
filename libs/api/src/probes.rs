//! Liveness, readiness and metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use penstock_backend::Edge;
use penstock_catalog::Scope;
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde_json::json;

use crate::{ApiError, Node, Result, Visit, json_response, scrape};

pub(crate) fn routes() -> Router<Arc<Node>> {
    Router::new().route("/health", get(health)).route("/ready", get(ready)).route("/metrics", get(metrics))
}

/// In the shape that InfluxDB's clients look for.
async fn health() -> Response {
    let version = env!("CARGO_PKG_VERSION");
    let body =
        json!({"name": "penstock", "message": "alive", "status": "pass", "checks": [], "version": version});
    json_response(StatusCode::OK, &body)
}

async fn ready(State(node): State<Arc<Node>>) -> Result<Response> {
    if node.draining.is_cancelled() {
        return Err(ApiError::unavailable("this process is stopping"));
    }
    // The causes name servers, and this route needs no token.
    let some_partition =
        node.catalog.snapshot().namespaces().next().map(|namespace| namespace.topic().partition(0));
    let log = node.log.offsets(Edge::End, some_partition.as_slice()).await;
    log.map_err(|_| ApiError::unavailable("the log is unreachable"))?;
    if node.needs_store {
        node.catalog.refresh().await.map_err(|_| ApiError::unavailable("the store is unreachable"))?;
    }
    Ok(json_response(StatusCode::OK, &json!({"status": "ready"})))
}

async fn metrics(State(node): State<Arc<Node>>, visit: Visit) -> Result<Response> {
    visit.authorize_server(&node, Some(Scope::Metrics)).await?;
    let families = scrape::gather(&node).await;
    let text = TextEncoder.encode_to_string(&families).map_err(ApiError::unavailable)?;
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text).into_response())
}
