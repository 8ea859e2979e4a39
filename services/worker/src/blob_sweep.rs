//! Deletes the blobs and spilled values that no event of a partition points to any more.

use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use penstock_backend::{BackendError, Edge, PartitionId};
use penstock_event::{DEVICES_FOLDER, DeviceKey, Fields, Filter, TimeRange, object_folders, spill_time};
use penstock_runs::{Conditions, Delete, LiveTail, Result, Shelf, Sweep, View};

use crate::Worker;

/// An object is written before its event. Unless its device was erased since, it gets this long for that.
const UPLOAD_NANOS_MAX: i64 = 6 * 3600 * 1_000_000_000;
/// S3 gives times in whole seconds, rounded either way.
const ROUNDING_NANOS: i64 = 1_000_000_000;

pub(crate) struct BlobSweep {
    partition: PartitionId,
    partition_count: u16,
    /// Objects written before this may go; for an erased device, before the time given with it.
    written_before: i64,
    erased: HashMap<DeviceKey, i64>,
    oldest_kept: i64,
}

impl BlobSweep {
    pub fn new(worker: &Worker, partition: PartitionId, deletes: &[Delete], conditions: &Conditions) -> Self {
        let snapshot = worker.node.catalog.snapshot();
        Self {
            partition,
            partition_count: snapshot
                .get(partition.namespace)
                .map_or(0, |namespace| namespace.partition_count),
            written_before: (conditions.oldest_kept + ROUNDING_NANOS).max(conditions.now - UPLOAD_NANOS_MAX),
            oldest_kept: conditions.oldest_kept,
            erased: deletes.iter().map(|delete| (DeviceKey::of(&delete.device), delete.arrival)).collect(),
        }
    }

    fn may_go(&self, key: &str, written: i64) -> bool {
        let Some(device) = key.split('/').nth(1).and_then(DeviceKey::parse) else { return false };
        let before = self
            .erased
            .get(&device)
            .map_or(self.written_before, |&erased| self.written_before.max(erased + ROUNDING_NANOS));
        // An event that came late expires long before its value is old.
        let has_expired = spill_time(key).is_some_and(|time| time < self.oldest_kept);
        self.partition_count > 0
            && device.partition(self.partition_count) == self.partition.number
            && (written < before || has_expired)
    }

    async fn candidates(&self, worker: &Worker, folder: &str) -> Result<HashMap<String, i64>> {
        let objects = worker.node.blobs.list(self.partition.namespace, folder);
        Ok(objects
            .try_filter(|(key, written)| std::future::ready(self.may_go(key, *written)))
            .try_collect()
            .await?)
    }

    pub async fn run(self, worker: &Worker, live: &LiveTail) -> Result<()> {
        let (node, mut unused) = (&worker.node, self.candidates(worker, DEVICES_FOLDER).await?);
        for (&device, &erased) in &self.erased {
            for folder in object_folders(device) {
                node.blobs.delete_unfinished(self.partition.namespace, &folder, erased).await?;
            }
        }
        if unused.is_empty() {
            return Ok(());
        }
        // An object listed just now may have its event on the way to the log, and that event must be seen.
        tokio::time::sleep(node.append_wait()).await;
        let end = node.log.offsets(Edge::End, &[self.partition]).await?[0];
        if !live.reaches(end).await {
            return Err(BackendError::unavailable("sweep blobs", "the partition was let go").into());
        }
        let view = View::new(&live.tail.read(), Shelf::Events, &Filter::default());
        let sources = view.into_sources(&node.runs, self.partition).await?;
        for time in Sweep::stretches(&sources, TimeRange::ALL) {
            let mut sweep =
                Sweep::new(&node.runs, &sources, Shelf::Events, Filter::default().within(time), Fields::All);
            while let Some(step) = sweep.next().await? {
                for key in step.distinct()?.iter().flat_map(|piece| piece.batch.object_keys()) {
                    unused.remove(&key);
                }
            }
        }
        // One that was written again meanwhile belongs to a new event, so each folder gets a last look.
        let folders: HashSet<&str> = unused.keys().filter_map(|key| Some(key.rsplit_once('/')?.0)).collect();
        for folder in folders {
            for (key, written) in self.candidates(worker, folder).await? {
                if unused.get(&key) == Some(&written) {
                    node.blobs.delete(self.partition.namespace, &key).await?;
                }
            }
        }
        Ok(())
    }
}
