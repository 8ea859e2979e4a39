//! What was rejected or refused, newest first.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use penstock_api::{Result, Visit};
use penstock_catalog::Scope;
use penstock_event::{Batch, Filter, Rows, TimeRange, UNKNOWN_DEVICE, Value};
use penstock_formats::time::rfc3339;
use penstock_runs::{Order, Position, REJECTS_AGE_MAX, Shelf};
use serde::Serialize;

use crate::Query;
use crate::page::{PAGE_ITEMS_MAX, Page, take_cursor};
use crate::read::{Read, Snapshot, take_time_range};
use crate::timeline::Timeline;

const LIST: &str = "rejects";

#[derive(Default, Serialize)]
struct Reject<'a> {
    time: String,
    device: Option<&'a str>,
    reason: &'a str,
    message: &'a str,
    /// With `raw`, absent where a whole request was refused.
    record: Option<u64>,
    raw: Option<&'a str>,
    /// The token's id.
    token: Option<&'a str>,
}

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/rejects", get(rejects))
}

async fn rejects(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    let (params, now) = (&mut visit.params, query.node.clock.now());
    let kept = TimeRange { first: now - REJECTS_AGE_MAX.as_nanos() as i64, ..TimeRange::ALL };
    let filter = Filter {
        device: caller.device(params.take("device"))?,
        kind: params.take("reason"),
        time: take_time_range(params, now)?.intersection(kept),
        ..Filter::default()
    };
    let mut page = Page::new(LIST, params.take_limit(PAGE_ITEMS_MAX)?);
    let start = take_cursor(params, LIST)?;
    visit.params.finish()?;
    let read = Arc::new(Read::of(query, caller, filter).await?);
    let snapshot = Snapshot::take(&read, Shelf::Rejects).await?;
    let mut timeline = Timeline::new(snapshot, Arc::default(), Order::Desc, start, Some(page.items_left + 1));
    let mut position = None;
    while let Some(piece) = timeline.next().await? {
        let rows = piece.batch.rows();
        for row in piece.rows.clone() {
            if page.is_full() {
                return Ok(page.finish(&read, position));
            }
            page.push(&Reject::of(&piece.batch, &rows, row));
            position = page.is_full().then(|| Position::after(&piece.batch, row));
        }
    }
    Ok(page.finish(&read, None::<()>))
}

impl<'a> Reject<'a> {
    fn of(batch: &'a Batch, rows: &Rows<'a>, row: usize) -> Self {
        let series = batch.series_of(row);
        let mut reject = Self {
            time: rfc3339(batch.times()[row]),
            device: Some(series.device()).filter(|&device| device != UNKNOWN_DEVICE),
            reason: series.kind(),
            ..Self::default()
        };
        for field in rows.values(row) {
            match field {
                ("message", Value::Text(text)) => reject.message = text,
                ("record", Value::Unsigned(number)) => reject.record = Some(number),
                ("raw", Value::Text(text)) => reject.raw = Some(text),
                ("token", Value::Text(text)) => reject.token = Some(text),
                _ => {}
            }
        }
        reject
    }
}
