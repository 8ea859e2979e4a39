//! One reader for all streams. A partition has a task only while someone listens, and a record is decoded once.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::http::StatusCode;
use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_api::{ApiError, Node, Result};
use penstock_backend::{BackendError, Cursor, Edge, LazyReader, NamespaceId, Offset, PartitionId, Reader};
use penstock_catalog::Namespace;
use penstock_codec::{Record, RecordBody, Stream};
use penstock_event::Batch;
use penstock_flow::compute_for;
use penstock_formats::JsonEvents;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::queue::{Item, METRICS, Queue};
use super::throttle::Throttle;
use crate::arrivals::{Interest, spilled_rows};
use crate::read::partitions_of;

/// For one namespace at one process, so that it cannot take every connection.
const SUBSCRIBERS_MAX: usize = 4096;

pub(super) struct Subscriber {
    interest: Interest,
    throttle: Option<Mutex<Throttle>>,
    pub queue: Queue,
}

/// Ends when dropped.
pub(super) struct Subscription {
    pub subscriber: Arc<Subscriber>,
    hub: Arc<Hub>,
    namespace: NamespaceId,
    feeds: Vec<Arc<Feed>>,
}

/// A subscriber, and the first record that is for it.
type Listeners = Vec<(Arc<Subscriber>, Offset)>;

#[derive(Default)]
struct Audience {
    by_device: HashMap<String, Listeners>,
    of_all: Listeners,
}

/// One partition's subscribers.
#[derive(Default)]
struct Feed {
    audience: Mutex<Audience>,
    emptied: Notify,
}

#[derive(Default)]
struct Registry {
    feeds: HashMap<PartitionId, Arc<Feed>>,
    counts: HashMap<NamespaceId, usize>,
}

pub(crate) struct Hub {
    node: Arc<Node>,
    reader: LazyReader,
    registry: Mutex<Registry>,
}

impl Hub {
    pub fn new(node: &Arc<Node>) -> Arc<Self> {
        LazyLock::force(&METRICS);
        Arc::new(Self { node: node.clone(), reader: LazyReader::new(&node.log), registry: Mutex::default() })
    }

    /// Covers every write that begins after this returns.
    pub(super) async fn subscribe(
        self: &Arc<Self>,
        namespace: &Namespace,
        interest: Interest,
        throttle: Option<Duration>,
    ) -> Result<Subscription> {
        let partitions = partitions_of(namespace, interest.filter.device.as_deref());
        let ends = self.node.log.offsets(Edge::End, &partitions).await?;
        let throttle = throttle.map(|interval| Mutex::new(Throttle::new(interval)));
        let subscriber = Arc::new(Subscriber { interest, throttle, queue: Queue::default() });
        self.count_in(namespace.id)?;
        let mut subscription =
            Subscription { subscriber, hub: self.clone(), namespace: namespace.id, feeds: Vec::new() };
        for (partition, end) in partitions.into_iter().zip(ends) {
            subscription.feeds.push(self.listen(partition, &subscription.subscriber, end)?);
        }
        Ok(subscription)
    }

    fn count_in(&self, namespace: NamespaceId) -> Result<()> {
        let mut registry = self.registry.lock();
        let count = registry.counts.entry(namespace).or_default();
        if *count >= SUBSCRIBERS_MAX {
            let message = format!("this namespace has {count} streams open, which is its limit; close some");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_streams", message));
        }
        *count += 1;
        METRICS.subscribers.inc();
        Ok(())
    }

    fn listen(
        self: &Arc<Self>,
        partition: PartitionId,
        subscriber: &Arc<Subscriber>,
        from: Offset,
    ) -> Result<Arc<Feed>, BackendError> {
        let feeds = &mut self.registry.lock().feeds;
        if let Entry::Vacant(place) = feeds.entry(partition) {
            let (cursor, feed) = (self.reader.cursor(partition, from)?, Arc::<Feed>::default());
            place.insert(feed.clone());
            tokio::spawn(self.clone().pump(partition, feed, cursor, from));
        }
        let feed = feeds[&partition].clone();
        let mut audience = feed.audience.lock();
        let listeners = match &subscriber.interest.filter.device {
            Some(device) => audience.by_device.entry(device.clone()).or_default(),
            None => &mut audience.of_all,
        };
        listeners.push((subscriber.clone(), from));
        drop(audience);
        Ok(feed)
    }

    async fn pump(
        self: Arc<Self>,
        partition: PartitionId,
        feed: Arc<Feed>,
        mut cursor: Box<dyn Cursor>,
        mut next: Offset,
    ) {
        loop {
            let failure = tokio::select! {
                () = feed.emptied.notified() => None,
                record = cursor.next() => match record {
                    Ok(record) if record.offset == next => {
                        next = next.next();
                        feed.deliver(partition.namespace, record.offset, &record.bytes).await;
                        continue;
                    }
                    Ok(_) => Some("the server fell behind the log, and events were missed; connect again"),
                    Err(_) => Some("the log cannot be read; connect again"),
                }
            };
            // Under this lock no one joins, and the cursor is gone before the partition gets another.
            let (mut registry, audience) = (self.registry.lock(), feed.audience.lock());
            if let Some(reason) = failure {
                let listeners = audience.by_device.values().flatten().chain(&audience.of_all);
                listeners.for_each(|(subscriber, _)| subscriber.queue.end(reason));
            }
            if failure.is_some() || audience.is_empty() {
                drop(cursor);
                registry.feeds.remove(&partition);
                return;
            }
        }
    }
}

