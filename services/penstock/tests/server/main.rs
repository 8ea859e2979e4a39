//! Tests of the real program on embedded backends. One test binary, since each would be linked apart.
#![allow(clippy::unwrap_used)]

mod backup;
mod benchmarks;
mod blobs;
mod command_line;
mod consumers;
mod crashes;
mod devices;
mod erasure;
mod import;
mod influx;
mod logs;
mod metrics;
mod openapi;
mod overload;
mod reads;
mod reads_model;
mod receiver;
mod refusals;
mod remote_read;
mod rules;
mod sender;
mod settings;
mod stored;
mod streams;
mod tokens;
mod writing;

use penstock_loadtest::{Launch, Server};

const PROGRAM: &str = env!("CARGO_BIN_EXE_penstock");

async fn start(args: &[&str]) -> Server {
    Launch::new(PROGRAM).args(args.iter().copied()).start().await.unwrap()
}
