//! Penstock's own write routes, and ThingsBoard's.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use foldhash::HashMap;
use futures::TryFutureExt;
use penstock_api::{PathParts, Result, Visit};
use penstock_event::{Batch, Spill};
use penstock_formats::JsonEvents;
use serde_json::{Value, json};

use crate::Ingest;
use crate::write::{Dialect, Write, Written};

/// A small device reads its whole reply into memory. The rest are at `/v1/rejects`.
const ERRORS_SHOWN_MAX: usize = 100;

pub(crate) fn routes() -> Router<Arc<Ingest>> {
    Router::new()
        .route("/v1/events", post(events))
        .route("/v1/devices/{device}/events", post(device_events))
        .route("/api/v1/{token}/telemetry", post(thingsboard))
        .route("/api/v1/{token}/attributes", post(thingsboard_attributes))
}

/// Not `async`, like the routes that call it: that would keep room for the request until the reply.
fn write(
    ingest: Arc<Ingest>,
    mut visit: Visit,
    device: Option<String>,
    dialect: Dialect,
    request: Request,
) -> impl Future<Output = Result<Written>> {
    // ChirpStack posts joins, statuses and logs to the URL of its uplinks, and names each with `event`.
    if let Some(kind) = visit.params.take("event").filter(|event| event != "up") {
        visit.params.discard(&["kind", "kind_key"]);
        visit.params.add("kind", &kind);
    }
    ingest.write(Write { visit, device, dialect, request })
}

fn events(
    State(ingest): State<Arc<Ingest>>,
    visit: Visit,
    request: Request,
) -> impl Future<Output = Result<Written>> {
    write(ingest, visit, None, Dialect::Penstock, request)
}

fn device_events(
    State(ingest): State<Arc<Ingest>>,
    PathParts(device): PathParts<String>,
    visit: Visit,
    request: Request,
) -> impl Future<Output = Result<Written>> {
    write(ingest, visit, Some(device), Dialect::Penstock, request)
}

fn thingsboard(
    State(ingest): State<Arc<Ingest>>,
    PathParts(secret): PathParts<String>,
    visit: Visit,
    request: Request,
) -> impl Future<Output = Result<Response>> {
    let visit = Visit { secret: Some(secret), ..visit };
    write(ingest, visit, None, Dialect::ThingsBoard, request)
        .map_ok(|written| written.or_empty(StatusCode::OK))
}

fn thingsboard_attributes(
    ingest: State<Arc<Ingest>>,
    secret: PathParts<String>,
    mut visit: Visit,
    request: Request,
) -> impl Future<Output = Result<Response>> {
    visit.params.add("kind", "attributes");
    thingsboard(ingest, secret, visit, request)
}

impl Written {
    /// For routes on which success has no body.
    pub fn or_empty(self, status: StatusCode) -> Response {
        if self.rejected == 0 && self.unstored.is_none() {
            status.into_response()
        } else {
            self.into_response()
        }
    }
}

impl IntoResponse for Written {
    fn into_response(self) -> Response {
        let Self { accepted, rejected, rejects, unstored } = self;
        let shown = rejects.iter().take(ERRORS_SHOWN_MAX);
        let errors: Value =
            shown.map(|reject| json!({"record": reject.record, "message": reject.message})).collect();
        let mut body =
            format!(r#"{{"accepted":{accepted},"rejected":{rejected},"errors":{errors}"#).into_bytes();
        if let Some((batch, spills)) = unstored.as_deref() {
            write_dry_run(&mut body, batch, spills);
        }
        body.extend_from_slice(b"}\n");
        let status = if rejected == 0 { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

fn write_dry_run(out: &mut Vec<u8>, batch: &Batch, spills: &[Spill]) {
    /// Long names can make the reply hundreds of times the body. `accepted` still counts every event.
    const BYTES_MAX: usize = 32 << 20;
    let by_key: HashMap<&str, &str> =
        spills.iter().map(|spill| (spill.key.as_str(), spill.text.as_str())).collect();
    let spilled: HashMap<&str, &str> = batch
        .spilled_values()
        .filter_map(|(_, hash, key)| Some((hash, *by_key.get(key.as_str())?)))
        .collect();
    let (mut events, mut row) = (JsonEvents::new(batch), 0);
    out.extend_from_slice(br#","events":["#);
    while row < batch.len() && out.len() < BYTES_MAX {
        out.extend((row > 0).then_some(b','));
        events.write(out, row, &|hash| spilled.get(hash).copied());
        row += 1;
    }
    out.extend_from_slice(format!(r#"],"events_left_out":{}"#, batch.len() - row).as_bytes());
}
