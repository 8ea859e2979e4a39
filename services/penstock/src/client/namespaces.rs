//! `penstock namespace`.

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use penstock_api::parse_duration;
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::Run;
use super::listings::print_pages;
use super::output::say;
use super::printer::{FormatFlag, Layout};
use super::server::{Server, without_nulls};
use crate::confirm::Confirmation;

pub(super) const EXAMPLES: &str = "These need the admin token.

Examples:
  penstock namespace create ada --retention 90d
  penstock namespace set ada --rate-limit 50000 --retention none
  penstock namespace delete ada";

const LAYOUT: Layout = Layout::flat("namespaces", &["name"]);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make one
    #[command(after_help = EXAMPLES)]
    Create {
        name: String,
        /// A power of two, which cannot be changed later [default: 16]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// List them, with their settings
    List(FormatFlag),
    /// Change one's settings; `none` restores a default
    #[command(after_help = EXAMPLES)]
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Delete one, with all that it holds
    Delete {
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args, Serialize)]
pub(crate) struct Settings {
    /// Erase events at this age, such as 90d [default: never]
    #[arg(long, value_name = "TIME")]
    retention: Option<String>,
    /// Reject times further ahead than this [default: 1h]
    #[arg(long, value_name = "TIME")]
    max_future: Option<String>,
    /// `last` has reads fold the events at one series and time into one [default: all]
    #[arg(long, value_name = "all|last")]
    same_time: Option<String>,
    /// Events a second, at each ingest process
    #[arg(long, value_name = "N")]
    rate_limit: Option<String>,
    /// Refuse writes once this much is stored, such as 10GB
    #[arg(long, value_name = "SIZE")]
    storage_quota: Option<String>,
    /// Reads at once, at each query process
    #[arg(long, value_name = "N")]
    reads_max: Option<String>,
}

impl Run for Command {
    async fn run(self, server: &Server) -> Result<()> {
        match self {
            Self::Create { name, partitions, settings, format } => {
                let mut body = json!(settings);
                (body["name"], body["partitions"]) = (name.into(), partitions.into());
                let request = server.global(Method::POST, &["namespaces"])?.json(&without_nulls(body));
                format.printer(LAYOUT).one(&server.change(request).await?)
            }
            Self::List(format) => {
                let request = server.global(Method::GET, &["namespaces"])?;
                print_pages(server, request, format.printer(LAYOUT), None).await
            }
            Self::Set { name, settings, confirmation, format } => {
                let changes = without_nulls(json!(settings));
                ensure!(
                    changes != json!({}),
                    "nothing to change; `penstock namespace set --help` lists the settings"
                );
                if let Some(retention) = &settings.retention
                    && shortens(&show(server, &name).await?, retention)
                {
                    confirmation
                        .ask(&format!("erase the events older than {retention} in the namespace {name:?}"))?;
                }
                let request = server.global(Method::PATCH, &["namespaces", &name])?.json(&changes);
                format.printer(LAYOUT).one(&server.change(request).await?)
            }
            Self::Delete { name, confirmation } => {
                show(server, &name).await?;
                confirmation
                    .ask(&format!("delete the namespace {name:?}, with all its events, files and tokens"))?;
                server.send(server.global(Method::DELETE, &["namespaces", &name])?).await?;
                say(format_args!("Deleted the namespace {name}."))
            }
        }
    }
}

async fn show(server: &Server, name: &str) -> Result<Value> {
    server.fetch(server.global(Method::GET, &["namespaces", name])?).await
}

fn shortens(namespace: &Value, retention: &str) -> bool {
    let current = namespace["retention"].as_str().and_then(|text| parse_duration(text).ok());
    parse_duration(retention).is_ok_and(|new| current.is_none_or(|current| new < current))
}
