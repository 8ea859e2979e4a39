//! Live streams, consumers and rules, with each role in a process of its own.

use penstock_loadtest::chaos::PATIENCE;
use penstock_loadtest::{Client, LiveStream, Method};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::{Sandbox, call, get, write};

const CONSUMER: &str = "/v1/consumers/billing";

async fn page(client: &Client) -> Value {
    loop {
        let page = get(client, &format!("{CONSUMER}/events?wait=10s")).await.json().unwrap();
        if page["events"] != json!([]) {
            return page;
        }
    }
}

fn temperatures(page: &Value) -> Value {
    page["events"].as_array().unwrap().iter().map(|event| event["values"]["temp"].clone()).collect()
}

#[tokio::test]
async fn streams_and_consumers_follow_another_process_and_a_position_serves_on_any() {
    let sandbox = Sandbox::new().await;
    let ingest = sandbox.start("ingest").await.unwrap();
    let worker = sandbox.launch("worker").args(["--trim-delay=10ms"]);
    let (east, west, _worker) =
        tokio::try_join!(sandbox.start("query"), sandbox.start("query"), worker.start()).unwrap();
    write(ingest.admin(), "env,device=pump temp=0i 1700000000").await;
    call(east.admin(), Method::PUT, CONSUMER, "{}").await;
    let mut stream = LiveStream::open(west.admin(), &[]).await.unwrap();

    for (temp, reader, committer) in [(1, &east, &west), (2, &west, &east), (3, &east, &east)] {
        write(ingest.admin(), &format!("env,device=pump temp={temp}i 170000000{temp}")).await;
        let message = timeout(PATIENCE, stream.next()).await.unwrap().unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&message.data).unwrap()["values"]["temp"], temp);
        // This would trim the record, if the worker did not know of the consumer.
        call(east.admin(), Method::POST, "/v1/compact", "").await;
        let page = timeout(PATIENCE, page(reader.admin())).await.unwrap();
        assert_eq!(temperatures(&page), json!([temp]));
        let position = json!({"position": page["position"]}).to_string();
        call(committer.admin(), Method::POST, &format!("{CONSUMER}/commit"), &position).await;
    }
}

#[tokio::test]
async fn a_rule_that_fired_on_a_killed_worker_resolves_on_the_next() {
    let sandbox = Sandbox::new().await;
    let ingest = sandbox.start("ingest").await.unwrap();
    let (query, first) = tokio::try_join!(sandbox.start("query"), sandbox.start("worker")).unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    let (sender, mut hooks) = mpsc::channel(16);
    let receive = move |headers: axum::http::HeaderMap, body: String| async move {
        let hook: Value = serde_json::from_str(&body).unwrap();
        sender.send((headers["webhook-id"].clone(), hook["state"].clone())).await.unwrap();
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    let mut next_hook = async || timeout(PATIENCE, hooks.recv()).await.unwrap().unwrap();

    let rule = json!({"name": "warm", "where": "temp > 8", "url": url});
    call(query.admin(), Method::POST, "/v1/rules", &rule.to_string()).await;
    write(ingest.admin(), "env,device=fridge temp=9").await;
    let (fired_id, state) = next_hook().await;
    assert_eq!(state, "firing");

    first.kill().unwrap();
    write(ingest.admin(), "env,device=fridge temp=10\nenv,device=fridge temp=4").await;
    let _second = sandbox.start("worker").await.unwrap();
    let mut hook = next_hook().await;
    while hook.0 == fired_id {
        hook = next_hook().await;
    }
    assert_eq!(hook.1, "resolved");
}
