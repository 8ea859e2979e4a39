//! Statistics of fields, by time and label.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use penstock_aggregate::{Answer, Function, Label, Question, Row, Table};
use penstock_api::{ApiError, Params, Result, Visit, parse_duration};
use penstock_condition::Number;
use penstock_event::{Fields, Value};
use penstock_flow::{Charge, compute_for};
use penstock_formats::time::write_rfc3339;
use penstock_formats::write_json_value;
use penstock_runs::{Piece, Shelf, Step};

use crate::Query;
use crate::choice::{Choice, parse_list};
use crate::count::count;
use crate::page::{json_reply, write_json};
use crate::read::{Read, Snapshot};
use crate::scan::{Scanned, WholeScan};
use crate::spills::Spills;

const FUNCTIONS_MAX: usize = 16;
const LABELS_MAX: usize = 8;
/// Long labels and texts, repeated on every row, can outgrow any count of rows.
const REPLY_BYTES_MAX: usize = 128 << 20;

/// A question, with the keys that its labels and functions have in the answer.
struct Asked {
    question: Arc<Question>,
    label_keys: Vec<String>,
    function_keys: Vec<String>,
}

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/aggregate", get(aggregate))
}

pub(crate) fn too_large(message: impl ToString) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, "answer_too_large", message)
}

fn too_long() -> ApiError {
    too_large(format!("the answer is over {} MiB; ask for fewer rows or functions", REPLY_BYTES_MAX >> 20))
}

/// An average month or year would give intervals that start in the middle of a day.
fn parse_interval(text: &str) -> Result<Duration, String> {
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    if units.any(|unit| unit == "M" || unit.starts_with("month") || unit.starts_with('y')) {
        return Err("months and years vary in length; use days, as in 30d, or m for minutes".into());
    }
    parse_duration(text)
}

async fn aggregate(State(query): State<Arc<Query>>, mut visit: Visit) -> Result<Response> {
    let read = Arc::new(Read::begin(query, &mut visit).await?);
    let choice = Arc::new(Choice::take(&mut visit.params, &read.caller.namespace)?);
    let asked = Asked::take(&mut visit.params, choice.fields.clone())?;
    visit.params.finish()?;
    let question = &asked.question;
    let is_one_count = question.counts_events() && question.every.is_none() && question.by.is_empty();
    let one_count = |count| json_reply(&read, format!("{{\"rows\":[{{\"count\":{count}}}]}}\n").into_bytes());
    if is_one_count && choice.keeps_every_event() {
        return Ok(one_count(read.with_sources(Shelf::Events, |sources| count(&read, sources)).await?));
    }
    let summed = if question.counts_events() { &Fields::Only(Vec::new()) } else { &question.fields };
    let (snapshot, decoded) = (Snapshot::take(&read, Shelf::Events).await?, choice.fields_to_decode(summed));
    let (table, memory) = tabulate(snapshot, question, decoded, move |piece| choice.narrow(piece)).await?;
    let rows = compute_for(read.namespace(), memory.bytes(), || table.into_rows()).await;
    if is_one_count && rows.is_empty() {
        return Ok(one_count(0));
    }
    let spills = fetch_spills(&read, &rows, &question.functions).await?;
    let body = compute_for(read.namespace(), memory.bytes() + spills.fetched_bytes(), move || {
        asked.write(&rows, &spills)
    })
    .await?;
    Ok(json_reply(&read, body))
}

/// Each step fills a small table on its own core, and those are merged into one.
pub(crate) async fn tabulate(
    snapshot: Snapshot,
    question: &Arc<Question>,
    decoded: Fields,
    narrow: impl Fn(Piece) -> Piece + Send + Sync + 'static,
) -> Result<(Table, Charge)> {
    let (mut total, mut memory, asked) =
        (Table::new(question.clone()), snapshot.read.charge(), question.clone());
    let mut parts = WholeScan::new(snapshot, decoded, move |step: Step| {
        let mut part = Table::new(asked.clone());
        for piece in step.distinct()?.into_iter().map(&narrow) {
            part.add(&piece.batch, piece.stretches());
        }
        Ok(part)
    });
    while let Some(scanned) = parts.next().await? {
        match scanned {
            Scanned::Part(part) => total.merge(part).map_err(too_large)?,
            Scanned::Restart => total = Table::new(question.clone()),
        }
        match total.memory_bytes().checked_sub(memory.bytes()) {
            Some(more @ 1..) => Read::grow(&mut memory, more).await?,
            _ => memory.set(total.memory_bytes()),
        }
    }
    Ok((total, memory))
}

