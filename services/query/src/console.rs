//! The web console's files. They need no token: the page asks for one, and calls the API with it.

use std::sync::Arc;

use axum::Router;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use penstock_api::{ApiError, PathParts, Result};

use crate::Query;

/// Only this server's files and API, and no way for a string to become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($media_type:literal: [$($name:literal),+]),+) => {
        &[$($(($name, $media_type, include_str!(concat!("../console/", $name)))),+),+]
    };
}

/// Each file's name, media type and text.
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": ["icon.svg"],
    "text/css": ["console.css"],
    "text/javascript": [
        "api.js", "charts.js", "device.js", "devices.js", "dom.js", "first-event.js", "format.js",
        "health.js", "live.js", "main.js", "plot.js", "range.js", "region.js", "rejects.js", "route.js",
        "session.js", "sign-in.js", "widgets.js"
    ]
};

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/", get(page)).route("/console/{asset}", get(asset))
}

async fn page() -> Response {
    reply("text/html", include_str!("../console/index.html"))
}

async fn asset(PathParts(wanted): PathParts<String>) -> Result<Response> {
    let found = ASSETS.iter().find(|(name, ..)| *name == wanted);
    let (_, media_type, text) = found.ok_or_else(|| ApiError::not_found("the console has no such file"))?;
    Ok(reply(media_type, text))
}

fn reply(media_type: &str, text: &'static str) -> Response {
    let content_type = format!("{media_type}; charset=utf-8");
    let headers = [
        (header::CONTENT_TYPE, content_type.as_str()),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // The files are small, and a browser must not mix those of two releases.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
