//! Streams, consumers and rules, with each role in a process of its own.

use std::time::Duration;

use penstock_loadtest::chaos::PATIENCE;
use penstock_loadtest::{LiveStream, Method};
use serde_json::{Value, json};

use crate::receiver::{NEVER_ANSWER, Receiver};
use crate::{Sandbox, call, get, write};

#[tokio::test]
async fn streams_and_consumers_get_what_another_process_took() {
    let sandbox = Sandbox::new().await;
    let ingest = sandbox.start("ingest").await.unwrap();
    let queries = tokio::try_join!(sandbox.start("query"), sandbox.start("query")).unwrap();
    let queries = [queries.0.admin(), queries.1.admin()];
    call(queries[0], Method::PUT, "/v1/consumers/billing", "").await;
    let mut stream = LiveStream::open(queries[1], &[("device", "d3")]).await.unwrap();
    for round in 0..5 {
        let line = |n| format!("env,device=d{} n={n}i\n", n % 10);
        write(ingest.admin(), &(round * 40..round * 40 + 40).map(line).collect::<String>()).await;
    }
    // A write that timed out and was sent again may arrive twice.
    let mut streamed: Vec<u64> = Vec::new();
    while streamed.last() != Some(&193) {
        let message = tokio::time::timeout(PATIENCE, stream.next()).await.unwrap().unwrap().unwrap();
        let n = serde_json::from_str::<Value>(&message.data).unwrap()["values"]["n"].as_u64().unwrap();
        if !streamed.contains(&n) {
            streamed.push(n);
        }
    }
    assert_eq!(streamed, Vec::from_iter((3..200u64).step_by(10)));

    let mut seen = Vec::new();
    for query in queries.into_iter().cycle().take(100) {
        if get(query, "/v1/consumers/billing").await.json().unwrap()["lag"] == 0 {
            break;
        }
        let page = get(query, "/v1/consumers/billing/events?limit=23").await.json().unwrap();
        seen.extend(
            page["events"].as_array().unwrap().iter().map(|event| event["values"]["n"].as_u64().unwrap()),
        );
        let position = json!({"position": page["position"]}).to_string();
        call(query, Method::POST, "/v1/consumers/billing/commit", &position).await;
    }
    let mut known = std::collections::HashSet::<u64>::new();
    seen.retain(|n: &u64| known.insert(*n));
    // A stable sort, which keeps each device's order.
    seen.sort_by_key(|n| n % 10);
    assert_eq!(seen, Vec::from_iter((0..10).flat_map(|device| (device..200).step_by(10))));
}

#[tokio::test]
async fn a_rules_state_and_unsent_webhooks_move_with_the_lease() {
    let (sandbox, mut receiver) = (Sandbox::new().await, Receiver::start(NEVER_ANSWER).await);
    let front = sandbox.start("ingest,query").await.unwrap();
    let first = sandbox.start("worker").await.unwrap();
    let secret = receiver.add_rule(front.admin(), json!({"name": "warm", "where": "temp > 8"})).await;
    write(front.admin(), "env,device=a temp=9").await;
    let fired = receiver.next().await;
    first.kill().unwrap();
    receiver.answer(200);
    write(front.admin(), "env,device=a temp=10\nenv,device=a temp=1").await;

    let _second = sandbox.start("worker").await.unwrap();
    let again = receiver.next().await;
    again.assert_signed_with(&secret);
    assert_eq!((again.header("webhook-id"), &again.body), (fired.header("webhook-id"), &fired.body));
    assert_eq!(receiver.after(&fired).await.says(), "a resolved");
}

#[tokio::test]
async fn no_device_is_silent_while_no_process_takes_writes() {
    let (sandbox, mut receiver) = (Sandbox::new().await, Receiver::start(200).await);
    let mut ingest = sandbox.start("ingest").await.unwrap();
    let back_end = sandbox.start("worker,query").await.unwrap();
    back_end.admin().create_namespace("ada", 1).await.unwrap();
    let client = back_end.admin().in_namespace("ada");
    write(&client.at(ingest.url()).unwrap(), "env,device=a temp=1").await;
    client.flush().await.unwrap();
    ingest.kill().unwrap();
    receiver.add_rule(&client, json!({"name": "gone", "silent_for": "2s"})).await;
    tokio::time::sleep(Duration::from_secs(5)).await;

    let back = jiff::Timestamp::now();
    ingest.restart().await.unwrap();
    let fired = receiver.next().await;
    let at: jiff::Timestamp = fired.json["timestamp"].as_str().unwrap().parse().unwrap();
    assert!(
        fired.says() == "a firing" && at >= back + Duration::from_secs(2),
        "{}, back at {back}",
        fired.body
    );
}
