//! JSON bodies and path segments, with our own errors in place of the framework's.

use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ApiError, Result};

/// Holds 10,000 device ids of the usual length.
const BODY_BYTES_MAX: usize = 1024 * 1024;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

pub fn json_response(status: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = serde_json::to_vec(body).expect("a reply is plain data");
    bytes.push(b'\n');
    (status, [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], Body::from(bytes))
        .into_response()
}

pub async fn read_small_body(body: Body) -> Result<Bytes> {
    read_body(body, BODY_BYTES_MAX).await
}

pub(crate) async fn read_body(body: Body, bytes_max: usize) -> Result<Bytes> {
    let bytes = tokio::time::timeout(BODY_DEADLINE, to_bytes(body, bytes_max)).await.map_err(|_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "timeout",
            format!("the body took over {BODY_DEADLINE:?} to arrive"),
        )
    })?;
    let limit = ByteSize(bytes_max as u64);
    bytes.map_err(|error| ApiError::too_large(format!("cannot read a body of up to {limit}: {error}")))
}

/// Not an extractor, so that a body is read only once its sender is known. The Content-Type is ignored, since
/// `curl -d` calls everything a form.
pub struct JsonBody;

impl JsonBody {
    /// An empty body reads as `{}`.
    pub async fn read<T: DeserializeOwned>(body: Body) -> Result<T> {
        let bytes = read_small_body(body).await?;
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
            .map_err(|error| ApiError::invalid(format!("cannot read the JSON body: {error}")))
    }
}

pub struct PathParts<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParts<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(segments) = Path::from_request_parts(parts, state).await.map_err(ApiError::invalid)?;
        Ok(Self(segments))
    }
}
