use penstock_cluster::{Cluster, Settings};
use tokio::net::TcpSocket;

use crate::{cleaning_up, new_environment, settings};

/// Bound but not listening, so it refuses connections and nothing else can take it.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

async fn expect_refusal(change: impl FnOnce(&mut Settings), expected: &str) {
    let (mut settings, environment) = (settings(), new_environment());
    change(&mut settings);
    cleaning_up(&[&environment], async {
        let message = Cluster::connect(&settings, &environment).await.err().unwrap().to_string();
        println!("{message}");
        assert!(message.starts_with(expected), "{message}");
    })
    .await;
}

#[tokio::test]
async fn an_unreachable_kafka_is_named() {
    let (_socket, address) = closed_port();
    let expected = format!("cannot reach Kafka at {address}: ");
    expect_refusal(|settings| settings.kafka.hosts = vec![address], &expected).await;
}

#[tokio::test]
async fn an_unreachable_cassandra_is_named() {
    let (_socket, address) = closed_port();
    let expected = format!("cannot reach Cassandra at {address}: ");
    expect_refusal(|settings| settings.cassandra.hosts = vec![address], &expected).await;
}

#[tokio::test]
async fn an_unreachable_s3_is_named() {
    let (_socket, address) = closed_port();
    let expected = format!("cannot reach object storage s3://penstock/tests at http://{address}: ");
    expect_refusal(|settings| settings.s3.endpoint = Some(format!("http://{address}")), &expected).await;
}

#[tokio::test]
async fn a_wrong_s3_key_is_found_at_start() {
    expect_refusal(
        |settings| settings.s3.secret_access_key = Some("wrong".into()),
        "cannot reach object storage",
    )
    .await;
}

#[tokio::test]
async fn more_copies_than_servers_are_refused() {
    expect_refusal(|settings| settings.replication = Some(9), "cannot keep 9 copies").await;
}

#[tokio::test]
async fn an_unknown_datacenter_is_refused_with_the_known_ones() {
    expect_refusal(
        |settings| settings.cassandra.datacenter = Some("elsewhere".into()),
        "set the Cassandra datacenter to one of these: datacenter1",
    )
    .await;
}
