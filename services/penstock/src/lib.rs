//! The `penstock` program: its command line, its settings, and the wiring of roles to backends.

mod admin_token;
mod client;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod confirm;
mod listener;
mod logging;
mod memory;
#[cfg(target_os = "linux")]
mod placement;
mod process;
mod serve;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

pub use crate::config::parse as parse_settings;
pub use crate::listener::Listener;
pub use crate::process::{Backends, Process, Role, Settings};
pub use crate::serve::Serve;

/// An IoT telemetry pipeline that never loses an acknowledged event.
#[derive(Parser)]
#[command(name = "penstock", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
    #[command(flatten)]
    Client(Box<client::ClientCommand>),
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Environment(Box<cluster::EnvironmentCommand>),
}

pub fn run() -> Result<ExitCode> {
    let command = config::parse::<Cli>()?.command;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.enable_all().on_thread_park(|| {
        memory::release_if_due();
        #[cfg(target_os = "linux")]
        placement::before_sleep();
    });
    #[cfg(target_os = "linux")]
    runtime.on_thread_unpark(placement::after_sleep);
    let runtime = runtime.build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(serve) => serve.run().await.map(|()| ExitCode::SUCCESS),
            Command::Client(command) => Ok(command.run().await),
            #[cfg(feature = "cluster")]
            Command::Environment(command) => command.run().await.map(|()| ExitCode::SUCCESS),
        }
    });
    // A call that is stuck in a backend's library must not keep the process alive.
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    outcome
}
