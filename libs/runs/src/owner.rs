//! The one writer of a partition's head.
//!
//! After any error, drop the owner and acquire again. That raises the epoch, which abandons all work in progress
//! and settles whether a swap that timed out had landed. Nothing is cleaned up on failure.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use penstock_backend::{Offset, PartitionId, Swap, Version};
use penstock_codec::{Effort, encode_metadata};
use penstock_event::{Batch, Builder, Fields, Filter, TimeRange};
use penstock_flow::compute;

use crate::garbage::{Garbage, Origin};
use crate::head::head_row;
use crate::notes::{self, Note, Noted};
use crate::plan::plan;
use crate::writer::{Block, Lease, Writer, blocks_for_run};
use crate::{
    Checkpoint, Conditions, Delete, Epoch, Head, LiveTail, Merge, Merged, Result, Run, RunError, RunStore,
    Shelf, Source, Sweep,
};

pub struct Owner {
    lease: Lease,
    version: Version,
    head: Arc<Head>,
    archive: Arc<[Run]>,
    garbage: Garbage,
}

impl Owner {
    /// Fences the former owner, and takes over what it left to delete.
    pub async fn acquire(runs: &Arc<RunStore>, partition: PartitionId, instance: &str) -> Result<Self> {
        let (version, head) = runs.versioned_head(partition).await?;
        let epoch = Epoch(head.epoch.0 + 1);
        let lease = Lease { runs: runs.clone(), partition, epoch, names_given: Arc::default() };
        let archive = runs.archive(partition.namespace, &head).await?;
        let mut owner = Self { lease, version, head: Arc::new(head), archive, garbage: Garbage::default() };
        owner.swap(|head| (head.epoch, head.owner) = (epoch, Some(instance.to_owned()))).await?;
        owner.adopt_notes().await?;
        Ok(owner)
    }

    /// Takes over what former owners noted. A fenced one may go on writing for a while, so this is worth repeating.
    /// Call only while no merge is in progress.
    pub async fn adopt_notes(&mut self) -> Result<()> {
        let Lease { runs, partition, epoch, .. } = self.lease.clone();
        let mut found = notes::read_all(&runs, partition).await?;
        if found.iter().any(|(column, _)| notes::epoch_of(column) > Some(epoch)) {
            // A later owner is at work, and its rows are not ours to judge.
            return Err(RunError::Fenced(partition));
        }
        found.retain(|(column, _)| notes::epoch_of(column).is_some_and(|other| other < epoch));
        let (columns, keys): (Vec<String>, Vec<Vec<Noted>>) = found.into_iter().unzip();
        self.discard(keys.into_iter().flatten().collect(), Origin::Abandoned);
        if !columns.is_empty() && !self.garbage.is_empty() {
            notes::write(&runs, partition, &Note::Upkeep.column(epoch), &self.garbage.to_note()).await?;
        }
        self.delete_notes(&columns).await
    }

    /// Queues the rows of a merge that ended without a result, before the next one overwrites its note.
    pub async fn abandon_merge(&mut self) -> Result<()> {
        let own = Note::Upkeep.column(self.lease.epoch);
        let found = notes::read_all(&self.lease.runs, self.lease.partition).await?;
        let noted = found.into_iter().filter(|(column, _)| *column == own).flat_map(|(_, noted)| noted);
        self.discard(noted.collect(), Origin::Abandoned);
        Ok(())
    }

    pub fn head(&self) -> &Arc<Head> {
        &self.head
    }

    async fn swap(&mut self, change: impl FnOnce(&mut Head)) -> Result<()> {
        let Lease { runs, partition, .. } = &self.lease;
        let mut head = Head::clone(&self.head);
        change(&mut head);
        match runs.store.swap_guarded(&head_row(*partition), self.version, encode_metadata(&head)).await? {
            Swap::Applied => (self.version, self.head) = (self.version.next(), Arc::new(head)),
            Swap::Conflict => return Err(RunError::Fenced(*partition)),
        }
        Ok(())
    }

