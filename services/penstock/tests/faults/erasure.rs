//! What is erased leaves every row, blob and file: at a compaction, or by itself within the delay.

use std::collections::BTreeSet;
use std::time::Duration;

use penstock_backend::{Clock, RowKey};
use penstock_embedded::Disk;
use penstock_event::testing::events_of;
use penstock_formats::time::rfc3339;

use crate::process::Process;
use crate::world::{ALL_ROLES, World, pass};

/// Repeats nothing, so that the log's compression leaves it as it is.
const MARKER: &str = "Zq7Kx9Wv3Jp5Ym1B";
const ERASE_SECONDS: u64 = 240;
const SECOND_NANOS: i64 = 1_000_000_000;

fn has_marker(bytes: &[u8]) -> bool {
    bytes.windows(MARKER.len()).any(|window| window == MARKER.as_bytes())
}

/// The kinds of place that hold the marker. Rows are decoded, whether or not a head names them.
async fn places(world: &World) -> BTreeSet<&'static str> {
    let (namespace, runs, mut places) = (world.topic.namespace, world.runs(), BTreeSet::new());
    for key in world.stored_rows() {
        let (row, mut number) = (RowKey::new(namespace, key), 0);
        // The row that lists a partition's runs has no blocks.
        while let Ok(Some(block)) = runs.raw_block(&row, number).await {
            for event in events_of(&block).iter().filter(|event| format!("{event:?}").contains(MARKER)) {
                places.insert(if event.values.iter().any(|(name, _)| name == "raw") {
                    "reject"
                } else {
                    "run"
                });
            }
            number += 1;
        }
    }
    for (folder, part, place) in
        [("devices", "/blobs/", "blob"), ("devices", "/values/", "spill"), ("parked", "", "parked")]
    {
        for key in world.blob_keys(folder).await.iter().filter(|key| key.contains(part)) {
            places.extend(
                has_marker(&world.blobs.get(namespace, key).await.unwrap().unwrap()).then_some(place),
            );
        }
    }
    for path in world.files() {
        places.extend(
            has_marker(&world.disk.open(&path).unwrap().read_start(usize::MAX).unwrap()).then_some("file"),
        );
    }
    places
}

/// The device `pump` has the marker in every kind of place, at about this time.
async fn marked() -> (World, Process) {
    let mut world = World::new().await;
    world.settings.erase_delay = Duration::from_secs(ERASE_SECONDS);
    let (process, now) = (world.start(ALL_ROLES).await, world.seeded.now());
    process.write(&format!("env,device=pump note=\"{MARKER}\" {now}\nenv,device=fan n=1i {now}")).await;
    process.write(&format!("env,device=pump photo=\"{MARKER}{}\" {now}", "x".repeat(70_000))).await;
    process.send("POST /v1/devices/pump/events", &format!("env note={MARKER} {now}")).await;
    process.send("PUT /v1/devices/pump/blobs/dump", MARKER).await.text();
    world.append(MARKER).await;
    process.flush().await;
    assert_eq!(places(&world).await, ["blob", "file", "parked", "reject", "run", "spill"].into());
    // Another namespace's record keeps the segment alive: its reader is stuck.
    process.node.catalog.create_namespace("other", 1, Default::default()).await.unwrap();
    process.ask("PUT /v1/consumers/stuck?namespace=other").await;
    let noise: String =
        (0..2000).map(|step: u64| format!("{:x}", step.wrapping_mul(0x9e37_79b9_7f4a_7c15))).collect();
    process
        .send("POST /v1/events?namespace=other", &format!("env,device=fan noise=\"{noise}\""))
        .await
        .text();
    (world, process)
}

#[derive(Clone, Copy, Debug)]
enum Erasure {
    Device,
    Range,
    Retention,
    Namespace,
}

impl Erasure {
    const ALL: [Self; 4] = [Self::Device, Self::Range, Self::Retention, Self::Namespace];

    async fn ask(self, world: &World, process: &Process) {
        pass(2).await;
        let now = world.seeded.now();
        let (request, body) = match self {
            Self::Device => ("DELETE /v1/devices/pump".into(), ""),
            Self::Range => {
                process.write_numbers([1]).await;
                let (from, to) = (rfc3339(now - 3600 * SECOND_NANOS), rfc3339(now));
                (format!("DELETE /v1/devices/pump?from={from}&to={to}"), "")
            }
            Self::Retention => ("PATCH /v1/namespaces/plant".into(), r#"{"retention":"1s"}"#),
            Self::Namespace => ("DELETE /v1/namespaces/plant".into(), ""),
        };
        process.send(&request, body).await.text();
    }

    async fn check(self, world: &World, process: &Process) {
        assert_eq!(places(world).await, [].into(), "{self:?}");
        match self {
            Self::Device => assert_eq!(process.numbers().await, [1]),
            Self::Range => assert_eq!(process.numbers().await, [1, 1]),
            Self::Retention => assert_eq!(world.head().await.stored_bytes(), 0),
            Self::Namespace => assert_eq!(world.stored_rows(), [].into()),
        }
        assert!(process.ask("GET /v1/events?namespace=other").await.contains("noise"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_compaction_leaves_nothing_erased() {
    for erasure in Erasure::ALL {
        let (world, process) = marked().await;
        erasure.ask(&world, &process).await;
        let namespace = if let Erasure::Namespace = erasure { "default" } else { "plant" };
        process.ask(&format!("POST /v1/compact?namespace={namespace}")).await;
        erasure.check(&world, &process).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_erased_outlasts_the_delay_even_if_a_reader_is_stuck() {
    for erasure in [Erasure::Device, Erasure::Range, Erasure::Namespace] {
        let (world, process) = marked().await;
        process.ask("PUT /v1/consumers/stuck?start=oldest").await;
        erasure.ask(&world, &process).await;
        pass(ERASE_SECONDS * 3 / 4).await;
        erasure.check(&world, &process).await;
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_erased_outlasts_the_delay_in_a_partition_that_was_idle_across_restarts() {
    for erasure in Erasure::ALL {
        let (mut world, process) = marked().await;
        world.assert_goes_idle(&process).await;
        drop(process);
        let process = world.start(ALL_ROLES).await;
        erasure.ask(&world, &process).await;
        drop(process);
        world.power_cut();
        let process = world.start(ALL_ROLES).await;
        pass(ERASE_SECONDS * 3 / 4).await;
        erasure.check(&world, &process).await;
    }
}

#[tokio::test(start_paused = true)]
async fn events_expire_from_a_partition_that_stays_idle() {
    let (world, process) = marked().await;
    process.send("PATCH /v1/namespaces/plant", r#"{"retention":"100s"}"#).await.text();
    world.assert_goes_idle(&process).await;
    assert!(places(&world).await.contains("run"));
    pass(100 + ERASE_SECONDS * 3 / 4).await;
    assert_eq!(places(&world).await, [].into());
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_step_of_an_erasure_only_delays_it() {
    for calls in (0..70).step_by(7) {
        let (world, process) = marked().await;
        Erasure::Range.ask(&world, &process).await;
        process.link.cut_after(calls);
        process.send("POST /v1/compact", "").await;
        drop(process);
        let process = world.start(ALL_ROLES).await;
        process.compact().await;
        Erasure::Range.check(&world, &process).await;
    }
}
