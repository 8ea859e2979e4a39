//! How a change to the catalog fails.

use penstock_backend::BackendError;

pub type Result<T, E = CatalogError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no {what} {name:?}")]
    NotFound { what: &'static str, name: String },
    #[error("there is already a {what} {name:?}")]
    Exists { what: &'static str, name: String },
    #[error(transparent)]
    Backend(#[from] BackendError),
}
