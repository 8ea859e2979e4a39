//! A backup's files. `docs/backup.md` describes them.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use clap::Args;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use penstock_backend::{Blobs, Call, Deadlines, NamespaceId, Upload};
use penstock_codec::{decode_metadata, encode_metadata};
use rustix::fs::Mode;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::{OBJECTS_AT_ONCE, PARTITIONS_AT_ONCE};
use crate::client::output::counted;

pub(super) const FORMAT: u64 = 1;
/// Written first, and the manifest last.
const BEGUN: &str = "begun";
const MANIFEST: &str = "manifest";
/// In hex, and a line end.
const CHECKSUM_BYTES: usize = 65;

#[derive(Args)]
pub(super) struct StorageFlags {
    #[cfg(feature = "cluster")]
    #[command(flatten)]
    s3: crate::cluster::S3Flags,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u64,
    pub id: String,
    pub began: String,
    pub namespaces: Vec<Contents>,
}

/// What a backup holds of one namespace. It counts files and does not list them, so it stays small.
#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    pub name: String,
    #[serde(serialize_with = "to_hex", deserialize_with = "from_hex")]
    pub folder: NamespaceId,
    /// For each partition.
    pub event_files: Vec<u64>,
    pub token_files: u64,
    pub events: u64,
    pub objects: u64,
    pub tokens: u64,
    pub rules: u64,
}

fn to_hex<S: Serializer>(id: &NamespaceId, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(id)
}

