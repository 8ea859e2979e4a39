//! Structured logs on standard error.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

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
}

impl LogFlags {
    pub fn install(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log_filter).context("cannot read --log-filter")?;
        #[cfg(feature = "cluster")]
        let filter = filter.add_directive(penstock_cluster::LOG_FILTER.parse()?);
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        }
        Ok(())
    }
}
