//! Rules: when one fires for a device, and the webhook that says so.
//!
//! A [`Watch`] and [`Awake`] only decide, from the events and times that they are given. [`send`] makes one try at
//! a [`Webhook`]. Reading the log, keeping state and trying again are the worker's part.

mod awake;
mod send;
mod watch;
mod webhook;

pub use awake::Awake;
pub use send::{Answer, check_url, secret_of, send};
pub use watch::{Alert, Episodes, SHARD_COUNT, State, Watch};
pub use webhook::Webhook;

fn nanos(duration: std::time::Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
