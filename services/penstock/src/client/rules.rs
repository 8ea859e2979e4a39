//! `penstock rule`.

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, Subcommand};
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::Run;
use super::listings::print_pages;
use super::output::{Output, note, say};
use super::printer::{Format, FormatFlag, Layout, Printer, shown};
use super::selection::Series;
use super::server::{Server, without_nulls};

pub(super) const EXAMPLES: &str = "These need the admin token.

Examples:
  penstock rule create warm --where 'temp > 8' --for 5m \\
    --webhook https://example.com/alerts
  penstock rule create quiet --silent-for 10m \\
    --webhook https://example.com/alerts
  penstock rule test warm";

const LAYOUT: Layout = Layout::flat("rules", &["name"]);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make one, and print the secret that signs its webhooks
    #[command(after_help = EXAMPLES)]
    Create {
        #[command(flatten)]
        rule: Rule,
        /// Print the whole rule
        #[arg(long, value_enum)]
        format: Option<Format>,
    },
    /// List them
    List(FormatFlag),
    /// Send a rule's webhook a test message
    Test { name: String },
    /// Delete one
    Delete { name: String },
}

#[derive(Args, Serialize)]
#[command(group = ArgGroup::new("trigger").args(["where", "silent_for"]).required(true))]
pub(crate) struct Rule {
    name: String,
    #[command(flatten)]
    #[serde(flatten)]
    series: Series,
    /// Fire when nothing has arrived from a device for this long, such as 10m
    #[arg(long, value_name = "TIME")]
    silent_for: Option<String>,
    /// Fire only once a device has matched for this long
    #[arg(long, value_name = "TIME")]
    r#for: Option<String>,
    /// Where to post when a device starts to match, and when it stops
    #[arg(long, value_name = "URL")]
    #[serde(rename = "url")]
    webhook: String,
}

impl Run for Command {
    async fn run(self, server: &Server) -> Result<()> {
        match self {
            Self::Create { rule, format } => {
                let request = server.request(Method::POST, &["rules"])?.json(&without_nulls(json!(rule)));
                let made = server.change(request).await?;
                if let Some(format) = format {
                    return Printer::new(format, LAYOUT, Output::stdout()).one(&made);
                }
                note(format_args!(
                    "Made the rule {}. Its signing secret is shown only this once.",
                    rule.name
                ));
                say(shown(&made["secret"]))
            }
            Self::List(format) => {
                print_pages(server, server.get(&["rules"])?, format.printer(LAYOUT), None).await
            }
            Self::Test { name } => {
                let report = server.change(server.request(Method::POST, &["rules", &name, "test"])?).await?;
                let (status, error) = (shown(&report["status"]), shown(&report["error"]));
                ensure!(error.is_empty(), "the webhook was not delivered: {error}; check the rule's URL");
                ensure!(report["delivered"] == true, "the webhook answered {status}; it must answer 2xx");
                say(format_args!("The webhook answered {status}."))
            }
            Self::Delete { name } => {
                server.send(server.request(Method::DELETE, &["rules", &name])?).await?;
                say(format_args!("Deleted the rule {name}."))
            }
        }
    }
}
