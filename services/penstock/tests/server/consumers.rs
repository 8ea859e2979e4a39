//! Named consumers.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_loadtest::{Client, Method, Reply, wait_for};
use serde_json::{Value, json};

use crate::sender::{Expect, Sender};
use crate::start;

const PATH: &str = "/v1/consumers/billing";

async fn create(client: &Client) {
    client.call(Method::PUT, PATH, "").await.is(201);
}

async fn page(client: &Client, query: &str) -> Value {
    let reply = Reply::of(client.request(Method::GET, &format!("{PATH}/events?{query}"))).await.unwrap();
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json().unwrap()
}

async fn commit(client: &Client, page: &Value) -> u16 {
    client
        .post(&format!("{PATH}/commit"), json!({"position": page["position"]}).to_string())
        .await
        .status
        .as_u16()
}

fn numbers(page: &Value) -> Vec<u64> {
    let events = page["events"].as_array().unwrap();
    let mut numbers: Vec<u64> = events.iter().map(|event| event["values"]["n"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

async fn lag(client: &Client) -> Value {
    client.fetch("/v1/status").await.is(200)["consumers"][0]["lag"].clone()
}

#[tokio::test]
async fn a_consumer_sees_every_event_in_order_though_it_and_the_server_are_killed() {
    let mut server = start(&["--flush-age", "50ms", "--trim-delay", "10ms"]).await;
    let client = server.admin().create_tenant("ada").await.unwrap();
    client.post("/v1/events", "env,device=before n=0i").await.is(200);
    create(&client).await;
    for round in 0..6 {
        // Times run backwards, so that arrival is the only order that fits.
        let line = |n| format!("env,device=d{} n={}i {}\n", n % 10, n / 10, 1_700_000_000 - n);
        client
            .post("/v1/events", (round * 100..round * 100 + 100).map(line).collect::<String>())
            .await
            .is(200);
    }
    client.flush().await.unwrap();
    client.post("/v1/compact", "").await.is(200);
    assert!(lag(&client).await.as_u64().unwrap() > 0);

    let (mut seen, first) = (BTreeMap::<String, Vec<u64>>::new(), page(&client, "limit=37").await);
    for round in 0.. {
        let read = page(&client, "limit=37").await;
        if round % 8 == 3 {
            server.restart().await.unwrap();
            client.call(Method::PUT, PATH, "").await.is(200);
            assert_eq!(page(&client, "limit=37").await["events"], read["events"]);
        }
        assert_eq!((&read["gaps"], commit(&client, &read).await), (&json!([]), 200));
        if numbers(&read).is_empty() {
            break;
        }
        for event in read["events"].as_array().unwrap() {
            seen.entry(event["device"].to_string()).or_default().push(event["values"]["n"].as_u64().unwrap());
        }
    }
    assert_eq!(seen.into_values().collect::<Vec<_>>(), vec![Vec::from_iter(0..60); 10]);
    assert_eq!(commit(&client, &first).await, 200);
    assert_eq!(lag(&client).await, 0, "a late commit moves nothing back");
}

#[tokio::test]
async fn a_long_poll_returns_what_arrives_with_its_spilled_values() {
    let server = start(&[]).await;
    let (client, text) = (server.admin(), "long ".repeat(100_000));
    create(client).await;
    assert_eq!(page(client, "wait=20ms").await["events"], json!([]));
    let send = async {
        client.post("/v1/events", "env,device=a n=1i").await.is(200);
        client.post("/v1/events", json!({"device": "a", "n": 2, "text": text}).to_string()).await.is(200);
    };
    let (read, ()) = tokio::join!(page(client, "wait=15s&where=n>1"), send);
    assert_eq!(read["events"], json!([client.events(&[]).await.unwrap()[1]]));
    assert_eq!(read["events"][0]["values"]["text"], text);
}

#[tokio::test]
async fn erased_and_expired_events_are_hidden_at_once() {
    let server = start(&[]).await;
    let client = server.admin();
    create(client).await;
    client
        .post("/v1/events", "env,device=a n=1i 1700000001\nenv,device=a n=2i 1700000002\nenv,device=b n=3i")
        .await
        .is(200);
    assert_eq!(numbers(&page(client, "").await), [1, 2, 3]);
    client.call(Method::DELETE, "/v1/devices/a?to=2023-11-14T22:13:22Z", "").await.is(200);
    client.post("/v1/events", "env,device=a n=4i 1700000001").await.is(200);
    assert_eq!(numbers(&page(client, "").await), [2, 3, 4]);
    client
        .call(Method::PATCH, "/v1/namespaces/default", json!({"retention": "1d"}).to_string())
        .await
        .is(200);
    assert_eq!(numbers(&page(client, "").await), [3]);
}

#[tokio::test]
async fn a_consumer_that_holds_too_much_back_is_told_of_the_gap() {
    let server = start(&["--flush-age", "50ms", "--trim-delay", "10ms", "--hold-bytes", "1KiB"]).await;
    let client = server.admin();
    create(client).await;
    let gapped = || async {
        client.post("/v1/events", "env,device=a n=1i").await.is(200);
        Ok(Some(page(client, "").await).filter(|page| page["gaps"] != json!([])))
    };
    let read = wait_for("a gap", Duration::from_secs(30), gapped).await.unwrap();
    assert!(read["gaps"][0]["records"].as_u64().unwrap() > 0);
    assert_eq!(commit(client, &read).await, 200);
    let after = page(client, "").await;
    assert_eq!((&after["events"], &after["gaps"]), (&json!([]), &json!([])));
}

#[tokio::test]
async fn positions_and_names_belong_to_their_namespace_and_scope() {
    let server = start(&[]).await;
    let (admin, ada) = (server.admin(), &server.admin().create_tenant("ada").await.unwrap());
    create(admin).await;
    ada.fetch(&format!("{PATH}/events")).await.is(404);
    create(ada).await;
    assert_eq!(commit(ada, &page(admin, "").await).await, 400);
    assert_eq!(commit(ada, &json!({"position": "nonsense"})).await, 400);
    ada.call(Method::PUT, "/v1/consumers/a%20b", "").await.is(400);
    for grant in [json!({"scopes": ["write"]}), json!({"scopes": ["read"], "device": "a"})] {
        let made = admin.post("/v1/namespaces/ada/tokens", grant.to_string()).await.is(201);
        let limited = admin.with_token(made["token"].as_str().unwrap());
        limited.fetch(&format!("{PATH}/events")).await.is(403);
    }
    let last = page(ada, "").await;
    ada.call(Method::DELETE, PATH, "").await.is(204);
    assert_eq!(commit(ada, &last).await, 404);
    let listed = admin.fetch("/v1/consumers").await.is(200);
    assert_eq!(listed, json!({"consumers": [{"name": "billing", "lag": 0}]}));
}
