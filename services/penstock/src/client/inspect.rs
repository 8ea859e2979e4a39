//! `penstock inspect`.

use anyhow::Result;
use clap::Args;

use super::listings::print_pages;
use super::printer::{FormatFlag, Layout};
use super::selection::Limit;
use super::server::Server;
use super::{Run, lines};

pub(super) const EXAMPLES: &str = "Needs the admin token, since a row may still hold erased events.

Examples:
  penstock inspect
  penstock inspect \"$(penstock inspect --limit 1 | jq -r .key)\"";

#[derive(Args)]
pub(crate) struct Inspect {
    /// A key from the list
    row_key: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    format: FormatFlag,
}

impl Run for Inspect {
    async fn run(self, server: &Server) -> Result<()> {
        let Some(key) = &self.row_key else {
            let printer = self.format.printer(Layout::flat("rows", &["key"]));
            return print_pages(server, server.get(&["rows"])?, printer, self.limit.limit).await;
        };
        let events = server.open(server.get(&["rows", key])?).await?;
        lines::print(events, self.format.printer(Layout::EVENTS), self.limit.limit).await
    }
}
