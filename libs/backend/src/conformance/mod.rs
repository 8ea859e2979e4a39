//! The suites that every backend passes. Each panics at the first broken promise.
//!
//! Cases use random namespace ids, so they can share servers with other tests, and wait for conditions and not
//! for fixed times, so they suit a cluster too.

#![expect(clippy::unwrap_used, reason = "these are tests")]

/// Runs cases one after another, each under its name and within [`PATIENCE`].
macro_rules! run_cases {
    ($backend:expr, [$($case:ident),+ $(,)?]) => {
        $(super::case(stringify!($case), Box::pin($case($backend))).await;)+
    };
}

mod leases;
mod log;
mod store;

use std::time::Duration;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

pub use self::leases::leases;
pub use self::log::log;
pub use self::store::store;
use crate::{NamespaceId, Topic};

/// Longer than a consumer group takes to rebalance several times on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

async fn case(name: &str, body: impl Future<Output = ()>) {
    println!("case {name}");
    let outcome = tokio::time::timeout(PATIENCE, body).await;
    assert!(outcome.is_ok(), "{name} was still waiting after {PATIENCE:?}");
}

fn new_namespace() -> NamespaceId {
    NamespaceId(rand::random_range(1..=u64::MAX))
}

async fn new_topic(log: &dyn crate::Log, partition_count: u16) -> Topic {
    let topic = Topic { namespace: new_namespace(), partition_count };
    log.create_topic(topic).await.expect("create_topic");
    topic
}

/// Bytes that no compression shrinks, so that size limits are met in full.
fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    StdRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes.into()
}

fn text(value: impl ToString) -> Bytes {
    value.to_string().into()
}
