//! The few readers that all consumers share, and the cursors that are left open between their pages.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use penstock_api::Node;
use penstock_backend::{Call, Cursor, LazyReader, LogRecord, Offset, PartitionId, Reader, Result};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// On Kafka each costs a consumer. Consumers in one lane take turns at a partition's cursor.
const LANES: usize = 4;
/// Opening a cursor costs Kafka a few round trips, and keeping one costs a record or two of memory.
const KEPT_IDLE: Duration = Duration::from_secs(10);

struct Open {
    cursor: Box<dyn Cursor>,
    /// A page may end inside a record, and the next then wants it again.
    last: LogRecord,
    used: Instant,
}

struct Lane {
    reader: LazyReader,
    open: parking_lot::Mutex<HashMap<PartitionId, Arc<Mutex<Option<Open>>>>>,
    changing: Mutex<()>,
}

pub(crate) struct Cursors {
    node: Arc<Node>,
    lanes: [Lane; LANES],
}

impl Cursors {
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        let lane = |_| Lane {
            reader: LazyReader::new(&node.log),
            open: Default::default(),
            changing: Mutex::default(),
        };
        let cursors = Arc::new(Self { node: node.clone(), lanes: std::array::from_fn(lane) });
        tokio::spawn(Self::drop_idle(Arc::downgrade(&cursors)));
        cursors
    }

    async fn drop_idle(cursors: Weak<Self>) {
        let is_recent = |open: &Open| open.used.elapsed() < KEPT_IDLE;
        loop {
            tokio::time::sleep(KEPT_IDLE / 2).await;
            let Some(cursors) = cursors.upgrade() else { return };
            for lane in &cursors.lanes {
                lane.open.lock().retain(|_, open| {
                    Arc::get_mut(open).is_none_or(|unused| unused.get_mut().as_ref().is_some_and(is_recent))
                });
            }
        }
    }

    fn lane(&self, consumer: &str) -> &Lane {
        &self.lanes[FixedState::default().hash_one(consumer) as usize % LANES]
    }

    /// Held while a consumer's position is read and then written.
    pub async fn changing(&self, consumer: &str) -> MutexGuard<'_, ()> {
        self.lane(consumer).changing.lock().await
    }

    /// The record at `offset`, which is before the log's end; a later one if that was trimmed.
    pub async fn record(&self, consumer: &str, partition: PartitionId, offset: Offset) -> Result<LogRecord> {
        let lane = self.lane(consumer);
        let slot = lane.open.lock().entry(partition).or_default().clone();
        let read = async {
            let mut slot = slot.lock().await;
            if let Some(open) = slot.as_mut().filter(|open| open.last.offset == offset) {
                open.used = Instant::now();
                return Ok(open.last.clone());
            }
            let in_place = slot.take().filter(|open| open.last.offset.next() == offset);
            let mut cursor = match in_place {
                Some(open) => open.cursor,
                None => lane.reader.cursor(partition, offset)?,
            };
            let record = cursor.next().await?;
            *slot = Some(Open { cursor, last: record.clone(), used: Instant::now() });
            Ok(record)
        };
        self.node.deadlines.once(Call::LogRead, read).await
    }
}
