//! A process that cannot start says why.

use penstock_loadtest::{Cluster, Launch};
use tokio::net::TcpSocket;

use crate::{PROGRAM, Sandbox};

async fn refusal(launch: Launch) -> String {
    let server = launch.spawn().unwrap();
    server.wait_until_ready().await.unwrap_err();
    assert!(!server.exit_status().unwrap().unwrap().success());
    server.log()
}

#[tokio::test]
async fn every_unreachable_server_and_a_missing_environment_are_named() {
    let sandbox = Sandbox::new().await;
    let message = refusal(Launch::new(PROGRAM).args(sandbox.cluster.server_flags())).await;
    assert!(message.contains("--environment"), "{message}");

    // Bound but not listening, so it refuses connections and nothing else can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed = socket.local_addr().unwrap().to_string();
    let route = Cluster {
        kafka: closed.clone(),
        cassandra: closed.clone(),
        s3_endpoint: format!("http://{closed}"),
        ..sandbox.cluster.clone()
    };
    let message = refusal(sandbox.launch_through(&route, "ingest")).await;
    for server in ["Kafka at ", "Cassandra at ", "object storage s3://penstock at http://"] {
        assert!(message.contains(&format!("cannot reach {server}{closed}")), "{message}");
    }
    assert!(!message.contains(&route.s3_secret_access_key), "{message}");
}