impl Audience {
    fn is_empty(&self) -> bool {
        self.by_device.is_empty() && self.of_all.is_empty()
    }
}

impl Feed {
    async fn deliver(&self, namespace: NamespaceId, offset: Offset, record: &[u8]) {
        // The worker parks a record that cannot be read, and raises the alarm.
        let Ok(Record { body: RecordBody::Rows(Stream::Events, batch), .. }) = Record::decode(record) else {
            return;
        };
        let (of_all, of_devices) = self.listeners(&batch, offset);
        if of_all.is_empty() && of_devices.is_empty() {
            return;
        }
        let offers = compute_for(namespace, batch.memory_bytes() * (1 + of_all.len()), move || {
            offer(&batch, &of_all);
            for (rows, subscribers) in of_devices {
                offer(&batch.take(rows), &subscribers);
            }
        });
        offers.await;
        // Through a backlog, subscribers get to empty their queues.
        tokio::task::yield_now().await;
    }

    /// Those who want every device; and for each device that someone asked for, its rows and who asked.
    fn listeners(&self, batch: &Batch, offset: Offset) -> (Group, Vec<(Vec<u32>, Group)>) {
        let audience = self.audience.lock();
        let begun = |listeners: &Listeners| -> Group {
            listeners.iter().filter(|(_, from)| *from <= offset).map(|(who, _)| who.clone()).collect()
        };
        let (mut of_devices, mut places) = (Vec::new(), HashMap::default());
        let place_of = |device| {
            let listeners = audience.by_device.get(device)?;
            Some(*places.entry(device).or_insert_with(|| {
                of_devices.push((Vec::new(), begun(listeners)));
                of_devices.len() - 1
            }))
        };
        let series_places: Vec<_> = batch.all_series().map(|series| series.device()).map(place_of).collect();
        for (row, &series) in (0..).zip(batch.series_numbers()) {
            if let Some(place) = series_places[series as usize] {
                of_devices[place].0.push(row);
            }
        }
        (begun(&audience.of_all), of_devices)
    }
}

type Group = Vec<Arc<Subscriber>>;

fn offer(batch: &Batch, subscribers: &[Arc<Subscriber>]) {
    let (mut shared, now) = (None, Instant::now());
    for subscriber in subscribers {
        let Subscriber { interest, throttle, queue } = &**subscriber;
        let mut rows = interest.rows(batch);
        let lost = throttle.as_ref().map_or(0, |throttle| throttle.lock().thin(batch, &mut rows, now));
        if rows.is_empty() && lost == 0 {
            continue;
        }
        if interest.has_all_fields() {
            let items = shared.get_or_insert_with(|| Items::new(batch));
            queue.push(rows.into_iter().map(|row| items.get(row as usize)), lost);
        } else {
            let projected = interest.project(batch, rows);
            let mut items = Items::new(&projected);
            queue.push((0..projected.len()).map(|row| items.get(row)), lost);
        }
    }
}

/// Writes each row of a batch once, however many subscribers want it.
struct Items<'a> {
    batch: &'a Batch,
    json: JsonEvents<'a>,
    is_spilled: Vec<bool>,
    made: Vec<Option<Item>>,
    buffer: Vec<u8>,
}

impl<'a> Items<'a> {
    fn new(batch: &'a Batch) -> Self {
        let (json, is_spilled) = (JsonEvents::new(batch), spilled_rows(batch));
        Self { batch, json, is_spilled, made: vec![None; batch.len()], buffer: Vec::new() }
    }

    fn get(&mut self, row: usize) -> Item {
        let make = || {
            if self.is_spilled[row] {
                return Item::Spilled(Box::new(self.batch.take(vec![row as u32])));
            }
            self.buffer.clear();
            self.buffer.extend_from_slice(b"data: ");
            self.json.write(&mut self.buffer, row, &|_| None);
            self.buffer.extend_from_slice(b"\n\n");
            Item::Message(bytes::Bytes::copy_from_slice(&self.buffer))
        };
        self.made[row].get_or_insert_with(make).clone()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let is_another = |(other, _): &(Arc<Subscriber>, Offset)| !Arc::ptr_eq(other, &self.subscriber);
        for feed in &self.feeds {
            let mut audience = feed.audience.lock();
            match &self.subscriber.interest.filter.device {
                Some(device) => {
                    let mut listeners = audience.by_device.remove(device).unwrap_or_default();
                    listeners.retain(is_another);
                    if !listeners.is_empty() {
                        audience.by_device.insert(device.clone(), listeners);
                    }
                }
                None => audience.of_all.retain(is_another),
            }
            if audience.is_empty() {
                feed.emptied.notify_one();
            }
        }
        let mut registry = self.hub.registry.lock();
        if let Some(count @ 2..) = registry.counts.remove(&self.namespace) {
            registry.counts.insert(self.namespace, count - 1);
        }
        METRICS.subscribers.dec();
    }
}
