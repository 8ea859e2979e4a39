//! One process's backends and shared state.

use std::sync::Arc;
use std::time::Duration;

use penstock_backend::{Blobs, Call, Clock, Deadlines, Log, Random, Store};
use penstock_catalog::Catalog;
use penstock_flow::{Budget, Flow};
use penstock_runs::{LiveTails, RunStore};
use tokio_util::sync::CancellationToken;

use crate::Survey;

pub struct Node {
    /// Names this process in heads, status and logs.
    pub instance: String,
    /// The SHA-256 of the admin token.
    pub admin_hash: [u8; 32],
    pub log: Arc<dyn Log>,
    pub store: Arc<dyn Store>,
    pub blobs: Blobs,
    pub deadlines: Deadlines,
    pub catalog: Arc<Catalog>,
    pub runs: Arc<RunStore>,
    pub live_tails: LiveTails,
    pub budget: Arc<Budget>,
    pub flow: Arc<Flow>,
    /// In a process whose metrics describe the partitions.
    pub survey: Option<Survey>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    /// Whether it is unready without the store. One that ingests is not: the log absorbs writes meanwhile.
    pub needs_store: bool,
    /// Cancelled when the process stops taking new requests.
    pub draining: CancellationToken,
}

impl Node {
    /// The longest that a write waits for the log: the append's deadline, and a little for the append before it.
    pub fn append_wait(&self) -> Duration {
        self.deadlines.of(Call::LogAppend) * 4 / 3
    }
}
