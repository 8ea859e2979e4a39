//! `POST /v1/events`: its statuses, its limits, and what comes back.

use penstock_loadtest::{Client, Method, Reply};
use serde_json::{Value, json};

use crate::sender::{Expect, SECONDS, Sender, chunked, escaped, gzip};
use crate::start;

const EVENT: &str = r#"{"device":"a","time":1714557600,"temp":21.5}"#;

async fn post_encoded(client: &Client, encoding: &str, body: Vec<u8>) -> Reply {
    let request = client.request(Method::POST, "/v1/events").header("content-encoding", encoding);
    Reply::of(request.body(body)).await.unwrap()
}

#[tokio::test]
async fn every_format_and_encoding_gives_the_same_event() {
    let server = start(&[]).await;
    let admin = server.admin();
    let accepted = json!({"accepted": 1, "rejected": 0, "errors": []});
    let bodies: [&[u8]; 6] = [
        EVENT.as_bytes(),
        br#"[{"Device ID":"a","timestamp":"2024-05-01T12:00:00+02:00","temp":21.5}]"#,
        b"telemetry,device=a temp=21.5 1714557600000",
        b"Date;Time;device;temp\r\n2024-05-01;10:00;a;21,5\r\n",
        br#"[{"bn":"a","bt":1714557600,"n":"temp","v":21.5}]"#,
        b"\x81\xa4\x21\x61a\x22\x1a\x66\x32\x12\xa0\x00\x64temp\x02\xf9\x4d\x60",
    ];
    for body in bodies {
        assert_eq!(admin.post("/v1/events", body).await.is(200), accepted);
        assert_eq!(post_encoded(admin, "gzip", gzip(body)).await.is(200), accepted);
        assert_eq!(post_encoded(admin, "zstd", zstd::encode_all(body, 1).unwrap()).await.is(200), accepted);
    }
    let event = json!({"device": "a", "kind": "telemetry", "time": "2024-05-01T10:00:00Z", "tags": {}, "values": {"temp": 21.5}});
    assert_eq!(admin.events(&[]).await.unwrap(), [event]);
}