    /// Stores the tail and moves the checkpoint to its end, in one swap. With `compact`, asks for that too.
    pub async fn flush(&mut self, live: &Arc<LiveTail>, compact: bool) -> Result<()> {
        let (end, bytes) = {
            let tail = live.tail.read();
            (tail.end, tail.memory_bytes())
        };
        let (live, mut memory) = (live.clone(), self.lease.runs.budget.charge(bytes));
        let blocks = compute(bytes, move || {
            let tail = live.tail.read();
            let joined = tail.lists_apart.then(|| tail.events.batch().with_series_joined());
            tail_blocks(joined.as_ref().unwrap_or(tail.events.batch()), tail.rejects.batch())
        });
        let (blocks, sequence) = (blocks.await, self.head.sequence + 1);
        memory.set(blocks.iter().map(|block| block.bytes.len()).sum());
        let [events, latest, rejects] = self.write_shelves(blocks, sequence).await?;
        self.swap(|head| {
            (head.checkpoint, head.sequence) = (end, sequence);
            head.latest.extend(latest.or(events.clone()));
            head.recent.extend(events);
            head.rejects.extend(rejects);
            if compact {
                (head.compact_asked, head.compact_sequence) = (end.offset, sequence);
                head.compact_arrival = end.arrival;
            }
        })
        .await
    }

    async fn write_shelves(&self, blocks: Vec<Block>, sequence: u64) -> Result<[Option<Run>; 3]> {
        let mut writer =
            Writer::new(self.lease.clone(), (Note::Flush, Vec::new()), vec![None; 3], sequence, sequence);
        writer.push(blocks).await?;
        let mut runs = writer.finish().await?.into_iter();
        Ok(std::array::from_fn(|_| runs.next().flatten()))
    }

    /// Hides what the device stored in `time`, and moves the checkpoint to `end`. The tail was flushed just before.
    pub async fn delete(&mut self, device: String, time: TimeRange, end: Checkpoint) -> Result<()> {
        let sequence = self.head.sequence + 1;
        let mut deletes = self.head.deletes.clone();
        deletes.push(Delete {
            device: device.clone(),
            time,
            sequence,
            arrival: end.arrival,
            end: end.offset,
        });
        let survivors = match time {
            TimeRange::ALL => Batch::default(),
            _ => self.latest_of(device, &deletes).await?,
        };
        let blocks = on_shelf(Shelf::Latest, &survivors, (0..survivors.len() as u32).collect());
        let [_, latest, _] = self.write_shelves(blocks, sequence).await?;
        self.swap(|head| {
            (head.checkpoint, head.sequence, head.deletes) = (end, sequence, deletes);
            head.latest.extend(latest);
        })
        .await
    }

    /// Reads all of a device's history, since a field's last value may lie anywhere in it.
    async fn latest_of(&self, device: String, deletes: &[Delete]) -> Result<Batch> {
        let all_runs = self.archive.iter().chain(&self.head.recent);
        let sources = Source::of_runs(self.lease.partition.namespace, all_runs, deletes, Shelf::Events);
        let (filter, mut latest) = (Filter { device: Some(device), ..Filter::default() }, Batch::default());
        for time in Sweep::stretches(&sources, TimeRange::ALL) {
            let mut sweep =
                Sweep::new(&self.lease.runs, &sources, Shelf::Events, filter.within(time), Fields::All);
            while let Some(step) = sweep.next().await? {
                let mut builder = Builder::default();
                builder.append(&latest);
                step.distinct()?.into_iter().for_each(|piece| builder.append_range(&piece.batch, piece.rows));
                let batch = builder.finish();
                latest = batch.take(Shelf::Latest.kept_rows(&batch, batch.sorted_rows()));
            }
        }
        Ok(latest)
    }

    /// Call only while no other merge of this owner is in progress.
    pub fn plan_merge(&self, conditions: Conditions) -> Option<Merge> {
        let plan = plan(&self.head, &self.archive, &conditions)?;
        let (lease, head, archive) = (self.lease.clone(), self.head.clone(), self.archive.clone());
        Some(Merge { lease, plan, head, archive, conditions, garbage: self.garbage.to_note() })
    }

