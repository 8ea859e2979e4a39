//! A deployment's name, and every name on the servers that derives from it.

use std::fmt;
use std::str::FromStr;

use penstock_backend::NamespaceId;

const KEYSPACE_PREFIX: &str = "penstock_";
const KAFKA_PREFIX: &str = "penstock.";
/// A keyspace's name has at most 48 characters.
const NAME_LENGTH_MAX: usize = 48 - KEYSPACE_PREFIX.len();
const AUTO: &str = "auto";

/// Lower-case letters, digits and inner hyphens. With no `.` or `_` in it, no two names meet on any server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Environment(String);

/// An environment's consumer groups.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    /// Its members hold the leases.
    Workers,
    /// Has no members, only offsets for lag tools.
    Checkpoints,
    /// Never joined or committed to: librdkafka only needs a name.
    Readers,
}

impl Group {
    const ALL: [Self; 3] = [Self::Workers, Self::Checkpoints, Self::Readers];

    fn name(self) -> &'static str {
        match self {
            Self::Workers => "workers",
            Self::Checkpoints => "checkpoints",
            Self::Readers => "readers",
        }
    }
}

impl Environment {
    /// `auto` gives a name of this user's own on this host.
    pub fn parse(name: &str) -> Result<Self, String> {
        if name == AUTO {
            let unknown =
                |what, error| format!("cannot find the {what} name ({error}); name the environment");
            let user = whoami::username().map_err(|error| unknown("user", error))?;
            let host = whoami::hostname().map_err(|error| unknown("host", error))?;
            return Ok(Self::derived(&user, &host));
        }
        Self::named(name).ok_or_else(|| {
            format!(
                "{name:?} cannot name an environment: use 1 to {NAME_LENGTH_MAX} lower-case letters, digits \
                 and inner hyphens, or {AUTO}"
            )
        })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn named(name: &str) -> Option<Self> {
        let valid = (1..=NAME_LENGTH_MAX).contains(&name.len())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && name.trim_matches('-') == name
            && name != AUTO;
        valid.then(|| Self(name.to_owned()))
    }

    /// The checksum keeps apart the names that read the same once they are simplified and cut.
    fn derived(user: &str, host: &str) -> Self {
        let whole = format!("{user}@{host}");
        let checksum = format!("-{:08x}", crc32fast::hash(whole.as_bytes()));
        let words = whole.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut readable = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
        readable.truncate(NAME_LENGTH_MAX - checksum.len());
        Self(format!("{}{checksum}", readable.trim_end_matches('-')).trim_start_matches('-').to_owned())
    }

    pub(crate) fn keyspace(&self) -> String {
        format!("{KEYSPACE_PREFIX}{}", self.0.replace('-', "_"))
    }

    pub(crate) fn topic(&self, namespace: NamespaceId) -> String {
        format!("{KAFKA_PREFIX}{self}.{namespace}")
    }

    pub(crate) fn group(&self, group: Group) -> String {
        format!("{KAFKA_PREFIX}{self}.{}", group.name())
    }

    /// Not the bare name, or deleting an environment could delete someone else's folder in a shared bucket.
    pub(crate) fn blob_prefix(&self) -> String {
        format!("penstock-{self}")
    }

    pub(crate) fn of_keyspace(keyspace: &str) -> Option<Self> {
        Self::named(&keyspace.strip_prefix(KEYSPACE_PREFIX)?.replace('_', "-"))
    }

    pub(crate) fn of_topic(topic: &str) -> Option<(Self, NamespaceId)> {
        let (environment, id) = Self::split_kafka_name(topic)?;
        let namespace = NamespaceId(u64::from_str_radix(id, 16).ok()?);
        (namespace.to_string() == id).then_some((environment, namespace))
    }

    pub(crate) fn of_group(group: &str) -> Option<Self> {
        let (environment, kind) = Self::split_kafka_name(group)?;
        Group::ALL.map(Group::name).contains(&kind).then_some(environment)
    }

    fn split_kafka_name(name: &str) -> Option<(Self, &str)> {
        let (environment, rest) = name.strip_prefix(KAFKA_PREFIX)?.split_once('.')?;
        Some((Self::named(environment)?, rest))
    }
}

impl FromStr for Environment {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::parse(name)
    }
}

impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_collide_or_escape_are_refused() {
        for name in ["", "Dev", "a.b", "a_b", "a/b", "-a", "a-", "é", "a'; --", &"a".repeat(40)] {
            assert!(Environment::parse(name).unwrap_err().contains("lower-case letters"), "{name}");
        }
        assert_eq!(Environment::parse(&"a".repeat(39)).unwrap().keyspace().len(), 48);
    }

    #[test]
    fn derived_names_are_valid_and_distinct() {
        let long = "h".repeat(60);
        let people = [("ada", "box"), ("Ada", "box"), ("a.da", "box"), ("a", "da.box"), ("李", "机")];
        let people = people.into_iter().chain([(&*long, "one"), (&*long, "two")]);
        let names: Vec<_> = people.map(|(user, host)| Environment::derived(user, host)).collect();
        assert!(names[0].as_str().starts_with("ada-box-"));
        for (index, name) in names.iter().enumerate() {
            assert_eq!(Environment::parse(name.as_str()).as_ref(), Ok(name));
            assert!(!names[..index].contains(name), "{name}");
        }
    }

    #[test]
    fn only_our_own_names_lead_back_to_an_environment() {
        let (dev, namespace) = (Environment::parse("dev-2").unwrap(), NamespaceId(7));
        assert_eq!(Environment::of_topic(&dev.topic(namespace)), Some((dev.clone(), namespace)));
        assert_eq!(Environment::of_group(&dev.group(Group::Workers)), Some(dev.clone()));
        assert_eq!(Environment::of_keyspace(&dev.keyspace()), Some(dev));
        for other in ["penstock.dev.7", "penstock.dev.orders", "penstock.dev", "other.dev.workers"] {
            assert_eq!((Environment::of_topic(other), Environment::of_group(other)), (None, None));
        }
    }
}
