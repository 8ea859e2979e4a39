//! `penstock status`, `compact` and `delete`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use indicatif::ProgressBar;
use reqwest::Method;
use serde_json::Value;

use super::Run;
use super::output::{counted, say, ticking};
use super::printer::{Format, FormatFlag, Layout, shown};
use super::selection::Period;
use super::server::Server;
use crate::confirm::Confirmation;

pub(super) const STATUS_EXAMPLES: &str = "Examples:
  penstock status --namespace ada
  penstock status --format json | jq .lag";

#[derive(Args)]
pub(crate) struct Status {
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Status {
    async fn run(self, server: &Server) -> Result<()> {
        let status: Value = server.fetch(server.get(&["status"])?).await?;
        let print = |name| self.format.printer(Layout::flat(name, &[])).all(items(&status[name]));
        match self.format.chosen() {
            Format::Json | Format::Ndjson => return say(&status),
            Format::Csv => return print("partitions"),
            Format::Table => {}
        }
        let number = |name: &str| status[name].as_u64().unwrap_or_default();
        let percent = 100.0 * status["pressure"].as_f64().unwrap_or_default();
        say(format_args!("Namespace   {}", shown(&status["namespace"])))?;
        say(format_args!("Stored      {}", ByteSize(number("stored_bytes"))))?;
        say(format_args!("Lag         {} not yet stored", counted(number("lag"), "log record")))?;
        let (measure, nothing) =
            (shown(&status["limited_by"]), if percent < 100.0 { "nothing now; nearest is " } else { "" });
        say(format_args!("Limited by  {nothing}{measure}, at {percent:.0}% of its limit"))?;
        let sections = [
            ("Heaviest senders", "heaviest_senders"),
            ("Consumers", "consumers"),
            ("Partitions", "partitions"),
        ];
        for (title, name) in sections {
            if !items(&status[name]).is_empty() {
                say(format_args!("\n{title}"))?;
                print(name)?;
            }
        }
        Ok(())
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(super) const COMPACT_EXAMPLES: &str = "Examples:
  penstock compact --namespace ada";

#[derive(Args)]
pub(crate) struct Compact {}

impl Run for Compact {
    async fn run(self, server: &Server) -> Result<()> {
        let spinner = ticking(ProgressBar::new_spinner().with_message("Compacting; it goes on after Ctrl-C"));
        // The server waits before each such answer, so this does not spin.
        while let Err(failure) = server.send(server.request(Method::POST, &["compact"])?).await {
            if failure.code() != Some("not_finished") {
                return Err(failure.into());
            }
        }
        drop(spinner);
        say("Compacted.")
    }
}

pub(super) const DELETE_EXAMPLES: &str =
    "The events are hidden at once. `penstock compact` removes them from the disk now.

Examples:
  penstock delete pump-1
  penstock delete pump-1 --from 2027-01-01 --to 2027-01-02 --yes";

#[derive(Args)]
pub(crate) struct Delete {
    /// The device's id
    #[arg(value_name = "DEVICE", required_unless_present = "device", conflicts_with = "device")]
    id: Option<String>,
    /// The same, as the other commands spell it
    #[arg(long, short, value_name = "ID")]
    device: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Run for Delete {
    async fn run(self, server: &Server) -> Result<()> {
        let device = self.id.or(self.device).unwrap_or_default();
        let request = server.request(Method::DELETE, &["devices", &device])?.query(&self.period);
        let bound = |word, time: &Option<String>| time.as_ref().map(|time| format!(" {word} {time:?}"));
        let period: String = [bound("from", &self.period.from), bound("before", &self.period.to)]
            .into_iter()
            .flatten()
            .collect();
        // A token that is bound to a device may erase it, but cannot ask for its namespace's name.
        let place =
            server.namespace().await.map(|name| format!(" in the namespace {name:?}")).unwrap_or_default();
        let what = format!("all events and files of the device {device:?}{period}{place}");
        // Only for the wording: a token that may erase may be unable to read.
        let known =
            server.fetch::<serde_json::Value>(server.get(&["devices"])?.query(&[("device", &device)])).await;
        let is_unknown = known.is_ok_and(|list| list["devices"][0].is_null());
        self.confirmation.ask(&format!("erase {what}"))?;
        server.send(request).await?;
        if is_unknown {
            return say(format_args!("There were no events of the device {device:?}{place}; check its id."));
        }
        say(format_args!("Erased {what}."))
    }
}
