//! Shapes of load that must neither cost too much nor keep upkeep from ending.

use std::time::Duration;

use penstock_backend::Clock;
use penstock_codec::{Command, Stream, encode_command, encode_records};
use penstock_event::SeriesKey;
use penstock_event::testing::{Event, Reading, batch_of};
use penstock_runs::Head;

use crate::world::{ALL_ROLES, World, pass};

#[tokio::test(start_paused = true)]
async fn a_new_field_and_tag_value_on_every_event_cost_linear_space() {
    let mut sizes = Vec::new();
    for count in [500, 2000] {
        let world = World::new().await;
        let process = world.start(ALL_ROLES).await;
        let line = |number| format!("env,device=pump,trip=t{number} f{number}=1 {number}\n");
        process.write(&(0..count).map(line).collect::<String>()).await;
        assert_eq!(process.count().await, count);
        let memory = process.node.live_tails.get(world.partition()).unwrap().tail.read().memory_bytes();
        process.compact().await;
        assert_eq!(process.count().await, count);
        sizes.push((memory as u64, world.head().await.stored_bytes()));
    }
    assert!(sizes[1].0 < 6 * sizes[0].0 && sizes[1].1 < 6 * sizes[0].1, "{sizes:?}");
}

async fn heads(world: &World) -> Vec<Head> {
    world.runs().heads(&Vec::from_iter(world.topic.partitions())).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn many_partitions_that_trickle_stretch_the_flush_age() {
    let mut world = World::with(0, 256, 1 << 20).await;
    world.settings.flush_age = Duration::from_secs(1);
    let process = world.start(ALL_ROLES).await;
    process
        .write(&(0..2000).map(|number| format!("env,device=d{number} n=1i 1\n")).collect::<String>())
        .await;
    pass(3).await;
    assert!(heads(&world).await.iter().all(|head| head.recent.is_empty()));
    assert_eq!(process.count().await, 2000);
    pass(4).await;
    assert_eq!(
        heads(&world).await.iter().flat_map(|head| &head.recent).map(|run| run.events).sum::<u64>(),
        2000
    );
}

#[tokio::test(start_paused = true)]
async fn an_idle_partition_has_no_task_and_keeps_its_epoch() {
    let mut world = World::with(0, 16, 1 << 20).await;
    world.settings.erase_delay = Duration::from_secs(120);
    let process = world.start(ALL_ROLES).await;
    process.send("PATCH /v1/namespaces/plant", r#"{"retention":"30d"}"#).await.text();
    process.write(&format!("env,device=pump n=1i {}", world.seeded.now())).await;
    world.assert_goes_idle(&process).await;
    let before = heads(&world).await;
    assert_eq!(before.iter().filter(|head| **head != Head::default()).count(), 1);
    drop(process);

    let process = world.start(ALL_ROLES).await;
    pass(1).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let tasks_before = tasks();
    process
        .send("POST /v1/namespaces", r#"{"name":"wide","partitions":1024,"retention":"30d"}"#)
        .await
        .text();
    pass(25).await;
    assert!(tasks() <= tasks_before + 2, "{} tasks after {tasks_before}", tasks());
    assert_eq!(heads(&world).await, before);
}

#[tokio::test(start_paused = true)]
async fn a_compaction_ends_while_events_arrive_and_expire() {
    let mut world = World::new().await;
    world.settings.flush_age = Duration::from_millis(100);
    let process = world.start(ALL_ROLES).await;
    process.send("PATCH /v1/namespaces/plant", r#"{"retention":"1m"}"#).await.text();
    let now = || world.seeded.now();
    let last_minute = (0..1000).map(|step| format!("env,device=pump n=1i {}\n", now() - step * 59_000_000));
    process.write(&last_minute.collect::<String>()).await;
    pass(2).await;
    // So that a merge takes longer than both the gap between flushes and that between expiries.
    process.faults.set_delay(1.0, Duration::from_millis(20));
    let trickle = async {
        loop {
            process.write(&format!("env,device=pump n=1i {}", now())).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        () = process.compact() => {}
        () = trickle => {}
    }
}

#[tokio::test(start_paused = true)]
async fn replaced_rows_are_deleted_though_owners_keep_changing() {
    let mut world = World::new().await;
    (world.settings.merge_runs, world.settings.run_grace) = (2, Duration::from_secs(10));
    let mut first_row = None;
    for number in 0..12 {
        let process = world.start(ALL_ROLES).await;
        for half in [0, 100] {
            pass(3).await;
            process.write_numbers([number + half]).await;
            process.flush().await;
            first_row = first_row.or(world.stored_rows().pop_first());
        }
        pass(1).await;
    }
    assert!(!world.stored_rows().contains(&first_row.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn a_sweep_of_blobs_ends_though_flushes_pile_up_behind_it() {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    process.send("PUT /v1/devices/fan/blobs/dump", "bytes").await.text();
    process.ask("DELETE /v1/devices/fan").await;
    let series = SeriesKey::default().build("pump", "env", &mut []).unwrap().key().to_owned();
    let values = vec![("n".into(), Reading::Signed(1))];
    // Past the backlog at which a merge pauses the log, and all before the sweep asks where the log ends.
    let flood = async {
        pass(1).await;
        for number in 0..260 {
            let batch = batch_of(&[Event { series: series.clone(), time: number, values: values.clone() }]);
            let mut records = Vec::new();
            encode_records(Stream::Events, (&batch).into(), world.seeded.now(), &mut |record| {
                records.push(record)
            });
            world.append(records.remove(0)).await;
            world.append(encode_command(&Command::Flush, world.seeded.now())).await;
        }
    };
    tokio::join!(process.compact(), flood);
    assert_eq!((process.count().await, world.blob_keys("devices").await.len()), (260, 0));
}
