//! `penstock import`.

mod flags;
mod mixed;
mod moments;
mod source;
mod upload;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use penstock_api::parse_duration;
use penstock_formats::{Format, PART_BYTES, Plan, TimeKey};
use reqwest::Method;

use self::flags::WriteFlags;
use self::source::Source;
use self::upload::{Tally, Upload};
use super::Run;
use super::output::{counted, note, say, ticking};
use super::server::Server;

pub(super) const EXAMPLES: &str = "Importing a file again changes nothing, unless its records have no times.
A rejected record is named as FILE:N, where N is its line, or its place in a JSON array.

Examples:
  penstock import readings.csv --device pump-1 --tz Europe/Paris
  penstock import frames.json --device-key dev_addr \\
    --time-key rx_timestamp_ms --dry-run
  curl -s https://example.com/export.ndjson.gz | penstock import";

#[derive(Args)]
pub(crate) struct Import {
    /// With none, or with -, standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Requests in flight
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=16))]
    requests: u8,
    /// The size of a request
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(PART_BYTES as u64))]
    part_bytes: ByteSize,
    /// How long to go on sending a part while the server is busy or away
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    retry_for: Duration,
    #[command(flatten)]
    write: WriteFlags,
}

fn name_of(path: &Path) -> String {
    if path == "-" { "stdin".into() } else { path.display().to_string() }
}

impl Run for Import {
    async fn run(mut self, server: &Server) -> Result<()> {
        if self.files.is_empty() {
            ensure!(!std::io::stdin().is_terminal(), "name a file to import, or pipe one in");
            self.files.push("-".into());
        }
        // A misspelled name should not show only after hours of the files before it.
        for path in self.files.iter().filter(|path| *path != "-") {
            path.metadata().with_context(|| format!("cannot open {}", path.display()))?;
        }
        let (began, mut accepted, mut rejected) = (Instant::now(), 0, 0);
        for path in &self.files {
            let (name, mut tally) = (name_of(path), Tally::default());
            let outcome = self.import(server, path, &mut tally).await;
            (accepted, rejected) = (accepted + tally.accepted, rejected + tally.rejected);
            outcome.with_context(|| match accepted {
                0 => name.clone(),
                _ => format!("{name}: stopped after {}", counted(accepted, "event")),
            })?;
            tally.warn(&name, self.write.0.time_key != TimeKey::None);
        }
        let (events, records) = (counted(accepted, "event"), counted(rejected, "record"));
        if self.write.0.dry_run {
            note(format_args!("Read {events}, and stored none."));
            ensure!(rejected == 0, "{records} would be rejected");
            return Ok(());
        }
        let said = say(format_args!("Imported {events} in {:.1} s.", began.elapsed().as_secs_f32()));
        ensure!(rejected == 0, "rejected {records}; `penstock rejects` shows their text");
        said
    }
}

impl Import {
    async fn import(&self, server: &Server, path: &Path, tally: &mut Tally) -> Result<()> {
        let (source, name) = (Source::open(path)?, name_of(path));
        let bar = progress_bar(source.bytes)?;
        let (params, part_bytes) = (self.write.0.clone(), self.part_bytes.as_u64() as usize);
        let splitter = tokio::task::spawn_blocking(move || source.split(&params, part_bytes)).await??;
        let plan = splitter.plan();
        let device = match &plan.no_device {
            Some(reason) => Some(device_of_token(server).await?.context(reason.clone())?),
            None => None,
        };
        ensure!(
            !plan.lacks_time,
            "the records have no time; name its key with --time-key, or give --time-key none to use the arrival time"
        );
        bar.suspend(|| note(format_args!("{name}: {}", describe(plan, device.as_deref()))));
        let (requests_max, patience) = (self.requests.into(), self.retry_for);
        Upload { server, name: &name, bar: &bar, requests_max, patience, tally }.send(splitter, device).await
    }
}

fn progress_bar(bytes: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match bytes {
        Some(bytes) => (ProgressBar::new(bytes), "{wide_bar} {bytes}/{total_bytes}, {msg}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {msg}"),
    };
    Ok(ticking(bar.with_style(ProgressStyle::with_template(template)?).with_message("reading ahead")))
}

/// The device that the token gives a record that names none, as a dry run shows.
async fn device_of_token(server: &Server) -> Result<Option<String>> {
    let params = [("dry_run", "true"), ("format", "json"), ("time_key", "none")];
    let request = server.request(Method::POST, &["events"])?.query(&params).body(r#"{"value":0}"#);
    let reply = upload::write(server, request).await?;
    Ok(reply.events.first().and_then(|event| event["device"].as_str()).map(str::to_owned))
}

/// What was decided for a file, in words.
fn describe(plan: &Plan, token_device: Option<&str>) -> String {
    let device = match (plan.params.device.as_deref().or(token_device), &plan.device_key, plan.format) {
        (Some(device), ..) => format!("device {device:?}"),
        (None, Some(key), _) => format!("device from {key:?}"),
        (None, None, Format::LineProtocol) => "device from the whole tag set".into(),
        (None, None, Format::SenmlJson | Format::SenmlCbor) => "device from the base name".into(),
        (None, None, _) => "no device found".into(),
    };
    let time = match &plan.time_key {
        Some(key) => format!("time from {key:?}"),
        None if plan.params.time_key == TimeKey::None => "time of arrival".into(),
        None => "no time found".into(),
    };
    let choices = plan.params.pairs().into_iter().filter_map(|(name, value)| {
        ["tz", "date_order", "delimiter", "decimal"]
            .contains(&name)
            .then(|| format!(", {} {value}", name.replace('_', " ")))
    });
    format!("{}, {device}, {time}{}", plan.format.name(), choices.collect::<String>())
}
