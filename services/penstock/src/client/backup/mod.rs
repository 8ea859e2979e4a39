//! `penstock backup` and `restore`. Every byte passes through this process, so the server needs no way to the files.

mod files;
mod load;
mod save;

use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use penstock_api::parse_duration;
use reqwest::RequestBuilder;

use self::files::StorageFlags;
pub(crate) use self::load::{RESTORE_EXAMPLES, Restore};
pub(crate) use self::save::{BACKUP_EXAMPLES, Backup};
use super::output::{note, ticking};
use super::server::{Failure, Server, again};

/// Each goes a part at a time, which keeps the order of events that tie.
const PARTITIONS_AT_ONCE: usize = 4;
/// For each of those. An object on its way to S3 holds up to 24 MiB.
const OBJECTS_AT_ONCE: usize = 4;

#[derive(Args)]
struct SharedFlags {
    /// Only these namespaces [default: all, whatever --namespace says]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// How long to go on repeating a request while the server is busy, behind or away
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    retry_for: Duration,
    #[command(flatten)]
    storage: StorageFlags,
}

impl SharedFlags {
    fn choose<T>(&self, mut all: Vec<T>, name_of: fn(&T) -> &String, place: &str) -> Result<Vec<T>> {
        if let Some(name) = self.only.iter().find(|&name| all.iter().all(|other| name_of(other) != name)) {
            bail!("{place} has no namespace {name:?}");
        }
        all.retain(|namespace| self.only.is_empty() || self.only.contains(name_of(namespace)));
        Ok(all)
    }
}

fn progress_bar(template: &str) -> Result<ProgressBar> {
    Ok(ticking(ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?)))
}

/// Makes requests that are all safe to repeat, and shows the progress.
struct Link<'a> {
    server: &'a Server,
    patience: Duration,
    bar: ProgressBar,
}

impl<'a> Link<'a> {
    fn new(server: &'a Server, flags: &SharedFlags, template: &str) -> Result<Self> {
        Ok(Self { server, patience: flags.retry_for, bar: progress_bar(template)? })
    }

    async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempt: impl FnMut() -> F,
    ) -> Result<T, Failure> {
        let tell = |failure: &Failure, pause: Duration| {
            self.bar
                .suspend(|| note(format_args!("Asking again in {:.1} s: {failure}", pause.as_secs_f32())));
        };
        self.server.persist(self.patience, attempt, tell).await
    }

    async fn call(&self, request: RequestBuilder) -> Result<Bytes, Failure> {
        self.persist(|| async {
            self.server
                .send(again(&request))
                .await?
                .bytes()
                .await
                .map_err(|error| self.server.unanswered(error))
        })
        .await
    }
}
