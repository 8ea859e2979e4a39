//! Spilled values on S3, and what an erasure leaves on the servers.

use futures::TryStreamExt;
use penstock_backend::{Edge, NamespaceId, RowKey, Topic};
use penstock_cluster::Cluster;
use penstock_loadtest::{Client, Method};
use serde_json::json;

use crate::{Sandbox, backends_of, call, get, namespace_id, write};

const MARKER: &str = "erase-me-7f3a";

/// The key and the events of every row that a head names.
async fn rows(admin: &Client) -> Vec<(String, String)> {
    let mut rows = Vec::new();
    for row in get(admin, "/v1/rows").await.json().unwrap()["rows"].as_array().unwrap() {
        let key = row["key"].as_str().unwrap();
        rows.push((key.to_owned(), get(admin, &format!("/v1/rows/{key}")).await.body));
    }
    rows
}

async fn objects(backends: &Cluster, namespace: NamespaceId) -> Vec<String> {
    let mut objects = Vec::new();
    for (key, _) in backends.blobs.list(namespace, "devices").try_collect::<Vec<_>>().await.unwrap() {
        let bytes = backends.blobs.get(namespace, &key).await.unwrap().unwrap();
        objects.push(String::from_utf8(bytes.into()).unwrap());
    }
    objects.sort();
    objects
}

#[tokio::test]
async fn a_spilled_value_reads_back_and_an_erasure_leaves_no_run_blob_or_record() {
    let sandbox = Sandbox::new().await;
    let front = sandbox.start("ingest,query").await.unwrap();
    // No flush by age, so that no merge replaces a row before this test has seen it.
    let _worker = sandbox.launch("worker").args(["--flush-age=1h"]).start().await.unwrap();
    let (admin, backends) = (front.admin(), backends_of(&sandbox).await);
    let namespace = namespace_id(admin, "default").await;

    let big = format!("{MARKER} {}", "0123456789".repeat(100_000));
    let event = |device: &str, time: u64, text: &str| {
        json!({"device": device, "time": time, "note": text}).to_string()
    };
    write(admin, &event("pump", 1_700_000_000, MARKER)).await;
    write(admin, &event("pump", 1_700_000_001, &big)).await;
    call(admin, Method::PUT, "/v1/devices/pump/blobs/manual", MARKER).await;
    call(admin, Method::PUT, "/v1/devices/other/blobs/manual", "kept").await;
    // Enough devices that some share the pump's partition, and so its runs and records.
    let others: Vec<_> =
        (0..100).map(|number| event(&format!("other-{number}"), 1_700_000_000, "kept")).collect();
    write(admin, &others.join("\n")).await;
    admin.flush().await.unwrap();

    let events = admin.events(&[("device", "pump"), ("kind", "telemetry")]).await.unwrap();
    assert!(events[1]["values"]["note"] == big);
    assert!(objects(&backends, namespace).await == [MARKER, &big, "kept"]);
    let mut marked = rows(admin).await;
    marked.retain(|(_, events)| events.contains(MARKER));
    let first_block =
        async |key: &str| backends.store.get_block(&RowKey::new(namespace, key), 0).await.unwrap();
    assert!(first_block(&marked[0].0).await.is_some());
    let partitions: Vec<_> = Topic { namespace, partition_count: 16 }.partitions().collect();
    let ends = backends.log.offsets(Edge::End, &partitions).await.unwrap();

    call(admin, Method::DELETE, "/v1/devices/pump", "").await;
    call(admin, Method::POST, "/v1/compact", "").await;

    assert_eq!(admin.count().await.unwrap(), 101);
    assert!(rows(admin).await.iter().all(|(_, events)| !events.contains(MARKER)));
    for (key, _) in marked {
        assert_eq!(first_block(&key).await, None, "{key}");
    }
    assert_eq!(objects(&backends, namespace).await, ["kept"]);
    let starts = backends.log.offsets(Edge::Start, &partitions).await.unwrap();
    assert!(starts.iter().zip(&ends).all(|(start, end)| start >= end), "{starts:?} against {ends:?}");
}
