//! Tests against the real servers of `deploy/local-cluster.sh up`. They fail if those are missing.

#![expect(clippy::unwrap_used, reason = "these are tests")]

mod blobs;
mod environments;
mod leases;
mod log;
mod starting;
mod store;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::Duration;

use futures::FutureExt;
use penstock_backend::{Deadlines, Log, NamespaceId, Timed, Topic};
use penstock_cluster::{Cluster, Environment, S3Settings, Settings, delete_environment};
use rdkafka::ClientConfig;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

const KAFKA: &str = "127.0.0.1:9092";
const CASSANDRA: &str = "127.0.0.1:9042";
/// Only ends a test that hangs.
const PATIENCE: Duration = Duration::from_secs(240);

fn settings() -> Settings {
    let mut settings = Settings { blobs_url: "s3://penstock/tests".into(), ..Settings::default() };
    settings.kafka.hosts = vec![KAFKA.into()];
    settings.cassandra.hosts = vec![CASSANDRA.into()];
    settings.s3 = S3Settings {
        endpoint: Some("http://127.0.0.1:8333".into()),
        access_key_id: Some("dev".into()),
        secret_access_key: Some("dev-secret".into()),
        allow_http: true,
        ..S3Settings::default()
    };
    settings
}

fn new_environment() -> Environment {
    Environment::parse(&format!("test-{:016x}", rand::random::<u64>())).unwrap()
}

async fn connect(environment: &Environment) -> Cluster {
    let connected = Cluster::connect(&settings(), environment).await;
    let mut cluster = connected.unwrap_or_else(|error| panic!("{error}\nrun deploy/local-cluster.sh up"));
    cluster.log = Timed::new(cluster.log, Deadlines::default());
    cluster.store = Timed::new(cluster.store, Deadlines::default());
    cluster
}

/// Deletes the environments whether `test` passes or not.
async fn cleaning_up(environments: &[&Environment], test: impl Future<Output = ()>) {
    let outcome = AssertUnwindSafe(tokio::time::timeout(PATIENCE, test)).catch_unwind().await;
    let mut deletions = Vec::new();
    for environment in environments {
        deletions.push(delete_environment(&settings(), environment).await);
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).expect("the test hung");
    deletions.into_iter().for_each(Result::unwrap);
}

async fn in_new_environment(test: impl AsyncFnOnce(Cluster, &Environment)) {
    let environment = new_environment();
    cleaning_up(&[&environment], async { test(connect(&environment).await, &environment).await }).await;
}

async fn new_topic(log: &dyn Log, partition_count: u16) -> Topic {
    let topic = Topic { namespace: NamespaceId(rand::random()), partition_count };
    log.create_topic(topic).await.unwrap();
    topic
}

/// For looking at Kafka as an outside tool does.
fn outside_kafka() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", KAFKA);
    config
}

async fn outside_cassandra() -> Session {
    SessionBuilder::new().known_node(CASSANDRA).fetch_schema_metadata(false).build().await.unwrap()
}

fn keyspace(environment: &Environment) -> String {
    format!("penstock_{}", environment.as_str().replace('-', "_"))
}
