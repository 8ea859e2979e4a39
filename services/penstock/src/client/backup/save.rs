//! `penstock backup`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_api::backup::{PART_BYTES_MAX, Part};
use penstock_backend::{Clock, NamespaceId, Random, SystemClock, SystemRandom};
use penstock_catalog::{SavedNamespace, Token};
use penstock_codec::decode_metadata;
use penstock_formats::time::rfc3339;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::files::{Contents, EventFile, FORMAT, Files, Manifest, Name, Object, from_hex};
use super::{Link, OBJECTS_AT_ONCE, PARTITIONS_AT_ONCE, SharedFlags};
use crate::client::Run;
use crate::client::output::{note, say};
use crate::client::server::{Failure, Server, again};

pub(crate) const BACKUP_EXAMPLES: &str = "The backup holds all that was acknowledged before it began.

Examples:
  penstock backup /mnt/backups/monday
  penstock backup s3://backups/penstock/monday --only ada";

#[derive(Args)]
pub(crate) struct Backup {
    /// A folder or s3://BUCKET/PREFIX that holds no backup yet
    #[arg(value_name = "DEST")]
    place: String,
    /// About the size of a file of events, and so of a request in a restore
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize::mib(4))]
    part_bytes: ByteSize,
    #[command(flatten)]
    flags: SharedFlags,
}

#[derive(Deserialize)]
struct Listing {
    namespaces: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(deserialize_with = "from_hex")]
    id: NamespaceId,
}

impl Run for Backup {
    async fn run(self, server: &Server) -> Result<()> {
        let (part_bytes, limit) = (self.part_bytes.as_u64(), ByteSize(PART_BYTES_MAX as u64));
        ensure!((1..=limit.as_u64()).contains(&part_bytes), "--part-bytes must be from 1 B to {limit}");
        let (id, began) = (format!("{:016x}", SystemRandom.next_u64()), rfc3339(SystemClock.now()));
        let listing: Listing = server.fetch(server.global(Method::GET, &["namespaces"])?).await?;
        let chosen = self.flags.choose(listing.namespaces, |listed| &listed.name, "the server")?;
        let files = Files::create(&self.place, &self.flags.storage, &id).await?;
        let link = Link::new(server, &self.flags, "{spinner} {msg}: {human_pos} events so far, {elapsed}")?;
        let mut namespaces = Vec::new();
        for Listed { name, id: folder } in chosen {
            link.bar.set_message(format!("Backing up {name}"));
            let saved = Saving { link: &link, files: &files, folder, part_bytes }.namespace().await;
            let contents =
                saved.with_context(|| format!("the backup is unfinished, in the namespace {name:?}"))?;
            namespaces.push(contents);
        }
        let manifest = Manifest { format: FORMAT, id, began, namespaces };
        files.finish(&manifest).await?;
        drop(link);
        manifest.namespaces.iter().try_for_each(say)?;
        say(format_args!("Backed up to {} all that was acknowledged before {}.", self.place, manifest.began))
    }
}

/// One namespace on its way out.
struct Saving<'a> {
    link: &'a Link<'a>,
    files: &'a Files,
    folder: NamespaceId,
    part_bytes: u64,
}

#[derive(Default)]
struct Tally {
    files: u64,
    events: u64,
    objects: u64,
}

