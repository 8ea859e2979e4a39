//! Request ids, and lines sent to a collector.

use axum::body::Bytes;
use memchr::memmem;
use penstock_loadtest::Method;

use crate::receiver::PATIENCE;
use crate::sender::{Expect, Sender};
use crate::start;

#[tokio::test]
async fn a_request_keeps_its_own_id_if_that_is_plain() {
    let server = start(&[]).await;
    let id_for = async |sent: &str| {
        let reply = server.admin().request(Method::GET, "/nowhere").header("x-request-id", sent).send().await;
        reply.unwrap().headers()["x-request-id"].to_str().unwrap().to_owned()
    };
    assert_eq!(id_for("try-7.a").await, "try-7.a");
    assert!(id_for("a\" level=ERROR").await.parse::<u64>().is_ok());
    assert_ne!(id_for("").await, id_for("").await);
}

#[tokio::test]
async fn a_collector_gets_the_lines_with_their_fields_and_no_token() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let flag = format!("--otlp-logs=http://{}/v1/logs", listener.local_addr().unwrap());
    let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let collect = axum::routing::post(async move |body: Bytes| sender.send(body).unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/v1/logs", collect)).into_future());

    let server = start(&[&flag, "--instance=first-of-two", "--log-filter=warn,penstock=debug"]).await;
    let secret = server.admin().secret(serde_json::json!({"scopes": ["write"], "device": "a"})).await;
    server.admin().post(&format!("/api/v1/{secret}/telemetry"), r#"{"temp":1}"#).await.is(200);
    assert!(server.terminate().await.unwrap().success());

    let mut all = Vec::new();
    while memmem::find(&all, b"stopped").is_none() {
        all.extend(tokio::time::timeout(PATIENCE, bodies.recv()).await.unwrap().unwrap());
    }
    for word in
        ["first-of-two", "ingest,worker,query", "request_id", "namespace", "/api/v1/{token}/telemetry"]
    {
        assert!(memmem::find(&all, word.as_bytes()).is_some(), "{word}");
    }
    assert!(memmem::find(&all, secret.as_bytes()).is_none() && !server.log().contains(&secret));
}
