//! A namespace's way into a backup, and back.
//!
//! A restored namespace gets a new id, since a worker may still be erasing the rows of the old one. Its tokens go on
//! beginning with the first id that it had.

use penstock_backend::{Edge, NamespaceId, Offset};
use serde::{Deserialize, Serialize};

use crate::directory::{name_taken, no_namespace};
use crate::namespace::check_partition_count;
use crate::{
    Catalog, CatalogError, DEFAULT_NAMESPACE, Namespace, NamespaceSettings, Result, Rule, Snapshot, tokens,
};

/// Drawn at random for each backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupId(pub u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub token_prefix: NamespaceId,
    backup: BackupId,
    is_finished: bool,
}

/// All of a namespace but its tokens and its data.
#[derive(Serialize, Deserialize)]
pub struct SavedNamespace {
    pub name: String,
    token_prefix: NamespaceId,
    pub partition_count: u16,
    created: i64,
    settings: NamespaceSettings,
    pub rules: Vec<Rule>,
}

pub struct Restore {
    pub namespace: Namespace,
    /// An earlier run has done it all.
    pub is_finished: bool,
}

impl Snapshot {
    pub fn is_being_restored(&self, id: NamespaceId) -> bool {
        self.origins.get(&id).is_some_and(|origin| !origin.is_finished)
    }

    pub(crate) fn token_prefix(&self, id: NamespaceId) -> NamespaceId {
        self.origins.get(&id).map_or(id, |origin| origin.token_prefix)
    }
}

impl Catalog {
    pub async fn save_namespace(&self, namespace: &Namespace) -> Result<SavedNamespace> {
        let (snapshot, name) = (self.snapshot(), namespace.name.clone());
        if snapshot.is_being_restored(namespace.id) {
            let message =
                format!("the restore of the namespace {name:?} is unfinished; finish it, or delete it");
            return Err(CatalogError::Invalid(message));
        }
        Ok(SavedNamespace {
            name,
            token_prefix: snapshot.token_prefix(namespace.id),
            partition_count: namespace.partition_count,
            created: namespace.created,
            settings: namespace.settings.clone(),
            rules: self.rules(namespace.id).await?,
        })
    }

    /// Makes the namespace, with its tokens shut out, or finds the one that an earlier run made from this backup.
    /// Any other of that name is an error, but for a `default` that was never used, which is deleted.
    pub async fn begin_restore(
        &self,
        saved: &SavedNamespace,
        backup: BackupId,
        partitions_min: u64,
        is_dry_run: bool,
    ) -> Result<Restore> {
        let partitions = check_partition_count(partitions_min)?.max(saved.partition_count);
        let new = self.new_namespace(&saved.name, partitions.into(), saved.settings.clone())?;
        let namespace = Namespace { created: saved.created, ..new };
        self.refresh().await?;
        let snapshot = self.snapshot();
        let existing = snapshot.namespaces().find(|other| other.name == saved.name).cloned();
        if let Some(existing) = &existing {
            match snapshot.origins.get(&existing.id) {
                Some(origin) if origin.backup == backup && existing.partition_count == partitions => {
                    return Ok(Restore { namespace: (**existing).clone(), is_finished: origin.is_finished });
                }
                Some(origin) if origin.backup == backup => {
                    return Err(CatalogError::Invalid(format!(
                        "an earlier restore made the namespace {:?} with {} partitions; ask for that many, or delete it",
                        existing.name, existing.partition_count
                    )));
                }
                None if self.is_unused_default(existing).await? => {}
                _ => return Err(name_taken(&saved.name)),
            }
        }
        if !is_dry_run {
            let origin = Origin { token_prefix: saved.token_prefix, backup, is_finished: false };
            let added = self.add_namespace(&namespace, |directory| {
                let is_unused = |other: &Namespace| Some(other) == existing.as_deref();
                if let Some(place) = directory.namespaces.iter().position(is_unused) {
                    directory.delete(place, self.clock.now());
                }
                directory.origins.insert(namespace.id, origin);
                Ok(())
            });
            added.await?;
        }
        Ok(Restore { namespace, is_finished: false })
    }

    async fn is_unused_default(&self, namespace: &Namespace) -> Result<bool> {
        let partitions: Vec<_> = namespace.topic().partitions().collect();
        Ok(namespace.name == DEFAULT_NAMESPACE
            && namespace.settings == NamespaceSettings::default()
            && namespace.rules.as_ref().is_none_or(Vec::is_empty)
            && self.page_tokens(namespace.id, None, 1).await?.is_empty()
            && self.positions(namespace.id).await?.is_empty()
            && self.log.offsets(Edge::End, &partitions).await?.iter().all(|&end| end == Offset(0)))
    }

    /// Starts the rules past the restored events, so that none of those fires one, and lets the tokens in. Safe to
    /// repeat.
    pub async fn finish_restore(&self, namespace: &Namespace, rules: Vec<Rule>) -> Result<()> {
        let partitions: Vec<_> = namespace.topic().partitions().collect();
        let starts = self.log.offsets(Edge::End, &partitions).await?;
        let made = self.rules(namespace.id).await?;
        for rule in rules {
            if made.iter().all(|other| other.id != rule.id) {
                self.create_rule(namespace, &Rule { starts: starts.clone(), ..rule }).await?;
            }
        }
        // A second run stores again the tokens that were revoked since the first.
        for (cell, _) in self.store.all_cells(&tokens::revoked_row(namespace.id)).await? {
            self.store.delete_cell(&tokens::row(namespace.id), &cell).await?;
        }
        self.raise_token_generation(namespace.id).await?;
        self.change(|directory| {
            let origin =
                directory.origins.get_mut(&namespace.id).ok_or_else(|| no_namespace(&namespace.name))?;
            origin.is_finished = true;
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use penstock_codec::{decode_metadata, encode_metadata};

    use super::*;
    use crate::DeletedNamespace;
    use crate::directory::Directory;

    #[test]
    fn a_directory_that_ends_before_its_origins_has_none() {
        let stored = encode_metadata(&(Vec::<Namespace>::new(), Vec::<DeletedNamespace>::new()));
        assert!(decode_metadata::<Directory>(&stored).unwrap().origins.is_empty());
    }
}
