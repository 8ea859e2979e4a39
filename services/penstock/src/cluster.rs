//! The flags that name a cluster, and `penstock environment`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use penstock_backend::{Deadlines, SystemClock, SystemRandom};
use penstock_cluster::{
    CassandraSettings, Cluster, Environment, KafkaSettings, Login, S3Settings, Sasl, SaslMechanism, Secret,
    Settings, Tls,
};

use crate::Backends;
use crate::confirm::Confirmation;
use crate::serve::DeadlineFlags;

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// Keeps this deployment apart from others on the same servers; `auto` is made from the user and host names
    #[arg(long, value_name = "NAME")]
    environment: Option<Environment>,
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    kafka: Vec<String>,
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    cassandra: Vec<String>,
    /// `s3://BUCKET[/PREFIX]` or `file:///DIR`
    #[arg(long, value_name = "URL")]
    blobs: Option<String>,
    /// Copies of each new topic and keyspace [default: 3, or as many as there are servers]
    #[arg(long, value_name = "N")]
    replication: Option<u16>,

    /// Use TLS; implied by the next three
    #[arg(long, help_heading = "Kafka")]
    kafka_tls: bool,
    /// PEM authorities [default: the system's]
    #[arg(long, help_heading = "Kafka", value_name = "FILE")]
    kafka_ca: Option<PathBuf>,
    /// A PEM client certificate
    #[arg(long, help_heading = "Kafka", value_name = "FILE")]
    kafka_cert: Option<PathBuf>,
    #[arg(long, help_heading = "Kafka", value_name = "FILE")]
    kafka_key: Option<PathBuf>,
    #[arg(long, help_heading = "Kafka", value_name = "NAME")]
    kafka_user: Option<String>,
    #[arg(long, help_heading = "Kafka", value_name = "TEXT")]
    kafka_password: Option<Secret>,
    /// PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
    #[arg(long, help_heading = "Kafka", value_name = "MECHANISM", default_value = "SCRAM-SHA-512")]
    kafka_sasl: SaslMechanism,
    /// Fetched ahead for each partition that is behind [default: 288]
    #[arg(long, help_heading = "Kafka", value_name = "KB")]
    kafka_prefetch_kb: Option<u32>,

    /// Use TLS; implied by the next three
    #[arg(long, help_heading = "Cassandra")]
    cassandra_tls: bool,
    /// PEM authorities [default: the system's]
    #[arg(long, help_heading = "Cassandra", value_name = "FILE")]
    cassandra_ca: Option<PathBuf>,
    /// A PEM client certificate
    #[arg(long, help_heading = "Cassandra", value_name = "FILE")]
    cassandra_cert: Option<PathBuf>,
    #[arg(long, help_heading = "Cassandra", value_name = "FILE")]
    cassandra_key: Option<PathBuf>,
    #[arg(long, help_heading = "Cassandra", value_name = "NAME")]
    cassandra_user: Option<String>,
    #[arg(long, help_heading = "Cassandra", value_name = "TEXT")]
    cassandra_password: Option<Secret>,
    /// Needed if there are several
    #[arg(long, help_heading = "Cassandra", value_name = "NAME")]
    cassandra_datacenter: Option<String>,

    #[command(flatten)]
    s3: S3Flags,
}

/// Each falls back on the variable that other S3 tools read.
#[derive(Args)]
#[command(next_help_heading = "S3")]
pub(crate) struct S3Flags {
    /// [default: AWS_ENDPOINT_URL_S3, else AWS_ENDPOINT_URL, else Amazon's]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,
    /// [default: AWS_REGION, else us-east-1]
    #[arg(long, value_name = "NAME")]
    s3_region: Option<String>,
    /// [default: AWS_ACCESS_KEY_ID]
    #[arg(long, value_name = "ID")]
    s3_access_key_id: Option<String>,
    /// [default: AWS_SECRET_ACCESS_KEY]
    #[arg(long, value_name = "TEXT")]
    s3_secret_access_key: Option<Secret>,
    /// Allow an endpoint without TLS [default: AWS_ALLOW_HTTP]
    #[arg(long)]
    s3_allow_http: bool,
    /// Without keys, use the machine's own identity: web identity, container or instance credentials
    #[arg(long)]
    s3_ambient_credentials: bool,
}

impl S3Flags {
    pub fn settings(&self) -> S3Settings {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        S3Settings {
            endpoint: self
                .s3_endpoint
                .clone()
                .or(variable("AWS_ENDPOINT_URL_S3"))
                .or(variable("AWS_ENDPOINT_URL")),
            region: self.s3_region.clone().or(variable("AWS_REGION")),
            access_key_id: self.s3_access_key_id.clone().or(variable("AWS_ACCESS_KEY_ID")),
            secret_access_key: self
                .s3_secret_access_key
                .clone()
                .or(variable("AWS_SECRET_ACCESS_KEY").map(Secret::from)),
            session_token: variable("AWS_SESSION_TOKEN")
                .filter(|_| self.s3_access_key_id.is_none())
                .map(Secret::from),
            allow_http: self.s3_allow_http || variable("AWS_ALLOW_HTTP").is_some_and(|value| value == "true"),
            ambient_credentials: self.s3_ambient_credentials,
        }
    }
}