impl Saving<'_> {
    fn request(&self, rest: &[&str]) -> Result<RequestBuilder> {
        let id = self.folder.to_string();
        self.link.server.global(Method::GET, &[&["backup", id.as_str()], rest].concat())
    }

    async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        decode_metadata(&self.link.call(request).await?).context("cannot read the server's reply")
    }

    async fn namespace(&self) -> Result<Contents> {
        let saved: SavedNamespace = self.fetch(self.request(&[])?).await?;
        self.files.write(self.folder, Name::Namespace, &saved).await?;
        let partitions =
            stream::iter(0..usize::from(saved.partition_count)).map(|number| self.partition(number));
        let tallies: Vec<Tally> = partitions.buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        // Last, so that a token that was revoked meanwhile is left out.
        let (token_files, tokens) = self.tokens().await?;
        Ok(Contents {
            name: saved.name,
            folder: self.folder,
            event_files: tallies.iter().map(|tally| tally.files).collect(),
            token_files,
            events: tallies.iter().map(|tally| tally.events).sum(),
            objects: tallies.iter().map(|tally| tally.objects).sum(),
            tokens,
            rules: saved.rules.len() as u64,
        })
    }

    /// Gives the counts of files and of tokens.
    async fn tokens(&self) -> Result<(u64, u64)> {
        let (mut files, mut tokens, mut after) = (0, 0, None::<String>);
        loop {
            let page: Vec<Token> = self.fetch(self.request(&["tokens"])?.query(&[("after", &after)])).await?;
            let Some(last) = page.last() else { return Ok((files, tokens)) };
            self.files.write(self.folder, Name::Tokens(files), &page).await?;
            (files, tokens, after) = (files + 1, tokens + page.len() as u64, Some(last.id.to_string()));
        }
    }

    async fn partition(&self, partition: usize) -> Result<Tally> {
        let (mut tally, mut cursor) = (Tally::default(), None::<String>);
        loop {
            let request = self.request(&["events"])?.query(&[("cursor", &cursor)]);
            let request = request.query(&[("partition", partition as u64), ("limit", self.part_bytes)]);
            let (file, next) = self.part(request).await?;
            if file.events > 0 {
                self.files.write(self.folder, Name::Events { partition, number: tally.files }, &file).await?;
                tally.files += 1;
                tally.events += file.events;
                tally.objects += file.objects.len() as u64;
                self.link.bar.inc(file.events);
            }
            if next.is_none() {
                return Ok(tally);
            }
            cursor = next;
        }
    }

    /// Copies the part's objects. If one is gone, its event was probably just erased, so the part is read again.
    async fn part(&self, request: RequestBuilder) -> Result<(EventFile, Option<String>)> {
        let mut missing_before = BTreeSet::new();
        loop {
            let Part { blocks, events, object_keys, next } = self.fetch(again(&request)).await?;
            let mut missing = BTreeSet::from_iter(object_keys);
            let copies =
                stream::iter(missing.clone()).map(|key| self.object(key)).buffer_unordered(OBJECTS_AT_ONCE);
            let objects: Vec<Object> = copies.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
            for object in &objects {
                missing.remove(&object.key);
            }
            if missing.is_subset(&missing_before) {
                for key in missing {
                    self.link.bar.suspend(|| {
                        note(format_args!("warning: an event points to {key}, which the server lacks"))
                    });
                }
                return Ok((EventFile { blocks, events, objects }, next));
            }
            missing_before.append(&mut missing);
        }
    }

    /// `None` if the server has no such object.
    async fn object(&self, key: String) -> Result<Option<Object>> {
        let (server, request) = (self.link.server, self.request(&["object"])?.query(&[("key", &key)]));
        // The outer error is the server's, and may pass. The inner is that of the backup's storage.
        let copy = || async {
            let mut response = server.send(again(&request)).await?;
            let (mut upload, mut hash) = (self.files.write_object(self.folder, &key), Sha256::new());
            while let Some(chunk) = response.chunk().await.map_err(|error| server.unanswered(error))? {
                hash.update(&chunk);
                if let Err(error) = upload.write(chunk).await {
                    return Ok(Err(error));
                }
            }
            Ok::<_, Failure>(upload.finish().await.map(|()| hex::encode(hash.finalize())))
        };
        let copied = self.link.persist(copy).await;
        match copied {
            Err(failure) if failure.code() == Some("no_object") => Ok(None),
            copied => Ok(Some(Object { sha256: copied??, key })),
        }
    }
}
