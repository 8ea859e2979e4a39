//! Asks the brokers about topics, offsets and groups, over connections that never fetch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use penstock_backend::{BackendError, Call, Edge, Offset, PartitionId, Result};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use tokio::sync::Semaphore;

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
        self.ask("read metadata", move |consumer| consumer.fetch_metadata(topic.as_deref(), METADATA_TIMEOUT))
            .await
    }

    pub async fn group_names(&self) -> Result<Vec<String>> {
        self.ask("list consumer groups", |consumer| {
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
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        // The protocol takes the two edges in place of a time.
        let time = match edge {
            Edge::Start => rdkafka::Offset::Beginning,
            Edge::End => rdkafka::Offset::End,
        };
        let distinct: BTreeSet<_> = partitions.iter().copied().collect();
        let asked = partition_list(environment, distinct.into_iter().map(|partition| (partition, time)))?;
        let timeout = self.offsets_timeout;
        let found =
            self.ask("read offsets", move |consumer| concrete(&consumer.offsets_for_times(asked, timeout)?));
        let found = found.await?;
        let offset_of = |partition: &PartitionId| {
            let offset = found.get(partition).copied();
            offset.ok_or_else(|| failed(format!("read the offsets of {partition}"))("its leader gave none"))
        };
        partitions.iter().map(offset_of).collect()
    }

    /// The permit goes with the call, which runs on to its timeout even if its caller gives up.
    async fn ask<T: Send + 'static>(
        &self,
        doing: &str,
        call: impl FnOnce(&BaseConsumer<Reporter>) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.blocking_calls.clone().acquire_owned().await.map_err(failed(doing))?;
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
