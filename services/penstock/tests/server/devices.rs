//! HTTP as small devices write it, and the bodies of other systems.

use std::time::Duration;

use penstock_loadtest::{ADMIN_TOKEN, Server, wait_for};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::sender::{Expect, Sender};
use crate::start;

const PATIENCE: Duration = Duration::from_secs(20);

async fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(server.url().trim_start_matches("http://")).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// Has no `Host`, unless `headers` give one.
fn head(version: &str, headers: &str) -> String {
    format!(
        "POST /v1/devices/a/events HTTP/{version}\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n{headers}\r\n"
    )
}

fn request(version: &str, headers: &str, body: &str) -> String {
    head(version, &format!("{headers}Content-Length: {}\r\n", body.len())) + body
}

async fn read_until(stream: &mut TcpStream, end: &str) -> String {
    let mut reply = Vec::new();
    while !reply.ends_with(end.as_bytes()) {
        let byte = tokio::time::timeout(PATIENCE, stream.read_u8()).await.unwrap();
        reply.push(byte.unwrap_or_else(|error| panic!("{error} after {}", String::from_utf8_lossy(&reply))));
    }
    String::from_utf8(reply).unwrap()
}

async fn expect_accepted(stream: &mut TcpStream) {
    let reply = read_until(stream, "}\n").await;
    // Many small clients cannot read a chunked reply.
    let is_plain = reply.contains(" 200 OK\r\n") && reply.contains("content-length: ");
    assert!(is_plain && reply.contains(r#""accepted":1"#), "{reply}");
}

#[tokio::test]
async fn hand_written_requests_are_taken() {
    let server = start(&[]).await;
    let body = r#"{"t":1}"#;
    let requests = [
        request("1.0", "", body),
        request("1.1", "", body),
        request("1.1", "", body).replace("\r\n", "\n"),
        request("1.1", "Host: x\r\nContent-Type: application/x-www-form-urlencoded\r\n", body),
        request("1.1", "Content-Type: text/csv\r\n", body),
        request("1.1", "Content-Type: application/json\r\n", "m t=1i\r\n"),
        request("1.0", "", body) + "\r\n",
        request("1.0", "", "\u{feff}{\"t\":1}\r\n"),
        request("1.0", "", r#"{"t":1,"hum":nan,"lux":-inf,"co2":ovf}"#),
        request("1.0", "", "m t=1i,hum=nan"),
        head("1.1", "Transfer-Encoding: chunked\r\n") + "3\r\n{\"t\r\n4\r\n\":1}\r\n0\r\n\r\n",
    ];
    for request in &requests {
        for segment_bytes in [request.len(), 1] {
            let mut stream = connect(&server).await;
            for segment in request.as_bytes().chunks(segment_bytes) {
                stream.write_all(segment).await.unwrap();
                std::thread::sleep(Duration::from_micros(100));
            }
            expect_accepted(&mut stream).await;
        }
    }
    assert_eq!(server.admin().stored("values").await, json!(vec![json!({"t": 1}); 2 * requests.len()]));
}

#[tokio::test]
async fn a_line_end_after_the_body_does_not_spoil_the_next_request() {
    let server = start(&[]).await;
    let mut stream = connect(&server).await;
    for _ in 0..3 {
        stream.write_all((request("1.1", "", r#"{"t":1}"#) + "\r\n").as_bytes()).await.unwrap();
        expect_accepted(&mut stream).await;
    }
}

#[tokio::test]
async fn a_sender_that_expects_100_is_told_to_go_on_or_refused_at_once() {
    let server = start(&[]).await;
    let asking = |bytes| head("1.1", &format!("Expect: 100-continue\r\nContent-Length: {bytes}\r\n"));
    let mut stream = connect(&server).await;
    stream.write_all(asking(7).as_bytes()).await.unwrap();
    assert_eq!(read_until(&mut stream, "\r\n\r\n").await, "HTTP/1.1 100 Continue\r\n\r\n");
    stream.write_all(br#"{"t":1}"#).await.unwrap();
    expect_accepted(&mut stream).await;

    stream.write_all(asking(1 << 30).as_bytes()).await.unwrap();
    assert!(read_until(&mut stream, "\r\n").await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_sender_that_hangs_up_without_reading_loses_nothing() {
    let server = start(&[]).await;
    for (version, after) in [("1.0", ""), ("1.1", ""), ("1.0", "\r\n"), ("1.1", "\r\n")].repeat(5) {
        let whole = request(version, "", r#"{"t":1}"#) + after;
        connect(&server).await.write_all(whole.as_bytes()).await.unwrap();
    }
    let all_stored = || async { Ok((server.admin().count().await? == 20).then_some(())) };
    wait_for("the events", PATIENCE, all_stored).await.unwrap();
}

#[tokio::test]
async fn a_body_that_is_cut_short_or_has_no_length_is_not_acknowledged() {
    let server = start(&[]).await;
    for (request, status) in [
        (head("1.1", "Content-Length: 8\r\n") + "m t=21", " 400 "),
        (head("1.1", "Transfer-Encoding: chunked\r\n") + "6\r\nm t=21\r\n", " 400 "),
        (head("1.0", "") + "m t=21", " 411 "),
    ] {
        let mut stream = connect(&server).await;
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        let reply = read_until(&mut stream, "}\n").await;
        assert!(reply.contains(status), "{reply}");
    }
    assert_eq!(server.admin().count().await.unwrap(), 0);
}

#[tokio::test]
async fn thingsboard_devices_need_only_the_address() {
    let server = start(&[]).await;
    let admin = server.admin();
    let secret = admin.secret(json!({"scopes": ["write"], "device": "well"})).await;
    let (device, path) = (penstock_loadtest::Client::new(server.url()).unwrap(), format!("/api/v1/{secret}"));
    for (route, body) in [
        ("telemetry", r#"{"ts":1714557600000,"values":{"temp":"21.5","gone":null}}"#),
        ("telemetry", r#"[{"ts":5},{"device":"fan"}]"#),
        ("telemetry", "{temperature:42}"),
        ("attributes", r#"{"firmware":"1.2.3"}"#),
    ] {
        let reply = device.post(&format!("{path}/{route}"), body).await;
        assert_eq!((reply.status.as_u16(), reply.body.as_str()), (200, ""));
    }
    device.post(&format!("{path}/telemetry"), "{oops").await.is(400);
    device.post("/api/v1/wrong/telemetry", "{}").await.is(401);
    let values =
        json!([{"temp": 21.5}, {"ts": 5}, {"device": "fan"}, {"temperature": 42}, {"firmware": "1.2.3"}]);
    assert_eq!(admin.stored("values").await, values);
    assert_eq!(admin.stored("device").await, json!(vec!["well"; 5]));
    assert_eq!(admin.stored("time").await[0], "2024-05-01T10:00:00Z");
    assert_eq!(admin.stored("kind").await[4], "attributes");
}

/// The defaults are those of docs/sending.md.
#[tokio::test]
async fn webhooks_work_with_token_defaults() {
    let server = start(&[]).await;
    let admin = server.admin();
    let things_stack =
        json!({"device_key": "end_device_ids.device_id", "values_key": "uplink_message.decoded_payload"});
    let chirpstack = json!({"device_key": "deviceInfo.devEui", "values_key": "object"});
    let telegraf = json!({"records_key": "metrics", "device_key": "tags.host", "kind_key": "name", "values_key": "fields"});
    let disk =
        r#"{"name":"disk","tags":{"host":"pi","device":"sda"},"fields":{"used":2},"timestamp":1714557604}"#;
    for (defaults, query, body) in [
        (
            &things_stack,
            "",
            r#"{"end_device_ids":{"device_id":"well"},"received_at":"2024-05-01T10:00:00.123456789Z","uplink_message":{"f_cnt":7,"decoded_payload":{"temp":21.5},"rx_metadata":[{"rssi":-90}]}}"#,
        ),
        (
            &things_stack,
            "",
            r#"{"end_device_ids":{"device_id":"well"},"received_at":"2024-05-01T10:00:01Z","join_accept":{"session_key_id":"AQ"}}"#,
        ),
        (
            &chirpstack,
            "?event=up",
            r#"{"time":"2024-05-01T10:00:02+00:00","deviceInfo":{"devEui":"00a1"},"fCnt":7,"object":{"temp":21.5}}"#,
        ),
        (
            &chirpstack,
            "?event=join",
            r#"{"time":"2024-05-01T10:00:03+00:00","deviceInfo":{"devEui":"00a1"},"devAddr":"0018"}"#,
        ),
        (&telegraf, "", disk),
        (&telegraf, "", &format!(r#"{{"metrics":[{disk}]}}"#)),
    ] {
        let sender =
            admin.with_token(&admin.secret(json!({"scopes": ["write"], "defaults": defaults})).await);
        assert_eq!(sender.post(&format!("/v1/events{query}"), body.to_owned()).await.is(200)["accepted"], 1);
    }
    assert_eq!(admin.stored("device").await, json!(["well", "well", "00a1", "00a1", "pi"]));
    assert_eq!(admin.stored("kind").await, json!(["telemetry", "telemetry", "telemetry", "join", "disk"]));
    assert_eq!(admin.stored("time").await[0], "2024-05-01T10:00:00.123456789Z");
    assert_eq!(admin.stored("tags").await[4], json!({"device": "sda"}));
    let values = json!([
        {"temp": 21.5, "uplink_message.f_cnt": 7, "uplink_message.rx_metadata": [{"rssi": -90}]},
        {"join_accept.session_key_id": "AQ"},
        {"temp": 21.5, "fCnt": 7},
        {"devAddr": "0018"},
        {"used": 2},
    ]);
    assert_eq!(admin.stored("values").await, values);
}
