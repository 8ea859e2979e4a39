//! How work on runs fails.

use penstock_backend::{BackendError, PartitionId, RowKey};

pub type Result<T, E = RunError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// Take a new view and resume; a merge may have replaced the row.
    #[error("row {0} is missing from the store")]
    Missing(RowKey),
    /// Acquire the head again, if the lease is still held.
    #[error("another worker has taken partition {0}")]
    Fenced(PartitionId),
    #[error(transparent)]
    Backend(#[from] BackendError),
}
