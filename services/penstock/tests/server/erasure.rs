//! After an erasure and a compaction, a marker is in no row and in no file of the data folder.

use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_loadtest::{Client, Method, Reply, Server, wait_for};

use crate::start;

/// Repeats nothing, so that the log's compression leaves it as it is.
const MARKER: &str = "Zq7Kx9Wv3Jp5Ym1B";

async fn send(client: &Client, method: Method, path: &str, body: &str) -> Reply {
    let reply = Reply::of(client.request(method, path).body(body.to_owned())).await.unwrap();
    assert!(reply.status.is_success(), "{path}: {reply:?}");
    reply
}

fn marked_files(path: &Path) -> Vec<PathBuf> {
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flat_map(|entry| marked_files(&entry.unwrap().path())).collect();
    }
    // The server may have removed it since it was listed.
    let bytes = std::fs::read(path).unwrap_or_default();
    memchr::memmem::find(&bytes, MARKER.as_bytes()).map(|_| path.to_owned()).into_iter().collect()
}

/// What the rows that hold the marker are for, by their decoded events.
async fn marked_rows(client: &Client) -> Vec<String> {
    let (rows, mut marked) = (send(client, Method::GET, "/v1/rows", "").await.json().unwrap(), Vec::new());
    for row in rows["rows"].as_array().unwrap() {
        let events =
            send(client, Method::GET, &format!("/v1/rows/{}", row["key"].as_str().unwrap()), "").await;
        marked.extend(events.body.contains(MARKER).then(|| row["holds"].as_str().unwrap().to_owned()));
    }
    marked.sort();
    marked
}

/// In the namespace `plant`, the device `pump` has the marker in an event, a spilled value, a reject and a blob.
async fn marked(args: &[&str]) -> (Server, Client) {
    // A sweep of blobs waits for as long as an append may take.
    let server = start(&[&["--deadline", "log.append=1500ms"], args].concat()).await;
    server.admin().create_namespace("plant", 1).await.unwrap();
    let client = server.admin().in_namespace("plant");
    let photo = format!("{MARKER}{}", "x".repeat(70_000));
    let events =
        format!("env,device=pump note=\"{MARKER}\"\nenv,device=pump photo=\"{photo}\"\nenv,device=fan n=1");
    send(&client, Method::POST, "/v1/events", &events).await;
    client.write("/v1/devices/pump/events", format!("env note={MARKER}")).await.unwrap();
    send(&client, Method::PUT, "/v1/devices/pump/blobs/dump", MARKER).await;
    // Shares the log's segment, and is not erased.
    send(server.admin(), Method::POST, "/v1/events", "env,device=pump n=1").await;
    client.flush().await.unwrap();
    assert_eq!(marked_rows(&client).await, ["events", "rejects"]);
    assert_eq!(marked_files(&server.data().join("log")).len(), 1);
    assert_eq!(marked_files(&server.data().join("blobs")).len(), 2);
    (server, client)
}

async fn assert_erased(server: &Server, client: &Client, events_left: u64) {
    assert_eq!(marked_files(server.data()), Vec::<PathBuf>::new());
    assert_eq!(marked_rows(client).await, Vec::<String>::new());
    assert_eq!((client.count().await.unwrap(), server.admin().count().await.unwrap()), (events_left, 1));
}

#[tokio::test]
async fn a_deleted_device_is_gone_after_a_compaction() {
    let (server, client) = marked(&[]).await;
    // What a crash leaves of an upload.
    let blob = marked_files(&server.data().join("blobs")).remove(0);
    std::fs::write(blob.with_file_name("cut-short#1"), MARKER).unwrap();
    send(&client, Method::DELETE, "/v1/devices/pump", "").await;
    assert_eq!(client.count().await.unwrap(), 1);
    send(&client, Method::POST, "/v1/compact", "").await;
    assert_erased(&server, &client, 1).await;
}

#[tokio::test]
async fn a_deleted_range_is_gone_after_a_kill_and_a_compaction() {
    let (mut server, client) = marked(&[]).await;
    send(&client, Method::POST, "/v1/events", "env,device=pump n=1 1700000000").await;
    send(&client, Method::DELETE, "/v1/devices/pump?from=-1h", "").await;
    server.restart().await.unwrap();
    send(&client, Method::POST, "/v1/compact", "").await;
    assert_erased(&server, &client, 2).await;
}

#[tokio::test]
async fn expired_events_are_gone_after_a_compaction() {
    let (server, client) = marked(&[]).await;
    send(server.admin(), Method::PATCH, "/v1/namespaces/plant", r#"{"retention":"1ms"}"#).await;
    send(&client, Method::POST, "/v1/compact", "").await;
    assert_erased(&server, &client, 0).await;
}

#[tokio::test]
async fn a_deleted_namespace_is_gone_after_a_compaction() {
    let (server, _) = marked(&[]).await;
    server.admin().delete_namespace("plant").await.unwrap();
    send(server.admin(), Method::POST, "/v1/compact", "").await;
    assert_erased(&server, server.admin(), 1).await;
}

#[tokio::test]
async fn a_deleted_device_goes_by_itself() {
    let (server, client) = marked(&["--erase-delay", "2s"]).await;
    send(&client, Method::DELETE, "/v1/devices/pump", "").await;
    let is_gone = || async { Ok(marked_files(server.data()).is_empty().then_some(())) };
    wait_for("the erasure", Duration::from_secs(60), is_gone).await.unwrap();
    assert_erased(&server, &client, 1).await;
}