    pub async fn commit(&mut self, merged: Merged) -> Result<()> {
        let Merged { epoch, plan, outputs, archive, digest } = merged;
        assert_eq!(epoch, self.lease.epoch, "a later epoch may have swept the rows of this merge");
        let replaced = plan.inputs.iter().flat_map(Run::row_keys).chain(self.head.archive.clone());
        let replaced = replaced.map(Noted::from).collect();
        self.swap(|head| {
            head.blobs_unswept |= plan.erases;
            let mut replace = |shelf, outputs: Vec<Run>| {
                let runs = head.runs_mut(shelf);
                runs.retain(|run| !run.is_among(&plan.inputs));
                runs.extend(outputs);
                runs.sort_by_key(|run| run.sequence);
            };
            replace(plan.shelf, outputs);
            digest.into_iter().for_each(|digest| replace(Shelf::Latest, vec![digest]));
            if let Some((key, archive)) = &archive {
                head.archive = Some(key.clone());
                head.archive_bytes = archive.iter().map(|run| run.bytes).sum();
            }
        })
        .await?;
        if let Some((_, archive)) = archive {
            self.archive = archive;
        }
        self.discard(replaced, Origin::Replaced);
        Ok(())
    }

    /// Once no merge is planned, these deletes have been carried out in every run. Their blobs remain.
    pub fn finished_deletes(&self, conditions: &Conditions) -> &[Delete] {
        conditions.due_deletes(&self.head)
    }

    /// Drops the oldest `count` deletes from the head, now that their blobs are gone too.
    pub async fn retire_deletes(&mut self, count: usize) -> Result<()> {
        self.swap(|head| {
            head.deletes.drain(..count);
            head.blobs_unswept = false;
        })
        .await
    }

    /// For a log that no longer holds what the checkpoint names: its offsets mean nothing now.
    pub async fn restart_at(&mut self, checkpoint: Checkpoint) -> Result<()> {
        self.swap(|head| {
            head.checkpoint = checkpoint;
            (head.compact_asked, head.compact_done) = Default::default();
            head.deletes.iter_mut().for_each(|delete| delete.end = delete.end.min(checkpoint.offset));
        })
        .await
    }

    pub async fn finish_compaction(&mut self, asked: Offset) -> Result<()> {
        self.swap(|head| head.compact_done = asked).await
    }

    /// Queues those of `keys` that the head does not name.
    fn discard(&mut self, keys: Vec<Noted>, origin: Origin) {
        if keys.is_empty() {
            return;
        }
        let named: HashSet<String> = self.head.row_keys(&self.archive).collect();
        for unnamed in keys.into_iter().filter(|noted| !named.contains(&noted.key)) {
            self.garbage.add(unnamed, origin);
        }
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    /// Deletes the rows that have gone unnamed for `grace`.
    pub async fn delete_garbage(&mut self, grace: Duration) -> Result<()> {
        self.lease.runs.delete_rows(self.lease.partition.namespace, self.garbage.take_due(grace)).await
    }

    /// Leaves only the rows that the head names. Call only while no merge is in progress.
    pub async fn delete_all_garbage(&mut self) -> Result<()> {
        self.adopt_notes().await?;
        self.lease.runs.delete_rows(self.lease.partition.namespace, self.garbage.take_all()).await
    }

    /// Leaves the next owner nothing to look into, unless there is garbage: then it gives false. Call only while
    /// no merge is in progress.
    pub async fn release(&mut self) -> Result<bool> {
        self.adopt_notes().await?;
        if self.has_garbage() {
            return Ok(false);
        }
        self.delete_notes(&[Note::Flush, Note::Upkeep].map(|note| note.column(self.lease.epoch))).await?;
        Ok(true)
    }

    async fn delete_notes(&self, columns: &[String]) -> Result<()> {
        for column in columns {
            self.lease.runs.store.delete_cell(&notes::row(self.lease.partition), column).await?;
        }
        Ok(())
    }
}

fn on_shelf(shelf: Shelf, batch: &Batch, rows: Vec<u32>) -> Vec<Block> {
    blocks_for_run(shelf as usize, batch, rows, Effort::Fast)
}

fn tail_blocks(events: &Batch, rejects: &Batch) -> Vec<Block> {
    let rows = events.rows_by_series();
    let latest = Shelf::Latest.kept_rows(events, rows.clone());
    // A large fleet has about one event for each device in a flush, and that run can stand as its own latest.
    let latest = if 2 * latest.len() > rows.len() { Vec::new() } else { latest };
    let mut blocks = on_shelf(Shelf::Events, events, rows);
    blocks.extend(on_shelf(Shelf::Latest, events, latest));
    blocks.extend(on_shelf(
        Shelf::Rejects,
        rejects,
        Shelf::Rejects.kept_rows(rejects, rejects.rows_by_series()),
    ));
    blocks
}
