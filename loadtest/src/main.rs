//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Parser, Subcommand};
use penstock_loadtest::bench::Bench;
use penstock_loadtest::chaos::{Chaos, Scenario};
use penstock_loadtest::{
    Client, Crashes, Launch, Load, Pace, Trucks, Workload, crash, demo, fresh_namespace, progress, verify,
};
use tokio::signal::unix::{SignalKind, signal};

const RUN_EVENTS_DEFAULT: u64 = 5_000_000;

/// Puts Penstock under load on this machine, and checks that it keeps what it acknowledges.
///
/// Servers started here keep their data under TMPDIR. For figures that mean anything, that must be a real disk.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Send a load, flush, then read every event back and compare it
    Run(Run),
    /// Run a throwaway server with a small simulated fleet, and print its console's address
    Demo(ServerArgs),
    /// Kill the server at seeded moments under load, then read every event back and compare it
    Crash {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        crashes: Crashes,
    },
    /// Press a server in one way, and check that it holds up
    Overload {
        /// The penstock program to start
        #[arg(long, value_name = "FILE", global = true)]
        binary: Option<PathBuf>,
        /// One more flag for `penstock serve`, as in --serve=--tail-bytes=1MB
        #[arg(long, value_name = "FLAG", global = true)]
        serve: Vec<String>,
        #[command(subcommand)]
        scenario: penstock_loadtest::overload::Scenario,
    },
    /// Run fault scenarios on real processes; all but `crashes` need `deploy/local-cluster.sh up`
    #[group(skip)]
    Chaos {
        /// The penstock program to start
        #[arg(long, value_name = "FILE")]
        binary: PathBuf,
        #[command(flatten)]
        chaos: Chaos,
        /// [default: all but broker-loss]
        scenarios: Vec<Scenario>,
    },
    /// Keep a steady load on many live streams, and measure their delay and the server's memory
    #[group(skip)]
    Subscribers {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        subscribers: penstock_loadtest::Subscribers,
    },
    /// Race Penstock against peers, and check its targets; without --binary, the peers race alone
    #[group(skip)]
    Bench {
        #[command(flatten)]
        bench: Bench,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Keep up a load, and print throughput, latency, memory and merge backlog as it goes
    #[group(skip)]
    Soak {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        soak: penstock_loadtest::soak::Soak,
    },
    /// Time a fleet that posts on fresh TLS connections, before and after the server is killed
    #[group(skip)]
    Reconnect {
        #[command(flatten)]
        server: ServerArgs,
        #[command(flatten)]
        reconnect: penstock_loadtest::reconnect::Reconnect,
    },
    /// The reference server that `bench` starts
    #[command(hide = true)]
    GroupCommit { address: std::net::SocketAddr, file: PathBuf },
}

#[derive(Args)]
struct ServerArgs {
    /// The penstock program to start
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// More flags for `penstock serve`
    #[arg(last = true, requires = "binary")]
    serve_flags: Vec<String>,
}

impl ServerArgs {
    fn launch(&self) -> Option<Launch> {
        self.binary.as_ref().map(|binary| Launch::new(binary).args(&self.serve_flags))
    }
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    server: ServerArgs,
    /// A running server on this machine; repeat to take turns. The first one answers the reads
    #[arg(long, conflicts_with = "binary", required_unless_present = "binary")]
    url: Vec<String>,
    /// With --url: a token that may read, write and manage an empty namespace
    #[arg(long, env = "PENSTOCK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// With --url and the admin token: the namespace
    #[arg(long, env = "PENSTOCK_NAMESPACE")]
    namespace: Option<String>,
    /// Events to send [default: 5 million, or as many as --duration allows]
    #[arg(long)]
    events: Option<u64>,
    #[command(flatten)]
    workload: Workload,
    #[command(flatten)]
    pace: Pace,
}

impl Run {
    async fn execute(&self) -> Result<()> {
        let Some(launch) = self.server.launch() else {
            return self.load_and_verify(&self.given_targets()?).await;
        };
        let server = launch.start().await?;
        let client = server.admin().create_tenant(&fresh_namespace()).await?;
        server.explain(self.load_and_verify(&[client]).await)?;
        let (cpu_seconds, peak_mb) = (server.cpu_seconds()?, server.peak_rss_bytes()? / 1_000_000);
        println!("server    {cpu_seconds:.1} s of CPU and at most {peak_mb} MB, reading back included");
        Ok(())
    }

    fn given_targets(&self) -> Result<Vec<Client>> {
        let token = self.token.as_ref().context("--url needs a token: set PENSTOCK_TOKEN")?;
        let target = |url: &String| {
            let client = Client::new(url)?.with_token(token);
            Ok(self.namespace.as_ref().map(|name| client.in_namespace(name)).unwrap_or(client))
        };
        self.url.iter().map(target).collect()
    }

    async fn load_and_verify(&self, targets: &[Client]) -> Result<()> {
        let reader = &targets[0];
        let held = reader.count().await?;
        ensure!(held == 0, "the namespace already holds {held} events: use an empty one");
        let trucks = match (self.events, self.pace.duration) {
            (None, Some(_)) => Trucks::endless(self.workload),
            (events, _) => Trucks::new(self.workload, events.unwrap_or(RUN_EVENTS_DEFAULT))?,
        };
        let report = Load::start(targets, &trucks, self.pace).finish().await?;
        println!("{report}");
        report.ensure_all_acknowledged()?;
        reader.flush().await?;
        let verdict = verify(reader, &trucks, &report.ledger).await?;
        println!("{verdict}");
        verdict.ensure_intact()
    }
}

async fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(run) => run.execute().await,
        Command::Demo(server) => demo(&server.launch().context("give --binary")?).await,
        Command::Crash { server, crashes } => {
            let report = crash(&server.launch().context("give --binary")?, crashes).await?;
            println!("{report}");
            report.ensure_passed()
        }
        Command::Overload { binary, serve, scenario } => {
            scenario.run(Launch::new(binary.context("give --binary")?).args(serve)).await
        }
        Command::Chaos { binary, chaos, scenarios } => {
            chaos.run_and_print(&Launch::new(binary), &scenarios).await
        }
        Command::Subscribers { server, subscribers } => {
            let report = subscribers.run(&server.launch().context("give --binary")?).await?;
            println!("{report}");
            report.ensure_none_missed()
        }
        Command::Bench { server, bench } => bench.run(server.launch()).await,
        Command::Soak { server, soak } => soak.run(server.launch().context("give --binary")?).await,
        Command::Reconnect { server, reconnect } => {
            reconnect.run(server.launch().context("give --binary")?).await
        }
        Command::GroupCommit { address, file } => {
            penstock_loadtest::bench::group_commit::serve(address, &file).await
        }
    }
}

/// Returning, rather than dying of the signal, kills the servers and removes their folders.
async fn execute_until_signalled(command: Command) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let ends_by_signal = matches!(command, Command::Demo(_));
    tokio::select! {
        // Ctrl-C reaches the server too, and the errors that follow are not the cause.
        biased;
        _ = interrupt.recv() => if ends_by_signal { Ok(()) } else { bail!("interrupted") },
        _ = terminate.recv() => bail!("terminated"),
        outcome = execute(command) => outcome,
    }
}

// One thread, because the server under test needs the other cores.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    progress::show();
    let Err(error) = execute_until_signalled(Cli::parse().command).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

#[test]
fn the_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
