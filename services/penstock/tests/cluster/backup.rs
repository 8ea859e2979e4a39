//! Growing from one machine into a cluster, by a backup.

use std::slice;

use penstock_loadtest::{Launch, Ledger, Load, Method, Pace, Server, Trucks, Workload, verify};
use tokio::process::Command;

use crate::{PROGRAM, Sandbox, call, get, write};

const BLOB: &str = "/v1/devices/cam/blobs/day.jpg";

async fn run(sandbox: &Sandbox, server: &Server, args: &[&str]) {
    let s3 = sandbox.cluster.server_flags().into_iter().filter(|flag| flag.starts_with("--s3-"));
    let mut command = Command::from(Launch::new(PROGRAM).command());
    let output =
        command.args(args).args(["--url", server.url()]).args(s3).kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn a_backup_taken_under_load_on_one_machine_restores_into_the_cluster() {
    let sandbox = Sandbox::new().await;
    // Under the environment's own prefix, so that it is deleted with it.
    let place = format!("{}/penstock-{}/backup", sandbox.cluster.blobs, sandbox.cluster.environment);
    assert!(place.starts_with("s3://"));
    let busy = ["--flush-age=100ms", "--merge-runs=2", "--trim-delay=100ms"];
    let single = Launch::new(PROGRAM).args(busy).start().await.unwrap();
    single.admin().create_namespace("trucks", 2).await.unwrap();
    let token = single.admin().create_token("trucks", &["read", "write", "manage"]).await.unwrap().token;
    let picture = "a picture of more than one part ".repeat(300_000);
    call(single.admin(), Method::PUT, BLOB, &picture).await;

    // On one connection, what is acknowledged is the first so many events.
    let (trucks, pace) = (
        Trucks::endless(Workload::default()),
        Pace { connections: 1, rate: Some(20_000), ..Pace::default() },
    );
    let load = Load::start(slice::from_ref(&single.admin().with_token(&token)), &trucks, pace);
    load.wait_for_more(40_000).await.unwrap();
    let before_backup = load.acknowledged();
    run(&sandbox, &single, &["backup", &place, "--part-bytes=64KiB"]).await;
    load.wait_for_more(1).await.unwrap();
    let report = load.stop().await.unwrap();
    report.ensure_all_acknowledged().unwrap();
    drop(single);

    let ingest = sandbox.start("ingest").await.unwrap();
    let rest = sandbox.start("worker,query").await.unwrap();
    run(&sandbox, &ingest, &["restore", &place, "--partitions=8"]).await;

    let (client, sent) = (rest.admin().with_token(&token), report.ledger.sent);
    let later = before_backup..sent.end;
    let verdict = verify(&client, &trucks, &Ledger { sent, unacknowledged: vec![later] }).await.unwrap();
    verdict.ensure_intact().unwrap();
    assert_eq!(verdict.acknowledged, before_backup);
    assert_eq!(client.status().await.unwrap().partitions.len(), 8);
    assert!(get(rest.admin(), BLOB).await.body == picture);
    write(&ingest.admin().with_token(&token), "env,device=pump temp=21").await;
    client.flush().await.unwrap();
    assert_eq!(client.count().await.unwrap(), verdict.read + 1);
}
