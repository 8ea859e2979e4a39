//! Events in time order: a page, or the whole answer as a stream.

use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use foldhash::HashMap;
use futures::{StreamExt, stream};
use penstock_api::{ApiError, Result, Visit};
use penstock_backend::BackendError;
use penstock_codec::{decode_metadata, encode_metadata};
use penstock_event::Batch;
use penstock_formats::JsonEvents;
use penstock_runs::{Order, Pager, Position, RunError, Shelf};

use crate::Query;
use crate::read::Read;

const PAGE_EVENTS_DEFAULT: usize = 1000;
const PAGE_EVENTS_MAX: usize = 100_000;
/// A page ends early at this size, with its cursor.
const PAGE_BYTES_MAX: usize = 32 << 20;
const EXPORT_SLICE_EVENTS: usize = 256 * 1024;
const CHUNK_EVENTS: usize = 2048;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/events", get(events))
}

fn parse_cursor(text: &str) -> Result<(Order, Position), &'static str> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok();
    bytes.and_then(|bytes| decode_metadata(&bytes).ok()).ok_or("expected the next of an earlier page")
}

async fn events(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let read = Read::begin(query, &mut visit).await?;
    let params = &mut visit.params;
    let order = params.take_choice("order", &[("asc", Order::Asc), ("desc", Order::Desc)])?;
    let is_stream = params.take_choice("format", &[("json", false), ("ndjson", true)])?;
    let limit = params.take_limit(if is_stream { usize::MAX } else { PAGE_EVENTS_MAX })?;
    let start = match params.take_with("cursor", parse_cursor)? {
        Some((other, _)) if other != order => {
            return Err(ApiError::invalid("the cursor is for the other order"));
        }
        cursor => cursor.map(|(_, position)| position),
    };
    visit.params.finish()?;
    let sources = read.with_sources(Shelf::Events, async |sources| Ok(sources.concat())).await?;
    let pager = Pager::new(&read.query.node.runs, sources, read.filter.clone(), order, start.clone());
    let mut reader = EventReader { read, pager, slice: Batch::default(), taken: 0 };
    if !is_stream {
        let page = reader.page(limit.unwrap_or(PAGE_EVENTS_DEFAULT), order, start).await?;
        return Ok(reader.read.stamp(([(header::CONTENT_TYPE, "application/json")], page).into_response()));
    }
    let mut left = limit.unwrap_or(usize::MAX);
    // Before the status is sent, so that a failure to start is a plain error.
    let first = reader.lines(&mut left).await?;
    let head = reader.read.stamp([(header::CONTENT_TYPE, "application/x-ndjson")].into_response());
    let rest = stream::try_unfold((reader, left), |(mut reader, mut left)| async move {
        Ok::<_, ApiError>(reader.lines(&mut left).await?.map(|lines| (lines, (reader, left))))
    });
    Ok(head.map(|_| Body::from_stream(stream::iter(first.map(Ok)).chain(rest))))
}

struct EventReader {
    read: Read,
    pager: Pager,
    slice: Batch,
    taken: usize,
}

impl EventReader {
    /// False at the end.
    async fn has_more(&mut self, wanted: usize) -> Result<bool> {
        if self.taken == self.slice.len() {
            let slice = match self.pager.next_slice(wanted).await {
                Err(RunError::Missing(_)) => {
                    self.pager.replace_sources(self.read.sources(Shelf::Events).await?.concat());
                    self.pager.next_slice(wanted).await
                }
                slice => slice,
            };
            (self.slice, self.taken) = (slice?.unwrap_or_default(), 0);
        }
        Ok(self.taken < self.slice.len())
    }

    async fn page(&mut self, limit: usize, order: Order, start: Option<Position>) -> Result<Vec<u8>> {
        let (mut out, mut left, mut position) = (br#"{"events":["#.to_vec(), limit, None);
        while left > 0 && out.len() < PAGE_BYTES_MAX && self.has_more(left + 1).await? {
            left -= self.write(&mut out, left, b',').await?.len();
            position = Some(Position::after(&self.slice, self.taken - 1, start.as_ref()));
        }
        out.pop_if(|last| *last == b',');
        let has_more = self.has_more(1).await?;
        let next = position
            .filter(|_| has_more)
            .map(|position| BASE64_URL_SAFE_NO_PAD.encode(encode_metadata(&(order, position))));
        out.extend_from_slice(format!("],\"next\":{}}}\n", serde_json::json!(next)).as_bytes());
        Ok(out)
    }

    async fn lines(&mut self, left: &mut usize) -> Result<Option<Bytes>> {
        if *left == 0 || !self.has_more(EXPORT_SLICE_EVENTS.min(*left)).await? {
            return Ok(None);
        }
        let mut out = Vec::new();
        *left -= self.write(&mut out, *left, b'\n').await?.len();
        Ok(Some(out.into()))
    }

    /// Writes some of the slice's next events, `limit` at most, and gives their rows.
    async fn write(&mut self, out: &mut Vec<u8>, limit: usize, separator: u8) -> Result<Range<usize>> {
        let rows = self.taken..self.slice.len().min(self.taken + limit.min(CHUNK_EVENTS));
        let chunk = self.slice.take(rows.clone().map(|row| row as u32).collect());
        let mut spilled = HashMap::default();
        for (_, hash, key) in chunk.spilled_values().collect::<Vec<_>>() {
            let bytes = self.read.query.node.blobs.get(self.read.caller.namespace.id, &key).await?;
            let text = bytes.and_then(|bytes| String::from_utf8(bytes.into()).ok());
            spilled.insert(
                hash,
                text.ok_or_else(|| BackendError::Unreadable(format!("the value {key} is missing")))?,
            );
        }
        let mut events = JsonEvents::new(&chunk);
        for row in 0..chunk.len() {
            events.write(out, row, &|hash| spilled.get(hash).map(String::as_str));
            out.push(separator);
        }
        self.taken = rows.end;
        Ok(rows)
    }
}
