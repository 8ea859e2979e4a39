//! The list of namespaces: one guarded cell, so that names stay unique and one read shows every change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use penstock_backend::{BackendError, Clock, Log, NamespaceId, Random, RowKey, Store, Swap, Topic, Version};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::{Deserialize, Deserializer, Serialize};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::namespace::check_partition_count;
use crate::restore::Origin;
use crate::tokens::KnownTokens;
use crate::{
    CatalogError, DEFAULT_NAMESPACE, DEFAULT_PARTITIONS, Namespace, NamespaceSettings, Result, check_name,
};

/// Well inside the 5 s in which a revoked token must stop working.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Each takes about 100 bytes of a cell that every process reads once a second.
const NAMESPACES_MAX: usize = 10_000;
const OPEN_TRIES: usize = 3;
const SWAP_TRIES: usize = 20;

/// Its data waits for a worker to erase it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeletedNamespace {
    pub id: NamespaceId,
    pub partition_count: u16,
    pub deleted: i64,
}

impl DeletedNamespace {
    pub fn topic(self) -> Topic {
        Topic { namespace: self.id, partition_count: self.partition_count }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub namespaces: Vec<Namespace>,
    deleted: Vec<DeletedNamespace>,
    /// Of the namespaces that a restore made.
    #[serde(deserialize_with = "empty_if_absent")]
    pub origins: BTreeMap<NamespaceId, Origin>,
}

/// A directory may end before its last member. Its checksum has ruled out damage.
fn empty_if_absent<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<NamespaceId, Origin>, D::Error> {
    Ok(BTreeMap::deserialize(input).unwrap_or_default())
}

#[derive(Default)]
pub struct Snapshot {
    version: Version,
    by_name: BTreeMap<String, Arc<Namespace>>,
    pub(crate) by_id: HashMap<NamespaceId, (Arc<Namespace>, Arc<KnownTokens>)>,
    pub deleted: Vec<DeletedNamespace>,
    pub(crate) origins: BTreeMap<NamespaceId, Origin>,
    /// For restored namespaces, whose tokens do not begin with their ids.
    pub(crate) by_token_prefix: HashMap<NamespaceId, NamespaceId>,
}

impl Snapshot {
    /// In the order of their names.
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<Namespace>> {
        self.by_name.values()
    }

    pub fn get(&self, id: NamespaceId) -> Option<&Arc<Namespace>> {
        self.by_id.get(&id).map(|(namespace, _)| namespace)
    }

    fn followed_by(&self, version: Version, directory: Directory) -> Self {
        let Directory { namespaces, deleted, origins } = directory;
        let by_token_prefix = origins.iter().map(|(&id, origin)| (origin.token_prefix, id)).collect();
        let mut next = Self { version, deleted, origins, by_token_prefix, ..Self::default() };
        for namespace in namespaces.into_iter().map(Arc::new) {
            let before = self.by_id.get(&namespace.id);
            let still_valid = before.filter(|(old, _)| old.token_generation == namespace.token_generation);
            let tokens = still_valid.map(|(_, tokens)| tokens.clone()).unwrap_or_default();
            next.by_name.insert(namespace.name.clone(), namespace.clone());
            next.by_id.insert(namespace.id, (namespace, tokens));
        }
        next
    }
}

pub struct Catalog {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) random: Arc<dyn Random>,
    pub(crate) log: Arc<dyn Log>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    /// When the last refresh began, and how it ended.
    refreshed: Mutex<Option<(Instant, Result<(), BackendError>)>>,
    /// So that only other processes compete for the swap.
    changing: Mutex<()>,
}

fn directory_row() -> RowKey {
    RowKey::new(NamespaceId::CATALOG, "namespaces")
}

