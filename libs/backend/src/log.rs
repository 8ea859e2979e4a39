//! The partitioned log.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{NamespaceId, Offset, PartitionId, Result, Topic};

/// Well inside the megabyte that Kafka's clients and brokers allow by default.
pub const RECORD_BYTES_MAX: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogRecord {
    pub offset: Offset,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// The oldest record that is kept; the end if there is none.
    Start,
    /// Just past the newest durable record.
    End,
}

/// Keeps records until they are trimmed; nothing expires by time.
#[async_trait]
pub trait Log: Send + Sync {
    /// The topic takes appends on return. Repeating this changes nothing.
    async fn create_topic(&self, topic: Topic) -> Result<()>;

    /// Drops the topic's records, if there is such a topic. Its id is never used again.
    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()>;

    /// All are durable and readable on success, each partition's in the order given. After an error, or if the
    /// call is dropped, any of them may still land. A topic that does not exist is an error.
    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()>;

    /// One offset for each partition, in order. An end covers every append that returned before this call.
    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>>;

    /// Drops the records before `below`, which is at most the end. Offsets are never used again.
    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()>;

    /// Frees the space of all trimmed records now, for a log that can be asked to.
    async fn reclaim(&self) -> Result<()> {
        Ok(())
    }

    /// True if one sync covers all partitions. If not, a slow partition must not hold up appends to the others.
    fn partitions_share_appends(&self) -> bool;

    /// Readers are independent of each other. One may cost a thread and connections, so a role makes one.
    fn reader(&self) -> Result<Box<dyn Reader>>;
}

pub trait Reader: Send + Sync {
    /// Starts at `from`, or at the oldest record if `from` is before the start or past the end.
    ///
    /// A reader has one cursor on a partition at a time: drop the last before asking for the next. A cursor
    /// with nothing to read costs no task, timer or buffer.
    fn cursor(&self, partition: PartitionId, from: Offset) -> Result<Box<dyn Cursor>>;
}

/// A reader that is made for its first cursor, since on Kafka it costs a consumer.
pub struct LazyReader {
    log: Arc<dyn Log>,
    reader: Mutex<Option<Box<dyn Reader>>>,
}

impl LazyReader {
    pub fn new(log: &Arc<dyn Log>) -> Self {
        Self { log: log.clone(), reader: Mutex::default() }
    }
}

impl Reader for LazyReader {
    fn cursor(&self, partition: PartitionId, from: Offset) -> Result<Box<dyn Cursor>> {
        match &mut *self.reader.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(reader) => reader.cursor(partition, from),
            none => none.insert(self.log.reader()?).cursor(partition, from),
        }
    }
}

#[async_trait]
pub trait Cursor: Send {
    /// Waits for the next durable record, for as long as it takes. Dropping the call skips none.
    async fn next(&mut self) -> Result<LogRecord>;
}
