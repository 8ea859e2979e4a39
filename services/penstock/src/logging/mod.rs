//! Structured logs on standard error, and to a collector.

mod export;
mod flood;

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use reqwest::Url;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use self::export::Export;
use self::flood::FloodGate;

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogFlags {
    #[arg(long, value_enum, default_value = "text")]
    log_format: LogFormat,
    /// Levels, for all or by module, as in `warn,penstock_worker=debug`
    #[arg(long, value_name = "FILTER", default_value = "warn,penstock=info")]
    log_filter: String,
    /// Also send logs to this OTLP/HTTP address, as in `http://collector:4318/v1/logs`
    #[arg(long, value_name = "URL", value_parser = export::parse_url)]
    otlp_logs: Option<Url>,
}

/// Tells one process's lines from another's.
pub(crate) struct Origin<'a> {
    pub role: &'a str,
    pub instance: &'a str,
}

impl LogFlags {
    /// Dropping the result sends the collector its last lines.
    pub fn install(&self, origin: &Origin) -> Result<Option<Export>> {
        let filter = EnvFilter::try_new(&self.log_filter).context("cannot read --log-filter")?;
        #[cfg(feature = "cluster")]
        let filter = filter.add_directive(penstock_cluster::LOG_FILTER.parse()?);
        let lines = match self.log_format {
            LogFormat::Text => {
                tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal()).boxed()
            }
            LogFormat::Json => {
                let mut json = json_subscriber::JsonLayer::stderr();
                json.with_timer("timestamp", tracing_subscriber::fmt::time::SystemTime);
                json.with_level("level").with_target("target");
                json.add_static_field("role", origin.role.into());
                json.add_static_field("instance", origin.instance.into());
                json.with_flattened_event().with_top_level_flattened_span_list();
                json.boxed()
            }
        };
        let export = self.otlp_logs.as_ref().map(|url| Export::start(url, origin)).transpose()?;
        let exported = export.as_ref().map(Export::layer);
        tracing_subscriber::registry()
            .with(lines)
            .with(exported)
            .with(FloodGate::start())
            .with(filter)
            .init();
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(
                at = panic.location().map(ToString::to_string),
                cause = panic.payload_as_str(),
                "a task panicked"
            );
        }));
        Ok(export)
    }
}
