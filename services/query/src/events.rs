//! Events in time order: a page, or the whole answer as a stream.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use futures::stream;
use penstock_api::{ApiError, Result, Visit};
use penstock_export::{JsonWriter, Survey};
use penstock_flow::compute_for;
use penstock_runs::{Order, Position, Shelf};

use crate::Query;
use crate::choice::{Choice, rows_of};
use crate::export::{Format, Output, export, refusal};
use crate::page::{PAGE_ITEMS_MAX, Page, take_cursor};
use crate::read::{Read, Snapshot};
use crate::scan::{Scanned, WholeScan, chosen_events};
use crate::timeline::Timeline;

const LIST: &str = "events";
const FORMATS: [(&str, Option<Format>); 4] = [
    ("json", None),
    ("ndjson", Some(Format::Ndjson)),
    ("csv", Some(Format::Csv)),
    ("parquet", Some(Format::Parquet)),
];

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/events", get(events))
}

async fn events(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let read = Arc::new(Read::begin(query, &mut visit).await?);
    let params = &mut visit.params;
    let choice = Arc::new(Choice::take(params, &read.caller.namespace)?);
    let order = params.take_choice("order", &[("asc", Order::Asc), ("desc", Order::Desc)])?;
    let format = params.take_choice("format", &FORMATS)?;
    let limit = params.take_limit(if format.is_some() { usize::MAX } else { PAGE_ITEMS_MAX })?;
    let start = match take_cursor::<(Order, Position)>(params, LIST)? {
        Some((other, _)) if other != order => {
            return Err(ApiError::invalid("the cursor is for the other order"));
        }
        cursor => cursor.map(|(_, position)| position),
    };
    visit.params.finish()?;
    let snapshot = Snapshot::take(&read, Shelf::Events).await?;
    let timeline = |wanted| Timeline::new(snapshot.clone(), choice.clone(), order, start.clone(), wanted);
    let Some(format) = format else {
        let page = Page::new(LIST, limit);
        return fill_page(&read, timeline(Some(page.items_left + 1)), page, order).await;
    };
    let survey = async {
        match limit {
            Some(limit) => survey_first(&read, timeline(Some(limit)), limit).await,
            None => survey_all(snapshot.clone(), &choice).await,
        }
    };
    let pieces = stream::try_unfold(timeline(limit), |mut timeline| async move {
        Ok(timeline.next().await?.map(|piece| (piece, timeline)))
    });
    export(&read, format, survey, pieces, limit).await
}

async fn fill_page(
    read: &Arc<Read>,
    mut timeline: Timeline,
    mut page: Page,
    order: Order,
) -> Result<Response> {
    let (mut output, mut position) = (Output::new(read, JsonWriter::new(b',')), None);
    while let Some(mut piece) = timeline.next().await? {
        while !piece.rows.is_empty() {
            if page.is_full() {
                return Ok(page.finish(read, position.map(|position| (order, position))));
            }
            page.items_left -= output.write(&mut page.out, &mut piece, page.items_left).await?;
            position = Some(Position::after(&piece.batch, piece.rows.start - 1));
        }
    }
    Ok(page.finish(read, None::<()>))
}

async fn survey_first(read: &Read, mut timeline: Timeline, mut rows_left: usize) -> Result<Survey> {
    let mut survey = Survey::default();
    while rows_left > 0
        && let Some(mut piece) = timeline.next().await?
    {
        piece.rows.end = piece.rows.start + piece.rows.len().min(rows_left);
        rows_left -= piece.rows.len();
        let found =
            compute_for(read.namespace(), piece.batch.memory_bytes(), move || Survey::of(&rows_of(&piece)));
        survey.merge(found.await).map_err(refusal)?;
    }
    Ok(survey)
}

/// Needs no order, so it takes a plain scan.
async fn survey_all(snapshot: Snapshot, choice: &Arc<Choice>) -> Result<Survey> {
    let (fields, choice, mut survey) =
        (choice.fields_to_decode(&choice.fields), choice.clone(), Survey::default());
    let mut parts = WholeScan::new(snapshot, fields, move |step| {
        Ok(match choice.keeps_every_event() {
            true => step.batches().map(Survey::of).collect(),
            false => vec![Survey::of(&chosen_events(step, &choice)?)],
        })
    });
    while let Some(scanned) = parts.next().await? {
        match scanned {
            Scanned::Part(found) => {
                found.into_iter().try_for_each(|part| survey.merge(part)).map_err(refusal)?
            }
            Scanned::Restart => survey = Survey::default(),
        }
    }
    Ok(survey)
}
