//! `penstock consumer`.

use anyhow::Result;
use clap::Subcommand;
use reqwest::Method;
use serde_json::Value;

use super::Run;
use super::listings::print_pages;
use super::output::say;
use super::printer::{FormatFlag, Layout};
use super::server::Server;
use crate::confirm::Confirmation;

pub(super) const EXAMPLES: &str = "Examples:
  penstock consumer create billing --start oldest
  penstock consumer list
  penstock consumer delete billing";

const LAYOUT: Layout = Layout::flat("consumers", &["name", "lag"]);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make one; one that exists stays where it is
    Create {
        name: String,
        /// Begin with the next event to arrive, or the oldest that the log still holds [default: now]
        #[arg(long, value_parser = ["now", "oldest"])]
        start: Option<String>,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// List them, with how many log records each has yet to commit
    List(FormatFlag),
    /// Delete one, and so its position
    Delete {
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Run for Command {
    async fn run(self, server: &Server) -> Result<()> {
        match self {
            Self::Create { name, start, format } => {
                let request = server.request(Method::PUT, &["consumers", &name])?.query(&[("start", start)]);
                format.printer(LAYOUT).one(&server.change(request).await?)
            }
            Self::List(format) => {
                print_pages(server, server.get(&["consumers"])?, format.printer(LAYOUT), None).await
            }
            Self::Delete { name, confirmation } => {
                server.fetch::<Value>(server.get(&["consumers", &name])?).await?;
                confirmation.ask(&format!("delete the consumer {name:?}, and lose its position"))?;
                server.send(server.request(Method::DELETE, &["consumers", &name])?).await?;
                say(format_args!("Deleted the consumer {name}."))
            }
        }
    }
}
