//! `penstock token`.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use encoding_rs_io::DecodeReaderBytes;
use indicatif::ProgressBar;
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::Run;
use super::listings::print_pages;
use super::output::{Output, counted, note, say, ticking};
use super::printer::{Format, FormatFlag, Layout, Printer, shown};
use super::selection::Limit;
use super::server::{Server, without_nulls};

pub(super) const EXAMPLES: &str = "A token is shown once, when it is made.

Examples:
  TOKEN=$(penstock token create --scopes write --device pump-1)
  penstock token create --scopes read,write --name gateway \\
    --default device_key=serial
  penstock token create --scopes write --devices ids.txt > tokens.csv
  penstock token rotate 5f0c1d2e3a4b6978 --overlap 7d
  penstock token revoke --device pump-1";

/// The most that the server takes.
const DEVICES_AT_ONCE: usize = 10_000;
const LAYOUT: Layout = Layout::flat("tokens", &["id"]);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make one and print it, or one for each device in a file
    #[command(after_help = EXAMPLES)]
    Create(Create),
    /// List them, without their secrets
    List {
        /// Only those bound to this device
        #[arg(long, short, value_name = "ID")]
        device: Option<String>,
        #[command(flatten)]
        limit: Limit,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Change one's rate limit
    Set {
        id: String,
        /// Events a second, or none
        #[arg(long, value_name = "N")]
        rate_limit: String,
        #[command(flatten)]
        format: FormatFlag,
    },
    /// Print a new token with the same rights, and have the old one expire
    Rotate {
        id: String,
        /// How long the old one goes on working [default: 24h]
        #[arg(long, value_name = "TIME")]
        overlap: Option<String>,
        /// Print its id and rights too
        #[arg(long, value_enum)]
        format: Option<Format>,
    },
    /// Stop tokens from working
    Revoke {
        /// Ids from `penstock token list`
        #[arg(value_name = "ID", required_unless_present = "device", conflicts_with = "device")]
        ids: Vec<String>,
        /// All that are bound to this device
        #[arg(long, short, value_name = "ID")]
        device: Option<String>,
    },
}

#[derive(Args)]
pub(crate) struct Create {
    /// What it may do
    #[arg(long, alias = "scope", required = true, value_delimiter = ',')]
    #[arg(value_parser = ["read", "write", "manage", "metrics"])]
    scopes: Vec<String>,
    /// A label for the list
    #[arg(long)]
    name: Option<String>,
    /// Bind it to this device
    #[arg(long, short, value_name = "ID")]
    device: Option<String>,
    /// A device id on each line (- for standard input); prints device,id,token for each
    #[arg(long, value_name = "FILE", conflicts_with = "device")]
    devices: Option<PathBuf>,
    /// A write parameter for senders that cannot add any, such as device_key=serial; may be repeated
    #[arg(long = "default", value_name = "NAME=VALUE", value_parser = parse_default)]
    defaults: Vec<(String, String)>,
    /// Events a second, at each ingest process
    #[arg(long, value_name = "N")]
    rate_limit: Option<NonZeroU32>,
    /// Print its id and rights too
    #[arg(long, value_enum)]
    format: Option<Format>,
}

fn parse_default(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as device_key=serial")?;
    Ok((name.replace('-', "_"), value.into()))
}

impl Run for Command {
    async fn run(self, server: &Server) -> Result<()> {
        let namespace = server.namespace().await?;
        let request = |method, rest: &[&str]| {
            server.global(method, &[&["namespaces", &namespace, "tokens"], rest].concat())
        };
        match self {
            Self::Create(create) => create.run(server, &namespace).await,
            Self::List { device, limit, format } => {
                let request = request(Method::GET, &[])?.query(&[("device", device)]);
                print_pages(server, request, format.printer(LAYOUT), limit.limit).await
            }
            Self::Set { id, rate_limit, format } => {
                let rate = (rate_limit != "none").then(|| rate_limit.parse::<NonZeroU32>()).transpose();
                let body =
                    json!({"rate_limit": rate.context("--rate-limit takes a number above 0, or none")?});
                format.printer(LAYOUT).one(&server.change(request(Method::PATCH, &[&id])?.json(&body)).await?)
            }
            Self::Rotate { id, overlap, format } => {
                let request = request(Method::POST, &[&id, "rotate"])?.json(&json!({"overlap": overlap}));
                reveal(&server.change(request).await?, &namespace, format)
            }
            Self::Revoke { device: Some(device), .. } => {
                let reply =
                    server.change(request(Method::DELETE, &[])?.query(&[("device", &device)])).await?;
                let count = reply["revoked"].as_u64().unwrap_or_default();
                ensure!(
                    count > 0,
                    "no token in {namespace} is bound to {device:?}; see `penstock token list`"
                );
                say(format_args!("Revoked {}.", counted(count, "token")))
            }
            Self::Revoke { ids, .. } => {
                for id in ids {
                    server.send(request(Method::DELETE, &[&id])?).await?;
                    note(format_args!("Revoked the token {id}."));
                }
                Ok(())
            }
        }
    }
}

/// With no format, standard output has the secret alone, for a script to take.
fn reveal(token: &Value, namespace: &str, format: Option<Format>) -> Result<()> {
    if let Some(format) = format {
        return Printer::new(format, LAYOUT, Output::stdout()).one(token);
    }
    note(format_args!("Made the token {} in {namespace}. It is shown only this once.", shown(&token["id"])));
    say(shown(&token["token"]))
}

impl Create {
    async fn run(self, server: &Server, namespace: &str) -> Result<()> {
        let defaults: Map<_, _> =
            self.defaults.into_iter().map(|(name, value)| (name, value.into())).collect();
        let mut body = without_nulls(json!({
            "scopes": self.scopes,
            "name": self.name,
            "device": self.device,
            "defaults": defaults,
            "rate_limit": self.rate_limit,
        }));
        let create = async |body: &Value| {
            server.change(server.global(Method::POST, &["namespaces", namespace, "tokens"])?.json(body)).await
        };
        let Some(path) = &self.devices else { return reveal(&create(&body).await?, namespace, self.format) };

        let list = read_list(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut seen = HashSet::new();
        let devices: Vec<&str> =
            list.lines().map(str::trim).filter(|id| !id.is_empty() && seen.insert(*id)).collect();
        ensure!(!devices.is_empty(), "{} names no device; put an id on each line", path.display());
        let layout = Layout::flat("tokens", &["device", "id", "token"]);
        // These ids are the caller's own, and go on into devices, so `+3361` must stay as it is.
        let mut printer =
            Printer::new(self.format.unwrap_or(Format::Csv), layout, Output::stdout()).verbatim();
        let bar = ticking(ProgressBar::new(devices.len() as u64));
        for some in devices.chunks(DEVICES_AT_ONCE) {
            body["devices"] = some.into();
            let reply = create(&body).await.with_context(|| {
                format!(
                    "printed {}, but none from the device {:?} on",
                    counted(printer.count, "token"),
                    some[0]
                )
            })?;
            for token in reply["tokens"].as_array().into_iter().flatten() {
                let row = json!({"device": token["device"], "id": token["id"], "token": token["token"]});
                printer.push(row.to_string().as_bytes())?;
            }
            bar.suspend(|| printer.flush())?;
            bar.inc(some.len() as u64);
        }
        drop(bar);
        printer.finish()?;
        note(format_args!("Made {} in {namespace}.", counted(devices.len() as u64, "token")));
        Ok(())
    }
}

fn read_list(path: &Path) -> std::io::Result<String> {
    let bytes: Box<dyn std::io::Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    std::io::read_to_string(DecodeReaderBytes::new(bytes))
}
