//! Corrupt records, set aside in object storage so that their partition can go on.

use futures::TryStreamExt;
use penstock_api::Node;
use penstock_backend::{LogRecord, Offset, PartitionId, Result};
use penstock_codec::{DecodeError, checksum_of};

use crate::metrics::METRICS;

const FOLDER: &str = "parked";

pub(crate) async fn park(
    node: &Node,
    id: PartitionId,
    record: &LogRecord,
    error: &DecodeError,
) -> Result<()> {
    let key = format!("{FOLDER}/{}-{}-{:08x}", id.number, record.offset, checksum_of(&record.bytes));
    node.blobs.put(id.namespace, &key, record.bytes.clone()).await?;
    METRICS.records_parked.inc();
    tracing::error!(%error, key, "moved a corrupt record to object storage, and went on");
    Ok(())
}

/// Deletes those that came before a delete at `below`, or were parked before `oldest_kept`. Nobody can tell whose
/// events a corrupt record holds, so an erasure takes them all.
pub(crate) async fn erase(node: &Node, id: PartitionId, below: Offset, oldest_kept: i64) -> Result<()> {
    let prefix = format!("{FOLDER}/{}-", id.number);
    let mut parked = node.blobs.list(id.namespace, FOLDER);
    while let Some((key, written)) = parked.try_next().await? {
        let offset = key.strip_prefix(&prefix).and_then(|rest| rest.split('-').next()?.parse().ok());
        if offset.is_some_and(|offset| Offset(offset) < below || written < oldest_kept) {
            node.blobs.delete(id.namespace, &key).await?;
        }
    }
    Ok(())
}