async fn fetch_spills(read: &Read, rows: &[Row], functions: &[Function]) -> Result<Spills> {
    let mut spills = Spills::new(read);
    for &function in functions.iter().filter(|function| matches!(function, Function::First | Function::Last))
    {
        for row in rows {
            if let Answer::Reading {
                value: Value::SpilledText(hash) | Value::SpilledArray(hash),
                device,
                time,
            } = row.answer(function)
            {
                spills.fetch(read, device, time, hash).await?;
            }
            if spills.fetched_bytes() > REPLY_BYTES_MAX {
                return Err(too_long());
            }
        }
    }
    Ok(spills)
}

impl Asked {
    /// Takes `fn`, `every` and `by`.
    fn take(params: &mut Params, fields: Fields) -> Result<Self> {
        let function_keys = params.take_with("fn", |text| parse_list(text, FUNCTIONS_MAX))?;
        let function_keys = function_keys.unwrap_or_else(|| vec!["count".into()]);
        let functions = function_keys.iter().map(|name| name.parse().map_err(ApiError::invalid));
        let every = params.take_with("every", parse_interval)?.map(|every| every.as_nanos() as i64);
        let label_keys = params.take_with("by", |text| parse_list(text, LABELS_MAX))?.unwrap_or_default();
        let label = |key: &String| match key.as_str() {
            "device" => Label::Device,
            "kind" => Label::Kind,
            tag => Label::Tag(tag.strip_prefix("tags.").unwrap_or(tag).to_owned()),
        };
        let mut keys = vec!["time", "field"];
        for key in function_keys.iter().chain(&label_keys) {
            if keys.contains(&key.as_str()) {
                let advice = format!("name each once, and group by a tag of that name with by=tags.{key}");
                return Err(ApiError::invalid(format!("a row would have {key:?} twice; {advice}")));
            }
            keys.push(key);
        }
        let (functions, by) = (functions.collect::<Result<_>>()?, label_keys.iter().map(label).collect());
        Ok(Self { question: Arc::new(Question { functions, fields, every, by }), label_keys, function_keys })
    }

    fn write(&self, rows: &[Row], spills: &Spills) -> Result<Vec<u8>> {
        let mut out = br#"{"rows":["#.to_vec();
        for row in rows {
            self.write_row(&mut out, row, spills);
            if out.len() > REPLY_BYTES_MAX {
                return Err(too_long());
            }
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"]}\n");
        Ok(out)
    }

    fn write_row(&self, out: &mut Vec<u8>, row: &Row, spills: &Spills) {
        out.push(b'{');
        if let Some(time) = row.time() {
            out.extend_from_slice(br#""time":""#);
            write_rfc3339(out, time);
            out.extend_from_slice(b"\",");
        }
        let labels = self.label_keys.iter().map(String::as_str).zip(row.labels());
        for (key, text) in labels.chain(row.field().map(|field| ("field", Some(field)))) {
            write_json(out, key);
            out.push(b':');
            write_json(out, &text);
            out.push(b',');
        }
        for (key, &function) in self.function_keys.iter().zip(&self.question.functions) {
            write_json(out, key);
            out.push(b':');
            match row.answer(function) {
                Answer::None => out.extend_from_slice(b"null"),
                Answer::Number(Number::Whole(number)) => write_json(out, &number),
                Answer::Number(Number::Float(number)) => write_json_value(out, Value::Float(number)),
                Answer::Reading { value: Value::SpilledText(hash), .. } => write_json(out, spills.text(hash)),
                Answer::Reading { value: Value::SpilledArray(hash), .. } => {
                    out.extend(spills.text(hash).bytes())
                }
                Answer::Reading { value, .. } => write_json_value(out, value),
            }
            out.push(b',');
        }
        out.pop();
        out.extend_from_slice(b"},");
    }
}
