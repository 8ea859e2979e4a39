//! Makes, trims and deletes topics, and finds and deletes what an environment has in Kafka.

use std::time::Duration;

use penstock_backend::{BackendError, Call, Edge, Offset, PartitionId, Result, Topic};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use tokio::time::{Instant, sleep};

use super::client::{self, Renewable, Reporter, failed};
use super::inspector::{Inspector, kafka_offset, partition_list};
use super::leases::SESSION_TIMEOUT;
use crate::environment::Group;
use crate::settings::COPIES_DEFAULT;
use crate::{Environment, Settings, misconfigured};

const TOPIC_CONFIG: [(&str, &str); 8] = [
    // Only a trim drops records, however long the store is away.
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    // Trimmed records leave the disk a segment at a time, and the default is a gigabyte or a week.
    ("segment.bytes", "67108864"),
    ("segment.ms", "600000"),
    ("unclean.leader.election.enable", "false"),
    // A wrong clock in an ingest process can then neither get records refused nor roll segments.
    ("message.timestamp.type", "LogAppendTime"),
    ("compression.type", "producer"),
];
const COPIES_IN_SYNC: usize = 2;
/// How often to look whether the brokers have caught up with their controller.
const SETTLE_INTERVAL: Duration = Duration::from_millis(20);

pub struct Kafka {
    pub(super) inspector: Inspector,
    pub(super) settings: Settings,
    admin: Renewable<AdminClient<Reporter>>,
}

