//! Live streams.

use std::time::Duration;

use clap::Parser;
use penstock_loadtest::{Launch, LiveStream, Method, Reply, Subscribers, wait_for};
use serde_json::{Value, json};

use crate::sender::{Expect, Sender};
use crate::{PROGRAM, start};

const PATIENCE: Duration = Duration::from_secs(30);

async fn next(stream: &mut LiveStream) -> Option<(Option<String>, Value)> {
    let message = tokio::time::timeout(PATIENCE, stream.next()).await.unwrap().unwrap()?;
    Some((message.name, serde_json::from_str(&message.data).unwrap()))
}

async fn next_event(stream: &mut LiveStream) -> Value {
    let (name, event) = next(stream).await.unwrap();
    assert_eq!(name, None, "{event}");
    event
}

#[tokio::test]
async fn each_subscriber_gets_what_it_asked_for_as_reads_return_it() {
    let server = start(&[]).await;
    let admin = server.admin();
    admin.post("/v1/events", "env,device=a temp=99 1700000000").await.is(200);
    let open = async |query: &[(&str, &str)]| LiveStream::open(admin, query).await.unwrap();
    let mut all = open(&[]).await;
    let mut warm = open(&[("device", "a"), ("where", "temp > 30"), ("fields", "hum")]).await;
    let mut throttled = open(&[("throttle", "1h")]).await;
    let mut notes = open(&[("kind", "note")]).await;
    assert_eq!(server.counter("penstock_stream_subscribers").await.unwrap(), 4);

    admin
        .post("/v1/events", "env,device=a temp=20,hum=1i 1700000001\nenv,device=a temp=40,hum=2i 1700000002")
        .await
        .is(200);
    let text = "long ".repeat(100_000);
    admin
        .post(
            "/v1/events",
            json!({"device": "a", "kind": "note", "time": 1700000003, "text": text}).to_string(),
        )
        .await
        .is(200);
    let stored = admin.events(&[]).await.unwrap();
    for event in &stored[1..] {
        assert_eq!(&next_event(&mut all).await, event);
    }
    assert_eq!(next_event(&mut warm).await["values"], json!({"hum": 2}));
    assert_eq!(next_event(&mut throttled).await, stored[1]);
    assert_eq!(next_event(&mut throttled).await, stored[3]);
    assert_eq!(next_event(&mut notes).await["values"]["text"], text);

    for query in ["where=temp+>", "throttle=soon", "limit=1"] {
        let reply = Reply::of(admin.request(Method::GET, &format!("/v1/stream?{query}"))).await.unwrap();
        assert_eq!(reply.status, 400, "{query}");
    }

    drop((all, warm, throttled, notes));
    let gone = || async {
        admin.post("/v1/events", "note,device=a temp=40,hum=1i").await.is(200);
        Ok((server.counter("penstock_stream_subscribers").await? == 0).then_some(()))
    };
    wait_for("the streams to close", PATIENCE, gone).await.unwrap();
    let mut again = open(&[]).await;
    admin.post("/v1/events", "env,device=a temp=1i").await.is(200);
    assert_eq!(next_event(&mut again).await["values"], json!({"temp": 1}));
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_loses_the_oldest_and_is_told_how_many() {
    let server = start(&[]).await;
    let mut slow = LiveStream::open(server.admin(), &[]).await.unwrap();
    let mut prompt = LiveStream::open(server.admin(), &[("fields", "n")]).await.unwrap();
    let (padding, mut sent) = ("x".repeat(4000), 0);
    while server.counter("penstock_stream_events_dropped_total").await.unwrap() == 0 {
        assert!(sent < 20_000, "80 MB are queued");
        let lines = (sent..sent + 250).map(|n| format!("env,device=a n={n}i,text=\"{padding}\"\n"));
        server.admin().post("/v1/events", lines.collect::<String>()).await.is(200);
        for n in sent..sent + 250 {
            assert_eq!(next_event(&mut prompt).await["values"]["n"], n);
        }
        sent += 250;
    }
    let (mut expected, mut lost) = (0, 0);
    while expected < sent {
        match next(&mut slow).await.unwrap() {
            (None, event) => {
                assert_eq!(event["values"]["n"], expected);
                expected += 1;
            }
            (Some(name), loss) => {
                assert_eq!(name, "dropped");
                lost += loss["count"].as_u64().unwrap();
                expected += loss["count"].as_u64().unwrap();
            }
        }
    }
    assert_eq!(server.counter("penstock_stream_events_dropped_total").await.unwrap(), lost);
}

#[tokio::test]
async fn a_stream_shows_only_its_tokens_share_and_ends_with_the_token_or_the_server() {
    let server = start(&[]).await;
    let admin = server.admin();
    let grant = json!({"scopes": ["read"], "device": "a"});
    let made = Reply::of(admin.request(Method::POST, "/v1/namespaces/default/tokens").json(&grant));
    let made = made.await.unwrap().json().unwrap();
    let bound = admin.with_token(made["token"].as_str().unwrap());
    let other = Reply::of(bound.request(Method::GET, "/v1/stream?device=b")).await.unwrap();
    assert_eq!(other.status, 403);
    let mut own = LiveStream::open(&bound, &[]).await.unwrap();
    let mut foreign = LiveStream::open(&admin.create_tenant("ada").await.unwrap(), &[]).await.unwrap();

    admin.post("/v1/events", "env,device=b temp=1").await.is(200);
    admin.post("/v1/events", "env,device=a temp=2").await.is(200);
    assert_eq!(next_event(&mut own).await["device"], "a");
    let path = format!("/v1/namespaces/default/tokens/{}", made["id"].as_str().unwrap());
    assert!(Reply::of(admin.request(Method::DELETE, &path)).await.unwrap().status.is_success());
    assert_eq!(next(&mut own).await, None);

    assert!(server.terminate().await.unwrap().success());
    assert_eq!(next(&mut foreign).await, None);
}

#[tokio::test]
async fn a_crowd_of_subscribers_misses_nothing() {
    let flags = "- --subscribers 20 --devices 50 --rate 2000 --seconds 1 --events-per-request 100";
    let report = Subscribers::parse_from(flags.split(' ')).run(&Launch::new(PROGRAM)).await.unwrap();
    report.ensure_none_missed().unwrap();
}