#[tokio::test]
async fn good_records_are_stored_beside_bad_ones() {
    let server = start(&[]).await;
    let admin = server.admin();
    let lines = "m,device=a n=1i\nm,device=a n=\n\nm,device=a n=2i\nm,device=a n=9i 4000000000\nm n=9i";
    let reply = admin.post("/v1/events", lines).await.is(400);
    let records: Value = reply["errors"].as_array().unwrap().iter().map(|e| e["record"].clone()).collect();
    assert_eq!(json!([reply["accepted"], reply["rejected"], records]), json!([2, 3, [2, 5, 6]]));

    for (open, close) in [("[", "]"), (r#"{"k":"#, "}")] {
        let deep = format!("{}1{}", open.repeat(10_000), close.repeat(10_000));
        let body = format!("{{\"device\":\"a\",\"x\":{deep}}}\n{{\"device\":\"a\",\"n\":3}}");
        assert_eq!(admin.post("/v1/events", body).await.says(400, "nested more than 64")["accepted"], 1);
    }
    assert_eq!(admin.stored("values").await, json!([{"n": 1}, {"n": 2}, {"n": 3}, {"n": 3}]));
}

#[tokio::test]
async fn a_refused_request_stores_nothing_and_says_why() {
    let server = start(&["--body-bytes", "64KiB"]).await;
    let admin = server.admin();
    let large = format!("{EVENT}\n").repeat(2000).into_bytes();
    let reader = admin.with_token(&admin.secret(json!({"scopes": ["read"]})).await);
    let cut = gzip(EVENT.as_bytes())[..30].to_vec();
    for (reply, status, code, words) in [
        (admin.with_token("wrong").post("/v1/events", EVENT).await, 401, "unauthorized", "unknown"),
        (reader.post("/v1/events", EVENT).await, 403, "forbidden", "scope write"),
        (admin.post("/v1/events", large.clone()).await, 413, "too_large", "64.0 KiB"),
        (admin.post("/v1/events", chunked([large].into_iter())).await, 413, "too_large", "64.0 KiB"),
        (post_encoded(admin, "gzip", gzip(&vec![b' '; 1 << 20])).await, 413, "too_large", "inflates"),
        (post_encoded(admin, "gzip", cut).await, 400, "invalid", "Content-Encoding"),
        (post_encoded(admin, "br", EVENT.into()).await, 415, "unsupported_encoding", "gzip, zstd"),
        (admin.post("/v1/events", gzip(EVENT.as_bytes())).await, 400, "invalid", "compressed"),
        (admin.post("/v1/events", "temp=21&hum=40").await, 400, "invalid", "is not JSON"),
        (
            admin.post("/v1/events?device=a", "time,t,h2024-05-01,2,32024-05-02,3,4").await,
            400,
            "invalid",
            "--data-binary",
        ),
        (admin.post("/v1/events?devcie=a", EVENT).await, 400, "invalid", "devcie"),
        (admin.post("/v1/events?device=K%FCche", EVENT).await, 400, "invalid", "UTF-8"),
        (admin.post("/v1/events?device=a&device=b", EVENT).await, 400, "invalid", "twice"),
        (admin.post("/v1/events?device=a&device_key=b", EVENT).await, 400, "invalid", "one of them"),
        (admin.post("/v1/devices/b/events", EVENT).await, 400, "invalid", "path names another"),
        (admin.post("/v1/events?namespace=none", EVENT).await, 404, "not_found", "no namespace"),
        (admin.call(Method::PUT, "/v1/events", EVENT).await, 405, "method_not_allowed", "Allow"),
    ] {
        assert_eq!(reply.says(status, words)["error"], code);
    }
    assert_eq!(admin.count().await.unwrap(), 0);
    admin.post("/v1/events", EVENT).await.is(200);
}

#[tokio::test]
async fn a_gzip_bomb_is_cut_off_at_the_limit() {
    let server = start(&["--body-bytes", "1MiB"]).await;
    // Gzip members may follow one another: this inflates to 512 MiB.
    let bomb = gzip(&vec![0; 1 << 20]).repeat(512);
    post_encoded(server.admin(), "gzip", bomb).await.says(413, "inflates past the limit of 1.0 MiB");
    assert!(server.peak_rss_bytes().unwrap() < 256 << 20);
    server.admin().post("/v1/events", EVENT).await.is(200);
}

#[tokio::test]
async fn a_sender_over_its_rate_is_told_when_to_come_back() {
    let server = start(&[]).await;
    let admin = server.admin();
    let slow = admin.with_token(&admin.secret(json!({"scopes": ["write"], "rate_limit": 1})).await);
    slow.post("/v1/events", "m,device=a x=1\n".repeat(1000)).await.is(200);
    for (path, status) in [("/v1/events", 429), ("/write", 503), ("/api/v2/write", 503)] {
        let reply = slow.request(Method::POST, path).body("m,device=a x=1").send().await.unwrap();
        assert_eq!(reply.status(), status);
        assert!(reply.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 0);
    }
    assert_eq!(admin.count().await.unwrap(), 1000);
}

#[tokio::test]
async fn times_outside_the_namespaces_bounds_are_rejected() {
    let server = start(&[]).await;
    let admin = server.admin();
    let change = |settings: Value| admin.call(Method::PATCH, "/v1/namespaces/default", settings.to_string());
    let far = r#"{"device":"a","time":"2200-01-01T00:00:00Z","x":1}"#;
    admin.post("/v1/events", far).await.says(400, "max_future");
    change(json!({"max_future": "80000d", "retention": "1d"})).await.is(200);
    admin.post("/v1/events", far).await.is(200);
    admin.post("/v1/events", EVENT).await.says(400, "retention");
    change(json!({"retention": null})).await.is(200);
    admin.post("/v1/events", EVENT).await.is(200);
}

#[tokio::test]
async fn values_are_exact_and_reads_can_be_written_back() {
    let server = start(&[]).await;
    let admin = server.admin();
    let values = r#"{"array":[1,2.50,{"k":null}],"big":9007199254740993,"device":"inner","id":"00420","max":18446744073709551615,"min":-9223372036854775808,"time":true,"tiny":5e-324,"values.x":"a\"\\\n温","zero":-0.0}"#;
    let exact = format!(
        r#"{{"device":"a","kind":"k","time":"2024-05-01T10:00:00.123456789Z","tags":{{"device_id":"t","time":""}},"values":{values}}}"#
    );
    let others = [
        r#"{"device":"b","time":1714557601.000000001,"level":18.5}"#,
        r#"{"device":"b","time":1714557602000000001,"level":19}"#,
        r#"{"device":"b","time":1714557603,"level":nan}"#,
        "disk,device=sda,host=pi used=5u,share=19 1714557604",
        "weather,place=San\\ Jose rain=0 1714557605",
    ];
    for body in [exact.as_str()].into_iter().chain(others) {
        admin.post("/v1/events", body.to_owned()).await.is(200);
    }
    admin.flush().await.unwrap();
    let lines = admin.fetch("/v1/events?format=ndjson").await.body;
    assert_eq!(lines.lines().next().unwrap(), exact);
    assert!(lines.contains(r#"01.000000001Z","tags":{},"values":{"level":18.5}"#), "{lines}");
    assert!(lines.contains(r#"02.000000001Z","tags":{},"values":{"level":19}"#), "{lines}");

    let page = admin.fetch("/v1/events").await.body;
    for (name, body) in [("lines", &lines), ("page", &page)] {
        let copy = admin.create_tenant(name).await.unwrap();
        for client in [&copy, admin] {
            assert_eq!(client.post("/v1/events", body.clone()).await.is(200)["accepted"], 6);
            assert_eq!(client.fetch("/v1/events?format=ndjson").await.body, lines);
        }
    }
}

#[tokio::test]
async fn a_device_id_is_the_same_in_body_path_and_reads() {
    let server = start(&[]).await;
    let admin = server.admin();
    for id in ["+4915112345", "a+b", "a b", "hall/east/1", "井戸-1", "מד-1", "100%25", "007", "a,b=c", "?#&"]
    {
        let line =
            format!("m,device={} n=2i", id.replace(' ', "\\ ").replace(',', "\\,").replace('=', "\\="));
        for (path, body) in [
            ("/v1/events".into(), json!({"device": id, "n": 1}).to_string()),
            ("/v1/events".into(), line),
            ("/v1/events".into(), format!("time,device,n\n{SECONDS},\"{id}\",3")),
            (format!("/v1/devices/{}/events", escaped(id)), r#"{"n":4}"#.into()),
            (format!("/v1/events?device={}", escaped(id)), r#"{"n":5}"#.into()),
        ] {
            admin.post(&path, body).await.is(200);
        }
        let read = format!("/v1/events?device={}", escaped(id));
        assert_eq!(admin.column(&read, "events", "device").await, json!(vec![id; 5]));
    }
    admin.post("/v1/devices/c+d/events", r#"{"device":"c+d"}"#).await.is(200);
}

#[tokio::test]
async fn a_dry_run_shows_what_a_write_would_store() {
    let server = start(&[]).await;
    let admin = server.admin();
    let path = "/v1/events?device_key=sn&tz=Europe/Paris&date_order=dmy&tag_keys=site&kind=env";
    let body = "sn,date,site,temp\n7,01/05/2024 12:00,north,21.5\n7,soon,north,1";
    let tried = admin.post(&format!("{path}&dry_run=true"), body).await.is(400);
    let event = json!({"device": "7", "kind": "env", "time": "2024-05-01T10:00:00Z", "tags": {"site": "north"}, "values": {"temp": 21.5}});
    assert_eq!(tried["events"], json!([event]));
    assert_eq!(admin.count().await.unwrap(), 0);
    assert_eq!(admin.post(&format!("{path}&dry_run=false"), body).await.is(400)["errors"], tried["errors"]);
    assert_eq!(admin.events(&[]).await.unwrap(), [event]);
}

#[tokio::test]
async fn consecutive_ids_fill_the_buckets_evenly() {
    let server = start(&[]).await;
    let admin = server.admin();
    let lines: String = (0..50_000).map(|id| format!("m,device=meter-{id} x=1 {SECONDS}\n")).collect();
    admin.post("/v1/events", lines).await.is(200);
    admin.flush().await.unwrap();
    let mut buckets = [0; 16];
    for row in admin.fetch("/v1/rows").await.is(200)["rows"].as_array().unwrap() {
        if row["holds"] == "events" {
            let bucket: usize = row["key"].as_str().unwrap()[..2].parse().unwrap();
            buckets[bucket] += row["events"].as_u64().unwrap();
        }
    }
    assert_eq!(buckets.iter().sum::<u64>(), 50_000);
    assert!(buckets.iter().all(|count| count.abs_diff(50_000 / 16) <= 50_000 / 160), "{buckets:?}");
}