fn tls(is_asked: bool, files: [&Option<PathBuf>; 3]) -> Option<Tls> {
    let is_implied = files.iter().any(|file| file.is_some());
    let [ca_file, cert_file, key_file] = files.map(Option::clone);
    (is_asked || is_implied).then_some(Tls { ca_file, cert_file, key_file })
}

fn login(server: &str, user: &Option<String>, password: &Option<Secret>) -> Result<Option<Login>> {
    match (user.clone(), password.clone()) {
        (Some(user), Some(password)) => Ok(Some(Login { user, password })),
        (None, None) => Ok(None),
        _ => bail!("--{server}-user and --{server}-password go together"),
    }
}

impl ClusterFlags {
    pub fn is_given(&self) -> bool {
        self.environment.is_some()
            || !self.kafka.is_empty()
            || !self.cassandra.is_empty()
            || self.blobs.is_some()
    }

    pub fn environment(&self) -> Option<&Environment> {
        self.environment.as_ref()
    }

    fn settings(&self, deadlines: Deadlines) -> Result<Settings> {
        let (Some(blobs_url), false, false) =
            (self.blobs.clone(), self.kafka.is_empty(), self.cassandra.is_empty())
        else {
            bail!("a cluster needs all of --kafka, --cassandra and --blobs");
        };
        let kafka = KafkaSettings {
            hosts: self.kafka.clone(),
            tls: tls(self.kafka_tls, [&self.kafka_ca, &self.kafka_cert, &self.kafka_key]),
            sasl: login("kafka", &self.kafka_user, &self.kafka_password)?
                .map(|login| Sasl { mechanism: self.kafka_sasl, login }),
            prefetch_kb: self.kafka_prefetch_kb,
        };
        let cassandra = CassandraSettings {
            hosts: self.cassandra.clone(),
            tls: tls(self.cassandra_tls, [&self.cassandra_ca, &self.cassandra_cert, &self.cassandra_key]),
            login: login("cassandra", &self.cassandra_user, &self.cassandra_password)?,
            datacenter: self.cassandra_datacenter.clone(),
        };
        Ok(Settings {
            kafka,
            cassandra,
            blobs_url,
            s3: self.s3.settings(),
            replication: self.replication,
            deadlines,
        })
    }

    /// `worker` is the process's name, if it is to compete for leases.
    pub async fn connect(&self, deadlines: Deadlines, worker: Option<&str>) -> Result<Backends> {
        let environment = self.environment.as_ref();
        let environment = environment
            .context("a cluster needs --environment NAME, or --environment auto for one of your own")?;
        let cluster = Cluster::connect(&self.settings(deadlines)?, environment).await?;
        tracing::info!(%environment, "reached the cluster");
        let leases = worker.map(|instance| cluster.leases(instance)).transpose()?;
        let Cluster { log, store, blobs, .. } = cluster;
        let (clock, random) = (Arc::new(SystemClock), Arc::new(SystemRandom));
        Ok(Backends { log, leases, store, blobs, clock, random, are_shared: true })
    }
}

#[derive(Args)]
pub(crate) struct Servers {
    /// The TOML file that `serve` takes
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    deadlines: DeadlineFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Servers {
    fn settings(&self) -> Result<Settings> {
        self.cluster.settings(self.deadlines.deadlines()?)
    }
}

/// List or delete the deployments that share a cluster's servers
#[derive(Subcommand)]
pub(crate) enum EnvironmentCommand {
    /// Print the name of each
    List(Servers),
    /// Delete one's topics, keyspace and blobs. Stop its processes first
    Delete {
        name: Environment,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        servers: Servers,
    },
}

impl EnvironmentCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::List(servers) => {
                for environment in penstock_cluster::list_environments(&servers.settings()?).await? {
                    println!("{environment}");
                }
            }
            Self::Delete { name, confirmation, servers } => {
                let settings = servers.settings()?;
                if !penstock_cluster::list_environments(&settings).await?.contains(&name) {
                    bail!("there is no environment {name}; `penstock environment list` shows them");
                }
                confirmation
                    .ask(&format!("delete the environment {name}, with all its events, tokens and blobs"))?;
                penstock_cluster::delete_environment(&settings, &name).await?;
                println!("Deleted the environment {name}.");
            }
        }
        Ok(())
    }
}
