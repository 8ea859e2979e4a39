//! A partition's stored events.
//!
//! The [`Head`] is a partition's one mutable cell; every [`Run`] that it names is immutable. The [`Owner`] flushes
//! a [`Tail`] into runs and merges them. Readers take a [`View`], and read it in series order with a [`Sweep`] or in
//! time order with a [`Pager`]. Both give each event once, however many runs hold it.

mod allowance;
mod digest;
mod error;
mod garbage;
mod handover;
mod head;
mod merge;
mod notes;
mod owner;
mod pager;
mod plan;
mod run;
mod run_store;
mod source;
mod sweep;
mod tail;
mod view;
mod windows;
mod writer;

pub use digest::REJECTS_AGE_MAX;
pub use error::{Result, RunError};
pub use handover::Handover;
pub use head::{Checkpoint, Delete, Epoch, Head, Shelf};
pub use merge::{Merge, Merged};
pub use owner::Owner;
pub use pager::{Order, Pager, Position};
pub use plan::{Conditions, Urgency};
pub use run::Run;
pub use run_store::RunStore;
pub use source::Source;
pub use sweep::{Piece, Step, Sweep};
pub use tail::{LiveTail, LiveTails, Tail};
pub use view::View;
