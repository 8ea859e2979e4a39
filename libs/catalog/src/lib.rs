//! Namespaces, tokens and readers' positions: kept in the store, checked from memory.
//!
//! Every process holds a [`Snapshot`] and asks the store once a second whether it is still current. If the store
//! is unreachable, the last snapshot stands, so known tokens keep working.

mod directory;
mod error;
mod intake;
mod namespace;
mod positions;
mod restore;
mod rules;
mod token;
mod tokens;

pub use directory::{Catalog, DeletedNamespace, Snapshot};
pub use error::{CatalogError, Result};
pub use namespace::{DEFAULT_NAMESPACE, DEFAULT_PARTITIONS, Namespace, NamespaceSettings, check_name};
pub use positions::{Bookmark, LogReader};
pub use restore::{BackupId, Restore, SavedNamespace};
pub use rules::{Rule, RuleId, Trigger};
pub use token::{Grant, Scope, Token, TokenId};
