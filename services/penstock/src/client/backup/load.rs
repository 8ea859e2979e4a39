//! `penstock restore`.

use anyhow::{Context, Result, anyhow};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_codec::encode_metadata;
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method, RequestBuilder};
use serde::Deserialize;

use super::files::{Contents, EventFile, Files, Name, Object};
use super::{Link, OBJECTS_AT_ONCE, PARTITIONS_AT_ONCE, SharedFlags};
use crate::client::Run;
use crate::client::output::{counted, say};
use crate::client::server::{Server, again};

pub(crate) const RESTORE_EXAMPLES: &str =
    "It checks the whole backup first, and never adds to a namespace that is in use. If it stops, run it again.

Examples:
  penstock restore /mnt/backups/monday --dry-run
  penstock restore s3://backups/penstock/monday --url https://cluster.example --partitions 64";

#[derive(Args)]
pub(crate) struct Restore {
    /// A folder or s3://BUCKET/PREFIX that `penstock backup` wrote
    #[arg(value_name = "SOURCE")]
    place: String,
    /// Raise each namespace that has fewer to this many partitions: a power of two, up to 1024
    #[arg(long, value_name = "N")]
    partitions: Option<u64>,
    /// Check every file, and that the server would take the namespaces, and change nothing
    #[arg(long)]
    dry_run: bool,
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

impl Run for Restore {
    async fn run(self, server: &Server) -> Result<()> {
        let (files, manifest) = Files::open(&self.place, &self.flags.storage).await?;
        let chosen = self.flags.choose(manifest.namespaces, |contents| &contents.name, "the backup")?;
        let link =
            Link::new(server, &self.flags, "{msg} {wide_bar} {human_pos} of {human_len} events, {eta} left")?;
        let begin = server.global(Method::POST, &["restore"])?;
        let begin = begin.query(&[("backup", &manifest.id)]).query(&[("partitions", self.partitions)]);
        let (mut lines, mut wanted) = (Vec::new(), Vec::new());
        for contents in &chosen {
            let loading = Loading { link: &link, files: &files, contents };
            let target = loading.begin(again(&begin).query(&[("dry_run", true)])).await?;
            if target.finished {
                lines.push(format!("{}: restored from this backup before, and left as it is", contents.name));
            } else {
                lines.push(format!("{contents}, in {}", counted(target.partitions, "partition")));
                wanted.push(loading);
            }
        }
        link.bar.set_length(wanted.iter().map(|loading| loading.contents.events).sum());
        for loading in &wanted {
            link.bar.set_message(format!("Checking {}", loading.contents.name));
            loading.check().await?;
        }
        link.bar.reset();
        for loading in wanted.iter().filter(|_| !self.dry_run) {
            let name = &loading.contents.name;
            link.bar.set_message(format!("Restoring {name}"));
            let restored = loading.restore(again(&begin)).await;
            restored
                .with_context(|| format!("the restore of {name:?} is unfinished; run this command again"))?;
        }
        link.bar.finish_and_clear();
        lines.iter().try_for_each(say)?;
        let outcome = if self.dry_run { "Changed nothing, and could restore" } else { "Restored" };
        say(format_args!("{outcome} the backup of {}.", manifest.began))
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

    /// Each partition's in order.
    async fn for_each_event_file(&self, visit: impl AsyncFn(EventFile) -> Result<()>) -> Result<()> {
        let visit = &visit;
        let partitions = stream::iter(self.contents.event_files.iter().enumerate());
        let visits = partitions.map(|(partition, &count)| async move {
            for number in 0..count {
                let file: EventFile =
                    self.files.read(self.contents.folder, Name::Events { partition, number }).await?;
                let events = file.events;
                visit(file).await?;
                self.link.bar.inc(events);
            }
            Ok(())
        });
        visits.buffer_unordered(PARTITIONS_AT_ONCE).try_collect().await
    }

    async fn check(&self) -> Result<()> {
        let folder = self.contents.folder;
        for number in 0..self.contents.token_files {
            self.files.read_bytes(folder, Name::Tokens(number)).await?;
        }
        self.for_each_event_file(async |file: EventFile| {
            let checks = stream::iter(&file.objects).map(|object| self.files.check_object(folder, object));
            checks.buffer_unordered(OBJECTS_AT_ONCE).try_collect::<()>().await
        })
        .await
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
        self.for_each_event_file(async |file: EventFile| {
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
