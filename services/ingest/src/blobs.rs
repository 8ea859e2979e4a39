//! Streams a device's file to object storage, and then writes the event that points to it.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::put;
use penstock_api::{ApiError, Caller, PathParts, Result, Visit, json_response};
use penstock_backend::Upload;
use penstock_catalog::Scope;
use penstock_codec::Stream;
use penstock_event::{
    BLOB_ID_FIELD, BLOB_KIND, BLOB_NAME_TAG, Builder, NAME_BYTES_MAX, SeriesKey, Value, blob_key,
};
use penstock_flow::{Charge, WAIT_MAX};
use penstock_formats::time::rfc3339;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Ingest;
use crate::body::{Incoming, no_memory};
use crate::metrics::METRICS;

/// An upload holds at most three parts.
const UPLOAD_BYTES_MAX: usize = 24 << 20;

pub(crate) fn routes() -> Router<Arc<Ingest>> {
    Router::new().route("/v1/devices/{device}/blobs/{name}", put(upload))
}

async fn upload(
    State(ingest): State<Arc<Ingest>>,
    PathParts((device, name)): PathParts<(String, String)>,
    mut visit: Visit,
    request: Request,
) -> Result<Response> {
    let caller = visit.caller(&ingest.node).await?;
    visit.params.finish()?;
    let outcome = ingest.store_blob(&caller, &device, &name, request).await;
    if let Err(error) = &outcome {
        ingest.note_refusal(&caller, Some(&device), error).await;
    }
    outcome
}

/// Gives the body's SHA-256, in hex.
pub(crate) async fn pour(
    incoming: &mut Incoming,
    upload: &mut Upload,
    memory: &mut Charge,
) -> Result<String> {
    let mut hash = Sha256::new();
    while let Some(chunk) = incoming.next_chunk().await? {
        let more = chunk.len().min(UPLOAD_BYTES_MAX - memory.bytes());
        if more > 0 && !memory.grow(more, WAIT_MAX).await {
            return Err(no_memory());
        }
        hash.update(&chunk);
        upload.write(chunk).await?;
    }
    Ok(hex::encode(hash.finalize()))
}

impl Ingest {
    async fn store_blob(
        &self,
        caller: &Caller,
        device: &str,
        name: &str,
        request: Request,
    ) -> Result<Response> {
        caller.require(Scope::Write).and(caller.device(Some(device.to_owned())))?;
        if name.len() > NAME_BYTES_MAX {
            return Err(ApiError::invalid(format!("a blob's name may be {NAME_BYTES_MAX} bytes long")));
        }
        let (node, (parts, body), mut key) = (&self.node, request.into_parts(), SeriesKey::default());
        let series = key.build(device, BLOB_KIND, &mut [(BLOB_NAME_TAG, name)]).map_err(ApiError::invalid)?;
        let mut incoming =
            Incoming::new(&parts.headers, body, self.settings.blob_bytes_max, self.settings.stall_max)?;
        self.admit(caller, Some(device)).await?;
        self.pay_for(caller, 1).await?;

        // A new id for each upload, so that one in progress never disturbs the last of that name.
        let id = format!("{:016x}{:016x}", node.random.next_u64(), node.random.next_u64());
        let mut upload =
            node.blobs.upload(caller.namespace.id, &blob_key(device, &id).expect("the id is ours"));
        let mut memory = node.budget.charge_to(caller.namespace.id);
        let sha256 = pour(&mut incoming, &mut upload, &mut memory).await?;
        upload.finish().await?;
        memory.set(0);

        let (size, time) = (incoming.received, node.clock.now());
        let mut event = Builder::default();
        event.set(BLOB_ID_FIELD, Value::Text(&id));
        event.set("size", Value::Unsigned(size));
        event.set("sha256", Value::Text(&sha256));
        for (field, name) in
            [("content_type", header::CONTENT_TYPE), ("content_encoding", header::CONTENT_ENCODING)]
        {
            let text = parts.headers.get(name).and_then(|value| value.to_str().ok());
            text.into_iter()
                .filter(|text| text.len() <= NAME_BYTES_MAX)
                .for_each(|text| event.set(field, Value::Text(text)));
        }
        event.commit(series, time).map_err(ApiError::invalid)?;
        self.appender
            .start(caller.namespace.topic(), Stream::Events, event.finish(), Arc::new(memory))
            .await
            .finish()
            .await?;
        METRICS.accepted.with_label_values(&[&caller.namespace.name]).inc();
        let reply =
            json!({"device": device, "name": name, "size": size, "sha256": sha256, "time": rfc3339(time)});
        Ok(json_response(StatusCode::CREATED, &reply))
    }
}
