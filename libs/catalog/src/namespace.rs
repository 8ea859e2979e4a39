//! A tenant.

use std::time::Duration;

use penstock_backend::{NamespaceId, Topic};
use serde::{Deserialize, Serialize};

use crate::{CatalogError, Result, RuleId};

pub const DEFAULT_NAMESPACE: &str = "default";
pub const DEFAULT_PARTITIONS: u16 = 16;
const PARTITIONS_MAX: u16 = 1024;
const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub id: NamespaceId,
    pub name: String,
    pub partition_count: u16,
    pub created: i64,
    pub settings: NamespaceSettings,
    /// Raised when a token is revoked or changed, so that every process forgets the ones it holds.
    pub token_generation: u64,
    /// In the order of their names. `None` if it never had one, so that no worker looks for their state.
    pub rules: Option<Vec<(String, RuleId)>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceSettings {
    pub retention: Option<Duration>,
    pub max_future: Duration,
    /// Whether reads fold the events at one series and time unless told otherwise.
    pub same_time_last: bool,
    /// Events a second, at each ingest process.
    pub rate_limit: Option<u32>,
    pub storage_quota: Option<u64>,
    /// At each query process.
    pub reads_max: Option<u32>,
}

impl Default for NamespaceSettings {
    fn default() -> Self {
        Self {
            retention: None,
            max_future: Duration::from_secs(3600),
            same_time_last: false,
            rate_limit: None,
            storage_quota: None,
            reads_max: None,
        }
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Namespace {
    pub fn topic(&self) -> Topic {
        Topic { namespace: self.id, partition_count: self.partition_count }
    }

    /// Events before this are past the retention.
    pub fn oldest_kept(&self, now: i64) -> i64 {
        self.settings.retention.map_or(i64::MIN, |retention| now.saturating_sub_unsigned(nanos(retention)))
    }

    pub fn newest_accepted(&self, now: i64) -> i64 {
        now.saturating_add_unsigned(nanos(self.settings.max_future))
    }
}

/// For whatever users name and then put in a URL's path: namespaces, consumers, rules.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.len() <= NAME_BYTES_MAX && name.starts_with(char::is_alphanumeric) && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(CatalogError::Invalid(format!(
        "a {what}'s name is 1 to {NAME_BYTES_MAX} of the characters A-Z, a-z, 0-9, '-', '_' and '.', and starts \
         with a letter or a digit"
    )))
}

pub(crate) fn check_partition_count(count: u64) -> Result<u16> {
    let valid = u16::try_from(count).ok().filter(|count| count.is_power_of_two() && *count <= PARTITIONS_MAX);
    valid.ok_or_else(|| {
        CatalogError::Invalid(format!(
            "partitions is {count}; it must be a power of two from 1 to {PARTITIONS_MAX}"
        ))
    })
}
