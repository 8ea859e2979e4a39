//! The devices that have events, and when each was last heard from.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use penstock_api::{Result, Visit, parse_duration};
use penstock_catalog::Scope;
use penstock_event::{Fields, Filter, NANOS_PER_MILLI};
use penstock_formats::time::rfc3339;
use penstock_runs::Shelf;
use serde::Serialize;

use crate::Query;
use crate::fleet::{Fleet, device_after};
use crate::page::{PAGE_ITEMS_MAX, Page, take_cursor};
use crate::read::{Read, Snapshot};

const LIST: &str = "devices";

#[derive(Serialize)]
struct Device<'a> {
    device: &'a str,
    last_seen: String,
}

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/devices", get(devices))
}

async fn devices(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    let params = &mut visit.params;
    let (device, kind) = (caller.device(params.take("device"))?, params.take("kind"));
    let prefix = params.take("prefix").unwrap_or_default();
    let silent_for = params.take_with("silent_for", parse_duration)?;
    let seen_max = silent_for.map_or(i64::MAX, |silence| query.node.clock.now() - silence.as_nanos() as i64);
    let mut page = Page::new(LIST, params.take_limit(PAGE_ITEMS_MAX)?);
    let device_min =
        take_cursor::<String>(params, LIST)?.max(Some(prefix.clone())).filter(|first| !first.is_empty());
    visit.params.finish()?;
    let read =
        Arc::new(Read::of(query, caller, Filter { device, device_min, kind, ..Filter::default() }).await?);
    let snapshot = Snapshot::take(&read, Shelf::Latest).await?;
    let (mut fleet, mut next) = (Fleet::new(snapshot, Fields::Only(Vec::new()), page.items_left + 1), None);
    while let Some(round) = fleet.next().await? {
        let (batch, rows) = (&round.values, Vec::from_iter(0..round.values.len()));
        let device_of = |row: &usize| batch.series_of(*row).device();
        for rows in rows.chunk_by(|left, right| device_of(left) == device_of(right)) {
            let device = device_of(&rows[0]);
            if !device.starts_with(&prefix) {
                return Ok(page.finish(&read, None::<()>));
            }
            let arrivals = rows.iter().map(|&row| batch.arrivals()[batch.series_numbers()[row] as usize]);
            let last_seen = arrivals.max().unwrap_or_default() * NANOS_PER_MILLI;
            if last_seen > seen_max {
                continue;
            }
            if page.is_full() {
                return Ok(page.finish(&read, next));
            }
            page.push(&Device { device, last_seen: rfc3339(last_seen) });
            next = page.is_full().then(|| device_after(device));
        }
    }
    Ok(page.finish(&read, None::<()>))
}
