//! The ingest role: reads a request's body into a batch, and answers once the log has it durably.

mod appender;
mod blobs;
mod body;
mod influx;
mod limits;
mod metrics;
mod openapi;
mod rejects;
mod restore;
mod routes;
mod write;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use penstock_api::Node;
use penstock_backend::RECORD_BYTES_MAX;
use penstock_flow::RateLimiter;

use crate::appender::Appender;
use crate::limits::Limits;
pub use crate::openapi::described_routes;

#[derive(Clone, Debug)]
pub struct Settings {
    /// After inflating.
    pub body_bytes_max: usize,
    pub blob_bytes_max: u64,
    /// The events that go into one log record, by their size in memory.
    pub batch_bytes: usize,
    /// The longest that a body may pause.
    pub stall_max: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        // Telemetry encodes to under half its size in memory, so few batches have to be halved to fit a record.
        Self {
            body_bytes_max: 32 << 20,
            blob_bytes_max: 1 << 30,
            batch_bytes: 2 * RECORD_BYTES_MAX,
            stall_max: Duration::from_secs(30),
        }
    }
}

struct Ingest {
    node: Arc<Node>,
    settings: Settings,
    appender: Arc<Appender>,
    limits: Limits,
    refusals: RateLimiter<rejects::Refused>,
}

pub fn router(node: Arc<Node>, settings: Settings) -> Router {
    LazyLock::force(&metrics::METRICS);
    let appender = Appender::new(node.clone(), settings.batch_bytes);
    let ingest = Arc::new(Ingest {
        node,
        settings,
        appender,
        limits: Limits::default(),
        refusals: RateLimiter::default(),
    });
    routes::routes()
        .merge(influx::routes())
        .merge(blobs::routes())
        .merge(restore::routes())
        .with_state(ingest)
}
