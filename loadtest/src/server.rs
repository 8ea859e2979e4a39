//! Runs `penstock serve` as a child process.

use std::ffi::OsString;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::client::Client;
use crate::process::{Process, free_port};

/// The same for every server started here, so that the processes of a cluster agree on it.
pub const ADMIN_TOKEN: &str = "penstock-loadtest-admin";

/// A name for a namespace that no earlier run has used: a cluster outlives the processes started on it.
pub fn fresh_namespace() -> String {
    format!("load-{}", jiff::Timestamp::now().as_microsecond())
}

/// The servers that the processes of one cluster share.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub kafka: String,
    pub cassandra: String,
    pub blobs: String,
    pub s3_endpoint: String,
    pub s3_access_key_id: String,
    pub s3_secret_access_key: String,
    pub environment: String,
}

impl Cluster {
    /// What `penstock serve` and `penstock environment` take to reach the servers.
    pub fn server_flags(&self) -> Vec<String> {
        vec![
            format!("--kafka={}", self.kafka),
            format!("--cassandra={}", self.cassandra),
            format!("--blobs={}", self.blobs),
            format!("--s3-endpoint={}", self.s3_endpoint),
            format!("--s3-access-key-id={}", self.s3_access_key_id),
            format!("--s3-secret-access-key={}", self.s3_secret_access_key),
            "--s3-allow-http".into(),
        ]
    }
}

/// How to start a server. Each start takes a free loopback port and, unless given one, an empty data folder.
#[derive(Clone, Debug)]
pub struct Launch {
    binary: PathBuf,
    args: Vec<String>,
    env: Vec<(OsString, OsString)>,
    data: Option<PathBuf>,
    cores: Option<String>,
    certificate: Option<PathBuf>,
}

impl Launch {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            args: Vec::new(),
            env: Vec::new(),
            data: None,
            cores: None,
            certificate: None,
        }
    }

    /// More flags for `penstock serve`. With `--kafka` or `--environment` among them, it is given no data folder.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn data(self, folder: impl Into<PathBuf>) -> Self {
        Self { data: Some(folder.into()), ..self }
    }

    /// Keeps it on `cores`, such as `0,1`.
    pub(crate) fn on_cores(self, cores: &str) -> Self {
        Self { cores: Some(cores.into()), ..self }
    }

    /// Serves HTTPS with a self-signed certificate.
    pub(crate) fn tls(self, certificate: &Path, key: &Path) -> Self {
        let flags = [format!("--tls-cert={}", certificate.display()), format!("--tls-key={}", key.display())];
        Self { certificate: Some(certificate.into()), ..self.args(flags) }
    }

    /// Joins `cluster` in `roles`, such as `ingest,query`.
    pub fn cluster(self, cluster: &Cluster, roles: &str) -> Self {
        self.args(cluster.server_flags()).args(["--environment", &cluster.environment, "--roles", roles])
    }

    /// The program with no arguments yet, and none of the caller's settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        if let Some(cores) = &self.cores {
            command = Command::new("taskset");
            command.args(["--cpu-list", cores]).arg(&self.binary);
        }
        // Every flag is also a variable: the caller's own could point this process at real data.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PENSTOCK_") {
                command.env_remove(name);
            }
        }
        command.env("NO_PROXY", "127.0.0.1").env("PENSTOCK_ADMIN_TOKEN", ADMIN_TOKEN);
        command.envs(self.env.iter().cloned());
        command
    }

    /// Returns once the server is ready.
    pub async fn start(&self) -> Result<Server> {
        let server = self.spawn()?;
        server.wait_until_ready().await?;
        Ok(server)
    }

    /// Returns at once, for a server that may never be ready.
    pub fn spawn(&self) -> Result<Server> {
        let scratch = TempDir::with_prefix("penstock-")?;
        let data = self.data.clone().unwrap_or_else(|| scratch.path().join("data"));
        let address = format!("127.0.0.1:{}", free_port()?);
        let anyone = match &self.certificate {
            None => Client::new(&format!("http://{address}"))?,
            Some(path) => {
                let certificate = reqwest::Certificate::from_pem(&std::fs::read(path)?)?;
                Client::trusting(&format!("https://{address}"), Some(certificate))?
            }
        };
        let admin = anyone.with_token(ADMIN_TOKEN);

        let mut command = self.command();
        command.args(["serve", "--listen", &address]).args(&self.args);
        if !self.is_clustered() {
            command.arg("--data").arg(&data);
        }
        let process = Process::spawn(&mut command, &log_path(&scratch))?;
        Ok(Server { process, command, admin, data, scratch })
    }

    pub(crate) fn is_clustered(&self) -> bool {
        self.has_flag("--kafka") || self.has_flag("--environment")
    }

    pub(crate) fn has_flag(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg.split('=').next() == Some(flag))
    }
}

/// A running server, with all the methods of its [`Process`]. Dropping it kills it and removes its
/// temporary folder.
#[derive(Debug)]
pub struct Server {
    // First, so that it is dead before its folder goes.
    process: Process,
    command: Command,
    admin: Client,
    data: PathBuf,
    scratch: TempDir,
}

impl Server {
    pub fn admin(&self) -> &Client {
        &self.admin
    }

    pub fn url(&self) -> &str {
        self.admin.url()
    }

    pub fn data(&self) -> &Path {
        &self.data
    }

    /// A counter's sum over its labels. One that has not been touched yet may be absent, and reads as 0.
    pub async fn counter(&self, name: &str) -> Result<u64> {
        Ok(self.admin.metric(name).await?.unwrap_or(0.0) as u64)
    }

    pub async fn wait_until_ready(&self) -> Result<()> {
        self.wait_until_serving(&self.admin, "/ready").await
    }

    /// Kills it if it still runs, then starts it on the same port and folder and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.process = Process::spawn(&mut self.command, &log_path(&self.scratch))?;
        self.wait_until_ready().await
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

fn log_path(scratch: &TempDir) -> PathBuf {
    scratch.path().join("server.log")
}
