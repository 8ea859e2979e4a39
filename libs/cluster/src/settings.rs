//! Where the servers are, and how to sign in to them.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use penstock_backend::{Deadlines, Result};

use crate::misconfigured;

/// Enough to lose one server and still write to two.
pub(crate) const COPIES_DEFAULT: usize = 3;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub kafka: KafkaSettings,
    pub cassandra: CassandraSettings,
    /// `s3://BUCKET`, `s3://BUCKET/PREFIX` or `file:///DIR`.
    pub blobs_url: String,
    pub s3: S3Settings,
    /// Copies of each new topic and keyspace. By default 3, or as many as there are servers.
    pub replication: Option<u16>,
    pub deadlines: Deadlines,
}

#[derive(Clone, Debug, Default)]
pub struct KafkaSettings {
    /// `HOST` or `HOST:PORT`.
    pub hosts: Vec<String>,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// A cursor with this much unread is left out of fetches, so it holds at most this and 257 KB. By default 288.
    pub prefetch_kb: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct CassandraSettings {
    /// `HOST` or `HOST:PORT`.
    pub hosts: Vec<String>,
    /// The driver checks each node's certificate against its IP address, not its name.
    pub tls: Option<Tls>,
    pub login: Option<Login>,
    /// Needed if the cluster has several. A new keyspace has its copies there.
    pub datacenter: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct S3Settings {
    /// By default, Amazon's for the region.
    pub endpoint: Option<String>,
    /// By default `us-east-1`.
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    pub allow_http: bool,
    /// Without keys, use the machine's own identity: web identity, container or instance credentials.
    pub ambient_credentials: bool,
}

/// PEM files. The server's certificate is always verified.
#[derive(Clone, Debug, Default)]
pub struct Tls {
    /// By default, the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// With `key_file`, for servers that ask for a client certificate.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Tls {
    pub(crate) fn identity(&self, server: &str) -> Result<Option<(&PathBuf, &PathBuf)>> {
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => Ok(Some((cert, key))),
            (None, None) => Ok(None),
            _ => Err(misconfigured(format!(
                "a client certificate for {server} needs both its file and its key"
            ))),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

#[derive(Clone, Debug)]
pub struct Sasl {
    pub mechanism: SaslMechanism,
    pub login: Login,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl SaslMechanism {
    const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

impl FromStr for SaslMechanism {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!(
                "no SASL mechanism is named {name:?}; the names are {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

/// Text that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_shows_no_secret() {
        let login = Login { user: "ada".into(), password: "hunter2".into() };
        let mut settings = Settings::default();
        settings.kafka.sasl =
            Some(Sasl { mechanism: "scram-sha-512".parse().unwrap(), login: login.clone() });
        settings.cassandra.login = Some(login);
        settings.s3.secret_access_key = Some("hunter2".into());
        settings.s3.session_token = Some("hunter2".into());
        let shown = format!("{settings:?}");
        assert!(shown.contains("ada") && !shown.contains("hunter2"), "{shown}");
    }
}
