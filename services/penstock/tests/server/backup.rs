//! `penstock backup` and `restore`, from one embedded server to another.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use penstock_loadtest::{Client, Method, Server};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::command_line::{Outcome, client, readings, run};
use crate::receiver::Receiver;
use crate::sender::{Expect, Sender, TOKENS, chunked, files_under};
use crate::start;

const BLOB: &str = "/v1/devices/cam/blobs/day.jpg";
const CATALOG: &str = "0000000000000000";

/// With a file for each block.
async fn back_up(server: &Server) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let place = folder.path().join("backup").display().to_string();
    run(server, &format!("backup {place} --part-bytes 1")).await.ok();
    (folder, place)
}

fn files_in(place: &str, folder: &str) -> Vec<PathBuf> {
    let mut files = files_under(Path::new(place));
    files.retain(|file| file.parent().unwrap().ends_with(folder));
    files.sort();
    files
}

async fn assert_same(old: &Client, new: &Client) {
    for path in ["/v1/events?format=ndjson", "/v1/latest", "/v1/devices"] {
        let (before, after) = (old.fetch(path).await, new.fetch(path).await);
        assert!(before.status == 200 && before.body == after.body, "{path} differs");
    }
}

#[tokio::test]
async fn a_restore_gives_back_every_value_setting_token_and_rule() {
    let (old, new, mut receiver) = (start(&[]).await, start(&[]).await, Receiver::start(200).await);
    let admin = old.admin();
    let change = async |settings: Value| {
        admin.call(Method::PATCH, "/v1/namespaces/default", settings.to_string()).await.is(200)
    };
    change(json!({"max_future": "36500d"})).await;
    let odd = json!([
        {"device": "a", "time": "1969-01-01T00:00:00.000000001Z", "values": {"n": u64::MAX, "x": -0.0, "on": true}},
        {"device": "a", "time": "2099-01-01T00:00:00Z", "values": {"temp": 0.1, "list": [1, "b"]}},
        {"device": "a", "time": "2024-01-01T00:00:00Z", "values": {"long": "spilled ".repeat(20_000)}},
    ]);
    admin.post("/v1/events", odd.to_string()).await.is(200);
    admin.post("/v1/events", readings(200, 20) + "env,device=tied temp=30 1700000000").await.is(200);
    admin.call(Method::PUT, BLOB, "picture").await.is(201);
    admin.call(Method::PUT, "/v1/devices/cam/blobs/empty", chunked(std::iter::once(vec![]))).await.is(201);
    admin.call(Method::PUT, "/v1/devices/d3/blobs/erased", "erased").await.is(201);
    admin.flush().await.unwrap();
    admin.call(Method::DELETE, "/v1/devices/d3", "").await;
    admin
        .post("/v1/events", "env,device=tied temp=10 1700000000\nenv,device=tied temp=20 1700000000")
        .await
        .is(200);
    let secret = receiver.add_rule(admin, json!({"name": "warm", "where": "temp > 8"})).await;
    let (writer, revoked) = (admin.writer().await, admin.create_token("default", &["write"]).await.unwrap());
    admin.call(Method::DELETE, &format!("{TOKENS}/{}", revoked.id), "").await;
    let mut settings = change(json!({"max_future": "1h", "rate_limit": 2})).await;

    let (_folder, place) = back_up(&old).await;
    for file in files_under(Path::new(&place)) {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    let said = run(&new, &format!("restore {place} --partitions 32")).await.ok().out;
    assert!(said.contains("default: 198 events, 3 objects, 1 token, 1 rule, in 32 partitions"), "{said}");

    assert_same(admin, new.admin()).await;
    assert_eq!(new.admin().fetch(BLOB).await.body, "picture");
    let restored = new.admin().fetch("/v1/namespaces/default").await.is(200);
    (settings["id"], settings["partitions"]) = (restored["id"].clone(), 32.into());
    assert_eq!(restored, settings);
    let write =
        async |token: &str| new.admin().with_token(token).post("/v1/events", "env,device=new temp=9").await;
    write(&revoked.token).await.is(401);
    write(&writer).await.is(200);
    let first = receiver.next().await;
    first.assert_signed_with(&secret);
    assert_eq!(first.says(), "new firing");

    // Running it again undoes nothing that was done since.
    new.admin().call(Method::DELETE, "/v1/devices/d4", "").await;
    assert!(run(&new, &format!("restore {place} --partitions 32")).await.ok().out.contains("left as it is"));
    assert_eq!(new.admin().count().await.unwrap(), 189);
}

#[tokio::test]
async fn parts_end_anywhere_but_inside_a_tie() {
    let (old, new) = (start(&[]).await, start(&[]).await);
    old.admin().create_namespace("ada", 1).await.unwrap();
    let (ada, padding) = (old.admin().in_namespace("ada"), "x".repeat(20_000));
    // About 30 events fill a block. Years apart, they are merged into two windows.
    let line =
        |series: &str, number: u64, time: u64| format!("env,{series} n={number}i,pad=\"{padding}\" {time}\n");
    for start in [1_600_000_000, 1_700_000_000] {
        let mut body: String = (0..70).map(|number| line("device=b", 70 - number, start)).collect();
        for series in ["device=a,site=1", "device=a,site=2", "device=c"] {
            body.extend((0..50).map(|number| line(series, number, start + number)));
        }
        ada.post("/v1/events", body).await.is(200);
    }
    ada.post("/v1/compact", "").await.is(200);
    ada.post("/v1/events", line("device=b", 35, 1_600_000_000)).await.is(200);

    let (_folder, place) = back_up(&old).await;
    assert!(files_in(&place, "events").len() >= 8);
    let said = run(&new, &format!("restore {place} --only ada")).await.ok().out;
    assert!(said.contains("ada: 440 events"), "{said}");
    assert_same(&ada, &new.admin().in_namespace("ada")).await;
}

#[tokio::test]
async fn a_series_that_a_large_tail_begins_and_a_run_ends_is_whole() {
    let old = start(&["--flush-age=1h"]).await;
    old.admin().create_namespace("ada", 1).await.unwrap();
    let (ada, padding) = (old.admin().in_namespace("ada"), "x".repeat(20_000));
    let line = |site: u64, second: u64| {
        format!("env,device=a,site={site} pad=\"{padding}\" {}\n", 1_700_000_000 + second)
    };
    ada.post("/v1/events", line(1, 1000)).await.is(200);
    ada.flush().await.unwrap();
    let unstored: String = (0..250).map(|second| line(1, second)).chain([line(2, 500)]).collect();
    ada.post("/v1/events", unstored).await.is(200);

    for part_bytes in [300, 600, 900] {
        let folder = TempDir::new().unwrap();
        let command = format!("backup {} --part-bytes {part_bytes}", folder.path().join("backup").display());
        let said = run(&old, &command).await.ok().out;
        assert!(said.contains("ada: 252 events"), "{said}");
    }
}

#[tokio::test]
async fn an_unfinished_or_damaged_backup_is_refused_before_anything_changes() {
    let (old, new) = (start(&[]).await, start(&[]).await);
    old.admin().post("/v1/events", readings(10, 10)).await.is(200);
    old.admin().call(Method::PUT, BLOB, "picture").await.is(201);
    let writer = old.admin().writer().await;
    let ((folder, place), (_other_folder, other)) = (back_up(&old).await, back_up(&old).await);
    run(&old, &format!("backup {place}")).await.fails_with("already holds a backup");
    run(&old, &format!("backup {place}-2 --token {writer}")).await.fails_with("needs the admin token");
    run(&old, &format!("backup {place}-2 --only nobody")).await.fails_with("no namespace \"nobody\"");
    run(&new, &format!("restore {}", folder.path().display())).await.fails_with("there is no backup");

    let (restore, before) = (format!("restore {place}"), new.admin().fetch("/v1/namespaces").await.body);
    let manifest = Path::new(&place).join(CATALOG).join("manifest");
    let (events, blob) = (files_in(&place, "events").remove(0), files_in(&place, "blobs").remove(0));
    let newer = "{\"format\":2}\n";
    let checksum = hex::encode(Sha256::digest(format!("/{CATALOG}/manifest\n{newer}")));
    let cases: [(&PathBuf, Option<Vec<u8>>, &str); 8] = [
        (&manifest, None, "is unfinished"),
        (&manifest, Some(b"{}".into()), "manifest has the wrong checksum"),
        (&manifest, Some(format!("{newer}{checksum}\n").into()), "has format 2"),
        (&events, None, "is missing"),
        (&events, Some(fs::read(&events).unwrap()[1..].into()), "wrong checksum"),
        (&events, Some(fs::read(&files_in(&other, "events")[0]).unwrap()), "wrong checksum"),
        (&blob, Some(b"pixture".into()), "wrong checksum"),
        (&files_in(&place, "tokens")[0], None, "is missing"),
    ];
    for (file, damaged, message) in cases {
        let whole = fs::read(file).unwrap();
        damaged.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
        run(&new, &restore).await.fails_with(message);
        run(&new, &format!("{restore} --check")).await.fails_with(message);
        fs::write(file, whole).unwrap();
    }
    run(&new, &format!("{restore} --partitions 3")).await.fails_with("power of two");
    let mut check = client(new.url(), &["restore", &place, "--check"]);
    let said = Outcome::of(check.env_remove("PENSTOCK_ADMIN_TOKEN"), "").await.ok().out;
    assert!(said.contains("11 events, 1 object, 1 token") && said.contains("is whole"), "{said}");
    assert_eq!(new.admin().fetch("/v1/namespaces").await.body, before);

    new.admin().post("/v1/events", readings(1, 1)).await.is(200);
    run(&new, &restore).await.fails_with("there is already a namespace \"default\"");
    assert_eq!(new.admin().count().await.unwrap(), 1);
}

#[tokio::test]
async fn an_interrupted_restore_keeps_tokens_waiting_and_can_be_run_again() {
    let old = start(&[]).await;
    old.admin().post("/v1/events", readings(30, 30)).await.is(200);
    let (writer, lost) =
        (old.admin().writer().await, old.admin().create_token("default", &["write"]).await.unwrap());
    old.admin()
        .post("/v1/events", format!("env,device=big text=\"{}\"", hex::encode(random_bytes())))
        .await
        .is(200);
    let (_folder, place) = back_up(&old).await;

    // The large event's part is over this server's limit, which stops the restore midway.
    let data = TempDir::new().unwrap();
    let launch = penstock_loadtest::Launch::new(crate::PROGRAM).data(data.path());
    let strict = launch.clone().args(["--body-bytes", "2KiB"]).start().await.unwrap();
    run(&strict, &format!("restore {place}")).await.fails_with("run this command again");
    strict.admin().with_token(&writer).post("/v1/events", readings(1, 1)).await.says(503, "being restored");
    run(&strict, &format!("backup {place}-2")).await.fails_with("finish it, or delete it");
    strict.admin().call(Method::DELETE, &format!("{TOKENS}/{}", lost.id), "").await;
    drop(strict);

    let new = launch.start().await.unwrap();
    run(&new, &format!("restore {place} --partitions 64")).await.fails_with("with 16 partitions");
    run(&new, &format!("restore {place}")).await.ok();
    assert_same(old.admin(), new.admin()).await;
    new.admin().with_token(&writer).post("/v1/events", readings(1, 1)).await.is(200);
    new.admin().with_token(&lost.token).post("/v1/events", readings(1, 1)).await.is(401);
}

#[tokio::test]
async fn an_event_whose_object_is_lost_is_kept_with_a_warning() {
    let (server, folder) = (start(&[]).await, TempDir::new().unwrap());
    server.admin().call(Method::PUT, BLOB, "picture").await.is(201);
    fs::remove_file(files_under(&server.data().join("blobs")).remove(0)).unwrap();
    let done = run(&server, &format!("backup {}", folder.path().display())).await.ok();
    assert!(done.out.contains("1 event, 0 objects") && done.notes.contains("the server lacks"), "{done:?}");
}

fn random_bytes() -> Vec<u8> {
    (0..200u8).flat_map(|seed| Sha256::digest([seed])).collect()
}

#[tokio::test]
async fn a_deleted_namespace_comes_back_with_the_tokens_of_each_of_its_lives() {
    let server = start(&[]).await;
    let mut tokens = Vec::new();
    for life in 1..=2 {
        tokens.push(server.admin().writer().await);
        server.admin().post("/v1/events", readings(life, 1)).await.is(200);
        let (_folder, place) = back_up(&server).await;
        server.admin().delete_namespace("default").await.unwrap();
        run(&server, &format!("restore {place}")).await.ok();
        assert_eq!(server.admin().count().await.unwrap(), life as u64);
        for token in &tokens {
            server.admin().with_token(token).post("/v1/events", readings(1, 1)).await.is(200);
        }
    }
}
