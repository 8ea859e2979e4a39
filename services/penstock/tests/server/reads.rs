//! Reads, case by case. `reads_model` has the random ones.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use penstock_loadtest::{Client, Method, Reply, StatusCode};
use serde_json::{Value, json};

use crate::start;

async fn try_get(client: &Client, path: &str) -> Reply {
    Reply::of(client.request(Method::GET, path)).await.unwrap()
}

pub async fn get(client: &Client, path: &str) -> Reply {
    let reply = try_get(client, path).await;
    assert_eq!(reply.status, StatusCode::OK, "{path}: {}", reply.body);
    reply
}

/// The items of every page. `path` has a query.
pub async fn pages(client: &Client, path: &str, list: &str) -> Vec<Value> {
    let (mut items, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = get(client, &format!("{path}{cursor}")).await.json().unwrap();
        let found = page[list].as_array().unwrap();
        assert!(!found.is_empty() || items.is_empty(), "{path} promised a page that is empty");
        items.extend(found.iter().cloned());
        let Some(next) = page["next"].as_str() else { return items };
        cursor = format!("&cursor={next}");
    }
}

async fn write(client: &Client, path: &str, body: impl ToString) {
    let reply = client.write(path, body.to_string()).await.unwrap();
    assert!(reply.status.is_success(), "{reply:?}");
}

