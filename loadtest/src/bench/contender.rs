//! The servers that race: how each starts, and how to ask it what it has stored.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use tempfile::TempDir;

use crate::client::Client;
use crate::process::{Process, free_port};
use crate::server::{Launch, Server, fresh_namespace};
use crate::trucks::{FIELDS, KIND};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Peer {
    Questdb,
    VictoriaMetrics,
}

impl Peer {
    /// Its program, as `fetch-peers.sh` names it.
    fn file_name(self) -> &'static str {
        match self {
            Self::Questdb => "questdb.jar",
            Self::VictoriaMetrics => "victoria-metrics",
        }
    }

    /// Default settings, but for listening on loopback alone, not phoning home, and keeping past events.
    fn command(self, program: &Path, address: &str, data: &Path) -> Command {
        match self {
            Self::Questdb => {
                let mut java = Command::new("java");
                java.args(["-XX:+UseParallelGC", "-p"]).arg(program);
                java.args(["-m", "io.questdb/io.questdb.ServerMain", "-d"]).arg(data);
                java.env("QDB_HTTP_NET_BIND_TO", address);
                for service in ["TELEMETRY", "HTTP_MIN", "PG", "LINE_TCP"] {
                    java.env(format!("QDB_{service}_ENABLED"), "false");
                }
                java
            }
            Self::VictoriaMetrics => {
                let mut command = Command::new(program);
                command
                    .args(["-retentionPeriod=10y", "-httpListenAddr", address, "-storageDataPath"])
                    .arg(data);
                command
            }
        }
    }
}

pub enum Contender {
    Penstock(Launch),
    Peer(Peer, Box<Path>),
}

impl Contender {
    pub fn peer(peer: Peer, folder: &Path) -> Result<Self> {
        let program = folder.join(peer.file_name());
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
            Self::Penstock(_) => "Penstock",
            Self::Peer(Peer::Questdb, _) => "QuestDB",
            Self::Peer(Peer::VictoriaMetrics, _) => "VictoriaMetrics",
        }
    }

    /// Where an event is when its 2xx is sent.
    pub fn acknowledged_means(&self) -> &'static str {
        match self {
            Self::Penstock(launch) if launch.is_clustered() => "in Kafka",
            Self::Penstock(_) => "synced to disk",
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
                let shared_namespace = launch.is_clustered().then_some(namespace);
                Ok(Running { client, program: Program::Penstock { server, shared_namespace } })
            }
            Self::Peer(peer, program) => {
                let folder = TempDir::with_prefix("penstock-peer-")?;
                let data = folder.path().join("data");
                std::fs::create_dir(&data)?;
                let address = format!("127.0.0.1:{}", free_port()?);
                let client = Client::new(&format!("http://{address}"))?;
                let log_path = folder.path().join("peer.log");
                let process = Process::spawn(&mut peer.command(program, &address, &data), &log_path)?;
                process.wait_until_serving(&client, "/ping").await?;
                Ok(Running { client, program: Program::Peer { peer: *peer, process, _folder: folder } })
            }
        }
    }
}

pub struct Running {
    pub client: Client,
    program: Program,
}

enum Program {
    Penstock { server: Box<Server>, shared_namespace: Option<String> },
    Peer { peer: Peer, process: Process, _folder: TempDir },
}

impl Running {
    pub fn process(&self) -> &Process {
        match &self.program {
            Program::Penstock { server, .. } => server,
            Program::Peer { process, .. } => process,
        }
    }

    /// Flushes, where there is a way to, then counts the events that a query can see.
    pub async fn flush_and_count(&self) -> Result<u64> {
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
        }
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
        if let Program::Penstock { server, shared_namespace: Some(namespace) } = &self.program {
            server.admin().delete_namespace(namespace).await?;
        }
        Ok(())
    }
}
