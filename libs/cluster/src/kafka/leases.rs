//! Leases as the assignment of a consumer group whose members never fetch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use penstock_backend::{Leases, NamespaceId, Offset, PartitionId, Result, Topic};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};
use tokio::sync::watch;

use super::client::{self, POLL_INTERVAL, Reporter, failed};
use super::inspector::{kafka_offset, partition_id, partition_list};
use crate::environment::Group;
use crate::{Environment, KafkaSettings};

/// The least that brokers allow by default.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
/// Also the longest that a rebalance waits for a member.
const POLL_INTERVAL_MAX: Duration = Duration::from_secs(12);
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub struct KafkaLeases {
    shared: Arc<Shared>,
    /// Closes once the member is out of the group.
    membership: watch::Receiver<()>,
}

struct Shared {
    wishes: Mutex<Wishes>,
    held: watch::Sender<BTreeSet<PartitionId>>,
}

#[derive(Default)]
struct Wishes {
    namespaces: BTreeSet<NamespaceId>,
    checkpoints: BTreeMap<PartitionId, Offset>,
    leaving: bool,
}

impl Shared {
    /// Under the lock, so that nothing is won after leaving.
    fn hold(&self, mut partitions: BTreeSet<PartitionId>) {
        let wishes = self.wishes.lock();
        if wishes.leaving {
            partitions.clear();
        }
        self.held.send_if_modified(|held| std::mem::replace(held, partitions) != *held);
    }

    fn leave(&self) {
        self.wishes.lock().leaving = true;
        self.hold(BTreeSet::new());
    }
}

impl KafkaLeases {
    pub fn start(settings: &KafkaSettings, environment: &Environment, instance: &str) -> Result<Self> {
        let mut config = client::consumer_config(
            settings,
            &format!("worker-{instance}"),
            environment.group(Group::Workers),
        )?;
        config
            // `cooperative-sticky` (librdkafka 2.16) evens out counts by moving whole topics, so a second worker may
            // get all of an idle namespace and none of a busy one. This spreads every topic over the workers.
            .set("partition.assignment.strategy", "roundrobin")
            .set("session.timeout.ms", SESSION_TIMEOUT.as_millis().to_string())
            .set("heartbeat.interval.ms", "500")
            .set("max.poll.interval.ms", POLL_INTERVAL_MAX.as_millis().to_string())
            // Finds a topic that is made after it was first asked for.
            .set("topic.metadata.refresh.interval.ms", "2000")
            .set("coordinator.query.interval.ms", "10000")
            .set("auto.offset.reset", "latest");
        // A member's commit that meets a rebalance fails on its generation, and librdkafka then gives up every
        // partition. So checkpoints go to a group of their own.
        let checkpoints =
            client::consumer_config(settings, "checkpoints", environment.group(Group::Checkpoints))?;
        let shared = Arc::new(Shared { wishes: Mutex::default(), held: watch::Sender::default() });
        let member = Member {
            consumer: Member::consumer(&config, &shared)?,
            committer: client::create(&checkpoints, Reporter::new("checkpoints"))?,
            config,
            environment: environment.clone(),
            shared: shared.clone(),
            subscribed: BTreeSet::new(),
            committed_at: Instant::now(),
        };
        let (in_group, membership) = watch::channel(());
        client::spawn("leases", move || member.run(in_group))?;
        Ok(Self { shared, membership })
    }
}

#[async_trait]
impl Leases for KafkaLeases {
    fn compete_for(&self, topics: &[Topic]) {
        self.shared.wishes.lock().namespaces = topics.iter().map(|topic| topic.namespace).collect();
    }

    fn held(&self) -> watch::Receiver<BTreeSet<PartitionId>> {
        self.shared.held.subscribe()
    }

    fn report_checkpoint(&self, partition: PartitionId, checkpoint: Offset) {
        self.shared.wishes.lock().checkpoints.insert(partition, checkpoint);
    }

    async fn leave(&self) -> Result<()> {
        self.shared.leave();
        // Nothing is ever sent, so this ends only when the channel closes.
        self.membership.clone().changed().await.ok();
        Ok(())
    }
}

impl Drop for KafkaLeases {
    fn drop(&mut self) {
        self.shared.leave();
    }
}

