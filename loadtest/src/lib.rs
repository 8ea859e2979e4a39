//! Puts Penstock under load over HTTP and checks that it kept every event it acknowledged.
//!
//! It shares no code with the server, so that a mistake there cannot cancel itself out here. It aims
//! only at loopback addresses, and reads memory and CPU use from Linux's `/proc`.
//!
//! ```no_run
//! use penstock_loadtest::{Launch, Load, Pace, Trucks, Workload, verify};
//!
//! # async fn survives_a_kill() -> anyhow::Result<()> {
//! let mut server = Launch::new("target/release/penstock").start().await?;
//! let client = server.admin().create_tenant("trucks").await?;
//! let trucks = Trucks::endless(Workload::default());
//!
//! let load = Load::start(&[client.clone()], &trucks, Pace::default());
//! load.wait_for_more(100_000).await?;
//! server.restart().await?;
//! let report = load.stop().await?;
//!
//! verify(&client, &trucks, &report.ledger).await?.ensure_intact()
//! # }
//! ```

pub mod bench;
mod body;
pub mod chaos;
mod client;
mod crash;
mod demo;
mod load;
pub mod overload;
mod process;
pub mod progress;
mod raw;
mod reads;
pub mod reconnect;
mod report;
mod seeded;
mod server;
pub mod soak;
mod subscribers;
mod trucks;
mod verify;
mod wait;

pub use body::{Body, Format};
pub use client::{Client, PartitionStatus, Reply, Status, Token};
pub use crash::{CrashReport, Crashes, crash};
pub use demo::demo;
pub use load::{Load, Pace};
pub use process::{Process, free_port};
pub use report::{Latency, Ledger, Report};
pub use reqwest::{Method, StatusCode};
pub use server::{ADMIN_TOKEN, Cluster, Launch, Server, fresh_namespace};
pub use subscribers::{LiveStream, Message, Subscribers, SubscribersReport};
pub use trucks::{Trucks, Workload};
pub use verify::{Verdict, verify};
pub use wait::wait_for;
