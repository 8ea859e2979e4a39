//! Races between owners, readers and the log. `docs/reliability.md` lists each with its rule.

use axum::http::StatusCode;
use penstock::Role;
use penstock_backend::{Edge, Leases, Log, Offset};
use penstock_runs::Owner;

use crate::process::{ADMIN_TOKEN, Process, Reply, numbers_of};
use crate::world::{ALL_ROLES, NAMESPACE, World, pass};

const FRONT: &[Role] = &[Role::Ingest, Role::Query];

async fn started() -> (World, Process) {
    let world = World::new().await;
    let process = world.start(ALL_ROLES).await;
    (world, process)
}

#[tokio::test(start_paused = true)]
async fn a_swap_that_fails_but_landed_doubles_nothing_and_keeps_its_rows() {
    let (world, process) = started().await;
    process.write_numbers([1, 2]).await;
    pass(1).await;
    let before = world.head().await;
    process.link.lose_next_reply("swap_guarded");
    pass(5).await;
    let after = world.head().await;
    assert!(after.epoch > before.epoch);
    assert_eq!(after.recent.iter().map(|run| run.events).collect::<Vec<_>>(), [2]);
    world.assert_goes_idle(&process).await;
    assert_eq!(process.numbers().await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_paused_former_owner_that_wakes_changes_nothing() {
    let (world, former) = started().await;
    former.write_numbers([1]).await;
    pass(1).await;
    let swap = former.link.hold_next("swap_guarded");
    swap.reached().await;
    let rightful = world.start(ALL_ROLES).await;
    rightful.write_numbers([2]).await;
    rightful.flush().await;
    let head = world.head().await;
    former.leases.leave().await.unwrap();
    swap.open();
    pass(1).await;
    assert_eq!(world.head().await, head);
    world.assert_goes_idle(&rightful).await;
    assert_eq!(former.numbers().await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_rightful_owner_takes_back_an_epoch_that_was_raised_late() {
    let (world, process) = started().await;
    process.write_numbers([1]).await;
    pass(1).await;
    Owner::acquire(&world.runs(), world.partition(), "late").await.unwrap();
    process.flush().await;
    assert_eq!(world.head().await.owner.unwrap(), process.node.instance);
    assert_eq!(process.numbers().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_former_owner_shows_reads_no_hole_where_the_log_was_trimmed() {
    let (world, former) = started().await;
    former.write_numbers([1]).await;
    former.flush().await;
    // Its cursor takes one more record, and then hears nothing until the log has moved on.
    former.link.set_deaf(true);
    let rightful = world.start(ALL_ROLES).await;
    for number in [2, 3] {
        rightful.write_numbers([number]).await;
    }
    rightful.compact().await;
    drop(rightful);
    world.link().trim(world.partition(), world.edge(Edge::End, world.partition()).await).await.unwrap();
    former.write_numbers([4]).await;
    former.link.set_deaf(false);
    assert_eq!(former.numbers().await, [1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_writers_row_is_swept_though_it_lands_after_the_sweep() {
    let (world, slow) = started().await;
    let row = slow.link.hold_next("put_blocks");
    slow.write_numbers([1]).await;
    row.reached().await;
    drop(slow);
    let next = world.start(ALL_ROLES).await;
    next.compact().await;
    let swept = world.stored_rows();
    row.open();
    pass(1).await;
    assert_eq!(world.stored_rows().len(), swept.len() + 1);
    world.assert_goes_idle(&next).await;
    assert_eq!(next.numbers().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_fenced_owner_writes_no_row_under_a_note_that_came_too_late() {
    let (world, former) = started().await;
    let note = former.link.hold_next("put_cell");
    former.write_numbers([1]).await;
    note.reached().await;
    let rightful = world.start(ALL_ROLES).await;
    rightful.flush().await;
    let (rows, _never) = (world.stored_rows(), former.link.hold_next("swap_guarded"));
    note.open();
    pass(1).await;
    drop(former);
    assert_eq!(world.stored_rows(), rows);
    rightful.compact().await;
    world.assert_only_named_rows().await;
}

/// Two flushed runs, whose merge waits at its first row.
async fn merging() -> (World, Process, crate::link::Gate) {
    let (world, process) = started().await;
    for number in [1, 2] {
        process.write_numbers([number]).await;
        process.flush().await;
    }
    let row = process.link.hold_next("put_blocks");
    row.reached().await;
    (world, process, row)
}

#[tokio::test(start_paused = true)]
async fn raising_the_epoch_abandons_a_merge_in_progress() {
    let (world, process, row) = merging().await;
    let abandoned = format!("-{}-", world.head().await.epoch.0);
    process.link.lose_next_reply("swap_guarded");
    process.write_numbers([3]).await;
    process.flush().await;
    row.open();
    world.assert_goes_idle(&process).await;
    assert!(world.stored_rows().iter().all(|key| !key.contains(&abandoned)), "{:?}", world.stored_rows());
    assert_eq!(process.numbers().await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_races_a_merge_hides_only_earlier_arrivals() {
    let (world, process, row) = merging().await;
    process.ask("DELETE /v1/devices/pump").await;
    process.write_numbers([2, 3]).await;
    row.open();
    pass(1).await;
    assert!(world.head().await.archive.is_some());
    assert_eq!(process.numbers().await, [2, 3]);
    process.compact().await;
    assert_eq!(world.head().await.deletes, []);
    assert_eq!(process.numbers().await, [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn the_log_outlasts_an_outage_of_the_store() {
    let (world, process) = started().await;
    process.link.refuse(&["put_cell", "swap_guarded", "put_blocks"]);
    for number in 0..10 {
        process.write_numbers([number]).await;
        pass(30).await;
    }
    assert_eq!(world.edge(Edge::Start, world.partition()).await, Offset(0));
    process.link.refuse(&[]);
    world.assert_goes_idle(&process).await;
    assert_eq!(process.numbers().await, Vec::from_iter(0..10));
}

#[tokio::test(start_paused = true)]
async fn a_log_that_was_made_again_is_noticed_and_its_records_are_stored() {
    // The new log ends before the checkpoint, at it, and past it.
    for new_records in 1..=3 {
        let (world, process) = started().await;
        process.write_numbers([0]).await;
        process.flush().await;
        assert_eq!(world.head().await.checkpoint.offset, Offset(2));
        drop(process);
        world.link().delete_topic(world.topic.namespace).await.unwrap();
        world.link().create_topic(world.topic).await.unwrap();
        let front = world.start(FRONT).await;
        for number in 1..=new_records {
            front.write_numbers([number]).await;
        }
        let process = world.start(ALL_ROLES).await;
        world.assert_goes_idle(&process).await;
        assert_eq!(process.numbers().await, Vec::from_iter(0..=new_records));
        let metrics = Reply::of(process.send_as(ADMIN_TOKEN, "GET /metrics", "").await).await.text();
        let breaks = metrics.lines().find_map(|line| line.strip_prefix("penstock_worker_log_breaks_total "));
        assert!(breaks.unwrap().parse::<i64>().unwrap() >= new_records);
    }
}

#[tokio::test(start_paused = true)]
async fn a_log_that_lost_its_tail_does_not_repeat_a_delete() {
    let (world, process) = started().await;
    process.write_numbers([1]).await;
    process.ask("DELETE /v1/devices/pump").await;
    let (link, mut kept) = (world.link(), Vec::new());
    let mut cursor = link.reader().unwrap().cursor(world.partition(), Offset(0)).unwrap();
    for _ in 0..world.edge(Edge::End, world.partition()).await.0 {
        kept.push((world.partition(), cursor.next().await.unwrap().bytes));
    }
    process.write_numbers([2]).await;
    process.flush().await;
    drop(process);
    link.delete_topic(world.topic.namespace).await.unwrap();
    link.create_topic(world.topic).await.unwrap();
    link.append(kept).await.unwrap();
    let process = world.start(ALL_ROLES).await;
    process.write_numbers([3]).await;
    process.compact().await;
    assert_eq!(process.numbers().await, [2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_flush_between_a_reads_look_at_the_head_and_at_the_log_hides_nothing() {
    let (world, process) = started().await;
    let apart = world.start(&[Role::Query]).await;
    process.write_numbers([1]).await;
    apart.link.set_deaf(true);
    let flush = async {
        pass(1).await;
        process.write_numbers([2]).await;
        process.compact().await;
        apart.link.set_deaf(false);
    };
    assert_eq!(tokio::join!(apart.numbers(), flush).0, [1]);
    // Its tail now starts before the log does.
    process.write_numbers([3]).await;
    assert_eq!(apart.numbers().await, [1, 2, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_outlives_its_runs_resumes_on_the_new_ones() {
    let (world, process) = started().await;
    for number in [1, 2] {
        process.write_numbers([number]).await;
        process.flush().await;
    }
    let (apart, old_rows) = (world.start(&[Role::Query]).await, world.stored_rows());
    let block = apart.link.hold_next("get_block");
    let compact = async {
        block.reached().await;
        process.compact().await;
        assert!(world.stored_rows().is_disjoint(&old_rows));
        block.open();
    };
    assert_eq!(tokio::join!(apart.numbers(), compact).0, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_resent_event_in_two_runs_is_read_once() {
    let (world, process) = started().await;
    for other in ["1i", "1.0", "2"] {
        process.write(&format!("env,device=pump n=7i,other={other} 5")).await;
        process.flush().await;
    }
    assert_eq!(world.head().await.recent.len(), 3);
    assert_eq!((process.numbers().await, process.count().await), (vec![7, 7], 2));
}

#[tokio::test(start_paused = true)]
async fn without_the_catalog_known_tokens_work_and_others_get_503() {
    let (world, process) = started().await;
    let new_token = async || {
        let made = process.send("POST /v1/namespaces/plant/tokens", r#"{"scopes":["write"]}"#).await.text();
        serde_json::from_str::<serde_json::Value>(&made).unwrap()["token"].as_str().unwrap().to_owned()
    };
    let (known, ingest) = (new_token().await, world.start(&[Role::Ingest]).await);
    let write =
        async |token| ingest.send_as(token, "POST /v1/events", "env,device=pump n=1i 1").await.status();
    assert_eq!(write(&known).await, StatusCode::OK);
    ingest.link.refuse(&["get_guarded", "get_cell", "page_cells"]);
    let unknown = new_token().await;
    pass(60).await;
    assert_eq!(write(&known).await, StatusCode::OK);
    assert_eq!(write(&unknown).await, StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test(start_paused = true)]
async fn a_read_says_when_it_is_behind() {
    let (_world, process) = started().await;
    process.write_numbers([1]).await;
    assert_eq!(process.numbers().await, [1]);
    process.link.set_deaf(true);
    process.write_numbers([2]).await;
    let reply = process.send("GET /v1/events?format=ndjson", "").await;
    assert!(reply.is_behind);
    assert_eq!(numbers_of(&reply.body.unwrap(), "n"), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_backup_is_refused_what_is_behind() {
    let (_world, process) = started().await;
    process.write_numbers([1]).await;
    assert_eq!(process.numbers().await, [1]);
    let namespace = process.node.catalog.namespace(NAMESPACE).await.unwrap();
    let statuses = async || {
        let mut statuses = Vec::new();
        for partition in 0..namespace.partition_count {
            let request = format!("GET /v1/backup/{}/events?partition={partition}", namespace.id);
            statuses.push(process.send_as(ADMIN_TOKEN, &request, "").await.status());
        }
        statuses
    };
    assert!(statuses().await.iter().all(StatusCode::is_success));
    process.link.set_deaf(true);
    process.write_numbers([2]).await;
    assert!(statuses().await.contains(&StatusCode::SERVICE_UNAVAILABLE));
}

async fn gives_up_its_leases_within(process: &Process, seconds: u64) -> bool {
    let mut held = process.leases.held();
    let given_up = held.wait_for(|held| held.is_empty());
    tokio::time::timeout(std::time::Duration::from_secs(seconds), given_up).await.is_ok()
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_cannot_store_gives_up_its_leases() {
    let (world, process) = started().await;
    process.link.refuse(&["put_blocks"]);
    process.write_numbers([1]).await;
    pass(1).await;
    assert!(gives_up_its_leases_within(&process, 90).await);
    process.link.refuse(&[]);
    world.assert_goes_idle(&process).await;
    assert_eq!(process.numbers().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_whose_cursor_falls_silent_gives_up_its_leases() {
    let (_world, process) = started().await;
    process.write_numbers([1]).await;
    pass(1).await;
    process.link.set_deaf(true);
    process.write_numbers([2]).await;
    assert!(gives_up_its_leases_within(&process, 120).await);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_got_over_a_failure_keeps_its_leases() {
    let (_world, process) = started().await;
    process.write_numbers([1]).await;
    pass(1).await;
    // The swap lands, so the worker never has a flush that it knows to have succeeded.
    process.link.lose_next_reply("swap_guarded");
    assert!(!gives_up_its_leases_within(&process, 120).await);
}
