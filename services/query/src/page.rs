//! A page of a list, with a cursor that says where the next one starts.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::stream;
use penstock_api::{Params, Result};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::read::Read;

pub(crate) const PAGE_ITEMS_DEFAULT: usize = 1000;
pub(crate) const PAGE_ITEMS_MAX: usize = 100_000;
/// A page ends early at about this size, with its cursor.
const PAGE_BYTES_MAX: usize = 32 << 20;
const COPIED_BYTES_MAX: usize = 64 * 1024;

/// `list` tells one route's cursors from another's.
pub(crate) fn take_cursor<T: DeserializeOwned>(params: &mut Params, list: &str) -> Result<Option<T>> {
    params.take_with("cursor", |text| {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        match decode_metadata::<(String, T)>(&bytes) {
            Ok((other, place)) if other == list => Ok(place),
            _ => Err(format!("expected the next of an earlier page of {list}")),
        }
    })
}

pub(crate) fn cursor_of(list: &str, place: impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(encode_metadata(&(list, place)))
}

/// `{"LIST":[...],"next":...}`, as it is written.
pub(crate) struct Page {
    list: &'static str,
    /// What comes before `out`, in pieces that were too long to copy.
    start: Vec<Vec<u8>>,
    /// Each item ends with a comma.
    pub out: Vec<u8>,
    pub items_left: usize,
}

impl Page {
    pub fn new(list: &'static str, limit: Option<usize>) -> Self {
        let out = format!("{{\"{list}\":[").into_bytes();
        Self { list, start: Vec::new(), out, items_left: limit.unwrap_or(PAGE_ITEMS_DEFAULT) }
    }

    pub fn is_full(&self) -> bool {
        self.items_left == 0 || self.length() >= PAGE_BYTES_MAX
    }

    fn length(&self) -> usize {
        self.start.iter().map(Vec::len).sum::<usize>() + self.out.len()
    }

    /// Adds `count` items, each with its comma.
    pub fn push_written(&mut self, items: Vec<u8>, count: usize) {
        match items.len() > COPIED_BYTES_MAX {
            true => self.start.push(std::mem::replace(&mut self.out, items)),
            false => self.out.extend(items),
        }
        self.items_left -= count;
    }

    pub fn push(&mut self, item: &impl Serialize) {
        write_json(&mut self.out, item);
        self.out.push(b',');
        self.items_left -= 1;
    }

    pub fn finish(mut self, read: &Read, next: Option<impl Serialize>) -> Response {
        self.out.pop_if(|last| *last == b',');
        self.out.extend_from_slice(b"],\"next\":");
        let cursor = next.map(|place| cursor_of(self.list, place));
        write_json(&mut self.out, &cursor);
        self.out.extend_from_slice(b"}\n");
        if self.start.is_empty() {
            return json_reply(read, self.out);
        }
        let length = [(header::CONTENT_LENGTH, self.length())];
        let pieces = self.start.into_iter().chain([self.out]).map(Ok::<_, Infallible>);
        (length, json_reply(read, Body::from_stream(stream::iter(pieces)))).into_response()
    }
}

pub(crate) fn json_reply(read: &Read, body: impl Into<Body>) -> Response {
    read.stamp(([(header::CONTENT_TYPE, "application/json")], body.into()).into_response())
}

pub(crate) fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("a reply is plain data");
}
