//! Ingest and a worker reach Kafka, Cassandra and S3 only through slow, lossy proxies.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};

use super::trial::{BUSY_WORKER, Trial, explain};
use super::{Chaos, Deployment, Outcome, PATIENCE, Proxy, Quality};
use crate::client::{Client, Reply};
use crate::seeded::draw;
use crate::server::{Cluster, Server};
use crate::wait::wait_for;

const BAD: Quality = Quality { delay: Duration::from_millis(15), stalls_per_mille: 10, cuts_per_mille: 5 };
/// S3 sees few requests, so a greater share of them is cut.
const WORSE: Quality = Quality { cuts_per_mille: 100, ..BAD };
const CUTS_MIN: u64 = 3;
/// Above a broker's port, as `deploy/local-cluster.sh` sets them: the listener behind a proxy, and the port that
/// this listener tells its clients to use.
const KAFKA_BEHIND_PROXY: u16 = 2;
const KAFKA_PROXY: u16 = 3;
/// Blobs go to a namespace of their own, since each is also an event.
const FILES: &str = "files";

struct Links {
    kafka: Vec<Proxy>,
    cassandra: Proxy,
    s3: Proxy,
    route: Cluster,
    server_ports: Vec<u16>,
}

impl Links {
    async fn start(cluster: &Cluster, seed: u64) -> Result<Self> {
        let parse = |text: &str| {
            let address = text.trim_start_matches("http://").parse::<SocketAddr>();
            address.with_context(|| format!("{text} is not an address and port"))
        };
        let (cassandra, s3) = (parse(&cluster.cassandra)?, parse(&cluster.s3_endpoint)?);
        let (mut kafka, mut server_ports) = (Vec::new(), vec![cassandra.port(), s3.port()]);
        for broker in cluster.kafka.split(',') {
            let broker = parse(broker)?;
            let behind = SocketAddr::new(broker.ip(), broker.port() + KAFKA_BEHIND_PROXY);
            kafka.push(
                Proxy::start(broker.port() + KAFKA_PROXY, behind, draw(seed, broker.port().into())).await?,
            );
            server_ports.extend([broker.port(), behind.port()]);
        }
        // The driver takes each node's address from the node, but keeps the port that it was given.
        let cassandra = Proxy::start(0, cassandra, draw(seed, 0)).await?;
        let s3 = Proxy::start(0, s3, draw(seed, 1)).await?;
        let route = Cluster {
            kafka: kafka.iter().map(|proxy| proxy.address.to_string()).collect::<Vec<_>>().join(","),
            cassandra: cassandra.address.to_string(),
            s3_endpoint: format!("http://{}", s3.address),
            ..cluster.clone()
        };
        Ok(Self { kafka, cassandra, s3, route, server_ports })
    }

    fn named(&self) -> impl Iterator<Item = (&'static str, &Proxy)> {
        let kafka = self.kafka.iter().map(|proxy| ("Kafka", proxy));
        kafka.chain([("Cassandra", &self.cassandra), ("S3", &self.s3)])
    }

    fn ensure_not_bypassed(&self, process: &Server) -> Result<()> {
        let peers = process.peer_ports()?;
        ensure!(!peers.is_empty(), "cannot see the connections of process {}", process.id());
        let direct = self.server_ports.iter().find(|port| peers.contains(port));
        ensure!(direct.is_none(), "a process went around its proxy, to port {direct:?}");
        Ok(())
    }
}

pub(super) async fn degrade(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let query = deployment.start("query").await?;
    let files = query.admin().create_tenant(FILES).await?;
    let links = Links::start(&deployment.cluster, chaos.seed).await?;
    let ingest = deployment.launch_through(&links.route, "ingest");
    let worker = deployment.launch_through(&links.route, "worker").args(BUSY_WORKER);
    let (ingest, worker) = tokio::try_join!(ingest.start(), worker.start())?;

    let outcome = async {
        let mut trial = Trial::begin(chaos, &[&ingest], &query).await?;
        links.named().for_each(|(_, proxy)| proxy.set(BAD));
        links.s3.set(WORSE);
        let (uploader, began, mut blobs) = (files.at(ingest.url())?, Instant::now(), 0);
        while blobs < 10 || links.named().any(|(_, proxy)| proxy.cuts() < CUTS_MIN) {
            ensure!(
                began.elapsed() < PATIENCE,
                "some proxy carries too little to cut {CUTS_MIN} connections"
            );
            tokio::try_join!(send_blob(&uploader, &files, blobs), trial.acknowledge_seconds(1))?;
            links.ensure_not_bypassed(&ingest).and(links.ensure_not_bypassed(&worker))?;
            blobs += 1;
        }
        let asked = Instant::now();
        trial.reader.flush().await?;
        trial.time("to store the backlog over the bad links", asked, None);
        for (name, proxy) in links.named() {
            let note =
                format!("{name}: {} KB carried, {} connections cut", proxy.bytes() / 1000, proxy.cuts());
            trial.outcome.notes.push(note);
        }
        trial.outcome.notes.push(format!("{blobs} blobs came back identical"));
        trial.finish(&[&worker]).await
    };
    explain(&[&ingest, &worker, &query], outcome.await)
}

async fn send_blob(uploader: &Client, reader: &Client, number: u64) -> Result<()> {
    let (path, text) =
        (format!("/v1/devices/camera/blobs/{number}"), format!("frame {number}\n").repeat(1000));
    let until_available = async |client: &Client, method: Method, body: &str| {
        wait_for("a blob to get through", PATIENCE, || async {
            let reply = Reply::of(client.request(method.clone(), &path).body(body.to_owned())).await?;
            Ok((reply.status != StatusCode::SERVICE_UNAVAILABLE).then_some(reply))
        })
        .await
    };
    let stored = until_available(uploader, Method::PUT, &text).await?;
    ensure!(stored.status == StatusCode::CREATED, "a blob was refused: {stored:?}");
    let fetched = until_available(reader, Method::GET, "").await?;
    ensure!(fetched.body == text, "blob {number} came back changed, with {}", fetched.status);
    Ok(())
}
