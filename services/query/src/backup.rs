//! Gives a partition's events to `penstock backup`, a part at a time, and the objects that they point to.
//!
//! Parts follow a sweep's order: by stretch of time, then by series and time. Each is read from a snapshot of its own
//! and its cursor names no run, so a backup of any length survives merges and restarts.

use std::cmp::Ordering;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use penstock_api::backup::{PART_BYTES_MAX, Part, admin_in, binary_response, take_object_key};
use penstock_api::{ApiError, PathParts, Result, Visit};
use penstock_codec::{BLOCK_MEMORY_BYTES, Effort, encode_block, encode_metadata};
use penstock_event::{Fields, Filter, Selection, Series, TimeRange};
use penstock_flow::compute_for;
use penstock_runs::{RunError, Shelf, Source, Step, Sweep};
use serde::{Deserialize, Serialize};

use crate::Query;
use crate::page::{cursor_of, take_cursor};
use crate::read::Read;

const LIST: &str = "backup";
/// Bounds the work of a request whose events take next to no bytes: about two million of them.
const PART_BLOCKS_MAX: usize = 256;

/// The last event of a part.
#[derive(Clone, Serialize, Deserialize)]
struct Place {
    stretch: TimeRange,
    series: String,
    time: i64,
}

/// One sweep's share of what is left.
#[derive(Clone)]
enum Leg {
    /// Apart from the next, so that a long series is not read from its start for each part.
    RestOfSeries(Place),
    LaterSeries(Place),
    Whole(TimeRange),
}

impl Leg {
    fn all_after(place: Option<Place>, sources: &[Source]) -> Vec<Self> {
        let (mut legs, mut first) = (Vec::new(), Some(i64::MIN));
        if let Some(place) = place {
            first = place.stretch.last.checked_add(1);
            legs.extend((place.time < place.stretch.last).then(|| Self::RestOfSeries(place.clone())));
            legs.push(Self::LaterSeries(place));
        }
        if let Some(first) = first {
            legs.extend(
                Sweep::stretches(sources, TimeRange { first, last: i64::MAX }).into_iter().map(Self::Whole),
            );
        }
        legs
    }

    fn stretch(&self) -> TimeRange {
        match self {
            Self::RestOfSeries(place) | Self::LaterSeries(place) => place.stretch,
            Self::Whole(stretch) => *stretch,
        }
    }

    fn filter(&self) -> Filter {
        let mut filter = Filter { time: self.stretch(), ..Filter::default() };
        match self {
            Self::RestOfSeries(place) => {
                let series = Series::from_key(&place.series);
                (filter.device, filter.kind) = (Some(series.device().into()), Some(series.kind().into()));
                filter.time.first = place.time + 1;
            }
            Self::LaterSeries(place) => {
                filter.device_min = Some(Series::from_key(&place.series).device().into())
            }
            Self::Whole(_) => {}
        }
        filter
    }

    /// Whether a series that the filter lets through is before this leg, in it, or past it.
    fn side_of(&self, series: &str) -> Ordering {
        match self {
            Self::RestOfSeries(place) => series.cmp(place.series.as_str()),
            Self::LaterSeries(place) if series <= place.series.as_str() => Ordering::Less,
            _ => Ordering::Equal,
        }
    }
}

#[derive(Default)]
struct Filling {
    part: Part,
    bytes: usize,
    bytes_max: usize,
    last: Option<Place>,
}

impl Filling {
    /// Takes blocks until the part has to end. False if the sweep has no more for it.
    fn take(&mut self, step: Step, leg: &Leg) -> Result<bool, RunError> {
        let (batch, mut rows) = step.sorted()?;
        let sides: Vec<Ordering> = batch.all_series().map(|series| leg.side_of(series.key())).collect();
        rows.retain(|&row| sides[batch.series_numbers()[row as usize] as usize].is_eq());
        for (_, block) in batch.gather_within(Selection::whole(rows), BLOCK_MEMORY_BYTES) {
            let is_full = self.bytes >= self.bytes_max || self.part.blocks.len() >= PART_BLOCKS_MAX;
            let ties =
                |last: &Place| last.time == block.times()[0] && last.series == block.series_of(0).key();
            if let Some(last) = self.last.as_ref().filter(|last| is_full && !ties(last)) {
                self.part.next = Some(cursor_of(LIST, last));
                return Ok(false);
            }
            let (encoded, keys) = (encode_block(&block, Effort::Small), Vec::from_iter(block.object_keys()));
            self.bytes += encoded.len() + keys.iter().map(String::len).sum::<usize>();
            self.part.blocks.push(encoded.into());
            self.part.object_keys.extend(keys);
            self.part.events += block.len() as u64;
            let row = block.len() - 1;
            let (series, time) = (block.series_of(row).key().to_owned(), block.times()[row]);
            self.last = Some(Place { stretch: leg.stretch(), series, time });
        }
        Ok(!sides.contains(&Ordering::Greater))
    }
}

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/backup/{id}/events", get(events)).route("/v1/backup/{id}/object", get(object))
}

async fn events(
    State(query): State<Arc<Query>>,
    PathParts(id): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = admin_in(&query.node, &visit, &id).await?;
    let number: u16 = visit.params.take_parsed("partition")?.unwrap_or(0);
    let bytes_max = visit.params.take_limit(PART_BYTES_MAX)?.unwrap_or(PART_BYTES_MAX);
    let after = take_cursor(&mut visit.params, LIST)?;
    visit.params.finish()?;
    let topic = caller.namespace.topic();
    if number >= topic.partition_count {
        return Err(ApiError::invalid(format!("the namespace has no partition {number}")));
    }
    let read = Read::of(query, caller, Filter::default()).await?;
    let mut part_and_reply = read.charge();
    Read::grow(&mut part_and_reply, 2 * bytes_max).await?;
    let sources = read.sources_in(vec![topic.partition(number)], Shelf::Events).await?.concat();
    if read.is_behind() {
        return Err(ApiError::unavailable(
            "workers are too far behind for a backup to hold every acknowledged event",
        ));
    }
    let part = read_part(&read, &sources, after, bytes_max).await?;
    Ok(binary_response(compute_for(topic.namespace, bytes_max, move || encode_metadata(&part)).await))
}

async fn read_part(read: &Read, sources: &[Source], after: Option<Place>, bytes_max: usize) -> Result<Part> {
    let mut filling = Filling { bytes_max, ..Filling::default() };
    for leg in Leg::all_after(after, sources) {
        let filter = leg.filter().within(read.filter.time);
        let mut sweep = Sweep::new(&read.query.node.runs, sources, Shelf::Events, filter, Fields::All);
        let mut wants_more = filling.part.next.is_none();
        while wants_more && let Some(step) = sweep.next().await? {
            let leg = leg.clone();
            let taken = compute_for(read.namespace(), step.work_bytes(), move || {
                filling.take(step, &leg).map(|wants_more| (wants_more, filling))
            });
            (wants_more, filling) = taken.await?;
        }
    }
    Ok(filling.part)
}

async fn object(
    State(query): State<Arc<Query>>,
    PathParts(id): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = admin_in(&query.node, &visit, &id).await?;
    let key = take_object_key(&mut visit.params)?;
    visit.params.finish()?;
    let missing =
        || ApiError { code: "no_object", ..ApiError::not_found(format!("there is no object {key}")) };
    let (_, bytes) = query.node.blobs.download(caller.namespace.id, &key).await?.ok_or_else(missing)?;
    Ok(binary_response(Body::from_stream(bytes)))
}