fn column(items: &[Value], pointer: &str) -> Value {
    items.iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

#[tokio::test]
async fn rejects_come_newest_first_and_can_be_filtered() {
    let server = start(&[]).await;
    let client = server.admin();
    client.write("/v1/events", r#"{"device":"a","time":"soon","temp":1}"#).await.unwrap();
    client.flush().await.unwrap();
    client
        .write("/v1/events", "{\"temp\":2}\n{\"device\":\"b\",\"time\":\"later\",\"temp\":3}")
        .await
        .unwrap();
    let all = pages(client, "/v1/rejects?limit=1", "rejects").await;
    assert_eq!(column(&all, "/device"), json!(["b", null, "a"]));
    assert_eq!(column(&all, "/reason"), json!(["time", "device", "time"]));
    assert_eq!((&all[1]["record"], &all[1]["raw"]), (&json!(1), &json!(r#"{"temp":2}"#)));
    assert!(all[0]["message"].as_str().unwrap().contains("later"));
    assert_eq!(pages(client, "/v1/rejects?reason=time&device=a&from=-1h", "rejects").await, all[2..]);
    assert!(pages(client, "/v1/rejects?to=-1h", "rejects").await.is_empty());
}

#[tokio::test]
async fn a_bound_token_sees_only_its_device() {
    let server = start(&[]).await;
    let admin = server.admin();
    for device in ["mine", "other"] {
        write(admin, "/write", format!("env,device={device} {device}=1 1700000000")).await;
        admin.write("/v1/events", json!({"device": device, "time": "soon"}).to_string()).await.unwrap();
    }
    let grant = json!({"scopes": ["read"], "device": "mine"});
    let token = Reply::of(admin.request(Method::POST, "/v1/namespaces/default/tokens").json(&grant)).await;
    let bound = admin.with_token(token.unwrap().json().unwrap()["token"].as_str().unwrap());
    let routes = [
        "events?",
        "events?format=csv",
        "latest?",
        "latest?format=csv",
        "devices?",
        "rejects?",
        "aggregate?by=device",
    ];
    for route in routes {
        let body = get(&bound, &format!("/v1/{route}")).await.body;
        assert!(body.contains("mine") && !body.contains("other"), "{route}: {body}");
        assert_eq!(try_get(&bound, &format!("/v1/{route}&device=other")).await.status, StatusCode::FORBIDDEN);
    }
}

#[tokio::test]
async fn bad_parameters_are_explained() {
    let server = start(&[]).await;
    let cases = [
        ("events?where=temp >", "at column 7"),
        ("events?cursor=abc", "an earlier page of events"),
        ("events?fields=a,,b", "names with commas"),
        ("events?format=xml", "json, ndjson, csv, parquet"),
        ("latest?to=now", "unknown parameter"),
        ("aggregate?fn=p101", "is not a function"),
        ("aggregate?by=time", "by=tags.time"),
        ("aggregate?every=0s", "above zero"),
        ("aggregate?every=1M", "months and years vary"),
        ("devices?silent_for=long", "a duration"),
    ];
    for (path, expected) in cases {
        let reply = try_get(server.admin(), &format!("/v1/{path}")).await;
        assert!(
            reply.status == StatusCode::BAD_REQUEST && reply.body.contains(expected),
            "{path}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn a_namespace_can_fold_ties_by_default() {
    let server = start(&[]).await;
    let admin = server.admin();
    let namespace = json!({"name": "influx", "same_time": "last"});
    Reply::of(admin.request(Method::POST, "/v1/namespaces").json(&namespace)).await.unwrap();
    let client = &admin.in_namespace("influx");
    write(client, "/write", "env,device=a x=1i,y=1i 1700000000\nenv,device=a x=2i 1700000000").await;
    assert_eq!(column(&client.events(&[]).await.unwrap(), "/values"), json!([{"x": 2, "y": 1}]));
    assert_eq!(client.count().await.unwrap(), 1);
    assert_eq!(client.events(&[("same_time", "all")]).await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_fleet_is_paged_in_device_order_with_when_each_was_heard() {
    let server = start(&[]).await;
    let client = server.admin();
    let devices: Vec<String> = (0..3000).map(|number| format!("d{number:04}")).collect();
    let lines =
        devices.iter().enumerate().map(|(n, device)| format!("env,device={device} n={n}i 1700000000\n"));
    write(client, "/write", lines.collect::<String>()).await;
    client.flush().await.unwrap();
    write(client, "/write", "env,device=d0007 n=-1i 1600000000").await;

    let listed = pages(client, "/v1/devices?limit=701", "devices").await;
    assert_eq!(column(&listed, "/device"), json!(devices));
    assert!(
        listed[7]["last_seen"].as_str() != listed[8]["last_seen"].as_str(),
        "late data counts as a sign of life"
    );
    assert_eq!(pages(client, "/v1/devices?silent_for=1ms&prefix=d12", "devices").await, listed[1200..1300]);
    assert!(pages(client, "/v1/devices?silent_for=1h", "devices").await.is_empty());
    let rare = pages(client, "/v1/latest?where=n in (7, 1500, 2999)&limit=2", "series").await;
    assert_eq!(column(&rare, "/device"), json!(["d0007", "d1500", "d2999"]));
    let csv = get(client, "/v1/latest?format=csv").await.body;
    assert!(csv.starts_with("device,kind,time,values.n\nd0000,env,2023-11-14T22:13:20Z,0\n"), "{csv:.200}");
    assert_eq!(csv.lines().count(), 3001);
}

/// Its tails do not look series up, and its flushed runs stand as their own latest values until they are merged.
#[tokio::test]
async fn a_fleet_that_seldom_repeats_a_device_reads_the_same_at_every_stage() {
    const DEVICES: i64 = 4200;
    let server = start(&["--merge-runs=3"]).await;
    server.admin().create_namespace("wide", 1).await.unwrap();
    let client = &server.admin().in_namespace("wide");
    let line = |device, values: &str, turn: i64| {
        format!("env,device=d{device:04} {values} {}\n", 1_700_000_000 + turn)
    };
    for turn in 0..7 {
        let own: String =
            (0..DEVICES).map(|device| line(device, &format!("n={}i", turn + device), turn)).collect();
        write(client, "/write", &own).await;
        // A resend, a tie, and a late value that no newer event has.
        let others =
            [line(0, &format!("n={turn}i"), turn), line(1, "n=-1i", turn), line(2, "late=t", -1 - turn)];
        write(client, "/write", others.concat()).await;
        for _ in ["in the tail", "stored"] {
            assert_eq!(client.count().await.unwrap() as i64, (turn + 1) * (DEVICES + 2));
            let latest = pages(client, "/v1/latest?limit=3000", "series").await;
            let expected: Value =
                (0..DEVICES).map(|device| if device == 1 { -1 } else { turn + device }).collect();
            assert!(column(&latest, "/values/n/value") == expected, "turn {turn}");
            assert_eq!(latest[2]["values"]["late"]["time"], "2023-11-14T22:13:19Z");
            client.flush().await.unwrap();
        }
    }
    let rows = get(client, "/v1/rows").await.json().unwrap();
    let latest = rows["rows"].as_array().unwrap().iter().filter(|row| row["holds"] == "latest");
    assert!(latest.count() > 0, "no merge of events left latest values: {rows}");
}

#[tokio::test]
async fn a_page_of_latest_values_ends_early_when_it_is_long() {
    let server = start(&[]).await;
    let client = server.admin();
    let names: Vec<String> = (0..10).map(|field| format!("{field:x>1000}")).collect();
    let mut file = format!("device,time,{}\n", names.join(","));
    (0..5000).for_each(|device| writeln!(file, "d{device:04},1700000000{}", ",1".repeat(10)).unwrap());
    write(client, "/v1/events?format=csv", file).await;
    let first = get(client, "/v1/latest?limit=5000").await.body;
    assert!((32 << 20..41 << 20).contains(&first.len()), "{}", first.len());
    let all = pages(client, "/v1/latest?limit=5000", "series").await;
    assert!(column(&all, "/device") == (0..5000).map(|device| format!("d{device:04}")).collect::<Value>());
}

#[tokio::test]
async fn csv_is_safe_in_a_spreadsheet_and_reads_back() {
    let server = start(&[]).await;
    let (client, copy) = (server.admin(), server.admin().create_tenant("copy").await.unwrap());
    let texts = ["=1+1", "@x", " -2", "'q", "", "12", "1,5", "007", "true", "nan", " a;\"b\"\r\n", "plain"];
    let mut events: Vec<Value> = (0..texts.len())
        .map(|at| {
            let (device, tags) = (format!("{}d", texts[at]), json!({"a,b": texts[at]}));
            json!({"device": device, "time": 1_700_000_000 + at, "tags": tags, "values": {"note": texts[at]}})
        })
        .collect();
    let values = json!({"big": 1e300, "even": 1e16, "tiny": 5e-324, "odd": 1.234, "n": u64::MAX, "on": true, "time": -3});
    events.push(
        json!({"device": "007", "kind": "+k", "time": "2001-02-03T04:05:06.000000007Z", "values": values}),
    );
    write(client, "/v1/events", json!(events)).await;

    let csv = get(client, "/v1/events?format=csv").await.body;
    assert!(
        csv.contains("\n\"'=1+1d\",telemetry,2023-11-14T22:13:20Z,\"'=1+1\",,,,\"'=1+1\",,,,\n"),
        "{csv}"
    );
    write(&copy, "/v1/events", &csv).await;
    assert_eq!(copy.events(&[]).await.unwrap(), client.events(&[]).await.unwrap());
    assert_eq!(get(client, "/v1/events?format=csv&device=none").await.body, "device,kind,time\n");
    let first = get(client, "/v1/events?format=csv&limit=1&order=desc").await.body;
    assert_eq!(
        first,
        "device,kind,time,\"tags.a,b\",values.note\nplaind,telemetry,2023-11-14T22:13:31Z,plain,plain\n"
    );
}

#[tokio::test]
async fn an_export_of_many_slices_is_in_order_though_devices_share_their_times() {
    const DEVICES: usize = 6000;
    let server = start(&["--memory-bytes=256MiB"]).await;
    let (client, padding) = (server.admin(), "x".repeat(2000));
    for turn in [1, 3, 0, 2] {
        let mut body = String::new();
        for device in 0..DEVICES {
            let (n, time) = (turn * DEVICES + device, 1_700_000_000 + turn);
            writeln!(body, "env,device=d{device:04} n={n}i,padding=\"{padding}\" {time}").unwrap();
        }
        write(client, "/write", body).await;
    }
    let mut expected: Vec<usize> = (0..4 * DEVICES).collect();
    for order in ["asc", "desc"] {
        let events = client.events(&[("fields", "n"), ("order", order)]).await.unwrap();
        assert!(column(&events, "/values/n") == json!(expected), "{order}");
        expected.reverse();
    }
    let rare = pages(client, "/v1/events?where=n in (9000, 23998, 23999)&fields=n&limit=2", "events").await;
    assert_eq!(column(&rare, "/values/n"), json!([9000, 23998, 23999]));

    // Exports that have stopped halfway hold all the room there is to sort in.
    let mut stopped = Vec::new();
    for _ in 0..3 {
        let (mut export, mut bytes) =
            (client.request(Method::GET, "/v1/events?format=ndjson").send().await.unwrap(), 0);
        assert!(export.status().is_success(), "{:?}", export.text().await);
        while bytes < 25 << 20 {
            bytes += export.chunk().await.unwrap().unwrap().len();
        }
        stopped.push(export);
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn spilled_values_read_back_and_a_lost_one_breaks_an_export_visibly() {
    let server = start(&[]).await;
    let (client, long, short) = (server.admin(), "a".repeat(8 << 20), "b".repeat(70_001));
    let values = [json!({"note": long}), json!({"note": short}), json!({"temp": 1})];
    for (at, values) in values.iter().enumerate() {
        write(client, "/v1/events", json!({"device": "cam", "time": 1_700_000_000 + at, "values": values}))
            .await;
    }
    assert!(
        column(&pages(client, "/v1/events?where=note != 'a'", "events").await, "/values")
            == json!(values[..2])
    );
    assert!(pages(client, "/v1/latest?", "series").await[0]["values"]["note"]["value"] == short);
    assert!(get(client, "/v1/latest?format=csv").await.body.ends_with(&format!("{short},1\n")));
    assert!(
        get(client, "/v1/aggregate?fn=last&fields=note").await.json().unwrap()["rows"][0]["last"] == short
    );

    let is_short = |file: &PathBuf| file.metadata().unwrap().len() == short.len() as u64;
    std::fs::remove_file(files_in(server.data()).into_iter().find(is_short).unwrap()).unwrap();
    let reply = Reply::of(client.request(Method::GET, "/v1/events?format=ndjson")).await;
    assert!(reply.is_err(), "a cut export must not look whole");
    let page = try_get(client, "/v1/events").await;
    assert!(page.status == StatusCode::INTERNAL_SERVER_ERROR && page.body.contains("is missing"), "{page:?}");
}
