//! Bytes that cannot be read, and a disk that cannot be written.

use axum::http::StatusCode;
use penstock_backend::Offset;
use penstock_codec::{Command, encode_command};
use penstock_embedded::Disk;

use crate::world::{ALL_ROLES, World, pass};

#[tokio::test(start_paused = true)]
async fn a_corrupt_record_is_parked_and_the_partition_goes_on() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    world.append("not a record").await;
    process.write_numbers([2]).await;
    process.flush().await;
    assert_eq!(process.numbers().await, [1, 2]);
    let [key] = &world.blob_keys("parked").await[..] else { panic!("one record is parked") };
    assert_eq!(world.blobs.get(world.topic.namespace, key).await.unwrap().unwrap(), "not a record");
}

#[tokio::test(start_paused = true)]
async fn a_record_of_an_unknown_version_halts_its_partition_and_is_kept() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    let mut newer = encode_command(&Command::Flush, 0).to_vec();
    newer.truncate(newer.len() - 4);
    newer[0] += 1;
    newer.extend(crc32fast::hash(&newer).to_le_bytes());
    world.append(newer).await;
    process.write_numbers([2]).await;
    pass(200).await;
    assert_eq!(world.head().await.checkpoint.offset, Offset(1));
    assert!(world.edge(penstock_backend::Edge::Start, world.partition()).await <= Offset(1));
    assert!(world.blob_keys("parked").await.is_empty());
    let reply = process.send("GET /v1/events", "").await;
    assert_eq!(reply.status, StatusCode::INTERNAL_SERVER_ERROR);
    assert!(reply.body.unwrap().contains("upgrade"));
}

#[tokio::test(start_paused = true)]
async fn a_corrupt_block_is_an_error_on_read_and_new_events_are_still_stored() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    process.flush().await;
    let file = world.disk.open(&world.row_path(&world.head().await.recent[0].name)).unwrap();
    let intact = file.read_start(usize::MAX).unwrap();
    file.write(intact.len() as u64 - 1, &[!intact[intact.len() - 1]]).unwrap();
    for request in
        ["GET /v1/events", "GET /v1/events?format=ndjson", "GET /v1/aggregate?fn=count&device=pump"]
    {
        assert_eq!(process.send(request, "").await.status, StatusCode::INTERNAL_SERVER_ERROR, "{request}");
    }

    // Each pause starts a merge, which meets the damage.
    for number in 2..5 {
        process.write_numbers([number]).await;
        process.flush().await;
        pass(30).await;
    }
    assert_eq!(process.send("POST /v1/compact", "").await.status, StatusCode::SERVICE_UNAVAILABLE);
    file.write(0, &intact).unwrap();
    world.assert_goes_idle(&process).await;
    assert_eq!(process.numbers().await, [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_row_is_an_error_on_read() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    process.flush().await;
    world.disk.remove(&world.row_path(&world.head().await.recent[0].name)).unwrap();
    assert!(process.send("GET /v1/events", "").await.status.is_server_error());
}

#[tokio::test(start_paused = true)]
async fn a_failed_sync_is_never_acknowledged() {
    let mut world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    for syncs_fail in [true, false] {
        world.disk.set_syncs_fail(syncs_fail);
        let reply = process.try_write("env,device=pump n=2i 2").await;
        assert_eq!(reply.status, StatusCode::SERVICE_UNAVAILABLE);
    }
    assert_eq!(process.numbers().await, [1]);
    drop(process);
    world.power_cut();
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([2]).await;
    assert_eq!(process.numbers().await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_writes_serves_reads_and_resumes() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([1]).await;
    world.disk.set_full(true);
    assert_eq!(process.try_write("env,device=pump n=9i 9").await.status, StatusCode::SERVICE_UNAVAILABLE);
    pass(20).await;
    assert_eq!(process.numbers().await, [1]);
    world.disk.set_full(false);
    process.write_numbers([2]).await;
    world.assert_goes_idle(&process).await;
    assert_eq!(process.numbers().await, [1, 2]);
}
