//! Prometheus's remote read, by which Grafana shows telemetry with no plugin.

mod found;
mod names;
mod selector;
mod wire;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use penstock_aggregate::{Answer, Function, Label, Question};
use penstock_api::{ApiError, Result, Visit, read_small_body};
use penstock_catalog::Scope;
use penstock_condition::Number;
use penstock_event::{Filter, NANOS_PER_MILLI, TimeRange, Value};
use penstock_flow::{Charge, compute_for};
use penstock_runs::{Piece, Shelf, Step};
use prost::Message;

use self::found::{Found, Readings};
use self::names::{FLEET, Labels, METRIC, labels_of, metric_name};
use self::selector::Selector;
use self::wire::{ReadRequest, ReadResponse, Selection};
use crate::Query;
use crate::aggregate::tabulate;
use crate::read::{Read, Snapshot};
use crate::scan::{Scanned, WholeScan};

/// After inflating.
const REQUEST_BYTES_MAX: usize = 1 << 20;
/// Prometheus sends one.
const QUERIES_MAX: usize = 16;
/// Under the five minutes that PromQL looks back, so that a panel finds a sample at any step.
const FLEET_INTERVAL: i64 = 60_000 * NANOS_PER_MILLI;

pub(crate) fn routes() -> Router<Arc<Query>> {
    Router::new().route("/v1/prometheus/read", post(remote_read))
}

fn parse(body: &[u8]) -> Result<ReadRequest> {
    let unreadable = |error: &dyn std::error::Error| {
        ApiError::invalid(format!(
            "expected a remote read request, as protobuf in Snappy's block format: {error}"
        ))
    };
    if snap::raw::decompress_len(body).map_err(|error| unreadable(&error))? > REQUEST_BYTES_MAX {
        return Err(ApiError::too_large("a remote read request is at most 1 MiB"));
    }
    let bytes = snap::raw::Decoder::new().decompress_vec(body).map_err(|error| unreadable(&error))?;
    let request = ReadRequest::decode(bytes.as_slice()).map_err(|error| unreadable(&error))?;
    if request.queries.len() > QUERIES_MAX {
        return Err(ApiError::too_large(format!("a remote read request has at most {QUERIES_MAX} queries")));
    }
    Ok(request)
}

async fn remote_read(State(query): State<Arc<Query>>, mut visit: Visit, body: Body) -> Result<Response> {
    let caller = visit.authorize(&query.node, Scope::Read).await?;
    visit.params.finish()?;
    let request = parse(&read_small_body(body).await?)?;
    let namespace = caller.namespace.id;
    let (mut found, mut memory) = (Found::default(), query.node.budget.charge_to(namespace));
    let (mut results, mut behind) = (Vec::new(), HeaderMap::new());
    for Selection { first, last, matchers } in request.queries {
        let selector = Arc::new(Selector::parse(matchers)?);
        let time = TimeRange {
            first: first.saturating_mul(NANOS_PER_MILLI),
            last: last.saturating_mul(NANOS_PER_MILLI).saturating_add(NANOS_PER_MILLI - 1),
        };
        let devices = match selector.devices() {
            _ if selector.is_for_prometheus_alone() => Vec::new(),
            Some(devices) if selector.fleet.is_none() => devices.into_iter().map(Some).collect(),
            _ => vec![None],
        };
        for device in devices {
            let time = if selector.fleet.is_some() { whole_intervals(time) } else { time };
            let filter = Filter { device: caller.device(device)?, time, ..Filter::default() };
            let read = Arc::new(Read::of(query.clone(), caller.clone(), filter).await?);
            let snapshot = Snapshot::take(&read, Shelf::Events).await?;
            match &selector.fleet {
                Some((function, name)) => {
                    find_of_fleet(snapshot, &selector, *function, name, &mut found).await?
                }
                None => find(snapshot, &selector, &mut found, &mut memory).await?,
            }
            behind.extend(read.stamp(Response::default()).into_parts().0.headers);
        }
        results.push(found.take());
    }
    let body = compute_for(namespace, found.memory_bytes(), move || {
        snap::raw::Encoder::new().compress_vec(&ReadResponse { results }.encode_to_vec())
    });
    let headers = [(header::CONTENT_TYPE, "application/x-protobuf"), (header::CONTENT_ENCODING, "snappy")];
    Ok((headers, behind, body.await.map_err(ApiError::too_large)?).into_response())
}

