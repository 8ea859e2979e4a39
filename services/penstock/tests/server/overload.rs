//! Overload slows and then refuses those who cause it, and no client can hold on to the server.

use std::time::Duration;

use penstock_loadtest::{ADMIN_TOKEN, Client, Launch, Method, Reply, Server, StatusCode, wait_for};
use rand::distr::{Alphanumeric, SampleString};
use rand::prelude::*;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::start;

const PATIENCE: Duration = Duration::from_secs(60);
const ONE: &str = "env,device=pump temp=21";
const EXPORT: &str = "GET /v1/events?format=ndjson";

/// Events with no times, so each sending makes new ones.
fn lines(count: usize) -> String {
    format!("{ONE}\n").repeat(count)
}

/// Events of 10 KB that do not compress.
fn bulky(count: usize) -> String {
    let text = |seed| Alphanumeric.sample_string(&mut StdRng::seed_from_u64(seed), 10_000);
    (0..count as u64).map(|seed| format!("env,device=pump note=\"{}\"\n", text(seed))).collect()
}

async fn write(client: &Client, body: &str) -> Reply {
    client.write("/v1/events", body.to_owned()).await.unwrap()
}

async fn patch(server: &Server, path: &str, change: Value) {
    let request = server.admin().request(Method::PATCH, &format!("/v1/namespaces/{path}")).json(&change);
    assert_eq!(Reply::of(request).await.unwrap().status, 200);
}

async fn get(client: &Client, path: &str) -> Reply {
    Reply::of(client.request(Method::GET, path)).await.unwrap()
}

async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    wait_for(what, PATIENCE, || async { Ok(holds().await.then_some(())) }).await.unwrap();
}

async fn assert_refused(client: &Client, path: &str, status: u16, cause: &str) {
    let response = client.request(Method::POST, path).body(ONE).send().await.unwrap();
    assert_eq!(response.status(), status);
    assert!(("1"..="3").contains(&response.headers()["retry-after"].to_str().unwrap()));
    let body = response.text().await.unwrap();
    assert!(body.contains(cause), "{body}");
}

