//! One consumer, with a queue of its own for each cursor.
//!
//! Cursors take records straight from their queues. Assigning blocks, so one thread does it, in the order asked.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use penstock_backend::{Cursor, LogRecord, Offset, PartitionId, RECORD_BYTES_MAX, Reader, Result, metrics};
use prometheus::IntCounter;
use rdkafka::Message;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::sync::Notify;

use super::client::{self, POLL_INTERVAL, Reporter, failed};
use super::inspector::{kafka_offset, partition_id, partition_list};
use crate::environment::Group;
use crate::{Environment, KafkaSettings};

/// The largest record with its framing. Producers make no larger batch, and a fetch asks a partition for one.
pub const BATCH_BYTES_MAX: usize = RECORD_BYTES_MAX + 1024;
/// Just over a batch, so that a cursor that keeps up is in every fetch. At 128 it sits out every other one, and
/// a busy partition among idle ones is read at 10 MB/s instead of over 140.
const PREFETCH_KB_DEFAULT: u32 = 288;
/// A queued record keeps the whole answer that it came in, so their number is bounded too.
const PREFETCH_RECORDS: usize = 256;
const FETCH_BYTES_MAX: usize = 4 * 1024 * 1024;
/// A new cursor, or one that has made room, joins only the next fetch: this is the longest that it waits.
const FETCH_WAIT_MS: u32 = 25;
/// Cursors that may keep fetched records unread: 35 MB at the default prefetch, however many are behind.
const HOLDERS_MAX: usize = 64;
/// A cursor that is being read gets this long to take what was fetched for it.
const HOLD_MIN: Duration = Duration::from_millis(200);
/// If the brokers do not answer in this time, librdkafka goes on asking by itself.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(250);

static EVICTIONS: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Times that a cursor's unread records were dropped, to be fetched again";
    metrics::counter("penstock_kafka_prefetch_evictions_total", help)
});

pub struct KafkaReader {
    /// Holds at most an opening and a closing for each cursor.
    commands: mpsc::Sender<Command>,
}

enum Command {
    Open(Arc<Feed>),
    Close(Arc<Feed>),
}

/// What a cursor shares with the assigning thread.
struct Feed {
    partition: PartitionId,
    state: Mutex<FeedState>,
    signal: Arc<Signal>,
}

/// Apart from the state, since librdkafka raises it while it holds the queue's lock.
#[derive(Default)]
struct Signal {
    ready: Notify,
    /// When records came or one was last taken. `None` while the queue is known to be empty.
    unread_since: Mutex<Option<Instant>>,
}

impl Signal {
    fn note_unread(&self) {
        *self.unread_since.lock() = Some(Instant::now());
    }
}

struct FeedState {
    next: Offset,
    /// Absent until the partition is assigned at `next`, so no record of an earlier cursor can show.
    queue: Option<Result<PartitionQueue<Reporter>>>,
    /// Taken from the queue to learn that it was not empty.
    peeked: Option<Result<LogRecord>>,
    /// Closed to free what it had fetched. The cursor's next call opens it again.
    is_evicted: bool,
}

impl KafkaReader {
    pub fn start(settings: &KafkaSettings, environment: &Environment) -> Result<Self> {
        let mut config = client::consumer_config(settings, "reader", environment.group(Group::Readers))?;
        config
            .set("auto.offset.reset", "earliest")
            .set("isolation.level", "read_uncommitted")
            .set(
                "queued.max.messages.kbytes",
                settings.prefetch_kb.unwrap_or(PREFETCH_KB_DEFAULT).to_string(),
            )
            .set("queued.min.messages", PREFETCH_RECORDS.to_string())
            .set("max.partition.fetch.bytes", BATCH_BYTES_MAX.to_string())
            .set("fetch.max.bytes", FETCH_BYTES_MAX.to_string())
            .set("fetch.wait.max.ms", FETCH_WAIT_MS.to_string())
            .set("fetch.queue.backoff.ms", "2")
            .set("fetch.error.backoff.ms", "100");
        let assigner = Assigner {
            consumer: Arc::new(client::create(&config, Reporter::new("reader"))?),
            environment: environment.clone(),
            feeds: BTreeMap::new(),
            swept_at: Instant::now(),
        };
        let (commands, received) = mpsc::channel();
        client::spawn("reader", move || assigner.run(&received))?;
        Ok(Self { commands })
    }
}

impl Reader for KafkaReader {
    fn cursor(&self, partition: PartitionId, from: Offset) -> Result<Box<dyn Cursor>> {
        let state = Mutex::new(FeedState { next: from, queue: None, peeked: None, is_evicted: false });
        let feed = Arc::new(Feed { partition, state, signal: Arc::default() });
        self.commands.send(Command::Open(feed.clone())).map_err(failed(format_args!("read {partition}")))?;
        Ok(Box::new(KafkaCursor { feed, commands: self.commands.clone() }))
    }
}

struct KafkaCursor {
    feed: Arc<Feed>,
    commands: mpsc::Sender<Command>,
}

#[async_trait]
impl Cursor for KafkaCursor {
    async fn next(&mut self) -> Result<LogRecord> {
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(record) = self.feed.take()? {
                return Ok(record);
            }
            if std::mem::take(&mut self.feed.state.lock().is_evicted) {
                let doing = format!("read {}", self.feed.partition);
                self.commands.send(Command::Open(self.feed.clone())).map_err(failed(doing))?;
            }
            self.feed.signal.ready.notified().await;
        }
    }
}

impl Drop for KafkaCursor {
    fn drop(&mut self) {
        // If the thread is gone, so is the assignment.
        self.commands.send(Command::Close(self.feed.clone())).ok();
    }
}