pub(super) fn from_hex<'de, D: Deserializer<'de>>(input: D) -> Result<NamespaceId, D::Error> {
    u64::from_str_radix(&String::deserialize(input)?, 16).map(NamespaceId).map_err(D::Error::custom)
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts =
            [(self.events, "event"), (self.objects, "object"), (self.tokens, "token"), (self.rules, "rule")];
        write!(f, "{}: {}", self.name, counts.map(|(count, noun)| counted(count, noun)).join(", "))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct EventFile {
    pub blocks: Vec<Vec<u8>>,
    pub events: u64,
    pub objects: Vec<Object>,
}

/// A blob or a spilled value, which has a file of its own.
#[derive(Serialize, Deserialize)]
pub(super) struct Object {
    pub key: String,
    pub sha256: String,
}

#[derive(Clone, Copy)]
pub(super) enum Name {
    Namespace,
    Tokens(u64),
    Events { partition: usize, number: u64 },
}

impl Name {
    fn key(self) -> String {
        match self {
            Self::Namespace => "namespace".into(),
            Self::Tokens(number) => format!("tokens/{number:06}"),
            Self::Events { partition, number } => format!("events/{partition:04}-{number:06}"),
        }
    }
}

pub(super) struct Files {
    blobs: Blobs,
    /// The backup's. Every checksum covers it, so a file of another backup counts as damage.
    id: String,
}

impl StorageFlags {
    fn open(&self, place: &str) -> Result<Blobs> {
        // The way from here to a bucket may be much slower than a server's.
        let mut deadlines = Deadlines::default();
        for call in [Call::BlobRead, Call::BlobWrite] {
            deadlines.set(&format!("{call}=2m")).map_err(|error| anyhow!(error))?;
        }
        match folder_of(place) {
            Some(folder) => Ok(Blobs::folder(folder, deadlines)?),
            #[cfg(feature = "cluster")]
            None => Ok(penstock_cluster::open_blobs(&penstock_cluster::Settings {
                blobs_url: place.into(),
                s3: self.s3.settings(),
                deadlines,
                ..Default::default()
            })?),
            #[cfg(not(feature = "cluster"))]
            None => bail!("{place} is not a folder, and S3 needs a build with the feature `cluster`"),
        }
    }
}

fn folder_of(place: &str) -> Option<&Path> {
    place.strip_prefix("file://").or((!place.contains("://")).then_some(place)).map(Path::new)
}

fn damaged(folder: NamespaceId, key: &str, fault: &str) -> anyhow::Error {
    anyhow!("the backup is damaged: {folder}/{key} {fault}")
}

impl Files {
    pub async fn create(place: &str, flags: &StorageFlags, id: &str) -> Result<Self> {
        // The files hold every event and the rules' secrets, and `object_store` takes no mode.
        rustix::process::umask(Mode::RWXG | Mode::RWXO);
        let blobs = flags.open(place)?;
        ensure!(
            blobs.get(NamespaceId::CATALOG, BEGUN).await?.is_none(),
            "{place} already holds a backup, or the start of one; name a new place, or remove that first"
        );
        blobs.put(NamespaceId::CATALOG, BEGUN, format!("{id}\n").into()).await?;
        Ok(Self { blobs, id: id.into() })
    }

    pub async fn finish(self, manifest: &Manifest) -> Result<()> {
        let line = serde_json::to_string(manifest)? + "\n";
        Self { id: String::new(), ..self }.put(NamespaceId::CATALOG, MANIFEST, line.as_bytes()).await
    }

    pub async fn open(place: &str, flags: &StorageFlags) -> Result<(Self, Manifest)> {
        ensure!(folder_of(place).is_none_or(Path::is_dir), "there is no folder {place}");
        let files = Self { blobs: flags.open(place)?, id: String::new() };
        let Some(line) = files.get(NamespaceId::CATALOG, MANIFEST).await? else {
            match files.blobs.get(NamespaceId::CATALOG, BEGUN).await? {
                Some(_) => bail!("the backup in {place} is unfinished: it has no manifest"),
                None => bail!("there is no backup in {place}"),
            }
        };
        let manifest: serde_json::Value =
            serde_json::from_slice(&line).context("cannot read the manifest")?;
        let format = &manifest["format"];
        ensure!(
            *format == FORMAT,
            "the backup has format {format}, and this Penstock reads {FORMAT}; upgrade"
        );
        let manifest: Manifest = serde_json::from_value(manifest).context("cannot read the manifest")?;
        Ok((Self { id: manifest.id.clone(), ..files }, manifest))
    }

    fn checksum(&self, folder: NamespaceId, key: &str, payload: &[u8]) -> String {
        let hash = Sha256::new().chain_update(format!("{}/{folder}/{key}\n", self.id)).chain_update(payload);
        hex::encode(hash.finalize()) + "\n"
    }

    async fn put(&self, folder: NamespaceId, key: &str, payload: &[u8]) -> Result<()> {
        let sealed = [payload, self.checksum(folder, key, payload).as_bytes()].concat();
        Ok(self.blobs.put(folder, key, sealed.into()).await?)
    }

    async fn get(&self, folder: NamespaceId, key: &str) -> Result<Option<Bytes>> {
        let Some(mut payload) = self.blobs.get(folder, key).await? else { return Ok(None) };
        let checksum = payload.split_off(payload.len().saturating_sub(CHECKSUM_BYTES));
        ensure!(
            checksum == self.checksum(folder, key, &payload),
            damaged(folder, key, "has the wrong checksum")
        );
        Ok(Some(payload))
    }

    pub async fn write(&self, folder: NamespaceId, name: Name, value: &impl Serialize) -> Result<()> {
        self.put(folder, &name.key(), &encode_metadata(value)).await
    }

    /// Still encoded, as the server takes it.
    pub async fn read_bytes(&self, folder: NamespaceId, name: Name) -> Result<Bytes> {
        self.get(folder, &name.key()).await?.ok_or_else(|| damaged(folder, &name.key(), "is missing"))
    }

    async fn read<T: DeserializeOwned>(&self, folder: NamespaceId, name: Name) -> Result<T> {
        let bytes = self.read_bytes(folder, name).await?;
        decode_metadata(&bytes).with_context(|| format!("cannot read {folder}/{}", name.key()))
    }

    pub fn write_object(&self, folder: NamespaceId, key: &str) -> Upload {
        self.blobs.upload(folder, key)
    }

    /// Its size, and its bytes unchecked.
    pub async fn read_object(
        &self,
        folder: NamespaceId,
        key: &str,
    ) -> Result<(u64, BoxStream<'static, penstock_backend::Result<Bytes>>)> {
        self.blobs.download(folder, key).await?.ok_or_else(|| damaged(folder, key, "is missing"))
    }

    /// Each partition's in order.
    pub async fn for_each_event_file(
        &self,
        contents: &Contents,
        bar: &ProgressBar,
        visit: impl AsyncFn(EventFile) -> Result<()>,
    ) -> Result<()> {
        let visit = &visit;
        let visits =
            stream::iter(contents.event_files.iter().enumerate()).map(|(partition, &count)| async move {
                for number in 0..count {
                    let file: EventFile =
                        self.read(contents.folder, Name::Events { partition, number }).await?;
                    let events = file.events;
                    visit(file).await?;
                    bar.inc(events);
                }
                Ok(())
            });
        visits.buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
    }

    /// Reads every file of these namespaces.
    pub async fn check(&self, namespaces: &[&Contents], bar: &ProgressBar) -> Result<()> {
        bar.set_length(namespaces.iter().map(|contents| contents.events).sum());
        for contents in namespaces {
            bar.set_message(format!("Checking {}", contents.name));
            for name in (0..contents.token_files).map(Name::Tokens).chain([Name::Namespace]) {
                self.read_bytes(contents.folder, name).await?;
            }
            let check_objects = async |file: EventFile| {
                let checks =
                    stream::iter(&file.objects).map(|object| self.check_object(contents.folder, object));
                checks.buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await
            };
            self.for_each_event_file(contents, bar, check_objects).await?;
        }
        Ok(())
    }

    async fn check_object(&self, folder: NamespaceId, object: &Object) -> Result<()> {
        let (mut bytes, mut hash) = (self.read_object(folder, &object.key).await?.1, Sha256::new());
        while let Some(chunk) = bytes.try_next().await? {
            hash.update(&chunk);
        }
        ensure!(
            hex::encode(hash.finalize()) == object.sha256,
            damaged(folder, &object.key, "has the wrong checksum")
        );
        Ok(())
    }
}