/// With a small window, so that a reply which is not read soon holds the server up.
async fn connect(server: &Server, text: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream =
        socket.connect(server.url().trim_start_matches("http://").parse().unwrap()).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

fn head(request: &str, body_bytes: usize) -> String {
    format!(
        "{request} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\nContent-Length: {body_bytes}\r\n\r\n"
    )
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    timeout(PATIENCE, stream.read_exact(&mut start)).await.unwrap().unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

/// Kills `server`, and starts another on its folder.
async fn successor(server: &Server, flags: &[&str]) -> Server {
    server.kill().unwrap();
    Launch::new(crate::PROGRAM).data(server.data()).args(flags.iter().copied()).start().await.unwrap()
}

/// Its export is larger than a socket's buffers.
async fn start_with_one_place_for_reads() -> Server {
    let server = start(&[]).await;
    assert_eq!(write(server.admin(), &(bulky(100).repeat(8) + &lines(5000))).await.status, 200);
    patch(&server, "default", json!({"reads_max": 1})).await;
    server
}

async fn stalled_export(server: &Server) -> TcpStream {
    let mut export = connect(server, &head(EXPORT, 0)).await;
    assert_eq!(status_of(&mut export).await, "200");
    export
}

#[tokio::test]
async fn a_backlog_refuses_only_the_heavy_sender_and_status_names_it() {
    // A flush for each record keeps the worker far slower than ingest.
    let flags = ["--unstored-bytes", "1KiB", "--tail-bytes", "1KiB", "--batch-bytes", "1KiB"];
    let server = start(&flags).await;
    let (admin, quiet) = (server.admin(), server.admin().create_tenant("quiet").await.unwrap());
    let token = admin.create_token("default", &["write"]).await.unwrap();
    let heavy = admin.with_token(&token.token);
    until("a refusal", async || {
        tokio::time::sleep(Duration::from_millis(150)).await;
        write(&heavy, &lines(10_000)).await.body.contains("unstored")
    })
    .await;
    assert_refused(&heavy, "/v1/events", 503, "unstored").await;
    assert_eq!(write(&quiet, ONE).await.status, 200);
    assert_eq!(write(admin, ONE).await.status, 200);
    let status = get(admin, "/v1/status").await.json().unwrap();
    assert_eq!(status["limited_by"], "unstored");
    assert_eq!(status["heaviest_senders"][0]["token"], token.id);
}

#[tokio::test]
async fn a_filling_log_paces_the_heavy_sender_then_refuses_all_and_resumes() {
    let server = start(&["--log-bytes", "2MB", "--trim-delay", "1h"]).await;
    let (heavy, quiet) = (server.admin(), server.admin().create_tenant("quiet").await.unwrap());
    let pressure = async || get(heavy, "/v1/status").await.json().unwrap()["pressure"].as_f64().unwrap();
    let paced = async || server.counter("penstock_ingest_requests_paced_total").await.unwrap();
    assert_eq!(write(heavy, &(bulky(165) + &lines(50_000))).await.status, 200);
    until("pressure", async || pressure().await > 0.8).await;
    assert_eq!((write(&quiet, ONE).await.status, paced().await), (StatusCode::OK, 0));
    assert_eq!((write(heavy, &bulky(40)).await.status, paced().await), (StatusCode::OK, 1));

    until("a full log", async || pressure().await > 1.0).await;
    assert_refused(&quiet, "/v1/events", 503, "log_size").await;
    assert_eq!(heavy.count().await.unwrap(), 50_205);
    heavy.write("/v1/compact", "").await.unwrap();
    until("room in the log", async || write(heavy, ONE).await.status == 200).await;
}

#[tokio::test]
async fn a_disk_at_its_reserve_refuses_writes_and_serves_reads() {
    let mut server = start(&[]).await;
    assert_eq!(write(server.admin(), ONE).await.status, 200);
    let full = successor(&server, &["--disk-reserve", "1000PB"]).await;
    assert_refused(full.admin(), "/v1/events", 503, "disk").await;
    full.admin().flush().await.unwrap();
    assert_eq!(full.admin().count().await.unwrap(), 1);
    drop(full);
    server.restart().await.unwrap();
    assert_eq!(write(server.admin(), ONE).await.status, 200);
}

#[tokio::test]
async fn three_offline_days_pass_a_rate_limit_and_are_then_paid_off() {
    let server = start(&[]).await;
    let (admin, backlog) = (server.admin(), lines(3 * 8640));
    let token = admin.create_token("default", &["write"]).await.unwrap();
    let truck = admin.with_token(&token.token);
    for (path, whose) in [(format!("default/tokens/{}", token.id), "token"), ("default".into(), "namespace")]
    {
        patch(&server, &path, json!({"rate_limit": 10})).await;
        assert_eq!(write(&truck, &backlog).await.status, 200);
        assert_refused(&truck, "/v1/events", 429, whose).await;
        assert_refused(&truck, "/write", 503, whose).await;
        assert_eq!(write(admin, ONE).await.status == 200, whose == "token");
        patch(&server, &path, json!({"rate_limit": 1_000_000})).await;
        assert_eq!(write(&truck, ONE).await.status, 200);
    }
    assert_eq!(admin.count().await.unwrap(), 2 * 3 * 8640 + 3);
}

#[tokio::test]
async fn a_quota_refuses_writes_until_it_is_raised() {
    let server = start(&[]).await;
    let admin = server.admin();
    assert_eq!(write(admin, &bulky(2)).await.status, 200);
    admin.flush().await.unwrap();
    assert!(get(admin, "/v1/status").await.json().unwrap()["stored_bytes"].as_u64() > Some(10_000));
    patch(&server, "default", json!({"storage_quota": "10KB"})).await;
    assert_refused(admin, "/v1/events", 429, "over_quota").await;
    assert_eq!(admin.count().await.unwrap(), 2);
    patch(&server, "default", json!({"storage_quota": "1MB"})).await;
    assert_eq!(write(admin, ONE).await.status, 200);
}

#[tokio::test]
async fn reads_past_the_cap_are_refused_in_that_namespace_alone() {
    let server = start_with_one_place_for_reads().await;
    let (other, export) =
        (server.admin().create_tenant("other").await.unwrap(), stalled_export(&server).await);
    let refused = get(server.admin(), "/v1/events?limit=1").await;
    assert!(refused.status == 429 && refused.body.contains("too_many_reads"), "{}", refused.status);
    assert_eq!(get(&other, "/v1/events").await.status, 200);
    drop(export);
    until("a free place", async || get(server.admin(), "/v1/events?limit=1").await.status == 200).await;
}

#[tokio::test]
async fn slow_headers_stalled_bodies_and_stopped_readers_are_cut_off() {
    let patient = start_with_one_place_for_reads().await;
    let server = successor(&patient, &["--client-timeout", "1s"]).await;
    let mut export = stalled_export(&server).await;
    let mut headers = connect(&server, "GET /health HTTP/1.1\r\nHost").await;
    let mut body = connect(&server, &(head("POST /v1/events", 1000) + ONE)).await;
    assert_eq!(status_of(&mut body).await, "408");
    timeout(PATIENCE, headers.read_to_end(&mut Vec::new())).await.unwrap().ok();

    // A new connection each time, since this server soon closes an idle one.
    let read = async || status_of(&mut connect(&server, &head("GET /v1/events?limit=1", 0)).await).await;
    until("the export's place", async || read().await == "200").await;
    let mut rest = Vec::new();
    timeout(PATIENCE, export.read_to_end(&mut rest)).await.unwrap().ok();
    assert!(!rest.ends_with(b"\r\n0\r\n\r\n"), "a cut export must not look whole");
}

#[tokio::test]
async fn a_connection_past_the_cap_waits_for_a_place() {
    // One is the harness's.
    let server = start(&["--connections", "2", "--client-timeout", "1h"]).await;
    let mut first = connect(&server, &head("GET /health", 0)).await;
    assert_eq!(status_of(&mut first).await, "200");
    let mut waiting =
        [connect(&server, &head("GET /health", 0)).await, connect(&server, &head("GET /health", 0)).await];
    assert!(timeout(Duration::from_millis(300), waiting[1].readable()).await.is_err());
    drop(first);
    for stream in &mut waiting {
        assert_eq!(status_of(stream).await, "200");
        stream.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn stalled_bodies_that_fill_their_share_of_memory_leave_another_namespace_served() {
    let server = start(&["--memory-bytes", "128MiB", "--tail-bytes", "8MiB"]).await;
    let (quiet, mut flood) =
        (server.admin().create_tenant("quiet").await.unwrap(), tokio::task::JoinSet::new());
    for _ in 0..30 {
        let mut stream = connect(&server, &head("POST /v1/events", 2 << 20)).await;
        flood.spawn(async move {
            stream.write_all(&[b' '; 1 << 20]).await.ok();
            status_of(&mut stream).await
        });
    }
    let mut accepted = 0;
    let refusal = loop {
        assert_eq!(write(&quiet, &bulky(20)).await.status, 200);
        accepted += 20;
        if let Ok(refusal) = timeout(Duration::from_millis(300), flood.join_next()).await {
            break refusal.unwrap().unwrap();
        }
    };
    assert_eq!((refusal.as_str(), quiet.count().await.unwrap()), ("503", accepted));
}

#[tokio::test]
async fn a_flood_of_revoked_tokens_and_bad_bodies_logs_nothing() {
    let server = start(&[]).await;
    let (admin, token) = (server.admin(), server.admin().create_token("default", &["write"]).await.unwrap());
    let revoke = admin.request(Method::DELETE, &format!("/v1/namespaces/default/tokens/{}", token.id));
    assert!(Reply::of(revoke).await.unwrap().status.is_success());
    let (revoked, before) = (admin.with_token(&token.token), server.log().lines().count());
    let attempt =
        async |_| (write(&revoked, ONE).await.status.as_u16(), write(admin, "{").await.status.as_u16());
    assert_eq!(futures::future::join_all((0..100).map(attempt)).await, [(401, 400); 100]);
    assert!(server.log().lines().count() < before + 10, "{}", server.log());
}
