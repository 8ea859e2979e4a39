//! The names of things in the log and in the store.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Drawn at random, so that a namespace made again under an old name starts empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NamespaceId(pub u64);

impl NamespaceId {
    /// Owns the rows that belong to no tenant. It has no topic.
    pub const CATALOG: Self = Self(0);
}

impl fmt::Display for NamespaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// A namespace's part of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic {
    pub namespace: NamespaceId,
    pub partition_count: u16,
}

impl Topic {
    pub fn partition(self, number: u16) -> PartitionId {
        PartitionId { namespace: self.namespace, number }
    }

    pub fn partitions(self) -> impl Iterator<Item = PartitionId> {
        (0..self.partition_count).map(move |number| self.partition(number))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub namespace: NamespaceId,
    pub number: u16,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.number)
    }
}

/// A record's place in its partition. Offsets count up from 0 with no gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub u64);

impl Offset {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn previous(self) -> Option<Self> {
        self.0.checked_sub(1).map(Self)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    pub namespace: NamespaceId,
    /// Made by Penstock, never by a user: 1 to 200 letters, digits and `_-.`, not starting with `.`.
    pub key: String,
}

impl RowKey {
    pub fn new(namespace: NamespaceId, key: impl Into<String>) -> Self {
        Self { namespace, key: key.into() }
    }
}

impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.key)
    }
}
