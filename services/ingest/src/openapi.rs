//! Describes the write routes for `/openapi.json`.

use penstock_api::backup::BINARY;
use penstock_api::openapi::{Access, Input, Route};
use penstock_catalog::Scope;
use penstock_formats::WriteParams;
use serde_json::{Value, json};

use crate::influx::IGNORED;

const WRITE: Access = Access::Scope(Scope::Write);
const LINE: &str = "env,device=pump-1,site=north temp=21.5,rpm=900i";

pub fn described_routes() -> Vec<Route> {
    let v1_error = json!({"error": "what was wrong"});
    let v3_line = json!({"original_line": "env temp=", "line_number": 2, "error_message": "what was wrong"});
    let query = |line, id| {
        Route::new(
            line,
            id,
            Access::AnyToken,
            "Takes the CREATE DATABASE that Telegraf sends first, and nothing else",
        )
        .in_namespace()
        .as_influx(&v1_error)
        .query("q", Input::Like("CREATE DATABASE telegraf"), "The statement; it may also be in a form body")
        .gives_json(200, &json!({"results": [{"statement_id": 0}]}))
    };
    vec![
        own("POST /v1/events", "write_events", "Write events"),
        own("POST /v1/devices/{device}/events", "write_device_events", "Write one device's events"),
        thingsboard("POST /api/v1/{token}/telemetry", "thingsboard_telemetry"),
        thingsboard("POST /api/v1/{token}/attributes", "thingsboard_attributes"),
        influx("POST /write", "influx_v1_write", &v1_error),
        influx("POST /api/v2/write", "influx_v2_write", &json!({"code": "invalid", "message": "what was wrong"})),
        influx("POST /api/v3/write_lp", "influx_v3_write", &json!({"error": "what was wrong", "data": [v3_line]})),
        query("GET /query", "influx_get_query"),
        query("POST /query", "influx_post_query"),
        Route::new("GET /ping", "influx_ping", Access::Open, "InfluxDB's ping")
            .query("verbose", Input::Flag, "Answer 200 with a body")
            .answers(204, "Alive")
            .gives_json(200, &json!({"version": "0.1.0"})),
        Route::new("POST /v1/restore/{id}/events", "restore_events", Access::Admin, "For `penstock restore`: add blocks of events")
            .takes_bytes(BINARY)
            .answers(204, "Every event is durable"),
        Route::new("PUT /v1/restore/{id}/object", "restore_object", Access::Admin, "For `penstock restore`: add a blob or a spilled value")
            .required_query("key", Input::Like("devices/0/blobs/0"), "As a part names it")
            .required_query("sha256", Input::Text, "The body's, in hex")
            .takes_bytes(BINARY)
            .answers(204, "Stored"),
        Route::new("PUT /v1/devices/{device}/blobs/{name}", "upload_blob", WRITE, "Upload a file")
            .in_namespace()
            .takes_bytes("application/octet-stream")
            .gives_json(201, &json!({"device": "cam-1", "name": "day.jpg", "size": 5, "sha256": "2cf2...", "time": "2027-01-01T12:00:00Z"})),
    ]
}

fn written() -> Value {
    let event = json!({"device": "pump-1", "kind": "env", "time": "2027-01-01T12:00:00Z", "tags": {"*": "north"}, "values": {}});
    let errors = json!([{"record": 3, "message": "what was wrong"}]);
    json!({"accepted": 2, "rejected": 0, "errors": errors, "events?": [event], "events_left_out?": 0})
}

fn write(line: &'static str, id: &str, access: Access, summary: &str, error: &Value) -> Route {
    let route = Route::new(line, id, access, summary).in_namespace();
    let add = |route: Route, &(name, help): &(&str, &str)| {
        let choices = WriteParams::choices(name);
        let input = match name {
            "dry_run" => Input::Flag,
            _ => choices.as_deref().map_or(Input::Text, Input::OneOf),
        };
        route.query(name, input, help)
    };
    let rejected = "Bad records are named, and the good ones are durable; or nothing could be read";
    WriteParams::NAMES.iter().fold(route, add).answers(400, rejected).gives_one_of(400, &[&written(), error])
}

fn write_json(line: &'static str, id: &str, access: Access, summary: &str) -> Route {
    write(line, id, access, summary, &json!({"error": "invalid", "message": "what was wrong"})).query(
        "event",
        Input::Like("up"),
        "Added by ChirpStack. Any but `up` becomes the kind",
    )
}

fn own(line: &'static str, id: &str, summary: &str) -> Route {
    let record =
        json!({"device?": "pump-1", "kind?": "env", "time?": null, "tags?": {"*": "north"}, "values?": {}});
    write_json(line, id, WRITE, summary)
        .takes_one_of(&[&record, &json!([record])])
        .takes_text("text/plain", LINE)
        .takes_text("text/csv", "time,device,temp\n2024-05-01T10:00:00Z,pump-1,21.5")
        .takes_bytes("application/x-ndjson")
        .takes_bytes("application/senml+json")
        .takes_bytes("application/senml+cbor")
        .answers(200, "Every event is durable; a dry run returns them instead")
        .gives_json(200, &written())
}

fn thingsboard(line: &'static str, id: &str) -> Route {
    let record = json!({"ts?": 1_714_557_600_000u64, "values?": {}});
    write_json(line, id, Access::TokenInPath, "Write as to ThingsBoard")
        .takes_one_of(&[&record, &json!([record])])
        .answers(200, "Every event is durable")
}

fn influx(line: &'static str, id: &str, error: &Value) -> Route {
    let route = write(line, id, WRITE, "Write line protocol as to InfluxDB", error)
        .as_influx(error)
        .query("accept_partial", Input::Flag, "If false, one bad line keeps all from being stored")
        .takes_text("text/plain", LINE)
        .answers(204, "Every event is durable")
        .answers(200, "A dry run")
        .gives_json(200, &written());
    IGNORED.iter().fold(route, |route, name| route.query(name, Input::Text, "Ignored"))
}
