//! A server in a race, and how to ask it what it has stored.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

use super::Peer;
use crate::client::{Client, succeed};
use crate::process::{Process, free_port};
use crate::server::{Launch, Server, fresh_namespace};
use crate::trucks::{FIELDS, KIND};
use crate::wait::wait_for;

const STORED_WAIT_MAX: Duration = Duration::from_secs(600);
const COMPACTION_MAX: Duration = Duration::from_secs(1800);
/// A server has settled once it uses under a tenth of a core for a second.
const SETTLED_CPU_SECONDS: f64 = 0.1;
const SETTLE_SECONDS_MAX: u32 = 60;
const DATABASE: &str = "bench";

pub const PENSTOCK: &str = "Penstock";
pub const GROUP_COMMIT: &str = "Group commit only";

pub enum Contender {
    Penstock(Launch),
    Peer(Peer, Box<Path>),
}

impl Contender {
    pub fn peer(peer: Peer, folder: Option<&Path>) -> Result<Self> {
        let program = peer.program(folder)?;
        ensure!(program.exists(), "{} is missing: run loadtest/fetch-peers.sh", program.display());
        Ok(Self::Peer(peer, program.into()))
    }

    /// `None` for Penstock.
    pub fn as_peer(&self) -> Option<Peer> {
        match self {
            Self::Penstock(_) => None,
            Self::Peer(peer, _) => Some(*peer),
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Penstock(_) => PENSTOCK,
            Self::Peer(Peer::Questdb, _) => "QuestDB",
            Self::Peer(Peer::VictoriaMetrics, _) => "VictoriaMetrics",
            Self::Peer(Peer::Influxdb, _) => "InfluxDB 1.6 (old)",
            Self::Peer(Peer::GroupCommit, _) => GROUP_COMMIT,
        }
    }

    /// Where an event is when its 2xx is sent.
    pub fn acknowledged_means(&self) -> &'static str {
        match self {
            Self::Penstock(launch) if launch.is_clustered() => "in Kafka",
            Self::Penstock(_) | Self::Peer(Peer::Influxdb | Peer::GroupCommit, _) => "synced to disk",
            Self::Peer(Peer::Questdb, _) => "in the page cache",
            Self::Peer(Peer::VictoriaMetrics, _) => "in memory",
        }
    }

    /// Starts it empty.
    pub async fn start(&self) -> Result<Running> {
        match self {
            Self::Penstock(launch) => {
                let server = Box::new(launch.start().await?);
                let namespace = fresh_namespace();
                let client = server.admin().create_tenant(&namespace).await?;
                Ok(Running {
                    client,
                    program: Program::Penstock { server, namespace, launch: Box::new(launch.clone()) },
                })
            }
            Self::Peer(peer, program) => {
                let folder = TempDir::with_prefix("penstock-peer-")?;
                let data = folder.path().join("data");
                std::fs::create_dir(&data)?;
                let address = format!("127.0.0.1:{}", free_port()?);
                let mut client = Client::new(&format!("http://{address}"))?;
                let log_path = folder.path().join("peer.log");
                let process = Process::spawn(&mut peer.command(program, &address, &data), &log_path)?;
                process.wait_until_serving(&client, "/ping").await?;
                if *peer == Peer::Influxdb {
                    let create = [("q", format!("create database {DATABASE}"))];
                    succeed(client.request(Method::POST, "/query").query(&create)).await?;
                    client = client.in_database(DATABASE);
                }
                Ok(Running { client, program: Program::Peer { peer: *peer, process, folder } })
            }
        }
    }
}

pub struct Running {
    pub client: Client,
    program: Program,
}

enum Program {
    Penstock { server: Box<Server>, namespace: String, launch: Box<Launch> },
    Peer { peer: Peer, process: Process, folder: TempDir },
}

impl Running {
    pub fn process(&self) -> &Process {
        match &self.program {
            Program::Penstock { server, .. } => server,
            Program::Peer { process, .. } => process,
        }
    }