/// Lives on a thread of its own, because rebalances run inside its polls.
struct Member {
    consumer: BaseConsumer<Rebalancer>,
    committer: BaseConsumer<Reporter>,
    config: ClientConfig,
    environment: Environment,
    shared: Arc<Shared>,
    subscribed: BTreeSet<NamespaceId>,
    committed_at: Instant,
}

impl Member {
    fn consumer(config: &ClientConfig, shared: &Arc<Shared>) -> Result<BaseConsumer<Rebalancer>> {
        let (reporter, revoked_at) = (Reporter::new("leases"), Mutex::default());
        client::create(config, Rebalancer { shared: shared.clone(), reporter, revoked_at })
    }

    fn run(mut self, in_group: watch::Sender<()>) {
        while !self.shared.wishes.lock().leaving {
            if let Err(error) = self.step() {
                self.consumer.context().reporter.complain(error);
            }
        }
        self.commit().ok();
        // Dropping the consumer leaves the group.
        drop(self.consumer);
        drop(in_group);
    }

    fn step(&mut self) -> Result<()> {
        self.consumer.poll(POLL_INTERVAL);
        while self.committer.poll(Duration::from_micros(200)).is_some() {}
        if let Some((code, reason)) = self.consumer.client().fatal_error() {
            tracing::warn!(%code, reason, "rejoining the workers with a new Kafka client");
            self.shared.hold(BTreeSet::new());
            std::thread::sleep(COMMIT_INTERVAL);
            self.consumer = Self::consumer(&self.config, &self.shared)?;
            self.subscribed.clear();
        }
        // A rebalance that lasts this long has gone on without this member.
        if self.consumer.context().revoked_at.lock().take_if(|at| at.elapsed() > POLL_INTERVAL_MAX).is_some()
        {
            self.shared.hold(BTreeSet::new());
        }
        self.subscribe()?;
        if self.committed_at.elapsed() >= COMMIT_INTERVAL {
            self.commit()?;
        }
        Ok(())
    }

    fn subscribe(&mut self) -> Result<()> {
        let wanted = {
            let wishes = self.shared.wishes.lock();
            if wishes.namespaces == self.subscribed {
                return Ok(());
            }
            wishes.namespaces.clone()
        };
        let names: Vec<_> = wanted.iter().map(|namespace| self.environment.topic(*namespace)).collect();
        if names.is_empty() {
            self.consumer.unsubscribe();
            self.shared.hold(BTreeSet::new());
        } else {
            let names: Vec<_> = names.iter().map(String::as_str).collect();
            self.consumer.subscribe(&names).map_err(failed("compete for partitions"))?;
        }
        self.subscribed = wanted;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.committed_at = Instant::now();
        let checkpoints = std::mem::take(&mut self.shared.wishes.lock().checkpoints);
        if checkpoints.is_empty() {
            return Ok(());
        }
        let offsets = checkpoints.into_iter().map(|(partition, offset)| (partition, kafka_offset(offset)));
        let list = partition_list(&self.environment, offsets)?;
        self.committer.commit(&list, CommitMode::Async).map_err(failed("report checkpoints"))
    }
}

struct Rebalancer {
    shared: Arc<Shared>,
    reporter: Reporter,
    /// Since when the next assignment has been awaited.
    revoked_at: Mutex<Option<Instant>>,
}

impl ClientContext for Rebalancer {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.reporter.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.reporter.error(error, reason);
    }
}

/// Every rebalance revokes all partitions and then assigns them afresh. Work goes on in between, so that those that
/// come back are not disturbed: the head's epoch keeps that safe. Those lost with the session go at once.
impl ConsumerContext for Rebalancer {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(_) => {}
            Rebalance::Revoke(_) if !consumer.assignment_lost() => {
                self.revoked_at.lock().get_or_insert_with(Instant::now);
            }
            _ => self.shared.hold(BTreeSet::new()),
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(list) = rebalance {
            if let Err(error) = consumer.pause(list) {
                self.reporter.complain(error);
            }
            *self.revoked_at.lock() = None;
            self.shared.hold(partition_ids(list));
        }
    }
}

fn partition_ids(list: &TopicPartitionList) -> BTreeSet<PartitionId> {
    list.elements().iter().filter_map(|element| partition_id(element.topic(), element.partition())).collect()
}
