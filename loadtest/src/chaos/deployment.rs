//! An environment of its own on the servers of `deploy/local-cluster.sh`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::server::{Cluster, Launch, Server};

/// Dropping it starts the servers that it left dead and deletes the environment, so drop its processes first.
#[derive(Debug)]
pub struct Deployment {
    pub cluster: Cluster,
    program: Launch,
    script: PathBuf,
    dead_servers: Mutex<Vec<&'static str>>,
}

impl Deployment {
    /// The environment comes to be when its first process starts.
    pub fn new(program: &Launch, script: &Path) -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        output_of(Command::new(script).arg("status")).context("run `make cluster-up` first")?;
        let exports = output_of(Command::new(script).arg("env"))?;
        let variable = |name: &str| {
            let value = exports.lines().find_map(|line| line.strip_prefix(&format!("export {name}=")));
            value.map(str::to_owned).with_context(|| format!("{} gives no {name}", script.display()))
        };
        let (now, number) = (jiff::Timestamp::now().as_second(), MADE.fetch_add(1, Ordering::Relaxed));
        let cluster = Cluster {
            kafka: variable("PENSTOCK_KAFKA")?,
            cassandra: variable("PENSTOCK_CASSANDRA")?,
            blobs: variable("PENSTOCK_BLOBS")?,
            s3_endpoint: variable("AWS_ENDPOINT_URL")?,
            s3_access_key_id: variable("AWS_ACCESS_KEY_ID")?,
            s3_secret_access_key: variable("AWS_SECRET_ACCESS_KEY")?,
            environment: format!("test-{now}-{}-{number}", std::process::id()),
        };
        Ok(Self { cluster, program: program.clone(), script: script.into(), dead_servers: Mutex::default() })
    }

    pub fn launch(&self, roles: &str) -> Launch {
        self.launch_through(&self.cluster, roles)
    }

    /// `route` is this cluster with some addresses changed.
    pub fn launch_through(&self, route: &Cluster, roles: &str) -> Launch {
        self.program.clone().cluster(route, roles)
    }

    pub async fn start(&self, roles: &str) -> Result<Server> {
        self.launch(roles).start().await
    }

    /// Runs `penstock environment ARGS` on these servers, and gives what it prints.
    pub fn environment_command(&self, args: &[&str]) -> Result<String> {
        output_of(self.program.command().arg("environment").args(args).args(self.cluster.server_flags()))
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.environment_command(&["list"])?.lines().any(|name| name == self.cluster.environment))
    }

    pub fn delete(&self) -> Result<()> {
        self.environment_command(&["delete", &self.cluster.environment, "--yes"]).map(drop)
    }

    pub(super) fn brokers(&self) -> Vec<&'static str> {
        ["kafka", "kafka2", "kafka3"].into_iter().take(self.cluster.kafka.split(',').count()).collect()
    }

    /// With SIGKILL. Every other environment on these servers loses it too.
    pub(super) async fn kill_server(&self, name: &'static str) -> Result<()> {
        self.dead_servers().push(name);
        self.run_script(vec!["kill", name]).await
    }

    pub(super) async fn restart_servers(&self) -> Result<()> {
        let command = [vec!["start"], self.dead_servers().clone()].concat();
        self.run_script(command).await?;
        self.dead_servers().clear();
        Ok(())
    }

    async fn run_script(&self, args: Vec<&'static str>) -> Result<()> {
        let script = self.script.clone();
        tokio::task::spawn_blocking(move || output_of(Command::new(script).args(args))).await?.map(drop)
    }

    fn dead_servers(&self) -> MutexGuard<'_, Vec<&'static str>> {
        self.dead_servers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clean_up(&self) -> Result<()> {
        let dead = self.dead_servers();
        if !dead.is_empty() {
            output_of(Command::new(&self.script).arg("start").args(&*dead))?;
        }
        self.delete().or_else(|error| if self.exists()? { Err(error) } else { Ok(()) })
    }
}

impl Drop for Deployment {
    fn drop(&mut self) {
        if let Err(error) = self.clean_up() {
            eprintln!("cannot delete the environment {}: {error:#}", self.cluster.environment);
        }
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let [printed, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{program} ended with {}: {printed}{errors}", output.status);
    Ok(printed)
}
