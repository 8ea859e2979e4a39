//! Uploaded files, and values that are too big for a log record.

use penstock_loadtest::{ADMIN_TOKEN, Method};
use rand::prelude::*;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::sender::{Expect, Sender, chunked};
use crate::start;

const BLOB: &str = "/v1/devices/cam%2F1/blobs/..%2Fday%201.jpg";

#[tokio::test]
async fn a_file_of_several_parts_comes_back_identical_after_a_kill() {
    let mut server = start(&[]).await;
    let mut piece = vec![0; 65_537];
    StdRng::seed_from_u64(1).fill_bytes(&mut piece);
    let (file, pieces) = (piece.repeat(140), chunked(std::iter::repeat_n(piece, 140)));
    let upload = server.admin().request(Method::PUT, BLOB).header("content-type", "image/jpeg").body(pieces);
    assert_eq!(upload.send().await.unwrap().status(), 201);
    server.restart().await.unwrap();

    let reply = server.admin().request(Method::GET, BLOB).send().await.unwrap();
    assert_eq!(reply.headers()["content-type"], "image/jpeg");
    assert!(reply.bytes().await.unwrap() == file);
    let [event] = &server.admin().events(&[("kind", "blob")]).await.unwrap()[..] else {
        panic!("not one event")
    };
    assert_eq!(json!([event["device"], event["tags"]]), json!(["cam/1", {"name": "../day 1.jpg"}]));
    assert_eq!(event["values"]["size"], file.len());
    assert_eq!(event["values"]["sha256"], hex::encode(Sha256::digest(&file)));
}

#[tokio::test]
async fn only_a_whole_upload_replaces_the_last() {
    let server = start(&["--blob-bytes", "1KiB"]).await;
    let admin = server.admin();
    admin.fetch(BLOB).await.is(404);
    admin.call(Method::PUT, BLOB, "first").await.is(201);
    assert_eq!(admin.call(Method::PUT, BLOB, "second").await.is(201)["size"], 6);
    admin.call(Method::PUT, BLOB, vec![0; 1025]).await.is(413);
    admin.call(Method::PUT, BLOB, chunked(std::iter::repeat_n(vec![0; 600], 2))).await.is(413);
    for (length, status) in [("Content-Length: 9\r\n", " 400 "), ("", " 411 ")] {
        let mut stream =
            tokio::net::TcpStream::connect(server.url().trim_start_matches("http://")).await.unwrap();
        let cut = format!("PUT {BLOB} HTTP/1.0\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n{length}\r\nthi");
        stream.write_all(cut.as_bytes()).await.unwrap();
        stream.shutdown().await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains(status), "{reply}");
    }
    assert_eq!(admin.fetch(BLOB).await.body, "second");
    assert_eq!(admin.count().await.unwrap(), 2);
}

#[tokio::test]
async fn oversized_values_read_back_as_they_were_sent() {
    let mut server = start(&[]).await;
    let values = json!({"log": "温 \"line\"\n".repeat(40_000), "n": 1, "wave": Vec::from_iter(0..60_000)});
    let event =
        json!({"device": "a", "kind": "k", "time": "2024-05-01T10:00:00Z", "tags": {}, "values": values});
    let tried = server.admin().post("/v1/events?dry_run", event.to_string()).await.is(200);
    assert!(tried["events"][0] == event);
    for _ in 0..2 {
        server.admin().post("/v1/events", event.to_string()).await.is(200);
        assert!(server.admin().events(&[]).await.unwrap() == std::slice::from_ref(&event));
        server.admin().flush().await.unwrap();
    }
    server.restart().await.unwrap();
    assert!(server.admin().events(&[]).await.unwrap() == [event]);
}
