//! Describes the routes that every process serves.

use penstock_catalog::Scope;
use serde_json::{Value, json};

use super::{Access, Input, Route};
use crate::backup::BINARY;
use crate::tokens::{Change, NewToken, Rotation};

const TIME: &str = "2027-01-01T12:00:00Z";

pub(super) fn routes() -> impl Iterator<Item = Route> {
    [probes(), namespaces(), tokens(), rules(), backups()].into_iter().flatten()
}

fn joined(mut object: Value, more: &Value) -> Value {
    more.as_object().into_iter().flatten().for_each(|(key, value)| object[key] = value.clone());
    object
}

fn probes() -> Vec<Route> {
    let health =
        json!({"name": "penstock", "message": "alive", "status": "pass", "checks": [], "version": "0.1.0"});
    vec![
        Route::new("GET /health", "health", Access::Open, "Whether the process is alive")
            .gives_json(200, &health),
        Route::new("GET /ready", "ready", Access::Open, "200 once the process's roles can work, else 503")
            .gives_json(200, &json!({"status": "ready"})),
        Route::new("GET /metrics", "metrics", Access::Scope(Scope::Metrics), "Prometheus metrics")
            .gives_media(&["text/plain"]),
        Route::new("GET /openapi.json", "openapi", Access::Open, "This document").gives_json(200, &json!({})),
    ]
}

fn backups() -> Vec<Route> {
    let route = |line, id, summary| Route::new(line, id, Access::Admin, summary);
    vec![
        route(
            "GET /v1/backup/{id}",
            "back_up_namespace",
            "For `penstock backup`: a namespace's settings and rules",
        )
        .gives_media(&[BINARY]),
        route(
            "GET /v1/backup/{id}/tokens",
            "back_up_tokens",
            "For `penstock backup`: a page of token hashes",
        )
        .query("after", Input::Text, "The last id of the page before")
        .gives_media(&[BINARY]),
        route("POST /v1/restore", "begin_restore", "For `penstock restore`: make a namespace to fill")
            .required_query("backup", Input::Like("1"), "The backup's id")
            .query("partitions", Input::Count, "The fewest that it may have")
            .query("dry_run", Input::Flag, "Only tell whether it could be made")
            .takes_bytes(BINARY)
            .gives_json(200, &json!({"id": "00000000000000a1", "partitions": 16, "finished": false})),
        route("POST /v1/restore/{id}/tokens", "restore_tokens", "For `penstock restore`: add token hashes")
            .takes_bytes(BINARY)
            .answers(204, "Stored"),
        route(
            "POST /v1/restore/{id}/finish",
            "finish_restore",
            "For `penstock restore`: start its rules and tokens",
        )
        .takes_bytes(BINARY)
        .answers(204, "Finished"),
    ]
}

fn namespaces() -> Vec<Route> {
    let settings = json!({
        "retention?": "30d", "max_future?": "1h", "same_time?": "all",
        "rate_limit?": 10_000, "storage_quota?": 10_000_000_000u64, "reads_max?": 32,
    });
    let namespace = joined(
        json!({"name": "ada", "id": "00000000000000a1", "partitions": 16, "created": TIME}),
        &settings,
    );
    vec![
        Route::new("GET /v1/namespaces", "list_namespaces", Access::Admin, "List the namespaces")
            .gives_json(200, &json!({"namespaces": [namespace]})),
        Route::new("POST /v1/namespaces", "create_namespace", Access::Admin, "Make a namespace")
            .takes_json(&joined(json!({"name": "ada", "partitions?": 16}), &settings))
            .gives_json(201, &namespace),
        Route::new("GET /v1/namespaces/{namespace}", "show_namespace", Access::AnyToken, "Show a namespace")
            .gives_json(200, &namespace),
        Route::new(
            "PATCH /v1/namespaces/{namespace}",
            "change_namespace",
            Access::Admin,
            "Change settings; null restores a default",
        )
        .takes_json(&settings)
        .gives_json(200, &namespace),
        Route::new(
            "DELETE /v1/namespaces/{namespace}",
            "delete_namespace",
            Access::Admin,
            "Delete a namespace and all it holds",
        )
        .answers(204, "Deleted"),
    ]
}

fn tokens() -> Vec<Route> {
    let route = |line, id, summary| Route::new(line, id, Access::Scope(Scope::Manage), summary);
    let token = json!({
        "id": "00000000000000b2", "name?": "pumps", "scopes": ["write"], "device?": "pump-1",
        "defaults": {"*": "text"}, "rate_limit?": 100, "created": TIME, "expires?": TIME,
    });
    let revealed = joined(json!({"token": "pst_..."}), &token);
    vec![
        route("GET /v1/namespaces/{namespace}/tokens", "list_tokens", "List tokens, without their secrets")
            .paged()
            .query("device", Input::Text, "Only those bound to this device, all in one page")
            .gives_json(200, &json!({"tokens": [token], "next?": "00000000000000b2"})),
        route(
            "POST /v1/namespaces/{namespace}/tokens",
            "create_token",
            "Make a token, or one for each of many devices",
        )
        .takes_type::<NewToken>()
        .answers(201, "The token; or, for `devices`, a list of them. A secret is shown only here.")
        .gives_one_of(201, &[&revealed, &json!({"tokens": [revealed]})]),
        route(
            "DELETE /v1/namespaces/{namespace}/tokens",
            "revoke_device_tokens",
            "Revoke every token of a device",
        )
        .required_query("device", Input::Text, "The device")
        .gives_json(200, &json!({"revoked": 1})),
        route("GET /v1/namespaces/{namespace}/tokens/{id}", "show_token", "Show a token")
            .gives_json(200, &token),
        route("PATCH /v1/namespaces/{namespace}/tokens/{id}", "change_token", "Change a token's rate limit")
            .takes_type::<Change>()
            .gives_json(200, &token),
        route("DELETE /v1/namespaces/{namespace}/tokens/{id}", "revoke_token", "Revoke a token")
            .answers(204, "Revoked"),
        route(
            "POST /v1/namespaces/{namespace}/tokens/{id}/rotate",
            "rotate_token",
            "Make a token's successor",
        )
        .takes_type::<Rotation>()
        .gives_json(201, &revealed),
    ]
}

fn rules() -> Vec<Route> {
    let route = |line, id, summary| Route::new(line, id, Access::Admin, summary).in_namespace();
    let new = json!({
        "name": "too-warm", "where?": "temp > 8", "silent_for?": "10m", "for?": "5m",
        "device?": "fridge-1", "kind?": "env", "url": "https://alerts.example/hook",
    });
    let rule = joined(new.clone(), &json!({"created": TIME}));
    vec![
        route("GET /v1/rules", "list_rules", "List the rules").gives_json(200, &json!({"rules": [rule]})),
        route("POST /v1/rules", "create_rule", "Make a rule, with either `where` or `silent_for`")
            .takes_json(&new)
            .gives_json(201, &joined(rule.clone(), &json!({"secret": "whsec_..."}))),
        route("GET /v1/rules/{name}", "show_rule", "Show a rule").gives_json(200, &rule),
        route("DELETE /v1/rules/{name}", "delete_rule", "Delete a rule").answers(204, "Deleted"),
        route("POST /v1/rules/{name}/test", "test_rule", "Send a test webhook to the rule's URL").gives_json(
            200,
            &json!({"id": "msg_1", "delivered": true, "status?": 200, "error?": "timed out"}),
        ),
    ]
}
