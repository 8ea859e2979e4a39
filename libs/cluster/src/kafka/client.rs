//! What all our librdkafka clients share: settings, logging, and a drop that never blocks.

use std::fmt::Display;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_backend::{BackendError, Result};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use crate::{KafkaSettings, misconfigured};

/// How often our threads look up from librdkafka's events, or the reverse.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// In an outage every client fails to connect several times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// librdkafka reports a failure that lasts about this often.
const FAILURE_REPEAT_INTERVAL: Duration = Duration::from_secs(35);

pub fn config(settings: &KafkaSettings, client_name: &str) -> Result<ClientConfig> {
    if settings.hosts.is_empty() {
        return Err(misconfigured("no Kafka host is given"));
    }
    let protocol = match (&settings.sasl, &settings.tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", settings.hosts.join(","))
        .set("client.id", format!("penstock-{client_name}"))
        .set("security.protocol", protocol)
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("log.connection.close", "false")
        // The defaults take up to a minute to give up on a broker, and 10 s to notice that it is back.
        .set("socket.keepalive.enable", "true")
        .set("socket.timeout.ms", "10000")
        .set("socket.connection.setup.timeout.ms", "5000")
        .set("reconnect.backoff.max.ms", "1000")
        .set("retry.backoff.ms", "25")
        .set("retry.backoff.max.ms", "500");
    if let Some(sasl) = &settings.sasl {
        config
            .set("sasl.mechanism", sasl.mechanism.name())
            .set("sasl.username", &sasl.login.user)
            .set("sasl.password", sasl.login.password.expose());
    }
    if let Some(tls) = &settings.tls {
        if let Some(ca_file) = &tls.ca_file {
            config.set("ssl.ca.location", ca_file.to_string_lossy());
        }
        if let Some((cert_file, key_file)) = tls.identity("Kafka")? {
            config.set("ssl.certificate.location", cert_file.to_string_lossy());
            config.set("ssl.key.location", key_file.to_string_lossy());
        }
    }
    Ok(config)
}

/// For a consumer that keeps no place of its own: we resume from the head's checkpoint.
pub fn consumer_config(settings: &KafkaSettings, client_name: &str, group: String) -> Result<ClientConfig> {
    let mut config = config(settings, client_name)?;
    config
        .set("group.id", group)
        .set("group.protocol", "classic")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false");
    Ok(config)
}

pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T> {
    config.create_with_context(context).map_err(|error| match error {
        // The library's own message repeats the value, which may be a password.
        KafkaError::ClientConfig(_, reason, key, _) => {
            misconfigured(format!("cannot set Kafka's {key}: {reason}"))
        }
        other => misconfigured(format!("cannot make a Kafka client: {other}")),
    })
}

/// `doing` completes "cannot ... in Kafka".
pub fn failed<E: Display>(doing: impl Display) -> impl FnOnce(E) -> BackendError {
    move |error| BackendError::unavailable(format_args!("{doing} in Kafka"), error)
}

/// Nothing joins these threads, so none can hold up an exit.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(format!("kafka-{name}")).spawn(body);
    spawned.map(drop).map_err(|error| BackendError::unavailable("start a thread", error))
}

/// Sends a client's complaints to `tracing`: one warning now and then, and the rest at debug level.
pub struct Reporter {
    client_name: &'static str,
    state: Mutex<Reported>,
}

#[derive(Default)]
struct Reported {
    warned_at: Option<Instant>,
    withheld: u64,
    last_failure: Option<(Instant, String)>,
}

impl Reporter {
    pub fn new(client_name: &'static str) -> Self {
        Self { client_name, state: Mutex::default() }
    }

    /// A call that finds no broker only times out, or calls its partition unknown. This says why.
    pub fn recent_failure(&self) -> Option<String> {
        let (at, failure) = self.state.lock().last_failure.clone()?;
        (at.elapsed() < FAILURE_REPEAT_INTERVAL).then_some(failure)
    }

    pub fn complain(&self, complaint: impl Display) {
        let mut state = self.state.lock();
        if state.warned_at.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            state.withheld += 1;
            tracing::debug!(client = self.client_name, "Kafka: {complaint}");
        } else {
            state.warned_at = Some(Instant::now());
            let withheld = std::mem::take(&mut state.withheld);
            tracing::warn!(client = self.client_name, withheld, "Kafka: {complaint}");
        }
    }
}

impl ClientContext for Reporter {
    fn log(&self, _: RDKafkaLogLevel, _facility: &str, message: &str) {
        self.complain(message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That one only follows the failures that name the cause.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.state.lock().last_failure = Some((Instant::now(), reason.to_owned()));
            self.complain(reason);
        }
    }
}

impl ConsumerContext for Reporter {}

/// A client that is made when first wanted, and again after it is discarded.
pub struct Renewable<T: Send + 'static> {
    config: ClientConfig,
    client_name: &'static str,
    current: Mutex<Option<Arc<Detached<T>>>>,
}

impl<T: FromClientConfigAndContext<Reporter> + Send + 'static> Renewable<T> {
    pub fn new(config: ClientConfig, client_name: &'static str) -> Self {
        Self { config, client_name, current: Mutex::new(None) }
    }

    pub fn get(&self) -> Result<Arc<Detached<T>>> {
        let mut current = self.current.lock();
        if let Some(client) = &*current {
            return Ok(client.clone());
        }
        let client = create(&self.config, Reporter::new(self.client_name))?;
        Ok(current.insert(Arc::new(Detached(Some(client)))).clone())
    }

    /// Calls that are still using `client` go on with it.
    pub fn discard(&self, client: &Arc<Detached<T>>) {
        self.current.lock().take_if(|current| Arc::ptr_eq(current, client));
    }
}

/// Dropped on a thread of its own, since librdkafka waits for its threads and they may be waiting for DNS.
pub struct Detached<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Deref for Detached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("taken only on drop")
    }
}

impl<T: Send + 'static> Drop for Detached<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        if let Err(error) = spawn("close", move || drop(client)) {
            tracing::warn!(%error, "closed a Kafka client in place");
        }
    }
}
