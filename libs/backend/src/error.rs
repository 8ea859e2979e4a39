//! How a backend call fails.

use std::time::Duration;

use crate::Call;

pub type Result<T, E = BackendError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum BackendError {
    /// Back off and try again; a write may already have happened.
    #[error("{0}")]
    Unavailable(String),
    /// As for `Unavailable`.
    #[error("{call} took longer than its deadline of {deadline:?}")]
    TimedOut { call: Call, deadline: Duration },
    /// Trying again gives the same result: stored bytes are damaged, or are of a newer version.
    #[error("{0}")]
    Unreadable(String),
}

impl BackendError {
    /// `doing` completes "cannot ...".
    pub fn unavailable(doing: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::Unavailable(format!("cannot {doing}: {cause}"))
    }
}
