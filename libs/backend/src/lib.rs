//! What Penstock asks of a log, of leases and of a wide-column store.
//!
//! The traits promise only what Kafka and Cassandra do well, so that everything above them is the same code on
//! one machine and on many. [`Timed`] puts a deadline, a retry policy and metrics around every call.

mod blobs;
#[cfg(feature = "testing")]
pub mod conformance;
mod deadlines;
mod error;
#[cfg(feature = "testing")]
pub mod faults;
pub mod folders;
mod ids;
mod leases;
mod log;
pub mod metrics;
mod store;
mod timed;
mod world;

pub use blobs::{Blobs, Upload};
pub use deadlines::{Call, Deadlines};
pub use error::{BackendError, Result};
pub use ids::{NamespaceId, Offset, PartitionId, RowKey, Topic};
pub use leases::Leases;
pub use log::{Cursor, Edge, LazyReader, Log, LogRecord, RECORD_BYTES_MAX, Reader};
pub use store::{CELL_BYTES_MAX, Guarded, Store, Swap, Version};
pub use timed::Timed;
pub use world::{Clock, Random, SystemClock, SystemRandom};
