//! Rules, with webhooks to a receiver on loopback.

use std::path::Path;
use std::time::Duration;

use penstock_loadtest::{Client, Launch, Method, Server, wait_for};
use serde_json::json;

use crate::receiver::{NEVER_ANSWER, PATIENCE, Receiver};
use crate::sender::{Expect, Sender};
use crate::{PROGRAM, start};

/// With one partition, all of a rule's webhooks come in order.
async fn one_partition(server: &Server) -> Client {
    server.admin().create_namespace("ada", 1).await.unwrap();
    server.admin().in_namespace("ada")
}

async fn wait_for_pending(server: &Server, count: u64) {
    let reached =
        || async { Ok((server.counter("penstock_webhooks_pending").await? == count).then_some(())) };
    wait_for("pending webhooks", PATIENCE, reached).await.unwrap();
}

/// Waits until `marker` is, or is not, in some file of rule state.
async fn wait_for_stored(server: &Server, marker: &str, is_stored: bool) {
    fn holds(path: &Path, marker: &str) -> bool {
        match std::fs::read_dir(path) {
            Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), marker)),
            Err(_) if path.to_string_lossy().contains("_rules_") => {
                String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(marker)
            }
            Err(_) => false,
        }
    }
    let reached = || async { Ok((holds(server.data(), marker) == is_stored).then_some(())) };
    wait_for("rule state on disk", PATIENCE, reached).await.unwrap();
}

#[tokio::test]
async fn a_rule_fires_once_and_resolves_across_a_kill() {
    let (mut server, mut receiver) = (start(&[]).await, Receiver::start(200).await);
    let client = one_partition(&server).await;
    client.post("/v1/events", "env,device=early temp=9").await.is(200);
    let secret =
        receiver.add_rule(&client, json!({"name": "warm", "where": "temp > 8", "kind": "env"})).await;
    client
        .post(
            "/v1/events",
            "oven,device=b temp=200\nenv,device=a temp=5\nenv,device=a temp=9\nenv,device=a temp=10",
        )
        .await
        .is(200);
    let fired = receiver.next().await;
    fired.assert_signed_with(&secret);
    assert_eq!((fired.says().as_str(), &fired.json["rule"]), ("a firing", &json!("warm")));
    assert_eq!(fired.json["event"]["values"], json!({"temp": 9.0}));

    server.restart().await.unwrap();
    client
        .post("/v1/events", "env,device=a temp=11\nenv,device=a battery=3\nenv,device=a temp=4")
        .await
        .is(200);
    let resolved = receiver.after(&fired).await;
    assert_eq!(
        (resolved.says().as_str(), &resolved.json["event"]["values"]["temp"]),
        ("a resolved", &json!(4.0))
    );
}

#[tokio::test]
async fn a_worker_killed_while_sending_sends_again_with_the_same_id_and_skips_none() {
    let (mut server, mut receiver) = (start(&[]).await, Receiver::start(NEVER_ANSWER).await);
    let client = one_partition(&server).await;
    receiver.add_rule(&client, json!({"name": "warm", "where": "temp > 8"})).await;
    // Enough to fill several pages of unsent webhooks.
    let site = "x".repeat(4000);
    let lines =
        |temp| (0..30).map(|n| format!("env,device=d{n},site={site} temp={temp}\n")).collect::<String>();
    client.post("/v1/events", lines(9)).await.is(200);
    let first = receiver.next().await;
    client.post("/v1/events", lines(1)).await.is(200);
    server.kill().unwrap();
    receiver.answer(200);
    server.restart().await.unwrap();
    let again = receiver.next().await;
    assert_eq!((again.header("webhook-id"), &again.body), (first.header("webhook-id"), &first.body));
    for n in 1..60 {
        let state = if n < 30 { "firing" } else { "resolved" };
        assert_eq!(receiver.next().await.says(), format!("d{} {state}", n % 30));
    }
    wait_for_pending(&server, 0).await;
}

#[tokio::test]
async fn a_dead_endpoint_delays_nothing_else_and_a_redirect_is_only_tried_again() {
    let (mut dead, mut moved) = (Receiver::start(NEVER_ANSWER).await, Receiver::start(307).await);
    let mut healthy = Receiver::start(204).await;
    let launch = Launch::new(PROGRAM).env("HTTP_PROXY", &dead.url).env("NO_PROXY", "").env("no_proxy", "");
    let server = launch.start().await.unwrap();
    let client = one_partition(&server).await;
    for (name, receiver) in [("dead", &dead), ("moved", &moved), ("healthy", &healthy)] {
        receiver.add_rule(&client, json!({"name": name, "where": "temp > 8"})).await;
    }
    client.post("/v1/events", "env,device=a temp=9\nenv,device=a temp=1").await.is(200);
    assert_eq!([healthy.next().await.says(), healthy.next().await.says()], ["a firing", "a resolved"]);
    client.flush().await.unwrap();
    assert_eq!(dead.next().await.json["rule"], "dead");

    let tries = [moved.next().await, moved.next().await];
    assert_eq!(tries[0].header("webhook-id"), tries[1].header("webhook-id"));
    assert!(server.counter("penstock_webhooks_failed_tries_total").await.unwrap() > 0);
    moved.answer(410);
    assert_eq!(moved.after(&tries[0]).await.says(), "a resolved");
    wait_for_pending(&server, 2).await;
    assert_eq!(server.counter("penstock_webhooks_dropped_total").await.unwrap(), 2);
}

