//! The log: segment files that all partitions share.
//!
//! The [`writer`] thread appends and the [`janitor`] thread frees. Both change the [`index`] only after a sync,
//! and cursors read nothing but what the index names.

mod cursor;
mod index;
mod janitor;
mod recent;
mod recovery;
mod segment;
mod state;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use penstock_backend::{
    BackendError, Edge, Log, NamespaceId, Offset, PartitionId, RECORD_BYTES_MAX, Reader, Result, Topic,
};
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::cursor::SegmentReader;
use self::index::{Index, SegmentUsage};
use self::janitor::{Asked, CHANGES_MAX, Change, Janitor};
use self::state::StateFiles;
use self::writer::{Append, Request, Writer};
use crate::Settings;
use crate::disk::Disk;
use crate::lock::FolderLock;

/// Appends wait once this much is queued or being synced. A larger one waits to have the queue to itself.
const QUEUE_BYTES_MAX: usize = 16 << 20;
/// What a queued record costs beyond its payload.
const RECORD_OVERHEAD_BYTES: usize = 128;
const SEGMENT_BYTES_MAX: u64 = 1 << 30;
const APPEND_BYTES_MAX: usize = 1 << 30;
const _: () = assert!(SEGMENT_BYTES_MAX + (APPEND_BYTES_MAX as u64) < u32::MAX as u64); // positions are u32

struct Shared {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    index: Mutex<Index>,
}

impl Shared {
    fn segments_where(&self, wanted: impl Fn(&SegmentUsage) -> bool) -> Vec<u64> {
        let index = self.index.lock();
        index.segments.iter().filter(|(_, usage)| wanted(usage)).map(|(&number, _)| number).collect()
    }
}

pub struct SegmentLog {
    shared: Arc<Shared>,
    queue_room: Arc<Semaphore>,
    /// `None` only while dropping.
    threads: Option<Threads>,
    _lock: Arc<FolderLock>,
}

struct Threads {
    /// Bounded by `queue_room`.
    requests: mpsc::UnboundedSender<Request>,
    changes: mpsc::Sender<Asked>,
    writer: JoinHandle<()>,
    janitor: JoinHandle<StateFiles>,
}

impl SegmentLog {
    pub fn open(
        folder: PathBuf,
        settings: Settings,
        disk: Arc<dyn Disk>,
        lock: Arc<FolderLock>,
    ) -> Result<Self> {
        let (index, state_files) = recovery::recover(&*disk, &folder)?;
        let shared = Arc::new(Shared { disk, folder, index: Mutex::new(index) });

        let (requests, request_queue) = mpsc::unbounded_channel();
        let writer = Writer::new(shared.clone(), settings.segment_bytes.min(SEGMENT_BYTES_MAX) as u32);
        let writer = spawn("log-writer", move || writer.run(request_queue))?;

        let (changes, change_queue) = mpsc::channel(CHANGES_MAX);
        let mut janitor = Janitor::new(shared.clone(), state_files, requests.clone());
        janitor.tidy();
        let janitor = spawn("log-janitor", move || janitor.run(change_queue))?;

        let threads = Some(Threads { requests, changes, writer, janitor });
        Ok(Self { shared, queue_room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)), threads, _lock: lock })
    }

    pub fn meter(&self) -> LogMeter {
        LogMeter(self.shared.clone())
    }

    fn threads(&self) -> Result<&Threads> {
        self.threads.as_ref().ok_or_else(closed)
    }

    async fn change(&self, change: Change) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.threads()?.changes.send((change, reply)).await.map_err(|_| closed())?;
        outcome.await.map_err(|_| closed())?
    }
}

#[async_trait]
impl Log for SegmentLog {
    async fn create_topic(&self, topic: Topic) -> Result<()> {
        self.change(Change::Create(topic)).await
    }

    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()> {
        self.change(Change::Delete(namespace)).await
    }

    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()> {
        let Some(largest) = records.iter().map(|(_, payload)| payload.len()).max() else { return Ok(()) };
        let bytes: usize = records.iter().map(|(_, payload)| payload.len() + RECORD_OVERHEAD_BYTES).sum();
        if largest > RECORD_BYTES_MAX || bytes > APPEND_BYTES_MAX {
            return Err(BackendError::unavailable(
                format_args!("append {bytes} bytes with a record of {largest}"),
                format_args!("the limits are {APPEND_BYTES_MAX} and {RECORD_BYTES_MAX}"),
            ));
        }
        let room = self.queue_room.clone().acquire_many_owned(bytes.min(QUEUE_BYTES_MAX) as u32).await;
        let (reply, outcome) = oneshot::channel();
        let append = Append { records, reply, _room: room.map_err(|_| closed())? };
        self.threads()?.requests.send(Request::Append(append)).map_err(|_| closed())?;
        outcome.await.map_err(|_| closed())?
    }

    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>> {
        let mut index = self.shared.index.lock();
        let offset = |&id| {
            let partition = index.partition(id)?;
            Ok(Offset(if edge == Edge::Start { partition.start } else { partition.end() }))
        };
        partitions.iter().map(offset).collect()
    }

    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()> {
        self.change(Change::Trim(partition, below)).await
    }

    async fn reclaim(&self) -> Result<()> {
        // Newest first, so that nothing is copied into a segment that is itself about to be freed. One at a time,
        // so that trims get their turn.
        for number in self.shared.segments_where(SegmentUsage::holds_trimmed).into_iter().rev() {
            self.change(Change::Free(number)).await?;
        }
        Ok(())
    }

    fn partitions_share_appends(&self) -> bool {
        true
    }

    fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(SegmentReader(self.shared.clone())))
    }
}

impl Drop for SegmentLog {
    fn drop(&mut self) {
        let Some(Threads { requests, changes, writer, janitor }) = self.threads.take() else { return };
        drop((requests, changes));
        if let (Ok(mut state_files), Ok(())) = (janitor.join(), writer.join()) {
            // After this, even the last write can be told from a torn one.
            let state = self.shared.index.lock().to_state();
            if let Err(error) = state_files.save(&state) {
                tracing::warn!(%error, "the log was not closed cleanly; the next start recovers it");
            }
        }
        self.shared.index.lock().close();
    }
}

/// Tells how much room the log takes. Holding one does not keep the log open.
#[derive(Clone)]
pub struct LogMeter(Arc<Shared>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogUsage {
    /// The length of all segments.
    pub file_bytes: u64,
    /// The part of that which is not trimmed yet.
    pub live_bytes: u64,
}

impl LogMeter {
    pub fn usage(&self) -> LogUsage {
        let index = self.0.index.lock();
        LogUsage {
            file_bytes: index.segments.values().map(|usage| usage.file_bytes).sum(),
            live_bytes: index.segments.values().map(|usage| usage.live_bytes).sum(),
        }
    }
}

fn spawn<T: Send + 'static>(name: &str, run: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let spawned = thread::Builder::new().name(name.to_owned()).spawn(run);
    spawned.map_err(|cause| BackendError::unavailable(format_args!("start the {name} thread"), cause))
}

fn closed() -> BackendError {
    BackendError::Unavailable("the log is closed".into())
}
