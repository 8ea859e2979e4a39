//! A server is killed under load.

use std::time::Instant;

use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};

use super::trial::{BUSY_WORKER, NAMESPACE, Trial, explain};
use super::{Chaos, Deployment, Outcome};
use crate::client::{Reply, successful};
use crate::server::Server;

/// Enough to meet the outage both as it begins and once every connection has noticed.
const PROBES: usize = 3;

struct Processes {
    ingest: Server,
    worker: Server,
    query: Server,
}

impl Processes {
    async fn start(deployment: &Deployment) -> Result<Self> {
        let query = deployment.start("query").await?;
        let worker = deployment.launch("worker").args(BUSY_WORKER);
        let (ingest, worker) = tokio::try_join!(deployment.start("ingest"), worker.start())?;
        Ok(Self { ingest, worker, query })
    }

    /// Runs `fault` once events are flowing all the way into the store.
    async fn under_load(
        &self,
        chaos: &Chaos,
        fault: impl AsyncFnOnce(&mut Trial) -> Result<()>,
    ) -> Result<Outcome> {
        let outcome = async {
            let mut trial = Trial::begin(chaos, &[&self.ingest], &self.query).await?;
            trial.reader.flush().await?;
            trial.acknowledge_seconds(1).await?;
            fault(&mut trial).await?;
            trial.acknowledge_seconds(2).await?;
            trial.finish(&[&self.worker]).await
        };
        explain(&[&self.ingest, &self.worker, &self.query], outcome.await)
    }
}

fn expect(reply: &Reply, status: StatusCode, what: &str) -> Result<()> {
    ensure!(reply.status == status, "{what} must get {status}, but got {reply:?}");
    Ok(())
}

pub(super) async fn of_kafka(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let processes = Processes::start(deployment).await?;
    let fault = async |trial: &mut Trial| {
        for broker in deployment.brokers() {
            deployment.kill_server(broker).await?;
        }
        for _ in 0..PROBES {
            let sent = Instant::now();
            let reply = trial.probe(&trial.writer).await?;
            expect(&reply, StatusCode::SERVICE_UNAVAILABLE, "without Kafka, a write")?;
            trial.time("to refuse a write without Kafka", sent, Some(5));
        }
        deployment.restart_servers().await?;
        let back = Instant::now();
        trial.acknowledge_seconds(1).await?;
        trial.time("from Kafka's return until writes are acknowledged", back, None);
        trial.reader.flush().await?;
        trial.time("from Kafka's return until they are stored", back, None);
        Ok(())
    };
    processes.under_load(chaos, fault).await
}

pub(super) async fn of_cassandra(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let mut processes = Processes::start(deployment).await?;
    // Well formed, but revoked before the ingest process starts: only the catalog could say what it is.
    let admin = processes.query.admin();
    let unknown = admin.create_token(NAMESPACE, &["write"]).await?;
    let revocation =
        admin.request(Method::DELETE, &format!("/v1/namespaces/{NAMESPACE}/tokens/{}", unknown.id));
    successful(revocation.send().await?).await?;
    processes.ingest.restart().await?;
    let stranger = processes.ingest.admin().with_token(&unknown.token);

    let fault = async |trial: &mut Trial| {
        deployment.kill_server("cassandra").await?;
        trial.acknowledge_seconds(5).await?;
        let reply = trial.probe(&trial.writer).await?;
        expect(&reply, StatusCode::NO_CONTENT, "without Cassandra, a known token")?;
        let sent = Instant::now();
        let reply = trial.probe(&stranger).await?;
        expect(&reply, StatusCode::SERVICE_UNAVAILABLE, "without Cassandra, an unknown token")?;
        trial.time("to refuse an unknown token without Cassandra", sent, Some(5));
        deployment.restart_servers().await?;
        let back = Instant::now();
        trial.reader.flush().await?;
        trial.time("from Cassandra's return until the backlog is stored", back, None);
        expect(&trial.probe(&stranger).await?, StatusCode::UNAUTHORIZED, "a revoked token")
    };
    processes.under_load(chaos, fault).await
}

/// The broker stays dead until every event has been read back.
pub(super) async fn of_one_broker(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    ensure!(
        deployment.brokers().len() == 3,
        "this needs three brokers: run `make cluster-down`, then `PENSTOCK_BROKERS=3 make chaos ARGS=broker-loss`"
    );
    let processes = Processes::start(deployment).await?;
    let fault = async |trial: &mut Trial| {
        deployment.kill_server(deployment.brokers()[(chaos.seed % 3) as usize]).await?;
        let killed = Instant::now();
        trial.acknowledge_seconds(1).await?;
        trial.time("from the kill until writes are acknowledged", killed, None);
        trial.reader.flush().await?;
        trial.time("from the kill until they are stored", killed, None);
        trial.acknowledge_seconds(10).await
    };
    processes.under_load(chaos, fault).await
}
