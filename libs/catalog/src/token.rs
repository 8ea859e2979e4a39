//! A token: what it allows, and the secret that stands for it.

use std::fmt;
use std::str::FromStr;

use penstock_backend::{NamespaceId, Random};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const SECRET_PREFIX: &str = "pst_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Read,
    Write,
    /// Deletes, flushes, and the namespace's tokens.
    Manage,
    /// The whole server's metrics.
    Metrics,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TokenId(pub u64);

impl fmt::Display for TokenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TokenId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// What a token's maker chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub name: Option<String>,
    pub scopes: Vec<Scope>,
    pub device: Option<String>,
    /// Write parameters, for senders that cannot add any.
    pub defaults: Vec<(String, String)>,
    /// Events a second, at each ingest process.
    pub rate_limit: Option<u32>,
    pub expires: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub grant: Grant,
    pub created: i64,
    /// A fast hash is enough, since the secret is 128 random bits.
    hash: [u8; 32],
}

impl Token {
    /// The secret begins with the namespace and the id, so that checking it is one lookup.
    pub(crate) fn issue(
        namespace: NamespaceId,
        grant: Grant,
        now: i64,
        random: &dyn Random,
    ) -> (Self, String) {
        let id = TokenId(random.next_u64());
        let secret =
            format!("{SECRET_PREFIX}{namespace}{id}{:016x}{:016x}", random.next_u64(), random.next_u64());
        (Self { id, grant, created: now, hash: Sha256::digest(&secret).into() }, secret)
    }

    pub(crate) fn address(secret: &str) -> Option<(NamespaceId, TokenId)> {
        let digits = secret.strip_prefix(SECRET_PREFIX).filter(|digits| digits.len() == 64)?;
        let number = |range| u64::from_str_radix(digits.get(range)?, 16).ok();
        Some((NamespaceId(number(0..16)?), TokenId(number(16..32)?)))
    }

    pub(crate) fn opens_with(&self, secret: &str) -> bool {
        Sha256::digest(secret) == self.hash
    }
}
