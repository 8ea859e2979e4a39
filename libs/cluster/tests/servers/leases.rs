use std::collections::BTreeSet;
use std::time::Duration;

use penstock_backend::{NamespaceId, Offset, Topic, conformance};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::{PATIENCE, in_new_environment, new_topic, outside_kafka};

#[tokio::test]
async fn the_leases_conform() {
    in_new_environment(async |cluster, _| {
        conformance::leases(&*cluster.log, &*cluster.leases("only").unwrap()).await;
    })
    .await;
}

#[tokio::test]
async fn two_workers_share_every_topic_until_one_leaves() {
    in_new_environment(async |cluster, _| {
        let topics = [new_topic(&*cluster.log, 8).await, new_topic(&*cluster.log, 8).await];
        let all: BTreeSet<_> = topics.iter().flat_map(|topic| topic.partitions()).collect();
        let workers = [cluster.leases("first").unwrap(), cluster.leases("second").unwrap()];
        workers[0].compete_for(&topics);
        let mut first = workers[0].held();
        first.wait_for(|held| *held == all).await.unwrap();

        workers[1].compete_for(&topics);
        // Its very next change, so the partitions that stay were never let go.
        let kept = first.wait_for(|held| *held != all).await.unwrap().clone();
        for topic in topics {
            assert_eq!(topic.partitions().filter(|partition| kept.contains(partition)).count(), 4);
        }
        workers[1].held().wait_for(|held| *held == &all - &kept).await.unwrap();

        workers[0].leave().await.unwrap();
        workers[1].held().wait_for(|held| *held == all).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_topic_made_after_it_was_asked_for_is_picked_up() {
    in_new_environment(async |cluster, _| {
        let (early, late) =
            (new_topic(&*cluster.log, 1).await, Topic { namespace: NamespaceId(1), partition_count: 2 });
        let worker = cluster.leases("only").unwrap();
        worker.compete_for(&[early, late]);
        worker.held().wait_for(|held| held.len() == 1).await.unwrap();
        cluster.log.create_topic(late).await.unwrap();
        worker.held().wait_for(|held| held.len() == 3).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn lag_tools_see_checkpoints() {
    in_new_environment(async |cluster, environment| {
        let topic = new_topic(&*cluster.log, 1).await;
        let worker = cluster.leases("only").unwrap();
        let group = format!("penstock.{environment}.checkpoints");
        let tool: BaseConsumer = outside_kafka().set("group.id", group).create().unwrap();
        let mut asked = TopicPartitionList::new();
        asked.add_partition(&format!("penstock.{environment}.{}", topic.namespace), 0);
        let committed =
            || tool.committed_offsets(asked.clone(), PATIENCE).ok().map(|list| list.elements()[0].offset());
        while committed() != Some(rdkafka::Offset::Offset(42)) {
            worker.report_checkpoint(topic.partition(0), Offset(42));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}
