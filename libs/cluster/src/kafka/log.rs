//! The log: a topic for each namespace.

use async_trait::async_trait;
use bytes::Bytes;
use penstock_backend::{Call, Edge, Log, NamespaceId, Offset, PartitionId, Reader, Result, Topic};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::Kafka;
use super::client::{self, Renewable, Reporter, failed};
use super::reader::{BATCH_BYTES_MAX, KafkaReader};
use crate::Environment;

/// A broker answers a connection's appends in turn, each after its sync or its copies. Partitions are spread
/// over this many connections, so that those waits overlap: on one syncing broker, twice the records a second.
const PRODUCER_COUNT: usize = 4;
/// For each producer. A thousand partitions, each with its largest record in flight, fit in all of them.
const QUEUED_KB_MAX: usize = 64 * 1024;
/// The most that librdkafka takes.
const TIMEOUT_MS_MAX: u128 = 900_000;

pub struct KafkaLog {
    kafka: Kafka,
    environment: Environment,
    producers: [Renewable<FutureProducer<Reporter>>; PRODUCER_COUNT],
}

impl KafkaLog {
    pub async fn open(kafka: Kafka, environment: &Environment) -> Result<Self> {
        // Inside the deadline, so that a record is not sent on long after its sender was refused.
        let timeout = kafka.settings.deadlines.of(Call::LogAppend) * 5 / 6;
        let timeout_ms = timeout.as_millis().clamp(1, TIMEOUT_MS_MAX).to_string();
        let mut config = client::config(&kafka.settings.kafka, "producer")?;
        config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("linger.ms", "0")
            .set("batch.size", BATCH_BYTES_MAX.to_string())
            .set("message.timeout.ms", &timeout_ms)
            .set("request.timeout.ms", &timeout_ms)
            .set("queue.buffering.max.kbytes", QUEUED_KB_MAX.to_string());
        let producers = std::array::from_fn(|_| Renewable::new(config.clone(), "producer"));
        // Made now, since each takes a moment to get its id from the brokers.
        for producer in &producers {
            producer.get()?;
        }
        Ok(Self { kafka, environment: environment.clone(), producers })
    }

    /// Queues the record at once, and gives the wait for its outcome.
    fn send(&self, partition: PartitionId, bytes: &[u8]) -> Result<impl Future<Output = Result<()>> + use<>> {
        let lane = partition.namespace.0.wrapping_add(partition.number.into()) % PRODUCER_COUNT as u64;
        let renewable = &self.producers[lane as usize];
        let mut producer = renewable.get()?;
        if let Some((code, reason)) = producer.client().fatal_error() {
            tracing::warn!(%code, reason, "replacing a Kafka producer that cannot go on");
            renewable.discard(&producer);
            producer = renewable.get()?;
        }
        let topic = self.environment.topic(partition.namespace);
        let record = FutureRecord::<(), _>::to(&topic).partition(partition.number.into()).payload(bytes);
        let refused =
            move |error: &dyn std::fmt::Display| failed(format_args!("append to {partition}"))(error);
        let delivery = producer.send_result(record).map_err(|(error, _)| refused(&error))?;
        Ok(async move {
            let outcome = delivery.await.map_err(|_| refused(&"the producer was closed"))?;
            outcome.map(drop).map_err(|(error, _)| refused(&error))
        })
    }
}

#[async_trait]
impl Log for KafkaLog {
    async fn create_topic(&self, topic: Topic) -> Result<()> {
        self.kafka.create_topic(&self.environment, topic).await
    }

    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()> {
        self.kafka.delete_topics(&[&self.environment.topic(namespace)]).await
    }

    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()> {
        let mut deliveries = Vec::with_capacity(records.len());
        for (partition, bytes) in records {
            deliveries.push(self.send(partition, &bytes)?);
        }
        for delivery in deliveries {
            delivery.await?;
        }
        Ok(())
    }

    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>> {
        self.kafka.inspector.offsets(&self.environment, edge, partitions).await
    }

    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()> {
        self.kafka.trim(&self.environment, partition, below).await
    }

    fn partitions_share_appends(&self) -> bool {
        false
    }

    fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KafkaReader::start(&self.kafka.settings.kafka, &self.environment)?))
    }
}
