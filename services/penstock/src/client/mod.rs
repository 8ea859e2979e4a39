//! The commands that talk to a server over HTTP.

mod backup;
mod consumers;
mod import;
mod inspect;
mod lines;
mod listings;
mod namespaces;
mod operations;
mod output;
mod printer;
mod query;
mod rules;
mod selection;
mod server;
mod tail;
mod tokens;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Subcommand};

use self::output::{Closed, Output, note};
use self::server::{Server, ServerFlags};

/// What a command does once it has a server.
trait Run {
    async fn run(self, server: &Server) -> Result<()>;
}

#[derive(Args)]
pub(crate) struct Single<T: Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub(crate) struct Group<T: Subcommand> {
    #[command(subcommand)]
    command: T,
    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Subcommand)]
pub(crate) enum ClientCommand {
    /// Send files of any size: CSV, JSON, NDJSON, line protocol or SenML, plain, gzip or zstd
    #[command(after_help = import::EXAMPLES)]
    Import(Single<import::Import>),
    /// Print or export events, in time order
    #[command(after_help = query::EXAMPLES)]
    Query(Single<query::Query>),
    /// Print each series' newest values
    #[command(after_help = listings::LATEST_EXAMPLES)]
    Latest(Single<listings::Latest>),
    /// List devices, and when each was last heard from
    #[command(after_help = listings::DEVICES_EXAMPLES)]
    Devices(Single<listings::Devices>),
    /// Count events, or summarize fields over time
    #[command(after_help = listings::AGGREGATE_EXAMPLES)]
    Aggregate(Single<listings::Aggregate>),
    /// Print events as they arrive
    #[command(after_help = tail::EXAMPLES)]
    Tail(Single<tail::Tail>),
    /// List the records and requests that were turned away, and why
    #[command(after_help = listings::REJECTS_EXAMPLES)]
    Rejects(Single<listings::Rejects>),
    /// Erase a device's events and files
    #[command(after_help = operations::DELETE_EXAMPLES)]
    Delete(Single<operations::Delete>),
    /// Make, list, change and delete namespaces
    #[command(after_help = namespaces::EXAMPLES)]
    Namespace(Group<namespaces::Command>),
    /// Make, list, change, rotate and revoke a namespace's tokens
    #[command(after_help = tokens::EXAMPLES)]
    Token(Group<tokens::Command>),
    /// Call a webhook when a device matches a filter or falls silent
    #[command(after_help = rules::EXAMPLES)]
    Rule(Group<rules::Command>),
    /// Make, list and delete the positions from which programs read every event
    #[command(after_help = consumers::EXAMPLES)]
    Consumer(Group<consumers::Command>),
    /// Show the lag, what limits writes, and who sends the most
    #[command(after_help = operations::STATUS_EXAMPLES)]
    Status(Single<operations::Status>),
    /// Merge runs, remove erased and expired events, and reclaim space now
    #[command(after_help = operations::COMPACT_EXAMPLES)]
    Compact(Single<operations::Compact>),
    /// Copy events, blobs, namespaces, token hashes and rules to a folder or S3, while the server runs
    #[command(after_help = backup::BACKUP_EXAMPLES)]
    Backup(Single<backup::Backup>),
    /// Load a backup into a server or a cluster; its tokens work there
    #[command(after_help = backup::RESTORE_EXAMPLES)]
    Restore(Single<backup::Restore>),
    /// List the store's row keys, or print one row's events
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(Single<inspect::Inspect>),
    /// Print a shell's completion script
    #[command(after_help = "Examples:
  penstock completions bash \\
    > ~/.local/share/bash-completion/completions/penstock
  penstock completions fish > ~/.config/fish/completions/penstock.fish")]
    Completions { shell: clap_complete::Shell },
}

impl ClientCommand {
    pub async fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Import(Single { command, server }) => run(command, server).await,
            Self::Query(Single { command, server }) => run(command, server).await,
            Self::Latest(Single { command, server }) => run(command, server).await,
            Self::Devices(Single { command, server }) => run(command, server).await,
            Self::Aggregate(Single { command, server }) => run(command, server).await,
            Self::Tail(Single { command, server }) => run(command, server).await,
            Self::Rejects(Single { command, server }) => run(command, server).await,
            Self::Delete(Single { command, server }) => run(command, server).await,
            Self::Namespace(Group { command, server }) => run(command, server).await,
            Self::Token(Group { command, server }) => run(command, server).await,
            Self::Rule(Group { command, server }) => run(command, server).await,
            Self::Consumer(Group { command, server }) => run(command, server).await,
            Self::Status(Single { command, server }) => run(command, server).await,
            Self::Compact(Single { command, server }) => run(command, server).await,
            Self::Backup(Single { command, server }) => run(command, server).await,
            Self::Restore(Single { command, .. }) if command.check => command.check().await,
            Self::Restore(Single { command, server }) => run(command, server).await,
            Self::Inspect(Single { command, server }) => run(command, server).await,
            Self::Completions { shell } => print_completions(shell),
        };
        match outcome {
            Err(error) if !error.is::<Closed>() => {
                note(format_args!("error: {error:#}"));
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }
}

async fn run(command: impl Run, flags: ServerFlags) -> Result<()> {
    command.run(&flags.server()?).await
}

fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    // The library panics on a failed write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Cli::command(), "penstock", &mut script);
    Output::stdout().write(&script)
}
