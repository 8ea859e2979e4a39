//! Returns the file that a device last uploaded under a name.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use foldhash::HashMap;
use penstock_api::{ApiError, PathParts, Result, Visit};
use penstock_catalog::Scope;
use penstock_event::{BLOB_ID_FIELD, BLOB_KIND, BLOB_NAME_TAG, Filter, Value, blob_key};
use penstock_runs::{Order, Pager, RunError, Shelf, Source};

use crate::Query;
use crate::read::Read;

const SLICE_EVENTS: usize = 1024;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/devices/{device}/blobs/{name}", get(download))
}

async fn download(
    State(query): State<Arc<Query>>,
    PathParts((device, name)): PathParts<(String, String)>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    visit.params.finish()?;
    let filter = Filter {
        device: caller.device(Some(device.clone()))?,
        kind: Some(BLOB_KIND.into()),
        ..Filter::default()
    };
    let read = Read::of(query, caller, filter).await?;
    let texts =
        read.with_sources(Shelf::Events, |sources| newest_upload(&read, sources.concat(), &name)).await?;
    let missing = || match read.is_behind() {
        true => ApiError::unavailable("workers are too far behind to tell whether that blob exists"),
        false => ApiError::not_found(format!("the device {device:?} has no blob {name:?}")),
    };
    let key = texts.get(BLOB_ID_FIELD).and_then(|id| blob_key(&device, id)).ok_or_else(missing)?;
    let (size, bytes) =
        read.query.node.blobs.download(read.caller.namespace.id, &key).await?.ok_or_else(missing)?;

    let stored = |field: &str| texts.get(field).and_then(|text| HeaderValue::from_str(text).ok());
    let fixed = HeaderValue::from_static;
    let mut headers = HeaderMap::from_iter([
        (header::CONTENT_LENGTH, size.into()),
        (header::CONTENT_TYPE, stored("content_type").unwrap_or(fixed("application/octet-stream"))),
        // A device's file must never run as a page of the console's origin.
        (header::CONTENT_DISPOSITION, fixed("attachment")),
        (header::CONTENT_SECURITY_POLICY, fixed("sandbox")),
        (header::X_CONTENT_TYPE_OPTIONS, fixed("nosniff")),
    ]);
    headers.extend(stored("content_encoding").map(|encoding| (header::CONTENT_ENCODING, encoding)));
    Ok(read.stamp((headers, Body::from_stream(bytes)).into_response()))
}

/// The text fields of the newest event for `name`; none if there is no such event.
async fn newest_upload(
    read: &Read,
    sources: Vec<Source>,
    name: &str,
) -> Result<HashMap<String, String>, RunError> {
    let mut pager = Pager::new(&read.query.node.runs, sources, read.filter.clone(), Order::Desc, None);
    while let Some(slice) = pager.next_slice(SLICE_EVENTS).await? {
        if let Some(row) =
            (0..slice.len()).find(|&row| slice.series_of(row).tags().eq([(BLOB_NAME_TAG, name)]))
        {
            let text = |(field, value): (&str, Value)| match value {
                Value::Text(text) => Some((field.to_owned(), text.to_owned())),
                _ => None,
            };
            return Ok(slice.rows().values(row).filter_map(text).collect());
        }
    }
    Ok(HashMap::default())
}
