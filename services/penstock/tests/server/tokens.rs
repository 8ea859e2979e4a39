//! Who may do what, and a token's life.

use std::collections::BTreeSet;
use std::time::Duration;

use penstock_loadtest::{ADMIN_TOKEN, Client, Method, wait_for};
use serde_json::{Value, json};

use crate::sender::{Expect, Sender, TOKENS, files_under};
use crate::start;

const EVENT: &str = r#"{"device":"a","x":1}"#;

/// A client with the token that a reply reveals, and that token's path.
fn holder(admin: &Client, made: &Value) -> (Client, String) {
    (admin.with_token(made["token"].as_str().unwrap()), format!("{TOKENS}/{}", made["id"].as_str().unwrap()))
}

async fn make(admin: &Client, grant: Value) -> (Client, String) {
    holder(admin, &admin.post(TOKENS, grant.to_string()).await.is(201))
}

#[tokio::test]
async fn a_scope_opens_only_its_own_routes() {
    let server = start(&[]).await;
    let routes = [
        ("write", Method::POST, "/v1/events", EVENT),
        ("write", Method::POST, "/write", "m,device=a x=1"),
        ("write", Method::PUT, "/v1/devices/a/blobs/b", "bytes"),
        ("read", Method::GET, "/v1/events", ""),
        ("manage", Method::POST, "/v1/flush", ""),
        ("manage", Method::DELETE, "/v1/devices/a", ""),
        ("manage", Method::POST, TOKENS, r#"{"scopes":["read"]}"#),
        ("manage", Method::GET, TOKENS, ""),
        ("metrics", Method::GET, "/metrics", ""),
        ("admin", Method::POST, TOKENS, r#"{"scopes":["metrics"]}"#),
        ("admin", Method::GET, "/v1/namespaces", ""),
        ("admin", Method::POST, "/v1/namespaces", r#"{"name":"mine"}"#),
        ("admin", Method::PATCH, "/v1/namespaces/default", "{}"),
        ("admin", Method::DELETE, "/v1/namespaces/default", ""),
        ("admin", Method::GET, "/v1/rows", ""),
    ];
    for scope in ["read", "write", "manage", "metrics"] {
        let (client, _) = make(server.admin(), json!({"scopes": [scope]})).await;
        for (needed, method, path, body) in routes.clone() {
            let status = client.call(method.clone(), path, body).await.status;
            assert!(
                if scope == needed { status.is_success() } else { status == 403 },
                "{scope} {method} {path}: {status}"
            );
        }
    }
}

#[tokio::test]
async fn a_bound_token_speaks_and_reads_for_one_device() {
    let server = start(&[]).await;
    let admin = server.admin();
    admin.post("/v1/events", EVENT).await.is(200);
    let (own, _) = make(admin, json!({"scopes": ["read", "write", "manage"], "device": "own"})).await;
    own.post("/v1/events", r#"{"x":1}"#).await.is(200);
    own.post("/v1/devices/own/events", r#"{"device_id":"a","x":2}"#).await.is(200);
    for (method, path, body) in [
        (Method::POST, "/v1/events", "{\"x\":3}\n{\"device\":\"a\"}"),
        (Method::POST, "/v1/events", "m,device=a x=1"),
        (Method::POST, "/v1/events?device=a", r#"{"x":1}"#),
        (Method::POST, "/v1/events?device_key=sn", r#"{"sn":"a"}"#),
        (Method::POST, "/v1/devices/a/events", r#"{"x":1}"#),
        (Method::PUT, "/v1/devices/a/blobs/b", "bytes"),
        (Method::GET, "/v1/devices/a/blobs/b", ""),
        (Method::GET, "/v1/events?device=a", ""),
        (Method::GET, "/v1/status", ""),
        (Method::DELETE, "/v1/devices/a", ""),
        (Method::POST, TOKENS, r#"{"scopes":["read"]}"#),
    ] {
        own.call(method, path, body).await.is(403);
    }
    assert_eq!(own.stored("device").await, json!(["own", "own"]));
    assert_eq!((own.count().await.unwrap(), admin.count().await.unwrap()), (2, 3));
}

#[tokio::test]
async fn a_request_overrides_its_tokens_defaults() {
    let server = start(&[]).await;
    let admin = server.admin();
    let (client, _) =
        make(admin, json!({"scopes": ["write"], "defaults": {"device": "usual", "kind": "env"}})).await;
    for path in ["/v1/events", "/v1/events?device_key=sn&kind=", "/v1/devices/path/events"] {
        client.post(path, r#"{"sn":"7"}"#).await.is(200);
    }
    assert_eq!(admin.stored("device").await, json!(["usual", "7", "path"]));
    assert_eq!(admin.stored("kind").await, json!(["env", "telemetry", "env"]));

    for (grant, words) in [
        (json!({"scopes": []}), "scopes is empty"),
        (json!({"scopes": ["write"], "devcie": "a"}), "devcie"),
        (json!({"scopes": ["write"], "device": ""}), "device id"),
        (json!({"scopes": ["write"], "defaults": {"tz": "Mars"}}), "tz"),
        (json!({"scopes": ["write"], "defaults": {"dry_run": "true"}}), "not stored"),
        (json!({"scopes": ["write"], "device": "a", "defaults": {"device": "b"}}), "bound"),
    ] {
        admin.post(TOKENS, grant.to_string()).await.says(400, words);
    }
}

#[tokio::test]
async fn namespaces_share_nothing_and_one_made_again_starts_empty() {
    let server = start(&[]).await;
    let admin = server.admin();
    let (ada, bob) = (admin.create_tenant("ada").await.unwrap(), admin.create_tenant("bob").await.unwrap());
    ada.post("/v1/events", EVENT).await.is(200);
    ada.call(Method::PUT, "/v1/devices/a/blobs/b", "bytes").await.is(201);
    ada.flush().await.unwrap();
    assert_eq!(admin.in_namespace("ada").count().await.unwrap(), 2);
    assert_eq!((bob.count().await.unwrap(), admin.count().await.unwrap()), (0, 0));
    bob.fetch("/v1/devices/a/blobs/b").await.is(404);
    bob.in_namespace("ada").post("/v1/events", EVENT).await.is(403);
    for path in ["/v1/events?namespace=ada", "/v1/namespaces/ada", "/v1/namespaces/ada/tokens"] {
        bob.fetch(path).await.is(403);
    }
    let id = &admin.column("/v1/namespaces/ada/tokens", "tokens", "id").await[0];
    bob.call(Method::DELETE, &format!("/v1/namespaces/bob/tokens/{}", id.as_str().unwrap()), "")
        .await
        .is(404);
    assert_eq!(ada.count().await.unwrap(), 2);

    admin.post("/v1/namespaces", r#"{"name":"ada"}"#).await.is(409);
    admin.post("/v1/namespaces", r#"{"name":"../x"}"#).await.is(400);
    admin.post("/v1/namespaces", r#"{"name":"x","partitions":3}"#).await.says(400, "power of two");
    admin.delete_namespace("ada").await.unwrap();
    assert_eq!(admin.column("/v1/namespaces", "namespaces", "name").await, json!(["bob", "default"]));
    let again = admin.create_tenant("ada").await.unwrap();
    assert_eq!(again.count().await.unwrap(), 0);
    again.fetch("/v1/devices/a/blobs/b").await.is(404);
    ada.post("/v1/events", EVENT).await.is(401);
}

#[tokio::test]
async fn a_revoked_token_stops_at_once_and_stays_revoked() {
    let mut server = start(&[]).await;
    let admin = &server.admin().clone();
    let grant = |device| json!({"scopes": ["write"], "device": device});
    let ((first, path), (second, _)) = (make(admin, grant("a")).await, make(admin, grant("a")).await);
    let (other, _) = make(admin, grant("b")).await;
    first.post("/v1/events", "{}").await.is(200);
    admin.call(Method::DELETE, &path, "").await.is(204);
    first.post("/v1/events", "{}").await.is(401);
    second.post("/v1/events", "{}").await.is(200);
    assert_eq!(admin.call(Method::DELETE, &format!("{TOKENS}?device=a"), "").await.is(200)["revoked"], 1);
    second.post("/v1/events", "{}").await.is(401);

    server.restart().await.unwrap();
    for (client, status) in [(first, 401), (second, 401), (other, 200)] {
        client.post("/v1/events", "{}").await.is(status);
    }
}

#[tokio::test]
async fn a_change_does_not_bring_back_a_token_that_is_being_revoked() {
    let server = start(&[]).await;
    let admin = server.admin();
    for _ in 0..10 {
        let (client, path) = make(admin, json!({"scopes": ["write"]})).await;
        let rotation = format!("{path}/rotate");
        let (.., revoked) = tokio::join!(
            admin.post(&rotation, ""),
            admin.call(Method::PATCH, &path, r#"{"rate_limit":5}"#),
            admin.call(Method::DELETE, &path, ""),
        );
        revoked.is(204);
        client.post("/v1/events", EVENT).await.is(401);
    }
}

#[tokio::test]
async fn a_rotated_token_works_until_its_overlap_ends() {
    let server = start(&[]).await;
    let admin = server.admin();
    let (old, path) = make(admin, json!({"scopes": ["write"], "device": "a"})).await;
    let (new, _) = holder(admin, &admin.post(&format!("{path}/rotate"), "").await.is(201));
    assert!(admin.fetch(&path).await.is(200)["expires"].is_string());
    old.post("/v1/events", "{}").await.is(200);
    admin.post(&format!("{path}/rotate"), r#"{"overlap":"50ms"}"#).await.is(201);
    let has_expired = || async { Ok((old.post("/v1/events", "{}").await.status == 401).then_some(())) };
    wait_for("the overlap's end", Duration::from_secs(20), has_expired).await.unwrap();
    new.post("/v1/events", "{}").await.is(200);
    new.post("/v1/devices/b/events", "{}").await.is(403);
}

#[tokio::test]
async fn a_fleets_tokens_are_made_at_once_and_listed_in_pages() {
    let server = start(&[]).await;
    let admin = server.admin();
    let devices: BTreeSet<String> = (0..250).map(|number| format!("meter-{number}")).collect();
    let made = admin.post(TOKENS, json!({"scopes": ["write"], "devices": devices}).to_string()).await.is(201);
    holder(admin, &made["tokens"][0]).0.post("/v1/devices/meter-0/events", "{}").await.is(200);

    let (mut listed, mut pages, mut cursor) = (Vec::new(), 0, Some(String::new()));
    while let Some(after) = cursor {
        let reply = admin.fetch(&format!("{TOKENS}?limit=100{after}")).await;
        assert!(!reply.body.contains("pst_"));
        let page = reply.is(200);
        let tokens = page["tokens"].as_array().unwrap();
        listed.extend(tokens.iter().map(|token| token["device"].as_str().unwrap().to_owned()));
        (pages, cursor) = (pages + 1, page["next"].as_str().map(|next| format!("&cursor={next}")));
    }
    listed.sort();
    assert_eq!((pages, listed), (3, Vec::from_iter(devices)));
    assert_eq!(
        admin.column(&format!("{TOKENS}?device=meter-7"), "tokens", "device").await,
        json!(["meter-7"])
    );
}

#[tokio::test]
async fn no_secret_reaches_logs_replies_metrics_or_files() {
    let server = start(&["--log-filter", "trace"]).await;
    let (admin, nobody) = (server.admin(), Client::new(server.url()).unwrap());
    let secret = admin.writer().await;
    let forged = format!("{}{}", &secret[..secret.len() - 1], if secret.ends_with('0') { 1 } else { 0 });
    admin.with_token(&forged).post("/v1/events", EVENT).await.is(401);
    let mut seen = admin.call(Method::DELETE, &format!("{TOKENS}/{secret}"), "").await.body;
    for body in [EVENT, "m,device=a x=1", "bad"] {
        for path in [
            format!("/api/v1/{secret}/telemetry"),
            format!("/api/v1/{secret}/rpc"),
            format!("/write?p={secret}"),
        ] {
            seen += &nobody.post(&path, body).await.body;
        }
        seen += &admin.with_token(&secret).post("/v1/events", body).await.body;
    }
    seen += &admin.fetch("/metrics").await.body;
    assert!(server.terminate().await.unwrap().success());
    assert!(server.log().contains("listening"));
    seen += &server.log();
    for file in files_under(server.data()) {
        seen += &String::from_utf8_lossy(&std::fs::read(file).unwrap());
    }
    assert!(!seen.contains(&secret[secret.len() - 32..secret.len() - 1]) && !seen.contains(ADMIN_TOKEN));
}