    /// Flushes, where there is a way to, then counts the events that a query can see.
    async fn flush_and_count(&self) -> Result<u64> {
        match self.program {
            Program::Penstock { .. } => {
                self.client.flush().await?;
                self.client.count().await
            }
            Program::Peer { peer: Peer::Questdb, .. } => {
                let query = format!("select count() from {KIND}");
                let answer: Value = self.client.get("/exec", &[("query", &query)]).await?.json().await?;
                answer["dataset"][0][0].as_u64().with_context(|| format!("no count in {answer}"))
            }
            Program::Peer { peer: Peer::VictoriaMetrics, .. } => {
                self.client.get("/internal/force_flush", &[]).await?;
                let rows = self.client.metric(r#"vm_rows{type="storage/"#).await?;
                // It stores a row for each field.
                Ok(rows.context("no vm_rows among its metrics")? as u64 / FIELDS.len() as u64)
            }
            Program::Peer { peer: Peer::Influxdb, .. } => {
                let query = format!("select count({}) from {KIND}", FIELDS[0].name);
                let answer: Value = self.client.get("/query", &[("q", &query)]).await?.json().await?;
                let count = answer["results"][0]["series"][0]["values"][0][1].as_u64();
                count.with_context(|| format!("no count in {answer}"))
            }
            Program::Peer { peer: Peer::GroupCommit, .. } => {
                Ok(self.client.get("/count", &[]).await?.json().await?)
            }
        }
    }

    pub async fn wait_for_count(&self, expected: u64) -> Result<()> {
        let counted = || async {
            let count = match self.flush_and_count().await {
                // A server that is far behind may be too busy to answer.
                Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => {
                    return Ok(None);
                }
                count => count?,
            };
            ensure!(count <= expected, "a count gives {count} events, but {expected} were sent");
            Ok((count == expected).then_some(()))
        };
        wait_for(&format!("a count of {expected}"), STORED_WAIT_MAX, counted).await
    }

    /// Merging that a server puts off until after the clock stops is still its cost.
    pub async fn cpu_seconds_once_settled(&self) -> Result<f64> {
        let mut cpu_seconds = self.process().cpu_seconds()?;
        for _ in 0..SETTLE_SECONDS_MAX {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let before = std::mem::replace(&mut cpu_seconds, self.process().cpu_seconds()?);
            if cpu_seconds - before < SETTLED_CPU_SECONDS {
                return Ok(before);
            }
        }
        Ok(cpu_seconds)
    }

    /// Sizes QuestDB's table for the fleet. The other servers need no schema.
    pub async fn make_table(&self, devices: u64, is_indexed: bool) -> Result<()> {
        if let Program::Peer { peer: Peer::Questdb, .. } = self.program {
            let index = if is_indexed { " index" } else { "" };
            let device = format!("device symbol capacity {}{index}", devices.max(2));
            let table = format!(
                "create table {KIND} ({device}, timestamp timestamp) timestamp(timestamp) partition by day wal"
            );
            self.client.get("/exec", &[("query", &table)]).await?;
        }
        Ok(())
    }

    /// Compacts, where there is a way to, then measures the whole data folder.
    pub async fn compacted_bytes(&self) -> Result<u64> {
        let data = match &self.program {
            Program::Penstock { server, namespace, launch } => {
                let mut compact = tokio::process::Command::from(launch.command());
                compact.args(["compact", "--url", server.url(), "--namespace", namespace]).kill_on_drop(true);
                let output = tokio::time::timeout(COMPACTION_MAX, compact.output()).await;
                let output = output.context("the compaction did not end")??;
                ensure!(output.status.success(), "compact: {}", String::from_utf8_lossy(&output.stderr));
                server.data().to_owned()
            }
            Program::Peer { peer, folder, .. } => {
                if *peer == Peer::VictoriaMetrics {
                    self.client.get("/internal/force_merge", &[]).await?;
                    let merged = || async {
                        self.cpu_seconds_once_settled().await?;
                        let merges = self.client.metric("vm_active_force_merges").await?;
                        Ok((merges.context("no vm_active_force_merges among its metrics")? == 0.0)
                            .then_some(()))
                    };
                    wait_for("a forced merge", COMPACTION_MAX, merged).await?;
                }
                folder.path().join("data")
            }
        };
        self.cpu_seconds_once_settled().await?;
        Ok(allocated_bytes(&data)?)
    }

    /// The log records written so far, for the server that has a log.
    pub async fn log_records(&self) -> Result<Option<u64>> {
        match &self.program {
            Program::Penstock { server, .. } => {
                Ok(Some(server.counter("penstock_ingest_records_total").await?))
            }
            Program::Peer { .. } => Ok(None),
        }
    }

    /// On a cluster, a namespace left behind would be merged during later rounds and slow them.
    pub async fn clean_up(&self) -> Result<()> {
        if let Program::Penstock { server, namespace, launch } = &self.program
            && launch.is_clustered()
        {
            server.admin().delete_namespace(namespace).await?;
        }
        Ok(())
    }
}

/// As `du` counts, so that a sparse file costs only what it takes. A file may go while it is counted.
fn allocated_bytes(path: &Path) -> std::io::Result<u64> {
    let metadata = match path.symlink_metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(0),
        metadata => metadata?,
    };
    let mut bytes = metadata.blocks() * 512;
    if metadata.is_dir() {
        for entry in path.read_dir()? {
            bytes += allocated_bytes(&entry?.path())?;
        }
    }
    Ok(bytes)
}