impl Kafka {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let mut config = client::config(&settings.kafka, "admin")?;
        // rdkafka 0.40 gives no way to read an admin client's log, which would only pile up.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        Ok(Self {
            inspector: Inspector::connect(settings).await?,
            settings: settings.clone(),
            admin: Renewable::new(config, "admin"),
        })
    }

    /// Returns once every partition's leader answers for it.
    pub(super) async fn create_topic(&self, environment: &Environment, topic: Topic) -> Result<()> {
        let name = environment.topic(topic.namespace);
        if self.partition_count(&name).await?.is_none() {
            self.request_topic(&name, topic.partition_count).await?;
        }
        let partitions: Vec<_> = topic.partitions().collect();
        loop {
            match self.partition_count(&name).await? {
                Some(found) if found != partitions.len() => {
                    let wanted = partitions.len();
                    return Err(misconfigured(format!(
                        "topic {name} has {found} partitions and not {wanted}"
                    )));
                }
                Some(_) if self.inspector.offsets(environment, Edge::End, &partitions).await.is_ok() => {
                    return Ok(());
                }
                _ => sleep(SETTLE_INTERVAL).await,
            }
        }
    }

    pub(super) async fn delete_topics(&self, names: &[&str]) -> Result<()> {
        let options = self.options(Call::Schema);
        for result in self.administer("delete topics", |admin| admin.delete_topics(names, &options)).await? {
            allowing(result, RDKafkaErrorCode::UnknownTopicOrPartition, "delete topic")?;
        }
        Ok(())
    }

    pub(super) async fn trim(
        &self,
        environment: &Environment,
        partition: PartitionId,
        below: Offset,
    ) -> Result<()> {
        let doing = format!("trim {partition}");
        let (list, options) =
            (partition_list(environment, [(partition, kafka_offset(below))])?, self.options(Call::LogTrim));
        let trimmed = self.administer(&doing, move |admin| admin.delete_records(&list, &options)).await?;
        trimmed.elements().iter().try_for_each(|element| element.error()).map_err(failed(&doing))
    }

    pub async fn environments(&self) -> Result<Vec<Environment>> {
        let of_topics = self.topics().await?.into_iter().map(|(environment, _)| environment);
        let groups = self.inspector.group_names().await?;
        Ok(of_topics.chain(groups.iter().filter_map(|group| Environment::of_group(group))).collect())
    }

    /// Deletes the workers' group, waiting just long enough for a worker that was killed to drop out of it.
    pub async fn dissolve_workers(&self, environment: &Environment) -> Result<()> {
        let give_up = Instant::now() + SESSION_TIMEOUT * 3 / 2;
        while !self.delete_group(&environment.group(Group::Workers)).await? {
            if Instant::now() >= give_up {
                let doing = format!("delete environment {environment}");
                return Err(BackendError::unavailable(
                    doing,
                    "it has a live worker; stop its processes first",
                ));
            }
            sleep(SESSION_TIMEOUT / 20).await;
        }
        Ok(())
    }

    pub async fn delete_environment(&self, environment: &Environment) -> Result<()> {
        loop {
            let topics = self.topics().await?;
            let own = topics.iter().filter(|(owner, _)| owner == environment);
            let names: Vec<_> = own.map(|(_, name)| name.as_str()).collect();
            if names.is_empty() {
                break;
            }
            self.delete_topics(&names).await?;
            sleep(SETTLE_INTERVAL).await;
        }
        // After the topics, so that a late commit cannot bring it back.
        let checkpoints = environment.group(Group::Checkpoints);
        if !self.delete_group(&checkpoints).await? {
            return Err(failed(format!("delete group {checkpoints}"))("another program has joined it"));
        }
        Ok(())
    }

    /// Metadata lists only the brokers that are up, but the controller counts them all. So we ask it for the
    /// most copies first, and a topic made while a broker is away is not left short of one for good.
    async fn request_topic(&self, name: &str, partition_count: u16) -> Result<()> {
        let replication = self.settings.replication.map(usize::from);
        let (fewest, most) = replication.map_or((1, COPIES_DEFAULT), |copies| (copies, copies));
        let options = self.options(Call::Schema);
        for copies in (fewest..=most).rev() {
            let in_sync = copies.min(COPIES_IN_SYNC).to_string();
            let mut topic =
                NewTopic::new(name, partition_count.into(), TopicReplication::Fixed(copies as i32));
            topic.config.extend(TOPIC_CONFIG);
            topic.config.push(("min.insync.replicas", &in_sync));
            if copies == 1 {
                // Brokers rely on each other and not on the disk, and this one has no other.
                topic.config.push(("flush.messages", "1"));
            }
            match self
                .administer("make a topic", |admin| admin.create_topics([&topic], &options))
                .await?
                .pop()
            {
                Some(Err((_, RDKafkaErrorCode::InvalidReplicationFactor))) => {}
                Some(Ok(_)) => {
                    tracing::info!(topic = name, partition_count, copies, "made a topic");
                    return Ok(());
                }
                Some(refusal) => {
                    return allowing(refusal, RDKafkaErrorCode::TopicAlreadyExists, "make topic");
                }
                None => return Err(failed(format!("make topic {name}"))("the answer does not mention it")),
            }
        }
        Err(failed(format!("make topic {name}"))(format!(
            "there are too few brokers for {fewest} copies; add brokers or lower the replication"
        )))
    }

    async fn partition_count(&self, name: &str) -> Result<Option<usize>> {
        let metadata = self.inspector.metadata(Some(name)).await?;
        Ok(metadata.topics().first().map(|topic| topic.partitions().len()).filter(|count| *count > 0))
    }

    /// Penstock's topics, of all environments.
    async fn topics(&self) -> Result<Vec<(Environment, String)>> {
        let metadata = self.inspector.metadata(None).await?;
        let names = metadata.topics().iter().map(|topic| topic.name());
        Ok(names.filter_map(|name| Some((Environment::of_topic(name)?.0, name.to_owned()))).collect())
    }

    /// False if the group has members.
    async fn delete_group(&self, name: &str) -> Result<bool> {
        use RDKafkaErrorCode::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
        let options = self.options(Call::Schema);
        loop {
            match self
                .administer("delete a group", |admin| admin.delete_groups(&[name], &options))
                .await?
                .pop()
            {
                Some(Err((_, RDKafkaErrorCode::NonEmptyGroup))) => return Ok(false),
                // A new cluster makes its coordinators only when they are first asked for.
                None
                | Some(Err((_, CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator))) => {
                    sleep(SETTLE_INTERVAL).await;
                }
                Some(result) => {
                    return allowing(result, RDKafkaErrorCode::GroupIdNotFound, "delete group")
                        .map(|()| true);
                }
            }
        }
    }

    /// A third of the deadline, which leaves time to try again elsewhere.
    fn options(&self, call: Call) -> AdminOptions {
        let timeout = Some(self.settings.deadlines.of(call) / 3);
        AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
    }

    async fn administer<T, F>(
        &self,
        doing: &str,
        request: impl FnOnce(&AdminClient<Reporter>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = KafkaResult<T>>,
    {
        let admin = self.admin.get()?;
        // Discarding the client also frees the connection errors that it has queued and nothing can read.
        request(&admin).await.inspect_err(|_| self.admin.discard(&admin)).map_err(failed(doing))
    }
}

fn allowing(
    result: Result<String, (String, RDKafkaErrorCode)>,
    harmless: RDKafkaErrorCode,
    verb: &str,
) -> Result<()> {
    match result {
        Err((name, code)) if code != harmless => Err(failed(format!("{verb} {name}"))(code)),
        _ => Ok(()),
    }
}