/// The intervals that start within `time`.
fn whole_intervals(time: TimeRange) -> TimeRange {
    let end_of = |time: i64| time.saturating_add(FLEET_INTERVAL - 1 - time.rem_euclid(FLEET_INTERVAL));
    TimeRange { first: end_of(time.first.saturating_sub(1)).saturating_add(1), last: end_of(time.last) }
}

async fn find(
    snapshot: Snapshot,
    selector: &Arc<Selector>,
    found: &mut Found,
    memory: &mut Charge,
) -> Result<()> {
    let chosen = selector.clone();
    let mut steps = WholeScan::<Vec<Readings>>::new(snapshot, selector.fields(), move |step: Step| {
        Ok(step.distinct()?.iter().flat_map(|piece| readings_in(piece, &chosen)).collect())
    });
    while let Some(scanned) = steps.next().await? {
        // After a restart, what is found twice falls on one millisecond, and is kept once.
        if let Scanned::Part(step) = scanned {
            step.into_iter().try_for_each(|readings| found.add(readings))?;
        }
        Read::grow(memory, found.memory_bytes().saturating_sub(memory.bytes())).await?;
    }
    Ok(())
}

fn as_sample(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Bool(flag) => Some(flag.into()),
        _ => Number::of(value).map(Number::to_float),
    }
}

fn readings_in(piece: &Piece, selector: &Selector) -> Vec<Readings> {
    let (batch, mut all) = (&*piece.batch, Vec::new());
    let (wanted, rows) = (selector.takes_series(batch), batch.rows());
    for stretch in piece.stretches() {
        if wanted.as_ref().is_some_and(|wanted| !wanted[batch.series_numbers()[stretch.start] as usize]) {
            continue;
        }
        // By name and row by row, since a field that changes type has two columns.
        let (series, mut fields) =
            (batch.series_of(stretch.start), foldhash::HashMap::<_, Vec<_>>::default());
        for row in stretch {
            for (field, value) in
                rows.values(row).filter_map(|(field, value)| Some((field, as_sample(value)?)))
            {
                fields.entry(field).or_default().push((batch.times()[row], value));
            }
        }
        for (field, values) in fields {
            let metric = metric_name(series.kind(), field);
            if selector.takes_metric(&metric) {
                let mut labels = labels_of(series);
                labels.insert(METRIC.into(), metric);
                all.push(Readings { labels, kind_and_field: (series.kind().into(), field.into()), values });
            }
        }
    }
    all
}

async fn find_of_fleet(
    snapshot: Snapshot,
    selector: &Arc<Selector>,
    function: Function,
    function_name: &str,
    found: &mut Found,
) -> Result<()> {
    let (fields, chosen) = (selector.fields(), selector.clone());
    // With a second function, a count is of each field's values and not of events.
    let functions = vec![function, Function::Count];
    let question =
        Question { functions, fields: fields.clone(), every: Some(FLEET_INTERVAL), by: vec![Label::Kind] };
    let narrow = move |piece: Piece| {
        let Some(wanted) = chosen.takes_series(&piece.batch) else { return piece };
        let numbers = piece.batch.series_numbers();
        piece.batch.keeping(|row| wanted[numbers[row] as usize] && piece.rows.contains(&row)).into()
    };
    let (table, _memory) = tabulate(snapshot, &Arc::new(question), fields, narrow).await?;
    for row in table.into_rows() {
        let value = match row.answer(function) {
            Answer::None => None,
            Answer::Number(number) => Some(number.to_float()),
            Answer::Reading { value, .. } => as_sample(value),
        };
        let (Some(value), Some(time), Some(kind), Some(field)) =
            (value, row.time(), row.labels().flatten().next(), row.field())
        else {
            continue;
        };
        let metric = metric_name(kind, field);
        if selector.takes_metric(&metric) {
            let labels = Labels::from([(METRIC.into(), metric), (FLEET.into(), function_name.into())]);
            found.add(Readings {
                labels,
                kind_and_field: (kind.into(), field.into()),
                values: vec![(time, value)],
            })?;
        }
    }
    Ok(())
}