impl Feed {
    fn take(&self) -> Result<Option<LogRecord>> {
        let mut state = self.state.lock();
        let Some(record) = state.peeked.take().or_else(|| self.poll(&state)).transpose()? else {
            return Ok(None);
        };
        state.next = record.offset.next();
        self.signal.note_unread();
        Ok(Some(record))
    }

    fn has_unread(&self) -> bool {
        let mut state = self.state.lock();
        state.peeked = state.peeked.take().or_else(|| self.poll(&state));
        state.peeked.is_some()
    }

    fn poll(&self, state: &FeedState) -> Option<Result<LogRecord>> {
        // Before the poll, so that a record that comes just after it is noted.
        *self.signal.unread_since.lock() = None;
        let message = match state.queue.as_ref()? {
            Ok(queue) => queue.poll(Duration::ZERO)?,
            Err(error) => return Some(Err(error.clone())),
        };
        Some(message.map_err(failed(format_args!("read {}", self.partition))).map(|message| LogRecord {
            offset: Offset(message.offset().cast_unsigned()),
            bytes: Bytes::copy_from_slice(message.payload().unwrap_or_default()),
        }))
    }
}

struct Assigner {
    consumer: Arc<BaseConsumer<Reporter>>,
    environment: Environment,
    feeds: BTreeMap<PartitionId, Arc<Feed>>,
    swept_at: Instant,
}

impl Assigner {
    /// Ends when the reader and all its cursors are dropped.
    fn run(mut self, commands: &mpsc::Receiver<Command>) {
        loop {
            match commands.recv_timeout(POLL_INTERVAL) {
                Ok(Command::Open(feed)) => self.open(feed),
                Ok(Command::Close(feed)) => {
                    if self.feeds.get(&feed.partition).is_some_and(|open| Arc::ptr_eq(open, &feed)) {
                        self.close(feed.partition);
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.serve_events();
            if self.swept_at.elapsed() >= POLL_INTERVAL {
                self.evict_holders();
            }
        }
    }

    /// librdkafka bounds each queue, but not their sum. Those left unread the longest give their records back.
    fn evict_holders(&mut self) {
        self.swept_at = Instant::now();
        let holder = |feed: &Arc<Feed>| Some(((*feed.signal.unread_since.lock())?, feed.clone()));
        let mut holders: Vec<_> = self.feeds.values().filter_map(holder).collect();
        holders.sort_unstable_by_key(|(since, _)| *since);
        holders.truncate(holders.len().saturating_sub(HOLDERS_MAX));
        let overdue = holders.iter().take_while(|(since, _)| since.elapsed() >= HOLD_MIN);
        for (_, feed) in overdue.filter(|(_, feed)| feed.has_unread()) {
            self.close(feed.partition);
            *feed.signal.unread_since.lock() = None;
            feed.state.lock().is_evicted = true;
            feed.signal.ready.notify_one();
            EVICTIONS.inc();
        }
    }

    fn open(&mut self, feed: Arc<Feed>) {
        self.close(feed.partition);
        let from = feed.state.lock().next;
        let queue = self.assign(&feed, from);
        feed.state.lock().queue = Some(queue);
        feed.signal.ready.notify_one();
        self.feeds.insert(feed.partition, feed);
    }

    fn assign(&self, feed: &Feed, from: Offset) -> Result<PartitionQueue<Reporter>> {
        let partition = feed.partition;
        let (topic, doing) = (self.environment.topic(partition.namespace), format!("read {partition}"));
        let of_topic = PartitionId { number: 0, ..partition }..=PartitionId { number: u16::MAX, ..partition };
        if self.feeds.range(of_topic).next().is_none() {
            // Left alone, librdkafka 2.16 looks for a new topic's leaders only once a second.
            self.consumer.fetch_metadata(Some(&topic), LOOKUP_TIMEOUT).ok();
        }
        // Split first, so that no record goes to the consumer's common queue.
        let queue = self.consumer.split_partition_queue(&topic, partition.number.into());
        let mut queue = queue.ok_or_else(|| failed(&doing)("the client has no queue for it"))?;
        let signal = feed.signal.clone();
        queue.set_nonempty_callback(move || {
            signal.note_unread();
            signal.ready.notify_one();
        });
        let list = partition_list(&self.environment, [(partition, kafka_offset(from))])?;
        self.consumer.incremental_assign(&list).map_err(failed(&doing))?;
        Ok(queue)
    }

    fn close(&mut self, partition: PartitionId) {
        let Some(feed) = self.feeds.remove(&partition) else { return };
        let queue = {
            let mut state = feed.state.lock();
            state.peeked = None;
            state.queue.take()
        };
        let Some(Ok(queue)) = queue else { return };
        let unassigned = partition_list(&self.environment, [(partition, rdkafka::Offset::Invalid)])
            .and_then(|list| self.consumer.incremental_unassign(&list).map_err(failed("close a cursor")));
        if let Err(error) = unassigned {
            self.consumer.context().complain(error);
        }
        // Unassigning marks all that was fetched, or is being fetched, as stale. Polling frees it.
        while queue.poll(Duration::ZERO).is_some() {}
    }

    fn serve_events(&mut self) {
        let consumer = self.consumer.clone();
        // With no time at all, a poll would stop at the first line of the client's log.
        while let Some(event) = consumer.poll(Duration::from_micros(200)) {
            // A record comes here only if librdkafka has made its partition afresh, which undoes the split. The
            // cursor has not seen it, and starts again from where it is.
            let strayed = event.ok().and_then(|message| partition_id(message.topic(), message.partition()));
            if let Some(feed) = strayed.and_then(|partition| self.feeds.get(&partition).cloned()) {
                self.open(feed);
            }
        }
    }
}
