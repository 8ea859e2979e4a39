//! A session that comes back quickly after an outage.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use penstock_backend::{BackendError, Call, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::policies::timestamp_generator::MonotonicTimestampGenerator;
use scylla::statement::{Consistency, SerialConsistency};
use tokio::time::{Instant, timeout};

use crate::{Environment, Settings, Tls, misconfigured};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Covers a node that accepts connections and then says nothing.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// A node that vanishes is given up within twice this; the driver's own take a minute.
const KEEPALIVE: Duration = Duration::from_secs(5);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(500);

pub struct Cassandra {
    builder: SessionBuilder,
    session: RwLock<Arc<Session>>,
    reconnect_due: tokio::sync::Mutex<Instant>,
    pub(super) settings: Settings,
}

impl Cassandra {
    pub async fn connect(settings: &Settings, environment: Option<&Environment>) -> Result<Self> {
        let builder = session_builder(settings, environment)?;
        let doing = format!("reach Cassandra at {}", settings.cassandra.hosts.join(","));
        let session = timeout(SESSION_TIMEOUT, builder.build())
            .await
            .map_err(|_| BackendError::unavailable(&doing, format!("no answer in {SESSION_TIMEOUT:?}")))?
            .map_err(|error| BackendError::unavailable(&doing, error))?;
        let cassandra = Self {
            builder,
            session: RwLock::new(Arc::new(session)),
            reconnect_due: Instant::now().into(),
            settings: settings.clone(),
        };
        // The driver takes any name, or none. Swaps that go to two datacenters would not exclude each other.
        cassandra.local_datacenter().await?;
        Ok(cassandra)
    }

    /// The driver (1.9) backs off for up to 10 s between tries at a node, with no stable setting for it. So
    /// while no node is connected, one caller at a time tries a new session.
    pub(super) async fn session(&self) -> Arc<Session> {
        let session = self.session.read().clone();
        if !is_connected(&session)
            && let Ok(mut due) = self.reconnect_due.try_lock()
            && Instant::now() >= *due
        {
            *due = Instant::now() + RECONNECT_INTERVAL;
            if let Ok(fresh) = Box::pin(self.builder.build()).await
                && is_connected(&fresh)
            {
                tracing::info!("reconnected to Cassandra");
                *self.session.write() = Arc::new(fresh);
            }
            return self.session.read().clone();
        }
        session
    }
}

/// `doing` completes "cannot ... in Cassandra".
pub(super) fn failed<E: Display>(doing: impl Display) -> impl FnOnce(E) -> BackendError {
    move |error| BackendError::unavailable(format_args!("{doing} in Cassandra"), error)
}

fn is_connected(session: &Session) -> bool {
    session.get_cluster_state().get_nodes_info().iter().any(|node| node.is_connected())
}

fn session_builder(settings: &Settings, environment: Option<&Environment>) -> Result<SessionBuilder> {
    let cassandra = &settings.cassandra;
    if cassandra.hosts.is_empty() {
        return Err(misconfigured("no Cassandra host is given"));
    }
    let profile = ExecutionProfile::builder()
        .consistency(Consistency::LocalQuorum)
        .serial_consistency(Some(SerialConsistency::LocalSerial))
        // Every call has a named deadline around it.
        .request_timeout(None)
        .build();
    let mut builder = SessionBuilder::new()
        .known_nodes(&cassandra.hosts)
        .default_execution_profile_handle(profile.into_handle())
        .connection_timeout(CONNECT_TIMEOUT)
        .keepalive_interval(KEEPALIVE)
        .keepalive_timeout(KEEPALIVE)
        .schema_agreement_timeout(settings.deadlines.of(Call::Schema))
        // A write is stamped when it is sent, so one that arrives late cannot undo a later one.
        .timestamp_generator(Arc::new(MonotonicTimestampGenerator::new()))
        .keyspaces_to_fetch(environment.map(Environment::keyspace))
        .fetch_schema_metadata(environment.is_some())
        .fetch_full_schema_metadata(false);
    if let Some(login) = &cassandra.login {
        builder = builder.user(&login.user, login.password.expose());
    }
    if let Some(datacenter) = &cassandra.datacenter {
        builder = builder.prefer_datacenter(datacenter.clone());
    }
    if let Some(tls) = &cassandra.tls {
        builder = builder.tls_context(Some(Arc::new(tls_config(tls)?)));
    }
    Ok(builder)
}

fn tls_config(tls: &Tls) -> Result<rustls::ClientConfig> {
    let authorities = match &tls.ca_file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    let builder =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(failed("use TLS"))?
            .with_root_certificates(roots);
    let Some((cert_file, key_file)) = tls.identity("Cassandra")? else {
        return Ok(builder.with_no_client_auth());
    };
    let key = PrivateKeyDer::from_pem_file(key_file).map_err(|error| unusable(key_file, error))?;
    builder.with_client_auth_cert(certificates(cert_file)?, key).map_err(|error| unusable(key_file, error))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(unusable(file, "it holds no PEM certificate")),
        outcome => outcome.map_err(|error| unusable(file, error)),
    }
}

fn unusable(file: &Path, cause: impl Display) -> BackendError {
    misconfigured(format!("cannot use {} for TLS to Cassandra: {cause}", file.display()))
}
