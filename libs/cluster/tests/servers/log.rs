use std::time::Duration;

use bytes::Bytes;
use penstock_backend::{Edge, Offset, Topic, conformance};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};

use crate::{PATIENCE, in_new_environment, new_topic, outside_kafka};

#[tokio::test]
async fn the_log_conforms() {
    in_new_environment(async |cluster, _| conformance::log(&*cluster.log).await).await;
}

#[tokio::test]
async fn a_topic_is_safe_on_the_brokers_that_there_are() {
    in_new_environment(async |cluster, environment| {
        let topic = new_topic(&*cluster.log, 2).await;
        let name = format!("penstock.{environment}.{}", topic.namespace);
        let admin: AdminClient<_> = outside_kafka().create().unwrap();
        let metadata = admin.inner().fetch_metadata(Some(&name), PATIENCE).unwrap();
        let copies = metadata.topics()[0].partitions()[0].replicas().len();
        assert_eq!(copies, metadata.brokers().len().min(3));

        let described =
            admin.describe_configs(&[ResourceSpecifier::Topic(&name)], &AdminOptions::new()).await;
        let config = described.unwrap().remove(0).unwrap();
        let value = |key| config.get(key).unwrap().value.clone().unwrap();
        assert_eq!([value("retention.ms"), value("retention.bytes")], ["-1", "-1"]);
        assert_eq!(value("min.insync.replicas"), copies.min(2).to_string());
        assert_eq!(value("flush.messages") == "1", copies == 1);

        let error = cluster.log.create_topic(Topic { partition_count: 4, ..topic }).await.unwrap_err();
        assert!(error.to_string().contains("has 2 partitions and not 4"), "{error}");
    })
    .await;
}

#[tokio::test]
async fn a_cursor_made_again_never_gives_a_record_of_the_last() {
    in_new_environment(async |cluster, _| {
        let partition = new_topic(&*cluster.log, 1).await.partition(0);
        let records = (0..=u8::MAX).map(|number| (partition, Bytes::from(vec![number; 2000])));
        cluster.log.append(records.collect()).await.unwrap();
        let reader = cluster.log.reader().unwrap();
        for round in 0..300 {
            let from = round * 101 % 250;
            let mut cursor = reader.cursor(partition, Offset(from)).unwrap();
            // One in three is dropped before it is even assigned.
            for offset in from..from + round % 3 {
                let record = cursor.next().await.unwrap();
                assert_eq!((record.offset, u64::from(record.bytes[0])), (Offset(offset), offset));
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_partition_may_be_asked_about_twice_in_one_call() {
    in_new_environment(async |cluster, _| {
        let topic = new_topic(&*cluster.log, 2).await;
        cluster.log.append(vec![(topic.partition(1), "x".into())]).await.unwrap();
        let ends = cluster.log.offsets(Edge::End, &[1, 0, 1].map(|number| topic.partition(number))).await;
        assert_eq!(ends.unwrap(), [1, 0, 1].map(Offset));
    })
    .await;
}

#[tokio::test]
async fn cursors_that_are_not_read_give_their_records_back_and_skip_none() {
    in_new_environment(async |cluster, _| {
        let topic = new_topic(&*cluster.log, 80).await;
        for partition in topic.partitions() {
            let records = (0..3).map(|number| (partition, Bytes::from(vec![number])));
            cluster.log.append(records.collect()).await.unwrap();
        }
        let reader = cluster.log.reader().unwrap();
        let mut cursors: Vec<_> =
            topic.partitions().map(|partition| reader.cursor(partition, Offset(0)).unwrap()).collect();
        for cursor in &mut cursors {
            assert_eq!(cursor.next().await.unwrap().offset, Offset(0));
        }
        while evictions() < 80.0 - 64.0 {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        for cursor in &mut cursors {
            for number in 1..3 {
                let record = cursor.next().await.unwrap();
                assert_eq!((record.offset, record.bytes[0]), (Offset(number.into()), number));
            }
        }
    })
    .await;
}

fn evictions() -> f64 {
    let families = prometheus::gather();
    let family = families.iter().find(|family| family.name() == "penstock_kafka_prefetch_evictions_total");
    family.map_or(0.0, |family| family.get_metric()[0].get_counter().get_value())
}

#[tokio::test]
async fn calls_that_share_a_request_each_see_their_own_last_append() {
    in_new_environment(async |cluster, _| {
        let (log, topic) = (&cluster.log, new_topic(&*cluster.log, 4).await);
        for count in 1..=5 {
            log.append(topic.partitions().map(|partition| (partition, "x".into())).collect()).await.unwrap();
            let edges = [(Edge::Start, 0), (Edge::End, count)];
            let ask = |call: u16| async move {
                let (edge, expected) = edges[usize::from(call / 4 % 2)];
                assert_eq!(
                    log.offsets(edge, &[topic.partition(call % 4)]).await.unwrap(),
                    [Offset(expected)]
                );
            };
            futures::future::join_all((0..2000).map(ask)).await;
        }
    })
    .await;
}
