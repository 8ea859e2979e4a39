//! The driver and the verifier, against a small server whose answers each test scripts.

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use penstock_loadtest::{Client, Format, Load, Pace, Trucks, Workload, free_port, verify};
use serde_json::json;
use tokio::sync::Mutex;

const WORKLOAD: Workload = Workload { seed: 3, devices: 50, events_per_request: 10, format: Format::Ndjson };

#[derive(Clone, Copy)]
enum Answer {
    Keep,
    KeepAfter(Duration),
    AcknowledgeButDrop,
    Refuse(StatusCode),
}

/// Takes the number of the request, from 0.
type Script = fn(u64) -> Answer;

struct Mock {
    script: Script,
    requests: u64,
    unflushed: BTreeSet<String>,
    flushed: BTreeSet<String>,
}

type Shared = State<Arc<Mutex<Mock>>>;

async fn write(State(mock): Shared, body: String) -> StatusCode {
    let mut mock = mock.lock().await;
    mock.requests += 1;
    match (mock.script)(mock.requests - 1) {
        Answer::Keep => (),
        Answer::KeepAfter(stall) => tokio::time::sleep(stall).await,
        Answer::AcknowledgeButDrop => return StatusCode::OK,
        Answer::Refuse(status) => return status,
    }
    mock.unflushed.extend(body.split_inclusive('\n').map(String::from));
    StatusCode::OK
}

async fn flush(State(mock): Shared) {
    let Mock { flushed, unflushed, .. } = &mut *mock.lock().await;
    flushed.append(unflushed);
}

/// Shows only flushed events, and says so, as a server does when its workers are far behind.
async fn export(State(mock): Shared) -> Response {
    let mock = mock.lock().await;
    let behind = (!mock.unflushed.is_empty()).then_some([("penstock-behind", "1")]);
    (behind, mock.flushed.iter().cloned().collect::<String>()).into_response()
}

async fn count(State(mock): Shared) -> Response {
    Json(json!({"rows": [{"count": mock.lock().await.flushed.len()}]})).into_response()
}

async fn serve(script: Script) -> Result<Client> {
    let mock = Mock { script, requests: 0, unflushed: BTreeSet::new(), flushed: BTreeSet::new() };
    let router = Router::new()
        .route("/v1/events", get(export).post(write))
        .route("/v1/flush", post(flush))
        .route("/v1/aggregate", get(count))
        .with_state(Arc::new(Mutex::new(mock)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let client = Client::new(&format!("http://{}", listener.local_addr()?));
    tokio::spawn(axum::serve(listener, router).into_future());
    client
}

fn one_connection() -> Pace {
    Pace { connections: 1, ..Pace::default() }
}

#[tokio::test]
async fn resends_what_is_refused_for_now() -> Result<()> {
    let client = serve(|request| match request {
        2 => Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE),
        5 => Answer::Refuse(StatusCode::TOO_MANY_REQUESTS),
        _ => Answer::Keep,
    });
    let (client, trucks) = (client.await?, Trucks::new(WORKLOAD, 5005)?);
    let report = Load::start(slice::from_ref(&client), &trucks, Pace::default()).finish().await?;
    assert_eq!((report.requests, report.resends, report.failure), (501, 2, None));

    let verdict = verify(&client, &trucks, &report.ledger).await?;
    assert_eq!((verdict.acknowledged, verdict.read), (5005, 5005));
    verdict.ensure_intact()
}

#[tokio::test]
async fn finds_a_request_that_was_acknowledged_but_dropped() -> Result<()> {
    let client =
        serve(|request| if request == 4 { Answer::AcknowledgeButDrop } else { Answer::Keep }).await?;
    let trucks = Trucks::new(WORKLOAD, 100)?;
    let report = Load::start(slice::from_ref(&client), &trucks, Pace::default()).finish().await?;
    let verdict = verify(&client, &trucks, &report.ledger).await?;
    assert_eq!(verdict.lost, 10);
    assert!(verdict.ensure_intact().is_err());
    Ok(())
}

#[tokio::test]
async fn takes_turns_among_targets_and_passes_over_a_dead_one() -> Result<()> {
    let dead = Client::new(&format!("http://127.0.0.1:{}", free_port()?))?;
    let targets = [serve(|_| Answer::Keep).await?, dead, serve(|_| Answer::Keep).await?];
    let report = Load::start(&targets, &Trucks::new(WORKLOAD, 40)?, one_connection()).finish().await?;
    assert_eq!(report.resends, 2);
    assert_eq!((targets[0].events(&[]).await?.len(), targets[2].events(&[]).await?.len()), (20, 20));
    Ok(())
}

#[tokio::test]
async fn ends_when_a_request_is_refused_for_good_or_for_too_long() -> Result<()> {
    let scripts: [(Script, _); 2] = [
        (|request| if request == 2 { Answer::Refuse(StatusCode::UNAUTHORIZED) } else { Answer::Keep }, "401"),
        (
            |request| {
                if request >= 2 { Answer::Refuse(StatusCode::SERVICE_UNAVAILABLE) } else { Answer::Keep }
            },
            "503",
        ),
    ];
    for (script, status) in scripts {
        let pace = Pace { patience: Duration::from_secs(1), ..one_connection() };
        let report = Load::start(&[serve(script).await?], &Trucks::endless(WORKLOAD), pace).finish().await?;
        assert_eq!((report.ledger.sent_count(), report.ledger.acknowledged_count()), (30, 20));
        assert!(report.failure.as_ref().is_some_and(|failure| failure.contains(status)), "{report:?}");
    }
    Ok(())
}

#[tokio::test]
async fn at_a_fixed_rate_a_stall_counts_against_every_request_it_delays() -> Result<()> {
    const STALL: Duration = Duration::from_millis(800);
    let client = serve(|request| if request == 0 { Answer::KeepAfter(STALL) } else { Answer::Keep }).await?;
    let pace = Pace { rate: Some(200), ..one_connection() };
    let report = Load::start(&[client], &Trucks::new(WORKLOAD, 210)?, pace).finish().await?;
    // One is due every 50 ms, so the 11 of 21 that were due by 500 ms waited 300 ms or more.
    assert!(report.latency.p50_ms >= 300.0, "{report}");
    assert!(report.elapsed >= Duration::from_secs(1), "{report}");
    Ok(())
}

#[tokio::test]
async fn an_endless_load_ends_when_told_to_or_when_its_time_is_up() -> Result<()> {
    let (client, trucks) = (serve(|_| Answer::Keep).await?, Trucks::endless(WORKLOAD));
    let load = Load::start(slice::from_ref(&client), &trucks, Pace::default());
    load.wait_for_more(100).await?;
    let verdict = verify(&client, &trucks, &load.stop().await?.ledger).await?;
    assert!(verdict.read >= 100 && verdict.read == verdict.sent, "{verdict}");

    let pace = Pace { rate: Some(1), duration: Some(Duration::from_millis(500)), ..Pace::default() };
    let report = Load::start(&[client], &trucks, pace).finish().await?;
    assert_eq!(report.ledger.sent, 0..10);
    Ok(())
}
