//! What each release stored still opens, whole. `tests/stored/write.sh` wrote the archives.

use std::path::Path;
use std::process::Command;

use penstock_loadtest::{Launch, Server};
use serde_json::{Value, json};

use crate::command_line::run;
use crate::sender::{Expect, Sender};
use crate::{PROGRAM, start};

const RELEASES: [&str; 1] = ["0.1.0"];

async fn assert_whole(server: &Server, folder: &Path) {
    let file = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
    let holder_of = |token: &str| server.admin().with_token(file(token).trim());
    let (reader, fleet) = (holder_of("reader"), server.admin().in_namespace("fleet"));

    let events: Vec<Value> = file("events.ndjson").lines().map(|line| line.parse().unwrap()).collect();
    assert!(events.len() == 575 && reader.events(&[]).await.unwrap() == events);
    assert!(reader.fetch("/v1/latest").await.is(200) == file("latest.json").parse::<Value>().unwrap());
    assert_eq!(holder_of("bound").fetch("/v1/devices/cam/blobs/frame").await.body, file("blob"));
    holder_of("bound").fetch("/v1/events?device=pump-1").await.is(403);
    holder_of("revoked").fetch("/v1/events").await.is(401);
    assert_eq!(fleet.column("/v1/rules", "rules", "where").await, json!(["absent > 1"]));
}

#[tokio::test]
async fn the_data_folder_and_the_backup_of_every_release_open_whole() {
    for release in RELEASES {
        let (folder, archives) =
            (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored"));
        let unpacked = Command::new("tar")
            .args(["-xzf", &format!("{archives}/{release}.tar.gz")])
            .current_dir(&folder)
            .status();
        assert!(unpacked.unwrap().success());

        let server = Launch::new(PROGRAM).data(folder.path().join("data")).start().await.unwrap();
        assert_whole(&server, folder.path()).await;
        let fleet = server.admin().in_namespace("fleet");
        assert_eq!(fleet.column("/v1/consumers", "consumers", "name").await, json!(["billing"]));
        run(&server, "compact -n fleet").await.ok();
        assert_whole(&server, folder.path()).await;

        let restored = start(&[]).await;
        run(&restored, &format!("restore {}", folder.path().join("backup").display())).await.ok();
        assert_whole(&restored, folder.path()).await;
    }
}
