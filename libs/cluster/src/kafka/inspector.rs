//! Asks the brokers about topics, offsets and groups, over connections that never fetch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_backend::{BackendError, Call, Edge, NamespaceId, Offset, PartitionId, Result};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use super::client::{self, POLL_INTERVAL, Reporter, failed};
use crate::{Environment, Settings};

/// Each holds a thread. A broker answers them in turn, so more would only wait there.
const BLOCKING_CALLS_MAX: usize = 16;
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);
/// Every cluster can say that it lacks this topic, which costs far less than listing them all.
const PROBE_TOPIC: &str = "penstock.probe";

pub struct Inspector {
    consumer: Arc<BaseConsumer<Reporter>>,
    blocking_calls: Arc<Semaphore>,
    offsets_timeout: Duration,
    /// By namespace, so that one's missing topic fails no other's call, and by whether they ask for the end.
    waiting: Mutex<HashMap<(NamespaceId, bool), Arc<Question>>>,
}

/// Calls that wait for a thread share one request. A worker that gains 256 partitions makes 512 at once.
#[derive(Default)]
struct Question {
    partitions: Mutex<BTreeSet<PartitionId>>,
    answer: OnceCell<Result<HashMap<PartitionId, Offset>>>,
}

impl Inspector {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let mut config = client::config(&settings.kafka, "inspector")?;
        config.set("isolation.level", "read_uncommitted");
        let consumer: Arc<BaseConsumer<_>> = Arc::new(client::create(&config, Reporter::new("inspector"))?);
        let polled = consumer.clone();
        // Serves the client's log, and is its last owner, so that it is closed on this thread.
        client::spawn("inspector", move || {
            while Arc::strong_count(&polled) > 1 {
                polled.poll(POLL_INTERVAL);
            }
        })?;
        let inspector = Self {
            consumer,
            blocking_calls: Arc::new(Semaphore::new(BLOCKING_CALLS_MAX)),
            waiting: Mutex::default(),
            // Leaves time to ask a new leader.
            offsets_timeout: settings.deadlines.of(Call::LogOffsets) / 2,
        };
        if let Err(error) = inspector.metadata(Some(PROBE_TOPIC)).await {
            let cause = inspector.consumer.context().recent_failure().unwrap_or_else(|| error.to_string());
            return Err(BackendError::unavailable(
                format!("reach Kafka at {}", settings.kafka.hosts.join(",")),
                cause,
            ));
        }
        Ok(inspector)
    }

    /// Of one topic, or of all.
    pub async fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let topic = topic.map(str::to_owned);
        self.ask(self.permit().await, "read metadata", move |consumer| {
            consumer.fetch_metadata(topic.as_deref(), METADATA_TIMEOUT)
        })
        .await
    }

    pub async fn group_names(&self) -> Result<Vec<String>> {
        self.ask(self.permit().await, "list consumer groups", |consumer| {
            let list = consumer.fetch_group_list(None, METADATA_TIMEOUT)?;
            Ok(list.groups().iter().map(|group| group.name().to_owned()).collect())
        })
        .await
    }

    /// Sends one request to each leader.
    pub async fn offsets(
        &self,
        environment: &Environment,
        edge: Edge,
        partitions: &[PartitionId],
    ) -> Result<Vec<Offset>> {
        let Some(first) = partitions.first() else { return Ok(Vec::new()) };
        let key = (first.namespace, edge == Edge::End);
        let question = {
            let mut waiting = self.waiting.lock();
            let question = waiting.entry(key).or_default();
            question.partitions.lock().extend(partitions);
            question.clone()
        };
        let found = question.answer.get_or_init(|| async {
            let permit = self.permit().await;
            // Nobody joins once it is sent, so the answer is never older than a call.
            self.waiting.lock().retain(|_, open| !Arc::ptr_eq(open, &question));
            // The protocol takes the two edges in place of a time.
            let time = match edge {
                Edge::Start => rdkafka::Offset::Beginning,
                Edge::End => rdkafka::Offset::End,
            };
            let asked = question.partitions.lock().clone().into_iter().map(|partition| (partition, time));
            let (asked, timeout) = (partition_list(environment, asked)?, self.offsets_timeout);
            let topic = environment.topic(first.namespace);
            self.ask(permit, "read offsets", move |consumer| {
                let found = consumer.offsets_for_times(asked, timeout).and_then(|list| concrete(&list));
                // librdkafka 2.16 goes on looking for a leader that has left, unless it is asked about the topic.
                found.inspect_err(|_| drop(consumer.fetch_metadata(Some(&topic), timeout / 2)))
            })
            .await
        });
        let found = found.await.as_ref().map_err(BackendError::clone)?;
        let offset_of = |partition: &PartitionId| {
            let offset = found.get(partition).copied();
            offset.ok_or_else(|| failed(format!("read the offsets of {partition}"))("its leader gave none"))
        };
        partitions.iter().map(offset_of).collect()
    }

    async fn permit(&self) -> OwnedSemaphorePermit {
        self.blocking_calls.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    /// The permit goes with the call, which runs on to its timeout even if its caller gives up.
    async fn ask<T: Send + 'static>(
        &self,
        permit: OwnedSemaphorePermit,
        doing: &str,
        call: impl FnOnce(&BaseConsumer<Reporter>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let consumer = self.consumer.clone();
        let answer = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            call(&consumer)
        });
        answer.await.map_err(failed(doing))?.map_err(|error| match self.consumer.context().recent_failure() {
            Some(failure) => failed(doing)(format_args!("{error}, after {failure}")),
            None => failed(doing)(error),
        })
    }
}

pub fn partition_list(
    environment: &Environment,
    offsets: impl IntoIterator<Item = (PartitionId, rdkafka::Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let mut element =
            list.add_partition(&environment.topic(partition.namespace), partition.number.into());
        element.set_offset(offset).map_err(failed(format_args!("name an offset of {partition}")))?;
    }
    Ok(list)
}

pub fn kafka_offset(offset: Offset) -> rdkafka::Offset {
    rdkafka::Offset::Offset(i64::try_from(offset.0).unwrap_or(i64::MAX))
}

pub fn partition_id(topic: &str, number: i32) -> Option<PartitionId> {
    let (_, namespace) = Environment::of_topic(topic)?;
    Some(PartitionId { namespace, number: number.try_into().ok()? })
}

fn concrete(list: &TopicPartitionList) -> KafkaResult<HashMap<PartitionId, Offset>> {
    let mut offsets = HashMap::with_capacity(list.count());
    for element in list.elements() {
        element.error()?;
        let (Some(partition), rdkafka::Offset::Offset(offset)) =
            (partition_id(element.topic(), element.partition()), element.offset())
        else {
            return Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable));
        };
        offsets.insert(partition, Offset(offset.cast_unsigned()));
    }
    Ok(offsets)
}