impl Catalog {
    /// The first process of a deployment makes the namespace `default`.
    pub async fn open(
        store: Arc<dyn Store>,
        log: Arc<dyn Log>,
        clock: Arc<dyn Clock>,
        random: Arc<dyn Random>,
    ) -> Result<Arc<Self>> {
        let (snapshot, refreshed, changing) = Default::default();
        let catalog = Self { store, clock, random, log, snapshot, refreshed, changing };
        let mut tries = 1;
        loop {
            match catalog.load_or_create().await {
                // Processes that start together on a new cluster can keep it too busy to answer in time.
                Err(CatalogError::Backend(BackendError::Unavailable(_) | BackendError::TimedOut { .. }))
                    if tries < OPEN_TRIES =>
                {
                    tries += 1
                }
                outcome => return outcome.map(|()| Arc::new(catalog)),
            }
        }
    }

    async fn load_or_create(&self) -> Result<()> {
        self.refresh().await?;
        if self.snapshot().version != Version::ABSENT {
            return Ok(());
        }
        match self.create_namespace(DEFAULT_NAMESPACE, DEFAULT_PARTITIONS.into(), Default::default()).await {
            Ok(_) | Err(CatalogError::Exists { .. }) => Ok(self.refresh().await?),
            Err(error) => Err(error),
        }
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    /// Keeps the snapshot current, and its tokens loaded. Never returns.
    pub async fn follow(&self) {
        let poll = async {
            let mut was_reachable = true;
            loop {
                tokio::time::sleep(POLL_INTERVAL).await;
                let outcome = self.refresh().await;
                if let (Err(error), true) = (&outcome, was_reachable) {
                    tracing::warn!(%error, "the catalog is unreachable; known tokens keep working");
                }
                was_reachable = outcome.is_ok();
            }
        };
        tokio::join!(poll, self.preload_tokens());
    }

    /// The snapshot then shows every change made before this call. Callers at one time share a read.
    pub async fn refresh(&self) -> Result<(), BackendError> {
        let asked = Instant::now();
        let mut refreshed = self.refreshed.lock().await;
        if let Some((_, outcome)) = refreshed.as_ref().filter(|(began, _)| *began > asked) {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = self.read(self.snapshot().version.next()).await;
        let outcome = outcome
            .map(|newer| newer.into_iter().for_each(|(version, directory)| self.install(version, directory)));
        *refreshed = Some((began, outcome.clone()));
        outcome
    }

    async fn read(&self, version_min: Version) -> Result<Option<(Version, Directory)>, BackendError> {
        let row = directory_row();
        let cell = self.store.get_guarded(&row).await?.filter(|cell| cell.version >= version_min);
        cell.map(|cell| Ok((cell.version, decode_metadata(&cell.value).map_err(|error| error.at(&row))?)))
            .transpose()
    }

    fn install(&self, version: Version, directory: Directory) {
        self.snapshot.send_if_modified(|current| {
            let is_newer = version > current.version;
            if is_newer {
                *current = Arc::new(current.followed_by(version, directory));
            }
            is_newer
        });
    }

    pub(crate) async fn change<T>(&self, edit: impl Fn(&mut Directory) -> Result<T>) -> Result<T> {
        let _changing = self.changing.lock().await;
        for _ in 0..SWAP_TRIES {
            let (version, mut directory) = self.read(Version::ABSENT).await?.unwrap_or_default();
            let outcome = edit(&mut directory)?;
            if self.store.swap_guarded(&directory_row(), version, encode_metadata(&directory)).await?
                == Swap::Applied
            {
                self.install(version.next(), directory);
                return Ok(outcome);
            }
        }
        Err(BackendError::unavailable("change the catalog", "other changes keep coming first").into())
    }

    /// Asks the store before saying no, since another process may have just made it.
    pub async fn namespace(&self, name: &str) -> Result<Arc<Namespace>> {
        let find = || self.snapshot.borrow().by_name.get(name).cloned();
        if let Some(namespace) = find() {
            return Ok(namespace);
        }
        self.refresh().await?;
        find().ok_or_else(|| no_namespace(name))
    }

    pub async fn create_namespace(
        &self,
        name: &str,
        partitions: u64,
        settings: NamespaceSettings,
    ) -> Result<Namespace> {
        let namespace = self.new_namespace(name, partitions, settings)?;
        self.refresh().await?;
        if self.snapshot().by_name.contains_key(name) {
            return Err(name_taken(name));
        }
        self.add_namespace(&namespace, |_| Ok(())).await.map(|()| namespace)
    }

    pub(crate) fn new_namespace(
        &self,
        name: &str,
        partitions: u64,
        settings: NamespaceSettings,
    ) -> Result<Namespace> {
        check_name("namespace", name)?;
        Ok(Namespace {
            id: NamespaceId(self.random.next_u64().max(1)),
            name: name.to_owned(),
            partition_count: check_partition_count(partitions)?,
            created: self.clock.now(),
            settings,
            token_generation: 0,
            rules: None,
        })
    }

    /// `prepare` edits the directory first, in the same swap.
    pub(crate) async fn add_namespace(
        &self,
        namespace: &Namespace,
        prepare: impl Fn(&mut Directory) -> Result<()>,
    ) -> Result<()> {
        // The topic comes first, so that a namespace that can be seen can be written to.
        self.log.create_topic(namespace.topic()).await?;
        let added = self.change(|directory| {
            prepare(directory)?;
            if directory.namespaces.iter().any(|other| other.name == namespace.name) {
                return Err(name_taken(&namespace.name));
            }
            if directory.namespaces.len() >= NAMESPACES_MAX {
                return Err(CatalogError::Invalid(format!(
                    "there are {NAMESPACES_MAX} namespaces, which is the limit"
                )));
            }
            directory.namespaces.push(namespace.clone());
            Ok(())
        });
        let added = added.await;
        // After a backend's error the swap may have landed, and then the topic is needed.
        if matches!(added, Err(CatalogError::Exists { .. } | CatalogError::Invalid(_))) {
            self.log.delete_topic(namespace.id).await?;
        }
        added
    }

    pub async fn change_settings(
        &self,
        name: &str,
        edit: impl Fn(&mut NamespaceSettings),
    ) -> Result<Namespace> {
        self.change(|directory| {
            let place = directory.place_of(name)?;
            edit(&mut directory.namespaces[place].settings);
            Ok(directory.namespaces[place].clone())
        })
        .await
    }

    /// Hides the namespace and frees its name. A worker erases its data.
    pub async fn delete_namespace(&self, name: &str) -> Result<()> {
        self.change(|directory| {
            directory.delete(directory.place_of(name)?, self.clock.now());
            Ok(())
        })
        .await
    }

    /// The last step of erasing a deleted namespace: drops its topic and what the catalog keeps for it.
    pub async fn forget_namespace(&self, id: NamespaceId) -> Result<()> {
        self.log.delete_topic(id).await?;
        for row in [
            crate::tokens::row(id),
            crate::tokens::revoked_row(id),
            crate::positions::row(id),
            crate::rules::row(id),
        ] {
            self.store.delete_cells(&row).await?;
        }
        self.change(|directory| {
            directory.deleted.retain(|deleted| deleted.id != id);
            Ok(())
        })
        .await
    }
}

impl Directory {
    pub fn delete(&mut self, place: usize, now: i64) {
        let Namespace { id, partition_count, .. } = self.namespaces.remove(place);
        self.origins.remove(&id);
        self.deleted.push(DeletedNamespace { id, partition_count, deleted: now });
    }

    fn place_of(&self, name: &str) -> Result<usize> {
        self.namespaces.iter().position(|namespace| namespace.name == name).ok_or_else(|| no_namespace(name))
    }
}

pub(crate) fn name_taken(name: &str) -> CatalogError {
    CatalogError::Exists { what: "namespace", name: name.to_owned() }
}

pub(crate) fn no_namespace(name: &str) -> CatalogError {
    CatalogError::NotFound { what: "namespace", name: name.to_owned() }
}
