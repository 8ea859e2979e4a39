//! Keeps a process inside its means: overload slows the heaviest senders, then refuses them.

mod admission;
mod budget;
mod compute;
mod exchange;
mod pressure;
mod rate;
mod senders;
mod tenants;

pub use admission::Admission;
pub use budget::{Budget, Charge};
pub use compute::{compute, compute_for, cores, joined};
pub use pressure::{Flow, Measure, Reading};
pub use rate::{RateLimiter, WAIT_MAX};
pub use senders::Sender;
