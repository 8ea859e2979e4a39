//! Erases deleted namespaces and frees trimmed records. Any worker may, and several at once do no harm.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use penstock_api::{Node, Result};
use penstock_catalog::DeletedNamespace;

/// By then every process has seen the deletion, and the calls that it had in flight are over.
const SETTLE: Duration = Duration::from_secs(10);
const PARTITIONS_AT_ONCE: usize = 4;

/// Never returns.
pub(crate) async fn erase_deleted_namespaces(node: &Node) {
    let mut snapshots = node.catalog.changes();
    loop {
        let deleted = snapshots.borrow_and_update().deleted.clone();
        if deleted.is_empty() {
            let _ = snapshots.changed().await;
            continue;
        }
        tokio::time::sleep(SETTLE).await;
        for namespace in deleted {
            match erase(node, namespace).await {
                Ok(()) => tracing::info!(id = %namespace.id, "erased a deleted namespace"),
                Err(error) => {
                    tracing::warn!(%error, id = %namespace.id, "will try again to erase a deleted namespace")
                }
            }
        }
    }
}

/// Left alone, a log frees a file only once little in it is live, which on a quiet server may be never. Never returns.
pub(crate) async fn reclaim_log(node: &Node, period: Duration) {
    // Also for the first look, since a process may not live as long as a period.
    let soon = period.min(Duration::from_secs(60));
    let mut pause = soon;
    loop {
        tokio::time::sleep(pause).await;
        let outcome = node.log.reclaim().await;
        pause = if outcome.is_ok() { period } else { soon };
        if let Err(error) = outcome {
            tracing::warn!(%error, "will try again to free the log's trimmed records");
        }
    }
}

async fn erase(node: &Node, namespace: DeletedNamespace) -> Result<()> {
    let partitions = stream::iter(namespace.topic().partitions()).map(|partition| async move {
        crate::rules::erase(&node.store, partition).await?;
        node.runs.erase(partition).await
    });
    partitions.buffer_unordered(PARTITIONS_AT_ONCE).try_collect::<()>().await?;
    node.blobs.delete_namespace(namespace.id).await?;
    Ok(node.catalog.forget_namespace(namespace.id).await?)
}
