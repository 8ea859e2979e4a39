//! Random appends, trims, reclaims, deletions, restarts and power cuts, against a list for each partition.

use std::sync::Arc;

use bytes::Bytes;
use penstock_backend::{Edge, Log, NamespaceId, Offset, PartitionId, Topic};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Rig, edge, read_all};

/// One partition for each. The last is trimmed rarely, as a stuck reader's is.
const TOPIC_COUNT: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
struct Partition {
    start: usize,
    /// From offset 0, trimmed ones included.
    records: Vec<Bytes>,
}

/// `None` is a topic that does not exist.
type Model = [Option<Partition>; TOPIC_COUNT];

fn id(topic: usize) -> PartitionId {
    PartitionId { namespace: NamespaceId(topic as u64 + 1), number: 0 }
}

/// Makes one random call. Returns what holds if it landed, and whether it was acknowledged.
async fn step(log: &dyn Log, model: &Model, random: &mut StdRng) -> (Model, bool) {
    let (mut next, topic) = (model.clone(), random.random_range(0..TOPIC_COUNT));
    let is_stuck = topic == TOPIC_COUNT - 1;
    let outcome = match (&mut next[topic], random.random_range(0..100)) {
        (slot @ None, _) => {
            *slot = Some(Partition::default());
            log.create_topic(Topic { namespace: id(topic).namespace, partition_count: 1 }).await
        }
        (slot, 0) => {
            *slot = None;
            log.delete_topic(id(topic).namespace).await
        }
        (_, 96..) => log.reclaim().await,
        (Some(partition), chance) if chance < if is_stuck { 4 } else { 50 } => {
            let below = random.random_range(0..=partition.records.len() * 2).min(partition.records.len());
            partition.start = partition.start.max(below);
            log.trim(id(topic), Offset(below as u64)).await
        }
        (Some(partition), _) => {
            let mut records = Vec::new();
            for _ in 0..random.random_range(1..4) {
                let length = random.random_range(0..if is_stuck { 8 } else { 600 });
                records.push(Bytes::from(vec![random.random(); length]));
            }
            partition.records.extend(records.clone());
            log.append(records.into_iter().map(|bytes| (id(topic), bytes)).collect()).await
        }
    };
    (next, outcome.is_ok())
}

/// Checks that the log lies between what was acknowledged and what was attempted, and returns what it holds.
async fn check(log: &dyn Log, acknowledged: &Model, attempted: &Model) -> Model {
    let mut found = Model::default();
    for (topic, (least, most)) in acknowledged.iter().zip(attempted).enumerate() {
        if log.offsets(Edge::End, &[id(topic)]).await.is_err() {
            assert!(least.is_none() || most.is_none(), "topic {topic} is lost");
            continue;
        }
        let (least, most) = (least.as_ref().or(most.as_ref()), most.as_ref().or(least.as_ref()));
        let (least, most) = least.zip(most).expect("a deleted topic stays deleted");
        let start = edge(log, Edge::Start, id(topic)).await as usize;
        let kept = read_all(log, id(topic)).await;
        let end = start + kept.len();
        assert!(start == least.start || start == most.start, "topic {topic} starts at {start}");
        assert!((least.records.len()..=most.records.len()).contains(&end), "topic {topic} ends at {end}");
        assert!(kept == most.records[start..end], "topic {topic} has other bytes");
        found[topic] = Some(Partition { start, records: most.records[..end].to_vec() });
    }
    found
}

/// Restarts after a power cut or a kill, perhaps with another cut during recovery.
fn crash(rig: &mut Rig, log: Arc<dyn Log>, random: &mut StdRng) {
    if random.random_bool(0.3) {
        // What a killed process wrote is still in the page cache.
        rig.faults().stop_after(0);
        drop(log);
        rig.faults().stop_after(u64::MAX);
    } else {
        rig.power_cut(log);
    }
    if random.random_bool(0.3) {
        rig.faults().stop_after(random.random_range(0..50));
        let interrupted = rig.try_open();
        rig.power_cut(interrupted);
    }
}

async fn run(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut rig = Rig::simulated(seed, [1, 1000, 4000, 1 << 20][seed as usize % 4]);
    let (mut acknowledged, mut attempted) = (Model::default(), Model::default());
    for _ in 0..8 {
        let log = rig.open().log;
        acknowledged = check(&*log, &acknowledged, &attempted).await;
        let will_crash = random.random_bool(0.8);
        if will_crash {
            rig.faults().stop_after(random.random_range(0..300));
        }
        for _ in 0..60 {
            let (next, succeeded) = step(&*log, &acknowledged, &mut random).await;
            attempted = next;
            if !succeeded {
                assert!(will_crash, "a call failed on a sound disk");
                break;
            }
            acknowledged = attempted.clone();
        }
        if will_crash {
            crash(&mut rig, log, &mut random);
        } else {
            check(&*log, &acknowledged, &acknowledged).await;
        }
    }
    check(&*rig.open().log, &acknowledged, &attempted).await;
}

/// `PENSTOCK_TEST_SEEDS=1000` runs more.
#[tokio::test]
async fn the_log_keeps_all_that_it_acknowledged_and_nothing_that_it_was_not_given() {
    let seed_count = std::env::var("PENSTOCK_TEST_SEEDS").map_or(24, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        println!("seed {seed}");
        run(seed).await;
    }
}
