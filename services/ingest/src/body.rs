//! Receives a request's body, within a size, a deadline and the memory budget.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use bytesize::ByteSize;
use http_body_util::BodyExt;
use penstock_api::{ApiError, Result};
use penstock_backend::NamespaceId;
use penstock_flow::{Charge, WAIT_MAX, compute_for};
use penstock_formats::{Encoding, InflateError, inflate};
use tokio::time::{Instant, timeout_at};

use crate::Ingest;

/// What a body must average once its pauses are used up: the rate of a poor 2G link.
const BYTES_PER_SECOND_MIN: f64 = 1024.0;
/// The text, its batch, and the batch cut into partitions and records.
const MEMORY_PER_BYTE: usize = 3;
/// Telemetry inflates about tenfold. One that inflates further is tried again once there is room for the limit.
const INFLATION_USUAL: usize = 16;

pub(crate) struct Incoming {
    body: Body,
    began: Instant,
    pub received: u64,
    limit: u64,
    stall_max: Duration,
}

fn too_large(limit: u64) -> ApiError {
    ApiError::too_large(format!("the body is over the limit of {}; send it in parts", ByteSize(limit)))
}

impl Incoming {
    pub fn new(headers: &HeaderMap, body: Body, limit: u64, stall_max: Duration) -> Result<Self> {
        // HTTP takes such a request to have no body, so success would acknowledge what was never read.
        if !headers.contains_key(header::CONTENT_LENGTH) && !headers.contains_key(header::TRANSFER_ENCODING) {
            let message = "the request has no length; send a body, with Content-Length or in chunks";
            return Err(ApiError::new(StatusCode::LENGTH_REQUIRED, "length_required", message));
        }
        if body.size_hint().lower() > limit {
            return Err(too_large(limit));
        }
        Ok(Self { body, began: Instant::now(), received: 0, limit, stall_max })
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        while !self.body.is_end_stream() {
            let earned = Duration::from_secs_f64(self.received as f64 / BYTES_PER_SECOND_MIN);
            let deadline = Instant::now().min(self.began + earned) + self.stall_max;
            let too_slow =
                |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stalled; send it again");
            let Some(frame) = timeout_at(deadline, self.body.frame()).await.map_err(too_slow)? else { break };
            let frame =
                frame.map_err(|error| ApiError::invalid(format!("the body was cut short: {error}")))?;
            if let Ok(chunk) = frame.into_data() {
                self.received += chunk.len() as u64;
                return if self.received > self.limit { Err(too_large(self.limit)) } else { Ok(Some(chunk)) };
            }
        }
        Ok(None)
    }
}

pub(crate) fn no_memory() -> ApiError {
    ApiError::overloaded("the server has no memory to spare for this body")
}

/// Raises `memory` to what a body of `bytes` needs.
async fn make_room(memory: &mut Charge, bytes: usize) -> Result<()> {
    let more = (bytes * MEMORY_PER_BYTE).saturating_sub(memory.bytes());
    if more > 0 && !memory.grow(more, WAIT_MAX).await {
        return Err(no_memory());
    }
    Ok(())
}

fn encoding_of(headers: &HeaderMap) -> Result<Encoding> {
    let Some(name) = headers.get(header::CONTENT_ENCODING) else { return Ok(Encoding::Identity) };
    name.to_str().ok().and_then(Encoding::parse).ok_or_else(|| {
        let message = format!("Content-Encoding {name:?} is unknown; use gzip, zstd or none");
        ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message)
    })
}

impl Ingest {
    /// The inflated body. Memory is taken as bytes arrive, so a length that is only claimed costs nothing.
    pub(crate) async fn receive(
        &self,
        namespace: NamespaceId,
        headers: &HeaderMap,
        body: Body,
        memory: &mut Charge,
    ) -> Result<Bytes> {
        let (encoding, limit) = (encoding_of(headers)?, self.settings.body_bytes_max);
        let claimed = body.size_hint().lower() as usize;
        let mut incoming = Incoming::new(headers, body, limit as u64, self.settings.stall_max)?;
        let mut whole = Vec::new();
        let raw = loop {
            let Some(chunk) = incoming.next_chunk().await? else { break whole.into() };
            make_room(memory, incoming.received as usize).await?;
            if whole.is_empty() && chunk.len() == claimed {
                break chunk;
            }
            if whole.capacity() - whole.len() < chunk.len() {
                whole.reserve(claimed.saturating_sub(whole.len()).min(32 * incoming.received as usize));
            }
            // Copied, since a chunk of one byte would pin the connection's whole buffer.
            whole.extend_from_slice(&chunk);
        };
        if encoding == Encoding::Identity {
            return Ok(raw);
        }
        for allowed in [(raw.len() * INFLATION_USUAL).min(limit), limit] {
            make_room(memory, allowed / MEMORY_PER_BYTE).await?;
            let raw = raw.clone();
            match compute_for(namespace, allowed / 4, move || inflate(&raw, encoding, allowed)).await {
                Ok(inflated) => {
                    memory.set(memory.bytes().min(inflated.len() * MEMORY_PER_BYTE));
                    return make_room(memory, inflated.len()).await.map(|()| inflated.into());
                }
                Err(InflateError::TooLarge) if allowed < limit => {}
                Err(InflateError::TooLarge) => break,
                Err(invalid) => return Err(ApiError::invalid(invalid)),
            }
        }
        Err(ApiError::too_large(format!(
            "the body inflates past the limit of {}; send it in parts",
            ByteSize(limit as u64)
        )))
    }
}
