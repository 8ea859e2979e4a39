//! `penstock restore`.

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_codec::encode_metadata;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder};
use serde::Deserialize;

use super::files::{Contents, EventFile, Files, Manifest, Name, Object};
use super::{Link, OBJECTS_AT_ONCE, SharedFlags, progress_bar};
use crate::client::Run;
use crate::client::output::{counted, say};
use crate::client::server::{Server, again};

pub(crate) const RESTORE_EXAMPLES: &str =
    "It checks the whole backup first, and never adds to a namespace that is in use. If it stops, run it again.

Examples:
  penstock restore /mnt/backups/monday --check
  penstock restore s3://backups/penstock/monday \\
    --url https://cluster.example --partitions 64";

const PROGRESS: &str = "{msg} {wide_bar} {human_pos} of {human_len} events, {eta} left";

#[derive(Args)]
pub(crate) struct Restore {
    /// A folder or s3://BUCKET/PREFIX that `penstock backup` wrote
    #[arg(value_name = "SOURCE")]
    place: String,
    /// Raise each namespace that has fewer to this many partitions: a power of two, up to 1024
    #[arg(long, value_name = "N")]
    partitions: Option<u64>,
    /// Only check every file, which needs no server
    #[arg(long)]
    pub check: bool,
    #[command(flatten)]
    flags: SharedFlags,
}

/// The namespace on the server.
#[derive(Deserialize)]
struct Target {
    id: String,
    partitions: u64,
    finished: bool,
}

impl Restore {
    /// The manifest is left with only the chosen namespaces.
    async fn open(&self) -> Result<(Files, Manifest)> {
        let (files, manifest) = Files::open(&self.place, &self.flags.storage).await?;
        let namespaces = self.flags.choose(manifest.namespaces, |contents| &contents.name, "the backup")?;
        Ok((files, Manifest { namespaces, ..manifest }))
    }

    pub async fn check(self) -> Result<()> {
        let (files, manifest) = self.open().await?;
        files.check(&Vec::from_iter(&manifest.namespaces), &progress_bar(PROGRESS)?).await?;
        manifest.namespaces.iter().try_for_each(say)?;
        say(format_args!("The backup of {} is whole.", manifest.began))
    }
}

impl Run for Restore {
    async fn run(self, server: &Server) -> Result<()> {
        let (files, manifest) = self.open().await?;
        let link = &Link::new(server, &self.flags, PROGRESS)?;
        let begin = server.global(Method::POST, &["restore"])?;
        let begin = begin.query(&[("backup", &manifest.id)]).query(&[("partitions", self.partitions)]);
        let loading = |contents| Loading { link, files: &files, contents };
        let (mut lines, mut wanted) = (Vec::new(), Vec::new());
        for contents in &manifest.namespaces {
            let target = loading(contents).begin(again(&begin).query(&[("dry_run", true)])).await?;
            if target.finished {
                lines.push(format!("{}: restored from this backup before, and left as it is", contents.name));
            } else {
                lines.push(format!("{contents}, in {}", counted(target.partitions, "partition")));
                wanted.push(contents);
            }
        }
        files.check(&wanted, &link.bar).await?;
        link.bar.reset();
        for contents in wanted {
            let name = &contents.name;
            link.bar.set_message(format!("Restoring {name}"));
            let restored = loading(contents).restore(again(&begin)).await;
            restored
                .with_context(|| format!("the restore of {name:?} is unfinished; run this command again"))?;
        }
        link.bar.finish_and_clear();
        lines.iter().try_for_each(say)?;
        say(format_args!("Restored the backup of {}.", manifest.began))
    }
}

/// One namespace on its way in.
struct Loading<'a> {
    link: &'a Link<'a>,
    files: &'a Files,
    contents: &'a Contents,
}

impl Loading<'_> {
    async fn begin(&self, request: RequestBuilder) -> Result<Target> {
        let saved = self.files.read_bytes(self.contents.folder, Name::Namespace).await?;
        let reply = self.link.call(request.body(saved)).await.map_err(|failure| match failure.code() {
            Some("exists") => anyhow!("{failure}; delete it first, or choose the others with --only"),
            _ => failure.into(),
        })?;
        serde_json::from_slice(&reply).context("cannot read the server's reply")
    }

    async fn restore(&self, begin: RequestBuilder) -> Result<()> {
        let (target, folder) = (self.begin(begin).await?, self.contents.folder);
        let request =
            |method: Method, what: &str| self.link.server.global(method, &["restore", &target.id, what]);
        // First, so that they can be listed and revoked before they begin to work.
        for number in 0..self.contents.token_files {
            let tokens = self.files.read_bytes(folder, Name::Tokens(number)).await?;
            self.link.call(request(Method::POST, "tokens")?.body(tokens)).await?;
        }
        let put_object = request(Method::PUT, "object")?;
        self.files
            .for_each_event_file(self.contents, &self.link.bar, async |file: EventFile| {
                // Just before their events, since a worker deletes objects that stay unused.
                let objects =
                    stream::iter(&file.objects).map(|object| self.send_object(again(&put_object), object));
                objects.buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await?;
                self.link.call(request(Method::POST, "events")?.body(encode_metadata(&file.blocks))).await?;
                Ok(())
            })
            .await?;
        let saved = self.files.read_bytes(folder, Name::Namespace).await?;
        self.link.call(request(Method::POST, "finish")?.body(saved)).await?;
        Ok(())
    }

    async fn send_object(&self, request: RequestBuilder, object: &Object) -> Result<()> {
        let request = request.query(&[("key", &object.key), ("sha256", &object.sha256)]);
        // The outer error is the server's, and may pass. The inner is that of the backup's storage.
        let send = || async {
            let (size, bytes) = match self.files.read_object(self.contents.folder, &object.key).await {
                Ok(found) => found,
                Err(error) => return Ok(Err(error)),
            };
            let request = again(&request).header(CONTENT_LENGTH, size).body(Body::wrap_stream(bytes));
            self.link.server.send(request).await.map(|_| Ok(()))
        };
        self.link.persist(send).await?
    }
}
