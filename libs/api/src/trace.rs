//! Gives each request an id, and logs the failures that are ours: once, here.

use std::convert::Infallible;

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::response::Response;
use axum::routing::Route;
use futures::TryFutureExt;
use tower::Service;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::ApiError;

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const ID_BYTES_MAX: usize = 64;

/// A sender's or a proxy's own id is kept, so that every try of one write has the same.
fn id_of(request: &Request) -> HeaderValue {
    let is_plain = |id: &&HeaderValue| {
        (1..=ID_BYTES_MAX).contains(&id.len())
            && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte))
    };
    request
        .headers()
        .get(REQUEST_ID)
        .filter(is_plain)
        .cloned()
        .unwrap_or_else(|| rand::random::<u64>().into())
}

pub(crate) fn trace(
    request: Request,
    next: &mut Route,
) -> impl Future<Output = Result<Response, Infallible>> + use<> {
    // The route's pattern and never its path or query, which may hold a token.
    let (id, method, route) =
        (id_of(&request), request.method().clone(), request.extensions().get::<MatchedPath>().cloned());
    let span =
        tracing::error_span!("request", request_id = id.to_str().ok(), namespace = Empty, partition = Empty);
    let reply = next.call(request).instrument(span.clone());
    reply.map_ok(move |mut response| {
        log(&response, &span, &method, route);
        response.headers_mut().insert(REQUEST_ID, id);
        response
    })
}

fn log(response: &Response, span: &Span, method: &Method, route: Option<MatchedPath>) {
    let (route, status) = (route.as_ref().map(MatchedPath::as_str), response.status().as_u16());
    match response.extensions().get::<ApiError>() {
        Some(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => {
            span.in_scope(
                || tracing::warn!(%method, route, status, error = error.message, "refused a request"),
            );
        }
        Some(error) if error.status.is_server_error() => {
            span.in_scope(
                || tracing::error!(%method, route, status, error = error.message, "failed a request"),
            );
        }
        _ if tracing::enabled!(tracing::Level::DEBUG) => {
            span.in_scope(|| tracing::debug!(%method, route, status, "answered a request"));
        }
        _ => {}
    }
}
