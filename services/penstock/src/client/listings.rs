//! The reads that answer in pages of JSON: `latest`, `devices`, `aggregate` and `rejects`.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use clap::Args;
use reqwest::RequestBuilder;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Run;
use super::lines;
use super::output::Output;
use super::printer::{Format, FormatFlag, Layout, Printer, Row, members};
use super::selection::{Fields, History, Limit, Period, Series};
use super::server::{Server, again};

/// Prints every page of a listing, or its first `limit` items.
pub(super) async fn print_pages(
    server: &Server,
    request: RequestBuilder,
    mut printer: Printer,
    limit: Option<u64>,
) -> Result<()> {
    let mut cursor: Option<String> = None;
    loop {
        let page: HashMap<String, Box<RawValue>> =
            server.fetch(again(&request).query(&[("cursor", &cursor)])).await?;
        let name = printer.layout.name;
        let items = page.get(name).with_context(|| format!("the reply has no {name}; check --url"))?;
        for item in serde_json::from_str::<Vec<&RawValue>>(items.get())? {
            if let Some(limit) = limit.filter(|&limit| printer.count == limit) {
                return printer.finish().map(|()| lines::note_cut(limit));
            }
            printer.push(item.get().as_bytes())?;
        }
        cursor = page.get("next").map_or(Ok(None), |next| serde_json::from_str(next.get()))?;
        if cursor.is_none() {
            return printer.finish();
        }
        printer.flush()?;
    }
}

pub(super) const LATEST_EXAMPLES: &str = "Examples:
  penstock latest --device pump-1
  penstock latest --fields battery --where 'battery < 3.3'
  penstock latest --format csv > fleet.csv";

#[derive(Args)]
pub(crate) struct Latest {
    #[command(flatten)]
    series: Series,
    #[command(flatten)]
    fields: Fields,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

/// A row for each field, since each has a time of its own.
fn latest_rows(series: Value) -> Vec<Row> {
    let mut series = members(series);
    let values = members(series.shift_remove("values").unwrap_or_default());
    let row = |(field, newest): (String, Value)| {
        series.clone().into_iter().chain([("field".into(), field.into())]).chain(members(newest)).collect()
    };
    values.into_iter().map(row).collect()
}

impl Run for Latest {
    async fn run(self, server: &Server) -> Result<()> {
        let request = server.get(&["latest"])?.query(&self.series).query(&self.fields);
        if self.format.chosen() == Format::Csv {
            ensure!(self.limit.limit.is_none(), "CSV holds every series; leave out --limit, or use --where");
            return lines::copy(server.open(request.query(&[("format", "csv")])).await?, Output::stdout())
                .await;
        }
        let layout = Layout::flat("series", &["device", "kind", "tags", "field", "value", "time"]);
        print_pages(server, request, self.format.printer(layout.with_rows(latest_rows)), self.limit.limit)
            .await
    }
}

pub(super) const DEVICES_EXAMPLES: &str = "Examples:
  penstock devices --prefix pump-
  penstock devices --silent-for 1h --format csv";

#[derive(Args)]
pub(crate) struct Devices {
    /// Only ids that start with this
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Only devices from which nothing has arrived for this long, such as 1h
    #[arg(long, value_name = "TIME")]
    silent_for: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Devices {
    async fn run(self, server: &Server) -> Result<()> {
        let request =
            server.get(&["devices"])?.query(&[("prefix", self.prefix), ("silent_for", self.silent_for)]);
        let printer = self.format.printer(Layout::flat("devices", &["device", "last_seen"]));
        print_pages(server, request, printer, self.limit.limit).await
    }
}

pub(super) const AGGREGATE_EXAMPLES: &str = "Examples:
  penstock aggregate --from -24h
  penstock aggregate --fn mean,max,p95 --fields temp --every 1h \\
    --by device --from -24h";

#[derive(Args)]
pub(crate) struct Aggregate {
    /// Some of count, min, max, mean, sum, first, last, and percentiles such as p95
    #[arg(long = "fn", value_name = "FUNCTIONS", default_value = "count")]
    functions: String,
    /// A row for each interval of this length, such as 5m
    #[arg(long, value_name = "TIME")]
    every: Option<String>,
    /// A row for each device, or for each value of this tag
    #[arg(long, value_name = "device|TAG")]
    by: Option<String>,
    #[command(flatten)]
    history: History,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Aggregate {
    async fn run(self, server: &Server) -> Result<()> {
        let grouping = [("fn", Some(self.functions)), ("every", self.every), ("by", self.by)];
        let request = server.get(&["aggregate"])?.query(&self.history).query(&grouping);
        print_pages(server, request, self.format.printer(Layout::flat("rows", &[])), self.limit.limit).await
    }
}

pub(super) const REJECTS_EXAMPLES: &str = "Examples:
  penstock rejects --from -1h
  penstock rejects --device pump-1 --reason time";

#[derive(Args)]
pub(crate) struct Rejects {
    /// Only this device's
    #[arg(long, short, value_name = "ID")]
    device: Option<String>,
    /// Only this reason, such as syntax, device, time, limit or rate_limited
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Rejects {
    async fn run(self, server: &Server) -> Result<()> {
        let request = server.get(&["rejects"])?.query(&[("device", self.device), ("reason", self.reason)]);
        let layout =
            Layout::flat("rejects", &["time", "device", "reason", "token", "record", "message", "raw"]);
        print_pages(server, request.query(&self.period), self.format.printer(layout), self.limit.limit).await
    }
}
