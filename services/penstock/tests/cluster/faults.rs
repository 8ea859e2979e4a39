//! The scenarios of `make chaos`, at a low rate. They check outcomes; their times are only printed.

use penstock_loadtest::Launch;
use penstock_loadtest::chaos::{Chaos, Scenario};

use crate::{PROGRAM, SCRIPT, SERVERS};

async fn run(scenario: Scenario) {
    let chaos = Chaos { cluster_script: SCRIPT.into(), rate: 600, blob_mb: 30, ..Chaos::default() };
    match chaos.run(&Launch::new(PROGRAM), scenario).await {
        Ok(outcome) => println!("{scenario}\n{outcome}"),
        Err(error) => panic!("{error:#}"),
    }
}

#[tokio::test]
async fn workers_come_and_go_and_nothing_is_lost_or_doubled() {
    let _servers = SERVERS.read().await;
    run(Scenario::Workers).await;
}

#[tokio::test]
async fn each_role_restarts_in_turn_and_no_write_fails_for_good() {
    let _servers = SERVERS.read().await;
    run(Scenario::RollingRestart).await;
}

#[tokio::test]
async fn slow_lossy_links_lose_nothing() {
    let _servers = SERVERS.read().await;
    run(Scenario::BadLinks).await;
}

#[tokio::test]
async fn a_blob_comes_back_identical_in_bounded_memory() {
    let _servers = SERVERS.read().await;
    run(Scenario::Blob).await;
}

#[tokio::test]
async fn without_kafka_writes_are_refused_until_it_is_back() {
    let _servers = SERVERS.write().await;
    run(Scenario::KafkaOutage).await;
}

#[tokio::test]
async fn without_cassandra_writes_are_acknowledged_and_stored_later() {
    let _servers = SERVERS.write().await;
    run(Scenario::CassandraOutage).await;
}
