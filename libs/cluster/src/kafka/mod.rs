//! The log and the leases on Kafka.
//!
//! Each job has a client of its own, because a broker answers a connection's requests in turn: a question about
//! offsets must not wait behind a fetch, nor a heartbeat behind an append.

mod admin;
mod client;
mod inspector;
mod leases;
mod log;
mod reader;

pub use admin::Kafka;
pub use leases::KafkaLeases;
pub use log::KafkaLog;
