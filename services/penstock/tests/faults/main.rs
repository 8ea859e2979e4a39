//! Whole processes, in this one, on embedded backends that fail by a seed.
//!
//! Time is tokio's paused clock, so an hour of waiting costs only the work done in it. Requests go straight to a
//! process's routes.
#![allow(clippy::unwrap_used)]

mod damage;
mod erasure;
mod hazards;
mod link;
mod load;
mod model;
mod process;
mod world;
