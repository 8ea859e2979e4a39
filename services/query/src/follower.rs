//! Fills tails from the log, for partitions that no worker in this process is working on.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use penstock_api::Node;
use penstock_backend::{Cursor, Offset, PartitionId, Reader};
use penstock_codec::{DecodeError, Record, RecordBody};
use penstock_event::Filter;
use penstock_flow::Charge;
use penstock_runs::{Result, Shelf, Tail, View};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

/// A tail is kept for this long after its last read, for a dashboard that refreshes.
const KEPT_IDLE: Duration = Duration::from_secs(15);

struct Follower {
    tail: Tail,
    cursor: Option<Box<dyn Cursor>>,
    last_read: Instant,
    memory: Charge,
}

pub(crate) struct Followers {
    node: Arc<Node>,
    reader: Box<dyn Reader>,
    partitions: parking_lot::Mutex<HashMap<PartitionId, Arc<Mutex<Follower>>>>,
}

impl Followers {
    pub fn start(node: &Arc<Node>) -> penstock_backend::Result<Arc<Self>> {
        let followers =
            Arc::new(Self { node: node.clone(), reader: node.log.reader()?, partitions: Default::default() });
        tokio::spawn(Self::drop_idle(Arc::downgrade(&followers)));
        Ok(followers)
    }

    async fn drop_idle(followers: Weak<Self>) {
        loop {
            tokio::time::sleep(KEPT_IDLE / 3).await;
            let Some(followers) = followers.upgrade() else { return };
            followers.partitions.lock().retain(|_, follower| {
                Arc::get_mut(follower).is_none_or(|unused| unused.get_mut().last_read.elapsed() < KEPT_IDLE)
            });
        }
    }

    /// Reaches `end` unless that takes past `deadline`, or more memory than there is to spare.
    pub async fn view(
        &self,
        partition: PartitionId,
        end: Offset,
        deadline: Instant,
        shelf: Shelf,
        filter: &Filter,
    ) -> Result<View> {
        let head = Arc::new(self.node.runs.head(partition).await?);
        if head.checkpoint.offset == end {
            return Ok(View::new(&Tail::new(head), shelf, filter));
        }
        let new = || {
            let (tail, memory) = (Tail::new(head.clone()), self.node.budget.charge(0));
            Arc::new(Mutex::new(Follower { tail, cursor: None, last_read: Instant::now(), memory }))
        };
        let follower = self.partitions.lock().entry(partition).or_insert_with(new).clone();
        let mut follower = follower.lock().await;
        follower.last_read = Instant::now();
        follower.adopt(head);
        if let Ok(filled) = timeout_at(deadline, self.fill(&mut follower, partition, end)).await {
            filled.inspect_err(|_| follower.cursor = None)?;
        }
        Ok(View::new(&follower.tail, shelf, filter))
    }

    async fn fill(&self, follower: &mut Follower, partition: PartitionId, end: Offset) -> Result<()> {
        let budget = &self.node.budget;
        // Workers flush long before this, so it binds only while they are behind, and then the reply says so.
        let has_room = |tail: &Tail| {
            tail.memory_bytes() < budget.limit() / 1024 || budget.used() < budget.limit() / 4 * 3
        };
        while follower.tail.end.offset < end && has_room(&follower.tail) {
            let cursor = match &mut follower.cursor {
                Some(cursor) => cursor,
                none => none.insert(self.reader.cursor(partition, follower.tail.end.offset)?),
            };
            let record = cursor.next().await?;
            if record.offset != follower.tail.end.offset {
                // Trimmed, so a newer head holds it.
                follower.cursor = None;
                let head = Arc::new(self.node.runs.head(partition).await?);
                if head.checkpoint.offset <= follower.tail.end.offset {
                    break;
                }
                follower.adopt(head);
                continue;
            }
            match Record::decode(&record.bytes) {
                Ok(Record { arrival, body }) => {
                    follower.tail.end.arrival = arrival;
                    // A delete counts only once a head holds it.
                    if let RecordBody::Rows(stream, batch) = body {
                        follower.tail.append(stream, &batch.into());
                    }
                }
                Err(error @ DecodeError::Newer { .. }) => {
                    return Err(error.at(format_args!("partition {partition}")).into());
                }
                // The worker parks it and raises the alarm.
                Err(DecodeError::Corrupt(_)) => {}
            }
            follower.tail.end.offset = record.offset.next();
            follower.memory.set(follower.tail.memory_bytes());
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }
}

impl Follower {
    /// Keeps the rows only if they start at this head's checkpoint.
    fn adopt(&mut self, head: Arc<penstock_runs::Head>) {
        let current = &self.tail.head;
        if (head.epoch, head.sequence) < (current.epoch, current.sequence) {
            // Another read has brought a newer one.
        } else if head.checkpoint == current.checkpoint {
            self.tail.head = head;
        } else {
            if head.checkpoint.offset != self.tail.end.offset {
                self.cursor = None;
            }
            self.tail = Tail::new(head);
            self.memory.set(0);
        }
    }
}
