//! The newest value of each field of each series, by event time.

use std::ops::Range;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use futures::stream;
use penstock_aggregate::Folded;
use penstock_api::{Result, Visit};
use penstock_catalog::Scope;
use penstock_event::{Batch, Fields, Filter, Series, TimeRange, Value};
use penstock_export::{Survey, write_rows};
use penstock_flow::compute_for;
use penstock_formats::time::{TimeWriter, parse_bound};
use penstock_formats::{Numerals, Phrases, write_json_series, write_json_value};
use penstock_runs::Shelf;

use crate::Query;
use crate::choice::Choice;
use crate::export::{Format, export, refusal};
use crate::fleet::Fleet;
use crate::page::{PAGE_ITEMS_MAX, Page, take_cursor, write_json};
use crate::read::{Read, Snapshot};
use crate::spills::{Spills, has_spills};

const LIST: &str = "series";
const FORMATS: [(&str, Option<Format>); 3] =
    [("json", None), ("csv", Some(Format::Csv)), ("parquet", Some(Format::Parquet))];
/// Copied out of a round at a time.
const CHUNK_SERIES: usize = 16 * 1024;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/latest", get(latest))
}

async fn latest(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    let (params, now) = (&mut visit.params, query.node.clock.now());
    let choice = Arc::new(Choice::take(params, &caller.namespace)?);
    let format = params.take_choice("format", &FORMATS)?;
    let limit = params.take_limit(if format.is_some() { usize::MAX } else { PAGE_ITEMS_MAX })?;
    let after: String = take_cursor(params, LIST)?.unwrap_or_default();
    let from = params.take_with("from", |text| parse_bound(text, now))?;
    let filter = Filter {
        device: caller.device(params.take("device"))?,
        device_min: (!after.is_empty()).then(|| Series::from_key(&after).device().to_owned()),
        kind: params.take("kind"),
        time: TimeRange { first: from.unwrap_or(i64::MIN), ..TimeRange::ALL },
    };
    visit.params.finish()?;
    let read = Arc::new(Read::of(query, caller, filter).await?);
    let snapshot = Snapshot::take(&read, Shelf::Latest).await?;
    let reader = |wanted| Reader::new(snapshot.clone(), choice.clone(), after.clone(), wanted);
    let Some(format) = format else {
        let page = Page::new(LIST, limit);
        return reader(page.items_left + 1).fill_page(page).await;
    };
    let wanted = limit.unwrap_or(usize::MAX);
    let pieces = stream::try_unfold(reader(wanted), |mut reader| async move {
        let Some(chunk) = reader.peek(usize::MAX).await? else { return Ok(None) };
        reader.taken += chunk.values.len();
        Ok(Some((Arc::unwrap_or_clone(chunk).values.into(), reader)))
    });
    export(&read, format, reader(wanted).survey(wanted), pieces, limit).await
}

struct Reader {
    read: Arc<Read>,
    fleet: Fleet,
    choice: Arc<Choice>,
    /// The last series of the page before.
    after: String,
    round: Arc<Folded>,
    /// The round's rows that were chosen, and how many of them have been read.
    rows: Vec<u32>,
    taken: usize,
    /// Those of the last chunk.
    spills: Spills,
}

impl Reader {
    fn new(snapshot: Snapshot, choice: Arc<Choice>, after: String, wanted: usize) -> Self {
        let (read, fields) = (snapshot.read.clone(), choice.fields_to_decode(&choice.fields));
        let (fleet, spills) = (Fleet::new(snapshot, fields, wanted), Spills::new(&read));
        Self { read, fleet, choice, after, round: Arc::default(), rows: Vec::new(), taken: 0, spills }
    }

    async fn has_more(&mut self) -> Result<bool> {
        while self.taken == self.rows.len() {
            let Some(round) = self.fleet.next().await? else { return Ok(false) };
            self.round = Arc::new(round);
            let (round, choice) = (self.round.clone(), self.choice.clone());
            let rows = compute_for(self.read.namespace(), round.values.memory_bytes(), move || {
                choice.passing_rows(&round.values)
            });
            (self.rows, self.taken) = (rows.await, 0);
            self.rows.drain(
                ..self
                    .rows
                    .partition_point(|&row| *self.round.values.series_of(row as usize).key() <= *self.after),
            );
        }
        Ok(true)
    }

    /// `batch` is one of the round's.
    fn chunk_of(&self, batch: &Batch, limit: usize) -> Batch {
        let mut chunk =
            batch.take(self.rows[self.taken..].iter().copied().take(limit.min(CHUNK_SERIES)).collect());
        chunk.retain_fields(&self.choice.fields);
        chunk
    }

