//! `penstock tail`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use super::Run;
use super::lines::Lines;
use super::output::{Output, counted, note};
use super::printer::{Format, FormatFlag, event_row, pairs, shown};
use super::selection::{Limit, Series};
use super::server::Server;

pub(super) const EXAMPLES: &str = "Examples:
  penstock tail --device pump-1
  penstock tail --where 'temp > 30' --throttle 10s --format ndjson";

#[derive(Args)]
pub(crate) struct Tail {
    #[command(flatten)]
    series: Series,
    /// At most one event for each series in this time, such as 1s
    #[arg(long, value_name = "TIME")]
    throttle: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Tail {
    async fn run(self, server: &Server) -> Result<()> {
        let format = self.format.chosen();
        ensure!(matches!(format, Format::Table | Format::Ndjson), "a stream has no end; use --format ndjson");
        let request = server.get(&["stream"])?.query(&self.series).query(&[("throttle", &self.throttle)]);
        let (mut stream, mut output) = (Lines::new(server.open(request).await?), Output::stdout());
        note("Waiting for events; Ctrl-C stops.");
        let (mut name, mut count) = (String::new(), 0);
        while let Some(lines) = stream.next().await? {
            let mut text = String::new();
            for line in std::str::from_utf8(&lines)?.lines() {
                let (field, value) = line.split_once(':').unwrap_or((line, ""));
                match (field, name.as_str(), value.trim_start()) {
                    _ if line.is_empty() => name.clear(),
                    ("", _, comment) if comment.starts_with("ended: ") => bail!("the stream {comment}"),
                    ("event", _, value) => name = value.into(),
                    ("data", "" | "message", event) => {
                        text +=
                            &if format == Format::Table { readable(event)? } else { format!("{event}\n") };
                        count += 1;
                        if Some(count) == self.limit.limit {
                            return output.write(text.as_bytes());
                        }
                    }
                    ("data", "dropped", loss) => {
                        let lost = serde_json::from_str::<Value>(loss)?["count"].as_u64().unwrap_or_default();
                        let advice = "narrow the filter, or add --throttle";
                        note(format_args!(
                            "warning: fell behind and missed {}; {advice}",
                            counted(lost, "event")
                        ));
                    }
                    ("data", name, details) => note(format_args!("{name}: {details}")),
                    _ => {}
                }
            }
            output.write(text.as_bytes())?;
        }
        bail!("the server ended the stream; run this again, and `penstock query` for what was missed")
    }
}

/// A line for each event, since the columns of those to come are unknown.
fn readable(event: &str) -> Result<String> {
    let mut row = event_row(serde_json::from_str(event)?);
    let [time, device, kind] =
        ["time", "device", "kind"].map(|name| shown(&row.shift_remove(name).unwrap_or_default()));
    Ok(format!("{time}  {device}  {kind}  {}\n", pairs(&row)))
}
