//! InfluxDB's write routes, with its statuses and error bodies. The token picks the namespace, not the database.

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures::FutureExt;
use penstock_api::{ApiError, Params, Result, Visit, json_response};
use penstock_formats::Reject;
use serde_json::{Value, json};

use crate::Ingest;
use crate::write::{Dialect, Write, Written};

/// Clients send these whatever the server. Every write here is synced.
pub(crate) const IGNORED: [&str; 8] = ["db", "rp", "u", "consistency", "org", "orgID", "bucket", "no_sync"];
const QUERY_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy)]
enum Api {
    V1,
    V2,
    V3,
}

pub(crate) fn routes() -> Router<Arc<Ingest>> {
    let write_as = |api| post(move |State(ingest), visit, request| write(ingest, api, visit, request));
    Router::new()
        .route("/write", write_as(Api::V1))
        .route("/api/v2/write", write_as(Api::V2))
        .route("/api/v3/write_lp", write_as(Api::V3))
        .route("/ping", get(ping))
        .route("/query", get(query).post(query))
}

fn take_password(visit: &mut Visit) {
    let password = visit.params.take("p");
    visit.secret = visit.secret.take().or(password);
}

fn write(
    ingest: Arc<Ingest>,
    api: Api,
    mut visit: Visit,
    request: Request,
) -> impl Future<Output = Response> {
    take_password(&mut visit);
    let is_all_or_nothing =
        visit.params.take("accept_partial").is_some_and(|flag| flag.eq_ignore_ascii_case("false"));
    let dialect = Dialect::Influx { expects_nanos: !matches!(api, Api::V3), is_all_or_nothing };
    visit.params.discard(&IGNORED);
    ingest.write(Write { visit, device: None, dialect, request }).map(move |outcome| match outcome {
        Ok(Written { rejected: rejected @ 1.., rejects, unstored: None, .. }) => {
            let first = rejects.first().map(|first| format!("line {}: {}", first.record, first.message));
            // Telegraf looks for these words, and then does not send the batch again.
            let outcome = if is_all_or_nothing { "nothing was stored" } else { "partial write" };
            let message =
                format!("{outcome}: unable to parse {} dropped={rejected}", first.unwrap_or_default());
            failure(api, ApiError::invalid(message), &rejects)
        }
        Ok(written) => written.or_empty(StatusCode::NO_CONTENT),
        Err(error) => failure(api, error, &[]),
    })
}

fn failure(api: Api, mut error: ApiError, rejects: &[Reject]) -> Response {
    // Telegraf's v1 output drops the batch on any 4xx.
    if matches!(error.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
        error.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    let line = |reject: &Reject| json!({"original_line": reject.raw, "line_number": reject.record, "error_message": reject.message});
    let body = match api {
        Api::V1 => json!({"error": error.message}),
        Api::V2 => json!({"code": error.code, "message": error.message}),
        Api::V3 => {
            json!({"error": error.message, "data": rejects.iter().take(100).map(line).collect::<Value>()})
        }
    };
    let summary: String = error.message.escape_default().take(256).collect();
    let mut response = error.with_body(&body);
    response.headers_mut().extend(HeaderValue::try_from(summary).ok().map(|value| (ERROR_HEADER, value)));
    response
}

const ERROR_HEADER: axum::http::HeaderName = axum::http::HeaderName::from_static("x-influxdb-error");

async fn ping(mut visit: Visit) -> impl IntoResponse {
    let version = env!("CARGO_PKG_VERSION");
    let reply = match visit.params.take("verbose").as_deref() {
        None | Some("false" | "0") => StatusCode::NO_CONTENT.into_response(),
        Some(_) => json_response(StatusCode::OK, &json!({"version": version})),
    };
    ([("x-influxdb-version", version), ("x-influxdb-build", "Penstock")], reply)
}

/// Telegraf sends `CREATE DATABASE` before it writes. There is nothing to make, and no other statement is taken.
async fn query(State(ingest): State<Arc<Ingest>>, mut visit: Visit, request: Request) -> Response {
    take_password(&mut visit);
    let answer: Result<Response> = async {
        visit.caller(&ingest.node).await?;
        let form =
            tokio::time::timeout(ingest.node.append_wait(), to_bytes(request.into_body(), QUERY_BYTES_MAX));
        let form = form.await.ok().and_then(Result::ok).unwrap_or_default();
        let statement =
            visit.params.take("q").or_else(|| Params::parse(&String::from_utf8_lossy(&form)).take("q"));
        if statement
            .is_some_and(|statement| statement.trim_start().to_uppercase().starts_with("CREATE DATABASE"))
        {
            return Ok(json_response(StatusCode::OK, &json!({"results": [{"statement_id": 0}]})));
        }
        Err(ApiError::invalid("Penstock does not speak InfluxQL; read with GET /v1/events or /v1/aggregate"))
    }
    .await;
    answer.unwrap_or_else(|error| failure(Api::V1, error, &[]))
}
