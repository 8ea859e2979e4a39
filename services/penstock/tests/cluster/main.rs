//! Tests of the real program on the servers of `deploy/local-cluster.sh up`. They fail if those are missing.
#![allow(clippy::unwrap_used)]

mod backup;
mod environments;
mod erasure;
mod faults;
mod logs;
mod processes;
mod readers;
#[path = "../server/receiver.rs"]
mod receiver;
mod starting;
mod streams;

use std::ops::Deref;
use std::path::Path;

use penstock_backend::NamespaceId;
use penstock_cluster::{Cluster, Environment, S3Settings, Settings};
use penstock_loadtest::chaos::{Deployment, PATIENCE};
use penstock_loadtest::{Client, Launch, Method, Reply, StatusCode, wait_for};
use tokio::sync::{RwLock, RwLockReadGuard};

const PROGRAM: &str = env!("CARGO_BIN_EXE_penstock");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/local-cluster.sh");

/// A test that kills a server needs them all to itself.
static SERVERS: RwLock<()> = RwLock::const_new(());

/// An environment on servers that no other test kills meanwhile.
struct Sandbox {
    deployment: Deployment,
    _servers: RwLockReadGuard<'static, ()>,
}

impl Sandbox {
    async fn new() -> Self {
        let _servers = SERVERS.read().await;
        Self { deployment: new_deployment(), _servers }
    }
}

impl Deref for Sandbox {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

fn new_deployment() -> Deployment {
    Deployment::new(&Launch::new(PROGRAM), Path::new(SCRIPT)).unwrap()
}

/// For looking at what is stored, behind the processes' backs.
async fn backends_of(deployment: &Deployment) -> Cluster {
    let cluster = deployment.cluster.clone();
    let mut settings = Settings { blobs_url: cluster.blobs, ..Settings::default() };
    settings.kafka.hosts = cluster.kafka.split(',').map(Into::into).collect();
    settings.cassandra.hosts = vec![cluster.cassandra];
    settings.s3 = S3Settings {
        endpoint: Some(cluster.s3_endpoint),
        access_key_id: Some(cluster.s3_access_key_id),
        secret_access_key: Some(cluster.s3_secret_access_key.into()),
        allow_http: true,
        ..S3Settings::default()
    };
    Cluster::connect(&settings, &Environment::parse(&cluster.environment).unwrap()).await.unwrap()
}

/// Like any sender, tries again after a 503.
async fn send(client: &Client, method: Method, path: &str, body: &str) -> Reply {
    let answer = wait_for(path, PATIENCE, || async {
        let reply = Reply::of(client.request(method.clone(), path).body(body.to_owned())).await?;
        Ok((reply.status != StatusCode::SERVICE_UNAVAILABLE).then_some(reply))
    });
    answer.await.unwrap()
}

async fn call(client: &Client, method: Method, path: &str, body: &str) -> Reply {
    let reply = send(client, method, path, body).await;
    assert!(reply.status.is_success(), "{path}: {reply:?}");
    reply
}

async fn get(client: &Client, path: &str) -> Reply {
    call(client, Method::GET, path, "").await
}

async fn write(client: &Client, body: &str) {
    call(client, Method::POST, "/v1/events", body).await;
}

async fn namespace_id(admin: &Client, name: &str) -> NamespaceId {
    let namespace = get(admin, &format!("/v1/namespaces/{name}")).await.json().unwrap();
    NamespaceId(u64::from_str_radix(namespace["id"].as_str().unwrap(), 16).unwrap())
}

async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    wait_for(what, PATIENCE, || async { Ok(holds().await.then_some(())) }).await.unwrap();
}
