//! `penstock query`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::Run;
use super::lines::{self, Lines};
use super::output::Output;
use super::printer::{Format, Layout, Printer};
use super::selection::{History, Limit};
use super::server::Server;

pub(super) const EXAMPLES: &str =
    "A table stops at 1,000 events unless given --limit; the other formats hold them all.

Examples:
  penstock query --device pump-1 --from -1h
  penstock query --where 'temp > 30' --fields temp --order desc --limit 10
  penstock query --from 2027-01-01 --to 2027-02-01 --output january.parquet";

const TABLE_EVENTS_DEFAULT: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Export {
    Table,
    Json,
    #[value(alias = "jsonl")]
    Ndjson,
    Csv,
    Parquet,
}

#[derive(Args)]
pub(crate) struct Query {
    #[command(flatten)]
    history: History,
    /// `desc` puts the newest first
    #[arg(long, value_parser = ["asc", "desc"])]
    order: Option<String>,
    #[command(flatten)]
    limit: Limit,
    /// [default: as --output ends; else table on a terminal, else ndjson]
    #[arg(long, value_enum)]
    format: Option<Export>,
    /// Write to this file, which appears only once the export is whole
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Run for Query {
    async fn run(self, server: &Server) -> Result<()> {
        let Some(path) = &self.output else { return self.export(server, Output::stdout()).await };
        let create = |path: &Path| {
            File::create(path).map(Output::file).with_context(|| format!("cannot write {}", path.display()))
        };
        // Renaming would replace a link, a pipe or /dev/null itself.
        if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
            return self.export(server, create(path)?).await;
        }
        let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
        self.export(server, create(&partial)?).await.inspect_err(|_| drop(fs::remove_file(&partial)))?;
        fs::rename(&partial, path).with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Query {
    async fn export(&self, server: &Server, output: Output) -> Result<()> {
        let by_name = || Export::from_str(self.output.as_ref()?.extension()?.to_str()?, true).ok();
        let usual = if output.is_terminal { Export::Table } else { Export::Ndjson };
        let export = self.format.or_else(by_name).unwrap_or(usual);
        ensure!(export != Export::Parquet || !output.is_terminal, "Parquet is not text; add --output FILE");
        let limit = self.limit.limit.or((export == Export::Table).then_some(TABLE_EVENTS_DEFAULT));
        let open = async |format: &str, limit: Option<u64>| {
            let request = server.get(&["events"])?.query(&self.history).query(&[("order", &self.order)]);
            server.open(request.query(&[("format", format)]).query(&[("limit", limit)])).await
        };
        // An event beyond the limit shows that the answer was cut.
        let one_more = limit.map(|limit| limit + 1);
        let format = match export {
            Export::Table => Format::Table,
            Export::Json => Format::Json,
            Export::Ndjson if limit.is_some() => Format::Ndjson,
            Export::Ndjson => return lines::copy(open("ndjson", None).await?, output).await,
            Export::Csv | Export::Parquet => {
                let name = if export == Export::Csv { "csv" } else { "parquet" };
                lines::copy(open(name, limit).await?, output).await?;
                if let Some(limit) = limit
                    && count(Lines::new(open("ndjson", one_more).await?)).await? > limit
                {
                    lines::note_cut(limit);
                }
                return Ok(());
            }
        };
        lines::print(open("ndjson", one_more).await?, Printer::new(format, Layout::EVENTS, output), limit)
            .await
    }
}

async fn count(mut reply: Lines) -> Result<u64> {
    let mut count = 0;
    while let Some(lines) = reply.next().await? {
        count += lines::each(&lines).count() as u64;
    }
    Ok(count)
}
