//! The flags that tune a server. Their defaults come from the roles.

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytesize::ByteSize;
use clap::Args;
use penstock_api::parse_duration;
use penstock_backend::Deadlines;

fn worker() -> penstock_worker::Settings {
    Default::default()
}

fn ingest() -> penstock_ingest::Settings {
    Default::default()
}

fn spelled(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

fn size_from<const MIN: u64>(text: &str) -> Result<ByteSize, String> {
    let size: ByteSize = text.parse()?;
    if size.as_u64() < MIN { Err(format!("expected at least {}", ByteSize(MIN))) } else { Ok(size) }
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitFlags {
    /// For bodies, batches, tails, merges, reads and caches together
    #[arg(long, value_name = "SIZE", default_value = "384MiB", value_parser = size_from::<{ 128 << 20 }>)]
    pub memory_bytes: ByteSize,
    /// Open connections; more wait to be accepted
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    pub connections: u32,
    /// How long a client may take over its headers, pause in a body, leave a reply unread or stay idle
    #[arg(long, value_name = "TIME", default_value = spelled(ingest().stall_max), value_parser = parse_duration)]
    pub client_timeout: Duration,
    /// A request's body, after inflating
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(ingest().body_bytes_max as u64), value_parser = size_from::<1024>)]
    body_bytes: ByteSize,
    /// An uploaded file
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(ingest().blob_bytes_max))]
    blob_bytes: ByteSize,
    /// A partition's unread log, past which its heaviest senders are refused
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(worker().unstored_bytes), value_parser = size_from::<1024>)]
    unstored_bytes: ByteSize,
    /// How much of a partition's log a consumer may hold back
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(worker().hold_bytes))]
    hold_bytes: ByteSize,

    /// The events in one log record, by their size in memory
    #[arg(long, help_heading = "Batching", value_name = "SIZE", default_value_t = ByteSize(ingest().batch_bytes as u64), value_parser = size_from::<1024>)]
    batch_bytes: ByteSize,
    /// For the events that all partitions have yet to flush; the largest tail flushes first
    #[arg(long, help_heading = "Batching", value_name = "SIZE", default_value_t = ByteSize(worker().tail_bytes as u64), value_parser = size_from::<1024>)]
    tail_bytes: ByteSize,
    /// A tail is flushed at this age
    #[arg(long, help_heading = "Batching", value_name = "TIME", default_value = spelled(worker().flush_age), value_parser = parse_duration)]
    flush_age: Duration,
    /// How many flushed runs are merged at a time
    #[arg(long, help_heading = "Batching", value_name = "N", default_value_t = worker().merge_runs as u8, value_parser = clap::value_parser!(u8).range(2..=64))]
    merge_runs: u8,

    /// How long stored records stay in the log
    #[arg(long, help_heading = "Upkeep", value_name = "TIME", default_value = spelled(worker().trim_delay), value_parser = parse_duration)]
    trim_delay: Duration,
    /// How long replaced runs stay for reads in progress
    #[arg(long, help_heading = "Upkeep", value_name = "TIME", default_value = spelled(worker().run_grace), value_parser = parse_duration)]
    run_grace: Duration,
    /// How long erased and expired events may stay stored, and a consumer hold the log back
    #[arg(long, help_heading = "Upkeep", value_name = "TIME", default_value = spelled(worker().erase_delay), value_parser = parse_duration)]
    erase_delay: Duration,
    /// A worker that stores nothing for this long offers its partitions to the others
    #[arg(long, help_heading = "Upkeep", value_name = "TIME", default_value = spelled(worker().stall_limit), value_parser = parse_duration)]
    stall_limit: Duration,
}

impl LimitFlags {
    pub fn ingest(&self) -> penstock_ingest::Settings {
        penstock_ingest::Settings {
            body_bytes_max: self.body_bytes.as_u64() as usize,
            blob_bytes_max: self.blob_bytes.as_u64(),
            // Inside the counts that the codec accepts.
            batch_bytes: self.batch_bytes.as_u64().min(4 << 20) as usize,
            stall_max: self.client_timeout,
        }
    }

    pub fn worker(&self) -> Result<penstock_worker::Settings> {
        if self.tail_bytes.as_u64() > self.memory_bytes.as_u64() / 4 {
            return Err(anyhow!(
                "--tail-bytes is {}; it may be a quarter of --memory-bytes at most",
                self.tail_bytes
            ));
        }
        Ok(penstock_worker::Settings {
            flush_age: self.flush_age,
            tail_bytes: self.tail_bytes.as_u64() as usize,
            merge_runs: self.merge_runs.into(),
            trim_delay: self.trim_delay,
            run_grace: self.run_grace,
            erase_delay: self.erase_delay,
            hold_bytes: self.hold_bytes.as_u64(),
            unstored_bytes: self.unstored_bytes.as_u64(),
            stall_limit: self.stall_limit,
        })
    }
}

#[derive(Args)]
pub(crate) struct DeadlineFlags {
    /// A backend call's deadline, as in `log.append=3s`; docs/configuration.md lists them
    #[arg(long, value_name = "CALL=TIME", value_delimiter = ',')]
    deadline: Vec<String>,
}

impl DeadlineFlags {
    pub fn deadlines(&self) -> Result<Deadlines> {
        let mut deadlines = Deadlines::default();
        self.deadline.iter().try_for_each(|setting| deadlines.set(setting)).map_err(anyhow::Error::msg)?;
        Ok(deadlines)
    }
}
