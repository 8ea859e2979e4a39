//! What the roles share: the [`Node`] that they run on, tokens on requests, errors, and the routes that every
//! process serves.

pub mod backup;
mod error;
mod json;
mod namespaces;
mod node;
pub mod openapi;
mod params;
mod probes;
mod rules;
mod scrape;
mod survey;
mod tokens;
mod trace;
mod visit;

use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::StatusCode;
use tower::layer::layer_fn;
use tower::service_fn;

pub use error::{ApiError, Result};
pub use json::{JsonBody, PathParts, json_response, read_small_body};
pub use node::Node;
pub use params::{Params, parse_duration};
pub use scrape::Identity;
pub use survey::Survey;
pub use visit::{Caller, Visit};

/// Adds probes, metrics and administration to the routes of a process's roles.
pub fn router(node: Arc<Node>, roles: Router) -> Router {
    LazyLock::force(&visit::UNAUTHORIZED);
    let no_route = || async {
        let message =
            "no such route on this process; check the path, and that the process has the role for it";
        ApiError::new(StatusCode::NOT_FOUND, "not_found", message)
    };
    let no_method = || async {
        ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "see the Allow header for this route's methods",
        )
    };
    let shared = probes::routes()
        .merge(namespaces::routes())
        .merge(tokens::routes())
        .merge(rules::routes())
        .merge(backup::routes());
    let routes =
        roles.merge(shared.with_state(node)).fallback(no_route).method_not_allowed_fallback(no_method);
    routes.layer(layer_fn(|mut route| service_fn(move |request| trace::trace(request, &mut route))))
}
