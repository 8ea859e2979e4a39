//! How a namespace's partitions are doing.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use penstock_api::{Result, Visit, json_response};
use penstock_backend::Edge;
use penstock_catalog::{Scope, TokenId};
use penstock_flow::Reading;
use serde_json::{Value, json};

use crate::Query;
use crate::read::partitions_of;

const SENDERS_SHOWN: usize = 5;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/status", get(status))
}

fn rounded(level: f32) -> f64 {
    (f64::from(level) * 100.0).round() / 100.0
}

async fn status(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let node = &query.node;
    let caller = visit.caller(node).await?;
    caller.require(Scope::Manage).or(caller.require(Scope::Read)).and(caller.require_whole_namespace())?;
    visit.params.finish()?;
    let partitions = partitions_of(&caller.namespace, None);
    // In this order, so that no checkpoint is past its end.
    let heads = node.runs.heads(&partitions).await?;
    let ends = node.log.offsets(Edge::End, &partitions).await?;

    let (mut lag_total, mut worst, mut described) = (0, Reading::default(), Vec::new());
    for ((&partition, head), end) in partitions.iter().zip(&heads).zip(&ends) {
        let (lag, pressure) = (end.0.saturating_sub(head.checkpoint.offset.0), node.flow.pressure(partition));
        (lag_total, worst) = (lag_total + lag, worst.worse(pressure));
        described.push(json!({
            "partition": partition.number,
            "owner": head.owner,
            "epoch": head.epoch,
            "checkpoint": head.checkpoint.offset,
            "lag": lag,
            "pressure": rounded(pressure.level),
            "unmerged_runs": head.recent.len(),
            "pending_deletes": head.deletes.len(),
            "stored_bytes": head.stored_bytes(),
        }));
    }
    let snapshot = node.catalog.snapshot();
    let senders = node.flow.heaviest_senders().into_iter().filter_map(|(sender, rate)| {
        let may_see = caller.token.is_none() || sender.namespace == caller.namespace.id;
        let namespace = snapshot.get(sender.namespace).filter(|_| may_see)?;
        let token = sender.token.map_or("admin".into(), |id| TokenId(id).to_string());
        Some(json!({"namespace": namespace.name, "token": token, "events_per_second": rounded(rate)}))
    });
    let status = json!({
        "namespace": caller.namespace.name,
        "lag": lag_total,
        "pressure": rounded(worst.level),
        "limited_by": worst.measure,
        "stored_bytes": heads.iter().map(|head| head.stored_bytes()).sum::<u64>(),
        "heaviest_senders": senders.take(SENDERS_SHOWN).collect::<Value>(),
        "consumers": crate::consumers::describe_all(node, &caller.namespace, &ends).await?,
        "partitions": described,
    });
    Ok(json_response(StatusCode::OK, &status))
}
