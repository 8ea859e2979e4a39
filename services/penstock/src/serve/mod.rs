//! `penstock serve`.

mod embedded;
mod flags;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use futures::future::OptionFuture;
use penstock_api::Identity;
use penstock_backend::{Deadlines, SystemRandom};
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use self::embedded::EmbeddedFlags;
pub(crate) use self::flags::DeadlineFlags;
use self::flags::LimitFlags;
use crate::logging::{LogFlags, Origin};
use crate::{Backends, Listener, Process, Role, Settings, admin_token};

/// Left for the log, the store and the backends' connections when the limit on open files caps connections.
const FILES_RESERVED: u64 = 512;

/// Run the server: alone on a data folder, or as one of many on Kafka, Cassandra and S3
#[derive(Args)]
#[command(after_help = "Examples:
  penstock serve --data /var/lib/penstock --listen 0.0.0.0:8080
  penstock serve --roles worker --environment prod --kafka k1,k2,k3 \\
    --cassandra c1,c2,c3 --blobs s3://telemetry")]
pub struct Serve {
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080", value_parser = parse_address)]
    listen: SocketAddr,
    /// A TOML file whose keys are these flags; a flag or a variable overrides it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ingest,worker,query")]
    roles: Vec<Role>,
    /// Prefer the variable, which `ps` does not show. Without it, the data folder keeps one
    #[arg(long, value_name = "TOKEN")]
    admin_token: Option<String>,
    /// This process's name in status and logs [default: HOST-PID]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
    /// A PEM certificate chain, to serve HTTPS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    #[command(flatten)]
    deadlines: DeadlineFlags,
    #[command(flatten)]
    embedded: EmbeddedFlags,
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    cluster: crate::cluster::ClusterFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    logs: LogFlags,
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let first = text
        .to_socket_addrs()
        .map_err(|error| format!("{error}; expected an address such as 0.0.0.0:8080"))?
        .next();
    first.ok_or_else(|| "the name has no address".into())
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        self.run_with(|backends| backends).await
    }

    /// For test programs, which wrap the backends.
    pub async fn run_with(self, wrap: impl FnOnce(Backends) -> Backends) -> Result<()> {
        let (instance, identity) = (self.instance()?, self.identity());
        let role = identity.roles.join(",");
        let _export = self.logs.install(&Origin { role: &role, instance: &instance })?;
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (deadlines, worker) = (self.deadlines.deadlines()?, self.limits.worker()?);
        self.admin_token.as_deref().map(admin_token::check).transpose()?;
        let listener = self.listener()?;

        let (backends, log_meter) = match self.connect(deadlines, &instance).await? {
            Some(backends) => (backends, None),
            None if self.roles.contains(&Role::Worker) => {
                self.embedded.open(deadlines).map(|(backends, meter)| (backends, Some(meter)))?
            }
            None => bail!(
                "a data folder serves one process, so it needs the role worker; --roles splits up a cluster"
            ),
        };
        let admin_token = match self.admin_token.clone() {
            Some(token) => token,
            None => admin_token::read_or_make(&self.embedded.data, &SystemRandom)?,
        };
        admin_token::check(&admin_token)?;
        let (roles, memory_bytes) = (self.roles.clone(), self.limits.memory_bytes.as_u64() as usize);
        let settings = Settings {
            roles,
            instance,
            admin_token,
            memory_bytes,
            deadlines,
            ingest: self.limits.ingest(),
            worker,
        };
        identity.show_in_metrics();
        let process = Process::start(wrap(backends), settings).await?;

        let node = process.node.clone();
        tracing::info!(url = listener.url()?, process = node.instance, roles = role, "listening");
        let drain_on_signal = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("draining");
            node.draining.cancel();
            interrupt.recv().await;
        };
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(log_meter.map(|meter| self.embedded.watch_storage(&node, meter))) => {}
            () = process.run(listener) => tracing::info!("stopped"),
            () = crate::memory::release_while_pressed(&node.budget) => {}
            () = drain_on_signal => tracing::warn!("stopped at once; all that was acknowledged is in the log"),
        }
        Ok(())
    }

    fn instance(&self) -> Result<String> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = self.instance.clone().unwrap_or_else(|| format!("{host}-{}", std::process::id()));
        if name.is_empty() || name.len() > 200 || name.contains(char::is_control) {
            bail!("--instance is 1 to 200 printable characters");
        }
        Ok(name)
    }

    fn identity(&self) -> Identity {
        #[cfg(feature = "cluster")]
        let environment = self.cluster.environment().map(ToString::to_string);
        #[cfg(not(feature = "cluster"))]
        let environment = None::<String>;
        let roles = self.roles.iter().filter_map(ValueEnum::to_possible_value);
        Identity {
            environment: environment.as_deref().unwrap_or("embedded").to_owned(),
            roles: roles.map(|role| role.get_name().to_owned()).collect(),
        }
    }

    fn listener(&self) -> Result<Listener> {
        // Many systems start a process with room for only 1,024 files.
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        let _ = setrlimit(Resource::Nofile, files);
        let room =
            getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).saturating_sub(FILES_RESERVED).max(64);
        let listener = Listener::bind(self.listen, room.min(self.limits.connections.into()) as usize)?
            .with_patience(self.limits.client_timeout);
        match (&self.tls_cert, &self.tls_key) {
            (None, None) => Ok(listener),
            (cert, key) => {
                let (cert, key) =
                    cert.as_ref().zip(key.as_ref()).context("--tls-cert and --tls-key go together")?;
                listener.with_tls(cert, key)
            }
        }
    }

    /// `None` unless a cluster is named.
    #[cfg(feature = "cluster")]
    async fn connect(&self, deadlines: Deadlines, instance: &str) -> Result<Option<Backends>> {
        if !self.cluster.is_given() {
            return Ok(None);
        }
        self.admin_token
            .as_ref()
            .context("a cluster needs PENSTOCK_ADMIN_TOKEN, the same for all its processes")?;
        self.cluster
            .connect(deadlines, self.roles.contains(&Role::Worker).then_some(instance))
            .await
            .map(Some)
    }

    #[cfg(not(feature = "cluster"))]
    async fn connect(&self, _: Deadlines, _: &str) -> Result<Option<Backends>> {
        // Its flags are refused as unknown. Ignoring its variables would put a cluster's events in a local folder.
        if std::env::var_os("PENSTOCK_KAFKA").is_some() {
            bail!(
                "PENSTOCK_KAFKA is set, but this build lacks the feature `cluster`; unset it, or use `make build`"
            );
        }
        Ok(None)
    }
}