    /// The next series, `limit` at most, with no value spilled. Add those that are used to `taken`.
    async fn peek(&mut self, limit: usize) -> Result<Option<Arc<Folded>>> {
        if !self.has_more().await? {
            return Ok(None);
        }
        let Folded { values, value_times } = &*self.round;
        let is_whole = (self.rows.len() - self.taken).min(limit).min(CHUNK_SERIES) == values.len();
        if is_whole && self.choice.fields == Fields::All && !has_spills(values) {
            return Ok(Some(self.round.clone()));
        }
        let (values, value_times) =
            (self.chunk_of(values, limit), value_times.as_ref().map(|times| self.chunk_of(times, limit)));
        let time_of = |batch: &Batch, row: usize, field: &str| {
            let Some(value_times) = &value_times else { return batch.times()[row] };
            let column = value_times.columns().iter().find(|column| column.name == field);
            let column = column.expect("every value has a time");
            column.words()[column.indexes_in(&(row..row + 1)).start] as i64
        };
        self.spills = Spills::new(&self.read);
        let values = self.spills.fill_in(&self.read, values, time_of).await?;
        Ok(Some(Arc::new(Folded { values, value_times })))
    }

    async fn survey(mut self, mut series_left: usize) -> Result<Survey> {
        let mut survey = Survey::default();
        while series_left > 0 && self.has_more().await? {
            let chunk = self.chunk_of(&self.round.values, series_left);
            survey.merge(Survey::of(&chunk)).map_err(refusal)?;
            self.taken += chunk.len();
            series_left -= chunk.len();
        }
        Ok(survey)
    }

    async fn fill_page(mut self, mut page: Page) -> Result<Response> {
        let mut last = None;
        while !page.is_full()
            && let Some(chunk) = self.peek(page.items_left).await?
        {
            let (count, bytes) = (chunk.values.len(), 2 * chunk.values.memory_bytes());
            let write = |rows: Range<usize>| {
                let chunk = chunk.clone();
                compute_for(self.read.namespace(), bytes, move || {
                    let mut out = Vec::with_capacity(bytes + bytes / 8);
                    (write_series(&mut out, &chunk, rows.clone()), rows.len(), out)
                })
            };
            // Most of the work, so it takes two cores.
            let halves = tokio::join!(write(0..count / 2), write(count / 2..count));
            for (written, wanted, out) in <[_; 2]>::from(halves) {
                page.push_written(out, written);
                self.taken += written;
                if written < wanted || page.is_full() {
                    break;
                }
            }
            last = Some(self.round.values.series_of(self.rows[self.taken - 1] as usize).key().to_owned());
        }
        let has_more = self.has_more().await?;
        Ok(page.finish(&self.read, last.filter(|_| has_more)))
    }
}

/// Ends each with a comma, and says how many it wrote.
fn write_series(out: &mut Vec<u8>, chunk: &Folded, rows: Range<usize>) -> usize {
    let (values, times) = (chunk.values.rows(), chunk.value_times.as_ref().map(Batch::rows));
    let (mut phrases, mut fields) = (Phrases::default(), Vec::new());
    for &column in values.columns() {
        let name = phrases.add(|out| {
            write_json(out, &column.name);
            out.extend_from_slice(br#":{"time":""#);
        });
        fields.push((column, name, Numerals::default()));
    }
    // Most values share the time of the one before.
    let (mut time, mut time_text, mut time_writer) = (None, Vec::new(), TimeWriter::default());
    write_rows(out, rows, |out, row| {
        write_json_series(out, chunk.values.series_of(row), |_| {});
        let mut own_times = times.as_ref().map(|times| times.cells(row));
        for (place, index) in values.places(row) {
            let nanos = match own_times.as_mut().and_then(Iterator::next) {
                Some((_, Value::Signed(nanos))) => nanos,
                _ => chunk.values.times()[row],
            };
            if time.replace(nanos) != Some(nanos) {
                time_text.clear();
                time_writer.write(&mut time_text, nanos);
                time_text.extend_from_slice(br#"","value":"#);
            }
            let (column, name, numerals) = &mut fields[place];
            phrases.copy(out, *name);
            out.extend_from_slice(&time_text);
            if !numerals.write(out, column, index) {
                write_json_value(out, column.value(index));
            }
            out.extend_from_slice(b"},");
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"}},");
    })
}
