use std::collections::HashMap;

use penstock_backend::{BackendError, NamespaceId, RowKey, conformance};
use penstock_cluster::Cluster;

use crate::{in_new_environment, keyspace, outside_cassandra, settings};

#[tokio::test]
async fn the_store_conforms() {
    in_new_environment(async |cluster, _| conformance::store(&*cluster.store).await).await;
}

#[tokio::test]
async fn a_late_retry_cannot_bring_deleted_blocks_back() {
    in_new_environment(async |cluster, _| {
        let row = RowKey::new(NamespaceId(u64::MAX), "run");
        cluster.store.put_blocks(&row, vec!["block".into()]).await.unwrap();
        assert!(cluster.store.get_block(&row, 0).await.unwrap().is_some());
        cluster.store.delete_blocks(&row).await.unwrap();
        cluster.store.put_blocks(&row, vec!["block".into()]).await.unwrap();
        assert_eq!(cluster.store.get_block(&row, 0).await.unwrap(), None);
    })
    .await;
}

/// ScyllaDB would refuse one that is.
#[tokio::test]
async fn a_delete_of_blocks_is_not_stamped_in_the_future() {
    in_new_environment(async |cluster, environment| {
        let row = RowKey::new(NamespaceId(1), "run");
        cluster.store.delete_blocks(&row).await.unwrap();
        let stamped_now = format!(
            "INSERT INTO {}.blocks (namespace, row_key, position, value) VALUES (1, 'run', 0, 0x01)",
            keyspace(environment)
        );
        outside_cassandra().await.query_unpaged(stamped_now, ()).await.unwrap();
        assert!(cluster.store.get_block(&row, 0).await.unwrap().is_some());
    })
    .await;
}

#[tokio::test]
async fn blocks_are_not_compressed_twice() {
    in_new_environment(async |_, environment| {
        let query =
            "SELECT compression FROM system_schema.tables WHERE keyspace_name = ? AND table_name = 'blocks'";
        let result = outside_cassandra().await.query_unpaged(query, (keyspace(environment),)).await.unwrap();
        let (compression,): (HashMap<String, String>,) =
            result.into_rows_result().unwrap().single_row().unwrap();
        assert!(!compression.contains_key("class"), "{compression:?}");
    })
    .await;
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    in_new_environment(async |_, environment| {
        let upgrade =
            format!("UPDATE {}.schema_version SET version = 99 WHERE id = 0", keyspace(environment));
        outside_cassandra().await.query_unpaged(upgrade, ()).await.unwrap();
        let error = Cluster::connect(&settings(), environment).await.err().unwrap();
        assert!(matches!(&error, BackendError::Unreadable(text) if text.contains("version 99")), "{error}");
    })
    .await;
}
