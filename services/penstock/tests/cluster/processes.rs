//! What one process does reaches the others.

use std::time::Duration;

use penstock_loadtest::chaos::{Proxy, Quality};
use penstock_loadtest::{Cluster, Method, Reply, StatusCode};

use crate::{Sandbox, call, eventually, get, send, write};

fn reading(number: u64) -> String {
    format!("env,device=pump-{} temp={number} {}", number % 5, 1_700_000_000 + number)
}

#[tokio::test]
async fn a_query_process_apart_sees_every_acknowledged_write_at_once() {
    let sandbox = Sandbox::new().await;
    let ingest = sandbox.start("ingest").await.unwrap();
    let query = sandbox.start("query").await.unwrap();
    let write_and_read = async |numbers: std::ops::Range<u64>| {
        let mut behind = 0;
        for number in numbers {
            write(ingest.admin(), &reading(number)).await;
            let response = query.admin().request(Method::GET, "/v1/events").send().await.unwrap();
            if response.headers().contains_key("penstock-behind") {
                behind += 1;
                continue;
            }
            let page: serde_json::Value = response.error_for_status().unwrap().json().await.unwrap();
            assert_eq!(page["events"].as_array().unwrap().len() as u64, number + 1);
        }
        // A busy machine may hold up the first read, which opens the cursors.
        assert!(behind <= 1, "{behind} reads were behind");
    };
    write_and_read(0..15).await;
    // From here on, flushes, merges and trims move the heads under the reads.
    let flags = ["--flush-age=100ms", "--merge-runs=2", "--trim-delay=100ms"];
    let worker = sandbox.launch("worker").args(flags).start().await.unwrap();
    query.admin().flush().await.unwrap();
    write_and_read(15..75).await;
    assert!(worker.counter("penstock_worker_merges_total").await.unwrap() > 0);
}

#[tokio::test]
async fn new_namespaces_and_revoked_tokens_reach_running_processes() {
    let sandbox = Sandbox::new().await;
    let query = sandbox.start("query").await.unwrap();
    let (ingest, worker) = tokio::try_join!(sandbox.start("ingest"), sandbox.start("worker")).unwrap();

    let reader = query.admin().create_tenant("ada").await.unwrap();
    let token = query.admin().create_token("ada", &["write"]).await.unwrap();
    let writer = ingest.admin().with_token(&token.token);
    write(&writer, &reading(0)).await;
    reader.flush().await.unwrap();
    assert_eq!(reader.count().await.unwrap(), 1);
    assert_eq!(worker.counter("penstock_worker_leases").await.unwrap(), 32);

    call(query.admin(), Method::DELETE, &format!("/v1/namespaces/ada/tokens/{}", token.id), "").await;
    eventually("the token to stop working", async || {
        send(&writer, Method::POST, "/v1/events", &reading(0)).await.status == StatusCode::UNAUTHORIZED
    })
    .await;
}

#[tokio::test]
async fn idle_partitions_cost_the_store_no_calls() {
    let sandbox = Sandbox::new().await;
    let query = sandbox.start("query").await.unwrap();
    query.admin().create_namespace("idle", 64).await.unwrap();
    let worker = sandbox.start("worker").await.unwrap();
    eventually("every lease", async || worker.counter("penstock_worker_leases").await.unwrap() == 80).await;
    let calls = async |call| {
        worker.counter(&format!("penstock_backend_call_seconds_count{{call=\"store.{call}")).await.unwrap()
    };
    // The catalog and the others' pressure are each read once a second, which serves as the clock.
    let reads_before = calls("read").await;
    eventually("a few polls", async || calls("read").await >= reads_before + 6).await;
    assert_eq!([calls("swap").await, calls("write").await], [0, 0]);
    assert_eq!(worker.counter("penstock_worker_failures_total").await.unwrap(), 0);
}

#[tokio::test]
async fn a_slow_worker_makes_another_process_refuse_until_it_catches_up() {
    let sandbox = Sandbox::new().await;
    let front = sandbox.start("ingest,query").await.unwrap();
    let proxy = Proxy::start(0, sandbox.cluster.cassandra.parse().unwrap(), 1).await.unwrap();
    let route = Cluster { cassandra: proxy.address.to_string(), ..sandbox.cluster.clone() };
    let flags = ["--tail-bytes=1KiB", "--unstored-bytes=1KiB"];
    let _worker = sandbox.launch_through(&route, "worker").args(flags).start().await.unwrap();
    let (client, body) =
        (front.admin(), (0..100).map(|number| reading(5 * number) + "\n").collect::<String>());
    write(client, &body).await;
    client.flush().await.unwrap();

    proxy.set(Quality { delay: Duration::from_millis(150), ..Quality::default() });
    let limited_by = async || get(client, "/v1/status").await.json().unwrap()["limited_by"].clone();
    eventually("a refusal", async || {
        let Reply { status, .. } = client.write("/v1/events", body.clone()).await.unwrap();
        status == StatusCode::SERVICE_UNAVAILABLE && limited_by().await == "unstored"
    })
    .await;

    proxy.set(Quality::default());
    write(client, &reading(1)).await;
    assert_eq!(client.count().await.unwrap(), 101);
}

#[tokio::test]
async fn lag_shows_in_the_metrics_with_no_worker_and_while_the_store_hangs() {
    let sandbox = Sandbox::new().await;
    let proxy = Proxy::start(0, sandbox.cluster.cassandra.parse().unwrap(), 1).await.unwrap();
    let route = Cluster { cassandra: proxy.address.to_string(), ..sandbox.cluster.clone() };
    let front = sandbox.launch_through(&route, "ingest,query").start().await.unwrap();
    let reaches = async |name, least| front.counter(name).await.unwrap() >= least;
    write(front.admin(), &reading(0)).await;
    eventually("lag", async || reaches("penstock_partition_lag_records", 1).await).await;

    let lag_before = front.counter("penstock_partition_lag_records").await.unwrap();
    proxy.set(Quality { delay: Duration::from_secs(600), ..Quality::default() });
    write(front.admin(), &reading(5)).await;
    eventually("more lag", async || reaches("penstock_partition_lag_records", lag_before + 1).await).await;
    eventually("a stale survey", async || reaches("penstock_survey_stale_seconds", 1).await).await;
    eventually("a longer wait", async || reaches("penstock_partition_lag_seconds", 1).await).await;
}
