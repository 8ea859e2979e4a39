//! The backends of one machine, in a data folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::Args;
use penstock_api::Node;
use penstock_backend::{Blobs, Deadlines, SystemClock, SystemRandom, folders};
use penstock_embedded::{Embedded, LogMeter, Settings, SystemDisk};

use crate::Backends;
use crate::admin_token::DEFAULT_DATA;

/// The log's queue and recent writes, and the store's caches.
const CACHE_BYTES: usize = 48 << 20;
/// At full speed the log grows by about 25 MB in this time, a small part of the reserve.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Args)]
#[command(next_help_heading = "One machine")]
pub(crate) struct EmbeddedFlags {
    /// The folder that holds everything
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    pub data: PathBuf,
    /// Writes are refused when the disk has only this left, so that flushes and merges can finish
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    disk_reserve: ByteSize,
    /// Writes are refused when the log holds this much
    #[arg(long, value_name = "SIZE", default_value = "16GiB")]
    log_bytes: ByteSize,
    /// The size of the log's files
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(Settings::default().segment_bytes))]
    segment_bytes: ByteSize,
}

impl EmbeddedFlags {
    pub fn open(&self, deadlines: Deadlines) -> Result<(Backends, LogMeter)> {
        let made = folders::create(&self.data, 0o700);
        made.with_context(|| format!("cannot make the data folder {}", self.data.display()))?;
        let settings = Settings { segment_bytes: self.segment_bytes.as_u64() };
        let Embedded { log, leases, store, log_meter } =
            Embedded::open(&self.data, settings, Arc::new(SystemDisk))?;
        let blobs = Blobs::folder(&self.data.join("blobs"), deadlines)?;
        let (clock, random) = (Arc::new(SystemClock), Arc::new(SystemRandom));
        Ok((
            Backends { log, leases: Some(leases), store, blobs, clock, random, are_shared: false },
            log_meter,
        ))
    }

    /// Tells flow control how full the disk and the log are. Never returns.
    pub async fn watch_storage(&self, node: &Node, log_meter: LogMeter) {
        let _caches = node.budget.charge(CACHE_BYTES);
        loop {
            let free = rustix::fs::statvfs(&self.data).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize);
            let log_bytes = log_meter.usage().live_bytes;
            node.flow.report_storage(free, self.disk_reserve.as_u64(), log_bytes, self.log_bytes.as_u64());
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }
}
