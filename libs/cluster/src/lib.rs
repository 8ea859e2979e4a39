//! The log and leases on Kafka, the store on Cassandra or ScyllaDB, and blobs on S3.
//!
//! Everything is made and named within an [`Environment`], so that deployments can share servers.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use penstock_cluster::{Cluster, Environment, Settings};
//!
//! let mut settings = Settings::default();
//! settings.kafka.hosts = vec!["127.0.0.1:9092".into()];
//! settings.cassandra.hosts = vec!["127.0.0.1:9042".into()];
//! settings.blobs_url = "file:///mnt/blobs".into();
//! let cluster = Cluster::connect(&settings, &Environment::parse("auto")?).await?;
//! let leases = cluster.leases("worker-1")?;
//! # Ok(()) }
//! ```

mod blobs;
mod cassandra;
mod environment;
mod kafka;
mod settings;

use std::collections::BTreeSet;
use std::sync::Arc;

use penstock_backend::{BackendError, Blobs, Call, Leases, Log, Result, Store};

pub use crate::blobs::open as open_blobs;
use crate::cassandra::{Cassandra, CassandraStore};
pub use crate::environment::Environment;
use crate::kafka::{Kafka, KafkaLeases, KafkaLog};
pub use crate::settings::{
    CassandraSettings, KafkaSettings, Login, S3Settings, Sasl, SaslMechanism, Secret, Settings, Tls,
};

/// A directive for the log filter. In an outage the Cassandra driver logs ten lines a second there, and the
/// errors of our own calls say the same.
pub const LOG_FILTER: &str = "scylla::cluster::metadata::cc_establisher=off";

/// One environment's backends. Wrap the log, the store and the leases in [`penstock_backend::Timed`]: without it
/// their calls can wait for ever.
pub struct Cluster {
    pub log: Arc<dyn Log>,
    pub store: Arc<dyn Store>,
    pub blobs: Blobs,
    settings: Settings,
    environment: Environment,
}

impl Cluster {
    /// Makes the environment if it is new. Any number of processes may do so at once.
    pub async fn connect(settings: &Settings, environment: &Environment) -> Result<Self> {
        let (kafka, cassandra, blobs) = reach_servers(settings, environment).await?;
        let (log, store) = tokio::try_join!(
            KafkaLog::open(kafka, environment),
            settings.deadlines.once(Call::Schema, CassandraStore::open(cassandra, environment)),
        )?;
        Ok(Self {
            log: Arc::new(log),
            store: Arc::new(store),
            blobs,
            settings: settings.clone(),
            environment: environment.clone(),
        })
    }

    /// A new member of the environment's workers. `instance` names it in Kafka's tools and need not be unique.
    pub fn leases(&self, instance: &str) -> Result<Arc<dyn Leases>> {
        Ok(Arc::new(KafkaLeases::start(&self.settings.kafka, &self.environment, instance)?))
    }
}

/// Every environment that has a keyspace, a topic or a consumer group, in order of name.
pub async fn list_environments(settings: &Settings) -> Result<Vec<Environment>> {
    let (kafka, cassandra) = tokio::try_join!(Kafka::connect(settings), Cassandra::connect(settings, None))?;
    let list = || async { tokio::try_join!(kafka.environments(), cassandra.environments()) };
    let (in_kafka, in_cassandra) = settings.deadlines.retrying(Call::Schema, list).await?;
    Ok(in_kafka.into_iter().chain(in_cassandra).collect::<BTreeSet<_>>().into_iter().collect())
}

/// Deletes nothing while the environment has a live worker. After any other error, calling it again finishes the job.
pub async fn delete_environment(settings: &Settings, environment: &Environment) -> Result<()> {
    let (kafka, cassandra, blobs) = reach_servers(settings, environment).await?;
    settings.deadlines.once(Call::Schema, kafka.dissolve_workers(environment)).await?;
    settings.deadlines.retrying(Call::Schema, || kafka.delete_environment(environment)).await?;
    blobs.delete_all().await?;
    // Last, so that a deletion that was cut short is still listed.
    settings.deadlines.retrying(Call::Schema, || cassandra.delete_environment(environment)).await
}

/// Names every server that cannot be reached, and not just the first.
async fn reach_servers(settings: &Settings, environment: &Environment) -> Result<(Kafka, Cassandra, Blobs)> {
    if settings.replication == Some(0) {
        return Err(misconfigured("replication must be at least 1"));
    }
    let blobs = blobs::open(settings)?.within(&environment.blob_prefix());
    let (kafka, cassandra, checked) = tokio::join!(
        Kafka::connect(settings),
        Cassandra::connect(settings, Some(environment)),
        blobs::check(&blobs, settings),
    );
    match (kafka, cassandra, checked) {
        (Ok(kafka), Ok(cassandra), Ok(())) => Ok((kafka, cassandra, blobs)),
        (kafka, cassandra, checked) => {
            let errors = [kafka.err(), cassandra.err(), checked.err()].into_iter().flatten();
            Err(BackendError::Unavailable(
                errors.map(|error| error.to_string()).collect::<Vec<_>>().join("\n"),
            ))
        }
    }
}

/// An error that no retry will cure.
fn misconfigured(message: impl Into<String>) -> BackendError {
    BackendError::Unreadable(message.into())
}
