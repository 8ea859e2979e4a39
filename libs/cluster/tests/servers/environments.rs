use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use penstock_backend::{Leases, NamespaceId, Offset, RowKey, Swap, Topic, Version};
use penstock_cluster::{Cluster, Environment, delete_environment, list_environments};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::{
    PATIENCE, cleaning_up, connect, keyspace, new_environment, outside_cassandra, outside_kafka, settings,
};

const TOPIC: Topic = Topic { namespace: NamespaceId(7), partition_count: 1 };

fn row() -> RowKey {
    RowKey::new(TOPIC.namespace, "row")
}

/// Puts `value` in every backend, and gives a worker that holds the partition.
async fn fill(cluster: &Cluster, value: &'static str) -> Arc<dyn Leases> {
    cluster.log.create_topic(TOPIC).await.unwrap();
    cluster.log.append(vec![(TOPIC.partition(0), value.into())]).await.unwrap();
    cluster.store.put_cell(&row(), "column", value.into()).await.unwrap();
    cluster.blobs.put(TOPIC.namespace, "blob", value.into()).await.unwrap();
    let worker = cluster.leases("worker").unwrap();
    worker.compete_for(&[TOPIC]);
    worker.held().wait_for(|held| held.len() == 1).await.unwrap();
    worker
}

async fn expect_filled(cluster: &Cluster, value: &'static str) {
    let mut cursor = cluster.log.reader().unwrap().cursor(TOPIC.partition(0), Offset(0)).unwrap();
    let found = [
        Some(cursor.next().await.unwrap().bytes),
        cluster.store.get_cell(&row(), "column").await.unwrap(),
        cluster.blobs.get(TOPIC.namespace, "blob").await.unwrap(),
    ];
    assert_eq!(found, [value; 3].map(|value| Some(Bytes::from(value))));
}

/// The environment's topics, groups and keyspace, as outside tools list them.
async fn traces(environment: &Environment) -> Vec<String> {
    let tool: BaseConsumer = outside_kafka().create().unwrap();
    let (metadata, groups) =
        (tool.fetch_metadata(None, PATIENCE).unwrap(), tool.fetch_group_list(None, PATIENCE).unwrap());
    let names = metadata
        .topics()
        .iter()
        .map(|topic| topic.name())
        .chain(groups.groups().iter().map(|group| group.name()));
    let prefix = format!("penstock.{environment}.");
    let mut traces: Vec<_> = names.filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned).collect();
    let query = "SELECT keyspace_name FROM system_schema.keyspaces WHERE keyspace_name = ?";
    let keyspaces = outside_cassandra().await.query_unpaged(query, (keyspace(environment),)).await.unwrap();
    if keyspaces.into_rows_result().unwrap().rows_num() > 0 {
        traces.push("keyspace".into());
    }
    traces.sort();
    traces
}

#[tokio::test]
async fn environments_are_isolated_and_deleted_whole_even_if_one_name_starts_the_other() {
    let short = new_environment();
    let long = Environment::parse(&format!("{short}-2")).unwrap();
    cleaning_up(&[&short, &long], async {
        let (deleted, spared) = (connect(&short).await, connect(&long).await);
        let workers = [fill(&deleted, "short").await, fill(&spared, "long").await];
        let everything = ["0000000000000007", "checkpoints", "keyspace", "workers"];
        for (worker, environment) in workers.iter().zip([&short, &long]) {
            while traces(environment).await != everything {
                worker.report_checkpoint(TOPIC.partition(0), Offset(1));
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
        let listed = list_environments(&settings()).await.unwrap();
        assert!(listed.contains(&short) && listed.contains(&long), "{listed:?}");

        let refusal = delete_environment(&settings(), &short).await.unwrap_err();
        assert!(refusal.to_string().contains("live worker"), "{refusal}");
        expect_filled(&deleted, "short").await;

        workers[0].leave().await.unwrap();
        delete_environment(&settings(), &short).await.unwrap();
        assert_eq!(traces(&short).await, [""; 0]);
        assert_eq!(deleted.blobs.get(TOPIC.namespace, "blob").await.unwrap(), None);
        assert!(!list_environments(&settings()).await.unwrap().contains(&short));

        assert_eq!(traces(&long).await, everything);
        expect_filled(&spared, "long").await;
        assert_eq!(connect(&short).await.store.get_cell(&row(), "column").await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn several_processes_can_start_a_new_environment_at_once() {
    let environment = new_environment();
    cleaning_up(&[&environment], async {
        let swaps = join_all((0..4).map(|_| async {
            let cluster = connect(&environment).await;
            cluster.log.create_topic(TOPIC).await.unwrap();
            cluster.log.append(vec![(TOPIC.partition(0), "record".into())]).await.unwrap();
            cluster.store.swap_guarded(&row(), Version::ABSENT, "head".into()).await.unwrap()
        }))
        .await;
        assert_eq!(swaps.iter().filter(|swap| **swap == Swap::Applied).count(), 1);
    })
    .await;
}
