//! Devices do not read replies, so what they were told is kept.

use penstock_loadtest::Method;
use serde_json::json;

use crate::sender::{Expect, Sender, TOKENS};
use crate::start;

#[tokio::test]
async fn a_rejected_record_is_kept_with_its_reason_and_text() {
    let mut server = start(&[]).await;
    let admin = &server.admin().clone();
    let made = admin.post(TOKENS, r#"{"scopes":["write"]}"#).await.is(201);
    let sender = admin.with_token(made["token"].as_str().unwrap());
    let lines = ["m,device=a x=1", "m,device=a x=warm", "m,device=b x=1 4000000000", "m x=1"];
    sender.post("/v1/events?dry_run", lines.join("\n")).await.is(400);
    sender.post("/v1/events?dry_run", "nonsense").await.is(400);
    let reply = sender.post("/v1/events", lines.join("\n")).await.is(400);
    server.restart().await.unwrap();

    let kept = |query: &'static str, member| async move {
        admin.column(&format!("/v1/rejects?{query}"), "rejects", member).await
    };
    assert_eq!(kept("", "reason").await, json!(["device", "time", "syntax"]));
    assert_eq!(kept("", "device").await, json!([null, "b", "a"]));
    assert_eq!(kept("reason=time", "raw").await, json!([lines[2]]));
    assert_eq!(kept("device=a", "message").await, json!([reply["errors"][0]["message"]]));
    assert_eq!(kept("device=a", "token").await, json!([made["id"]]));

    let of_b = admin.with_token(&admin.secret(json!({"scopes": ["read"], "device": "b"})).await);
    assert_eq!(of_b.column("/v1/rejects", "rejects", "device").await, json!(["b"]));
}

#[tokio::test]
async fn a_refusal_of_a_known_token_is_kept_under_its_device() {
    let server = start(&["--body-bytes", "4KiB"]).await;
    let admin = server.admin();
    let device =
        admin.with_token(&admin.secret(json!({"scopes": ["write"], "device": "a", "rate_limit": 1})).await);
    admin.with_token("wrong").post("/v1/devices/a/events", "{}").await.is(401);
    device.call(Method::PUT, "/v1/devices/b/blobs/x", "bytes").await.is(403);
    device.post("/v1/events", " ".repeat(5000)).await.is(413);
    device.post("/v1/events?dry_run=false", "nonsense").await.is(400);
    device.post("/v1/events", "{}".repeat(1000)).await.is(200);
    device.post("/v1/events", "{}").await.is(429);
    let reasons = json!(["rate_limited", "request", "too_large", "forbidden"]);
    assert_eq!(admin.column("/v1/rejects", "rejects", "reason").await, reasons);
    assert_eq!(admin.column("/v1/rejects", "rejects", "device").await, json!(vec!["a"; 4]));
}

#[tokio::test]
async fn a_noisy_device_does_not_push_out_the_others() {
    let server = start(&[]).await;
    let admin = server.admin();
    admin.create_namespace("one", 1).await.unwrap();
    let fleet = admin.in_namespace("one");
    fleet.post("/v1/events", "m,device=noisy x=\n".repeat(2000) + "m,device=quiet x=").await.is(400);
    for _ in 0..15 {
        fleet.post("/v1/events", "m,device=noisy x=\n".repeat(100)).await.is(400);
        for _ in 0..3 {
            fleet.post("/v1/devices/noisy/events", "nonsense").await.is(400);
        }
    }
    fleet.post("/v1/devices/quiet/events", "nonsense").await.is(400);
    fleet.flush().await.unwrap();
    fleet.post("/v1/compact", "").await.is(200);
    assert_eq!(
        fleet.column("/v1/rejects?device=quiet", "rejects", "reason").await,
        json!(["request", "syntax"])
    );
    let noisy = fleet.column("/v1/rejects?device=noisy", "rejects", "reason").await;
    assert_eq!(noisy.as_array().unwrap().len(), 100);
}
