//! The other servers, and how each is started.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Peer {
    Questdb,
    VictoriaMetrics,
    Influxdb,
    /// No database: it appends each body to a file, and syncs
    GroupCommit,
}

impl Peer {
    /// Its program, as `fetch-peers.sh` names it.
    pub(super) fn program(self, folder: Option<&Path>) -> Result<PathBuf> {
        let name = match self {
            Self::Questdb => "questdb.jar",
            Self::VictoriaMetrics => "victoria-metrics",
            Self::Influxdb => "influxd",
            Self::GroupCommit => return Ok(std::env::current_exe()?),
        };
        Ok(folder.context(r#"give --peers-dir "$(loadtest/fetch-peers.sh)""#)?.join(name))
    }

    /// Default settings, but for listening on loopback alone, not phoning home, and keeping past events.
    pub(super) fn command(self, program: &Path, address: &str, data: &Path) -> Command {
        match self {
            Self::Questdb => {
                let mut java = Command::new("java");
                java.args(["-XX:+UseParallelGC", "-p"]).arg(program);
                java.args(["-m", "io.questdb/io.questdb.ServerMain", "-d"]).arg(data);
                java.env("QDB_HTTP_NET_BIND_TO", address);
                // The default of 256 would leave none for the count.
                java.env("QDB_HTTP_NET_CONNECTION_LIMIT", "512");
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
            Self::Influxdb => {
                let mut command = Command::new(program);
                command.args(["run", "-config", "/dev/null"]).envs([
                    ("INFLUXDB_REPORTING_DISABLED", "true"),
                    ("INFLUXDB_BIND_ADDRESS", "127.0.0.1:0"),
                    ("INFLUXDB_HTTP_BIND_ADDRESS", address),
                    ("INFLUXDB_HTTP_LOG_ENABLED", "false"),
                    ("INFLUXDB_DATA_MAX_SERIES_PER_DATABASE", "0"),
                    ("INFLUXDB_DATA_MAX_VALUES_PER_TAG", "0"),
                ]);
                for folder in ["META_DIR", "DATA_DIR", "DATA_WAL_DIR"] {
                    command.env(format!("INFLUXDB_{folder}"), data.join(folder));
                }
                command
            }
            Self::GroupCommit => {
                let mut command = Command::new(program);
                command.args(["group-commit", address]).arg(data.join("bodies"));
                command
            }
        }
    }
}
