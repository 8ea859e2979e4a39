//! Describes the read routes for `/openapi.json`.

use penstock_api::backup::BINARY;
use penstock_api::openapi::{Access, Input, Route};
use penstock_catalog::Scope;
use serde_json::{Value, json};

const TIME: &str = "2027-01-01T12:00:00Z";
const NDJSON: &str = "application/x-ndjson";
const CSV: &str = "text/csv";
const PROTOBUF: &str = "application/x-protobuf";
const PARQUET: &str = "application/vnd.apache.parquet";

/// The parameters that several routes take.
const SHARED: [(&str, Input, &str); 7] = [
    ("device", Input::Like("pump-1"), "Only this device"),
    ("kind", Input::Like("env"), "Only this kind"),
    (
        "from",
        Input::Like("-1h"),
        "The first time included: a time, a date, a Unix time, or a distance from now",
    ),
    ("to", Input::Like("now"), "The first time left out, in the forms of `from`"),
    ("where", Input::Like(r#"temp > 20 and site = "north""#), "A condition on values and tags"),
    ("fields", Input::Like("temp,rpm"), "Only these values, with commas between them"),
    ("same_time", Input::OneOf(&["all", "last"]), "`last` folds the events of one series and time into one"),
];
const OF_ARRIVALS: &[&str] = &["device", "kind", "from", "to", "where", "fields"];
const OF_EVENTS: &[&str] = &["device", "kind", "from", "to", "where", "fields", "same_time"];

pub fn described_routes() -> Vec<Route> {
    [events(), fleet(), consumers(), operations(), console()].into_iter().flatten().collect()
}

fn route(line: &'static str, id: &str, scope: Scope, summary: &str, shared: &[&str]) -> Route {
    let route = Route::new(line, id, Access::Scope(scope), summary).in_namespace();
    let taken = SHARED.iter().filter(|(name, ..)| shared.contains(name));
    taken.fold(route, |route, &(name, input, help)| route.query(name, input, help))
}

fn event() -> Value {
    json!({"device": "pump-1", "kind": "env", "time": TIME, "tags": {"*": "north"}, "values": {}})
}

fn events() -> Vec<Route> {
    let row = json!({"time?": TIME, "device?": "pump-1", "field?": "temp", "count?": 3, "mean?": 21.5});
    vec![
        route("GET /v1/events", "read_events", Scope::Read, "Read events in time order", OF_EVENTS)
            .paged()
            .query("order", Input::OneOf(&["asc", "desc"]), "Oldest first, or newest")
            .query(
                "format",
                Input::OneOf(&["json", "ndjson", "csv", "parquet"]),
                "All but `json` stream the whole answer",
            )
            .gives_json(200, &json!({"events": [event()], "next?": "AQ"}))
            .gives_media(&[NDJSON, CSV, PARQUET]),
        route(
            "GET /v1/aggregate",
            "aggregate",
            Scope::Read,
            "Statistics, with a key for each function and label",
            OF_EVENTS,
        )
        .query("fn", Input::Like("count,mean,p95"), "Some of count, min, max, mean, sum, first, last and pNN")
        .query("every", Input::Like("5m"), "A row for each interval of this length")
        .query("by", Input::Like("device"), "A row for each `device`, `kind` or value of a tag")
        .gives_json(200, &json!({"rows": [row]})),
        route("POST /v1/prometheus/read", "remote_read", Scope::Read, "Prometheus's remote read", &[])
            .takes_bytes(PROTOBUF)
            .gives_media(&[PROTOBUF]),
        route("GET /v1/stream", "stream", Scope::Read, "Events as they arrive", OF_ARRIVALS)
            .query("throttle", Input::Like("1s"), "At most one event of a series in this time")
            .gives_media(&["text/event-stream"]),
        route(
            "GET /v1/devices/{device}/blobs/{name}",
            "download_blob",
            Scope::Read,
            "A file, with the type it was uploaded with",
            &[],
        )
        .gives_media(&["*/*"]),
    ]
}

fn fleet() -> Vec<Route> {
    let values = json!({"*": {"time": TIME, "value": null}});
    let series = json!({"device": "pump-1", "kind": "env", "tags": {"*": "north"}, "values": values});
    let of_series = ["device", "kind", "from", "where", "fields", "same_time"];
    let reject = json!({
        "time": TIME, "device?": "pump-1", "reason": "syntax", "message": "what was wrong",
        "record?": 3, "raw?": "env temp=", "token?": "00000000000000b2",
    });
    vec![
        route(
            "GET /v1/latest",
            "latest",
            Scope::Read,
            "The newest value of each field of each series",
            &of_series,
        )
        .paged()
        .query("format", Input::OneOf(&["json", "csv", "parquet"]), "All but `json` stream the whole answer")
        .gives_json(200, &json!({"series": [series], "next?": "AQ"}))
        .gives_media(&[CSV, PARQUET]),
        route(
            "GET /v1/devices",
            "list_devices",
            Scope::Read,
            "Devices, and when each was last heard from",
            &["device", "kind"],
        )
        .paged()
        .query("prefix", Input::Like("pump"), "Only ids that start with this")
        .query("silent_for", Input::Like("1h"), "Only devices from which nothing has arrived for this long")
        .gives_json(200, &json!({"devices": [{"device": "pump-1", "last_seen": TIME}], "next?": "AQ"})),
        route(
            "GET /v1/rejects",
            "list_rejects",
            Scope::Read,
            "What was rejected or refused, newest first",
            &["device", "from", "to"],
        )
        .paged()
        .query("reason", Input::Like("syntax"), "Only this reason")
        .gives_json(200, &json!({"rejects": [reject], "next?": "AQ"})),
        route(
            "DELETE /v1/devices/{device}",
            "erase_device",
            Scope::Manage,
            "Erase a device's events and files",
            &["from", "to"],
        )
        .gives_json(200, &json!({"deleted": true})),
    ]
}

fn consumer() -> Value {
    json!({"name": "billing", "lag": 0})
}

fn consumers() -> Vec<Route> {
    let page = json!({"events": [event()], "position": "AQ", "gaps": [{"partition": 0, "records": 1}]});
    vec![
        route("GET /v1/consumers", "list_consumers", Scope::Read, "List the consumers", &[])
            .gives_json(200, &json!({"consumers": [consumer()]})),
        route("GET /v1/consumers/{name}", "show_consumer", Scope::Read, "Show a consumer", &[])
            .gives_json(200, &consumer()),
        route("PUT /v1/consumers/{name}", "create_consumer", Scope::Read, "Make a consumer", &[])
            .query("start", Input::OneOf(&["now", "oldest"]), "Where in the log it starts")
            .answers(200, "It exists, and stays where it is")
            .gives_json(200, &consumer())
            .gives_json(201, &consumer()),
        route("DELETE /v1/consumers/{name}", "delete_consumer", Scope::Manage, "Delete a consumer", &[])
            .answers(204, "Deleted"),
        route(
            "GET /v1/consumers/{name}/events",
            "consume",
            Scope::Read,
            "What arrived after the last commit",
            OF_ARRIVALS,
        )
        .query("limit", Input::Count, "The most to return")
        .query("wait", Input::Like("10s"), "How long to wait for an event, up to a minute")
        .gives_json(200, &page),
        route("POST /v1/consumers/{name}/commit", "commit", Scope::Read, "Move a consumer past a page", &[])
            .takes_json(&json!({"position": "AQ"}))
            .gives_json(200, &consumer()),
    ]
}

fn console() -> Vec<Route> {
    vec![
        Route::new("GET /", "console", Access::Open, "The web console").gives_media(&["text/html"]),
        Route::new("GET /console/{asset}", "console_asset", Access::Open, "A file of the web console")
            .gives_media(&["text/javascript", "text/css", "image/svg+xml"]),
    ]
}

fn operations() -> Vec<Route> {
    let partition = json!({
        "partition": 0, "owner?": "host-1", "epoch": 1, "checkpoint": 0, "lag": 0, "pressure": 0.1,
        "unmerged_runs": 0, "pending_deletes": 0, "stored_bytes": 0,
    });
    let status = json!({
        "namespace": "default", "lag": 0, "pressure": 0.1, "limited_by?": "memory", "stored_bytes": 0,
        "heaviest_senders": [{"namespace": "default", "token": "admin", "events_per_second": 0.5}],
        "consumers": [consumer()], "partitions": [partition],
    });
    let row = json!({
        "key": "00_...", "partition": 0, "holds": "events", "parts": 1, "events": 1, "bytes": 100, "first": TIME, "last": TIME,
    });
    vec![
        route("GET /v1/status", "status", Scope::Read, "How the namespace's partitions are doing", &[])
            .gives_json(200, &status),
        route("POST /v1/flush", "flush", Scope::Manage, "Store all that was acknowledged", &[])
            .gives_json(200, &json!({"flushed": true})),
        route("POST /v1/compact", "compact", Scope::Manage, "Merge, trim and reclaim space now", &[])
            .gives_json(200, &json!({"compacted": true})),
        Route::new(
            "GET /v1/backup/{id}/events",
            "back_up_events",
            Access::Admin,
            "For `penstock backup`: a part of a partition",
        )
        .query("partition", Input::Like("0"), "Its number")
        .query("limit", Input::Count, "About how many bytes to return")
        .query("cursor", Input::Text, "The last part's `next`")
        .gives_media(&[BINARY]),
        Route::new(
            "GET /v1/backup/{id}/object",
            "back_up_object",
            Access::Admin,
            "For `penstock backup`: a blob or a spilled value",
        )
        .required_query("key", Input::Like("devices/0/blobs/0"), "As a part names it")
        .gives_media(&[BINARY]),
        Route::new("GET /v1/rows", "list_rows", Access::Admin, "The store's row keys")
            .in_namespace()
            .gives_json(200, &json!({"rows": [row]})),
        Route::new("GET /v1/rows/{key}", "read_row", Access::Admin, "One row's events, as stored")
            .in_namespace()
            .gives_media(&[NDJSON]),
    ]
}