#[tokio::test]
async fn a_rule_with_for_lets_a_blip_pass_and_fires_by_the_clock() {
    let (server, mut receiver) = (start(&[]).await, Receiver::start(200).await);
    receiver.add_rule(server.admin(), json!({"name": "warm", "where": "temp > 8", "for": "300ms"})).await;
    server
        .admin()
        .post("/v1/events", "env,device=blip temp=9\nenv,device=blip temp=1\nenv,device=a temp=9")
        .await
        .is(200);
    assert_eq!(receiver.next().await.says(), "a firing");
    server.admin().post("/v1/events", "env,device=a temp=1").await.is(200);
    assert_eq!(receiver.next().await.says(), "a resolved");
}

#[tokio::test]
async fn silence_counts_only_while_the_server_listens() {
    let (mut server, mut receiver) = (start(&[]).await, Receiver::start(200).await);
    let client = one_partition(&server).await;
    client.post("/v1/events", "env,device=quiet temp=1\nenv,device=chatty temp=1").await.is(200);
    client.flush().await.unwrap();
    receiver.add_rule(&client, json!({"name": "gone", "silent_for": "2s"})).await;
    server.kill().unwrap();
    tokio::time::sleep(Duration::from_millis(2200)).await;
    let back = jiff::Timestamp::now();
    server.restart().await.unwrap();

    let chatter = async {
        loop {
            tokio::time::sleep(Duration::from_millis(300)).await;
            client.post("/v1/events", "env,device=chatty temp=1").await.is(200);
        }
    };
    let listen = async {
        let fired = receiver.next().await;
        assert_eq!(fired.says(), "quiet firing");
        let at: jiff::Timestamp = fired.json["timestamp"].as_str().unwrap().parse().unwrap();
        assert!(at >= back + Duration::from_secs(2), "fired at {at}, and back at {back}");
        client.post("/v1/events", "env,device=quiet temp=1 1700000000").await.is(200);
        assert_eq!(receiver.next().await.says(), "quiet resolved");
    };
    tokio::select! { () = listen => {}, () = chatter => {} }
}

#[tokio::test]
async fn state_and_unsent_webhooks_go_with_their_device_and_their_rule() {
    let (server, mut receiver) = (start(&[]).await, Receiver::start(NEVER_ANSWER).await);
    let client = one_partition(&server).await;
    receiver.add_rule(&client, json!({"name": "warm", "where": "temp > 8"})).await;
    client.post("/v1/events", "env,device=erased-one temp=9\nenv,device=kept-one temp=9").await.is(200);
    assert_eq!(receiver.next().await.says(), "erased-one firing");
    wait_for_stored(&server, "erased-one", true).await;

    receiver.answer(200);
    client.call(Method::DELETE, "/v1/devices/erased-one", "").await.is(200);
    assert_eq!(receiver.next().await.says(), "kept-one firing");
    wait_for_stored(&server, "erased-one", false).await;
    wait_for_stored(&server, "kept-one", true).await;

    client.call(Method::DELETE, "/v1/rules/warm", "").await.is(204);
    wait_for_stored(&server, "", false).await;
    receiver.add_rule(&client, json!({"name": "warm", "where": "temp > 8"})).await;
    client.post("/v1/events", "env,device=kept-one temp=9").await.is(200);
    assert_eq!(receiver.next().await.says(), "kept-one firing");
}

#[tokio::test]
async fn only_the_admin_has_rules_and_a_secret_is_shown_once() {
    let (server, mut receiver) = (start(&[]).await, Receiver::start(202).await);
    let (admin, tenant) = (server.admin(), server.admin().create_tenant("ada").await.unwrap());
    let secret = receiver.add_rule(admin, json!({"name": "warm", "where": "temp > 8", "for": "5m"})).await;
    let listed = admin.fetch("/v1/rules").await.is(200);
    assert_eq!((&listed["rules"][0]["for"], listed["rules"][0].get("secret")), (&json!("5m"), None));
    assert_eq!(admin.in_namespace("ada").fetch("/v1/rules").await.is(200)["rules"], json!([]));

    let report = admin.post("/v1/rules/warm/test", "").await.is(200);
    assert_eq!((&report["delivered"], &report["status"]), (&json!(true), &json!(202)));
    receiver.next().await.assert_signed_with(&secret);

    let url = receiver.url.as_str();
    for (client, status, rule) in [
        (&tenant, 403, json!({"name": "a", "where": "temp > 8", "url": url})),
        (admin, 409, json!({"name": "warm", "where": "temp > 8", "url": url})),
        (admin, 400, json!({"name": "a b", "where": "temp > 8", "url": url})),
        (admin, 400, json!({"name": "a", "where": "temp >", "url": url})),
        (admin, 400, json!({"name": "a", "url": url})),
        (admin, 400, json!({"name": "a", "where": "temp > 8", "silent_for": "1m", "url": url})),
        (admin, 400, json!({"name": "a", "silent_for": "1m", "every": "1m", "url": url})),
        (admin, 400, json!({"name": "a", "silent_for": "1m", "url": "nowhere"})),
    ] {
        client.post("/v1/rules", rule.to_string()).await.is(status);
    }
    admin.call(Method::DELETE, "/v1/rules/a", "").await.is(404);
}
