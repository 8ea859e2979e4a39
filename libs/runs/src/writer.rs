//! Writes the runs of one flush or merge, noting each row before it is written.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_backend::{PartitionId, RowKey};
use penstock_codec::{BLOCK_MEMORY_BYTES, Effort, encode_block, encode_metadata};
use penstock_event::{Batch, Selection, TimeRange};
use tokio::time::Instant;

use crate::notes::{self, Note, Noted};
use crate::run::{BlockEntry, part_key, run_name};
use crate::run_store::CALLS_AT_ONCE;
use crate::{Epoch, Result, Run, RunError, RunStore};

/// A row that has waited longer for its turn looks at the epoch again, lest it land after a new owner's sweep.
const CHECK_AGE_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Block {
    /// Which of the writer's runs it belongs to.
    run: usize,
    entry: BlockEntry,
    pub bytes: Bytes,
}

/// Each piece of `selection` is sorted by series and time, and goes to the run of its number.
pub(crate) fn encode_blocks(batch: &Batch, selection: Selection, effort: Effort) -> Vec<Block> {
    let block = |(run, piece)| {
        // The log's writer may be waiting for this core, and every request for the writer.
        std::thread::yield_now();
        Some(Block { run, entry: BlockEntry::of(&piece)?, bytes: encode_block(&piece, effort) })
    };
    batch.gather_within(selection, BLOCK_MEMORY_BYTES).into_iter().filter_map(block).collect()
}

/// `rows` are sorted by series and time.
pub(crate) fn blocks_for_run(run: usize, batch: &Batch, rows: Vec<u32>, effort: Effort) -> Vec<Block> {
    let mut blocks = encode_blocks(batch, Selection::whole(rows), effort);
    blocks.iter_mut().for_each(|block| block.run = run);
    blocks
}

/// What the jobs of one epoch share.
#[derive(Clone)]
pub(crate) struct Lease {
    pub runs: Arc<RunStore>,
    pub partition: PartitionId,
    pub epoch: Epoch,
    pub names_given: Arc<AtomicU64>,
}

impl Lease {
    async fn ensure_current(&self) -> Result<()> {
        let is_current = self.runs.head(self.partition).await?.epoch == self.epoch;
        if is_current { Ok(()) } else { Err(RunError::Fenced(self.partition)) }
    }

    fn name(&self, time: i64) -> String {
        run_name(self.partition, time, self.epoch, self.names_given.fetch_add(1, Ordering::Relaxed))
    }
}

struct Draft {
    run: Run,
    /// Those of the row that is not yet written.
    blocks: Vec<Block>,
    block_bytes: usize,
}

pub(crate) struct Writer {
    lease: Lease,
    note: Note,
    noted: Vec<Noted>,
    sequence: u64,
    deletes_applied: u64,
    windows: Vec<Option<TimeRange>>,
    drafts: Vec<Option<Draft>>,
}

impl Writer {
    /// Makes a run for each of `windows` that gets blocks. `noted` holds the keys that must stay in the note.
    pub fn new(
        lease: Lease,
        (note, noted): (Note, Vec<Noted>),
        windows: Vec<Option<TimeRange>>,
        sequence: u64,
        deletes_applied: u64,
    ) -> Self {
        let drafts = windows.iter().map(|_| None).collect();
        Self { lease, note, noted, sequence, deletes_applied, windows, drafts }
    }

    pub async fn push(&mut self, blocks: Vec<Block>) -> Result<()> {
        let (mut full_rows, row_bytes) = (Vec::new(), self.lease.runs.allowance.row_bytes());
        for block in blocks {
            let (time, window) = (block.entry.time, self.windows[block.run]);
            let draft = self.drafts[block.run].get_or_insert_with(|| {
                let name = self.lease.name(window.unwrap_or(time).first);
                let (sequence, deletes_applied) = (self.sequence, self.deletes_applied);
                let run =
                    Run { name, parts: 0, sequence, deletes_applied, window, time, events: 0, bytes: 0 };
                Draft { run, blocks: Vec::new(), block_bytes: 0 }
            });
            if draft.block_bytes >= row_bytes {
                full_rows.push(draft.cut_row());
            }
            draft.run.time = draft.run.time.hull(time);
            draft.run.events += u64::from(block.entry.events);
            draft.block_bytes += block.bytes.len();
            draft.blocks.push(block);
        }
        if full_rows.is_empty() { Ok(()) } else { self.write(full_rows).await }
    }

    /// One run or none for each window. All their rows are durable on return.
    pub async fn finish(&mut self) -> Result<Vec<Option<Run>>> {
        let last_rows = self.drafts.iter_mut().flatten().map(Draft::cut_row).collect();
        self.write(last_rows).await?;
        Ok(self.drafts.drain(..).map(|draft| Some(draft?.run)).collect())
    }

    /// Gives the key of the new row.
    pub async fn write_archive(&mut self, archive: &[Run], now: i64) -> Result<String> {
        let key = self.lease.name(now);
        self.write(vec![(key.clone(), vec![encode_metadata(&archive)])]).await?;
        Ok(key)
    }

    async fn write(&mut self, rows: Vec<(String, Vec<Bytes>)>) -> Result<()> {
        let lease @ Lease { runs, partition, epoch, .. } = &self.lease;
        self.noted.extend(rows.iter().map(|(key, _)| key.clone().into()));
        if !self.noted.is_empty() {
            notes::write(runs, *partition, &self.note.column(*epoch), &self.noted).await?;
            // A later owner may have read this note before it was written, and would delete it unseen.
            lease.ensure_current().await?;
        }
        let checked = Instant::now();
        let put = |(key, cells): (String, Vec<Bytes>)| {
            runs.allowance.spend(cells.iter().map(Bytes::len).sum(), async move {
                if checked.elapsed() > CHECK_AGE_MAX {
                    lease.ensure_current().await?;
                }
                Ok(runs.store.put_blocks(&RowKey::new(partition.namespace, key), cells).await?)
            })
        };
        stream::iter(rows).map(put).buffer_unordered(CALLS_AT_ONCE / 4).try_collect().await
    }
}

impl Draft {
    fn cut_row(&mut self) -> (String, Vec<Bytes>) {
        let (entries, mut cells): (Vec<BlockEntry>, Vec<Bytes>) =
            self.blocks.drain(..).map(|block| (block.entry, block.bytes)).unzip();
        cells.insert(0, encode_metadata(&entries));
        self.run.bytes += (cells[0].len() + std::mem::take(&mut self.block_bytes)) as u64;
        self.run.parts += 1;
        (part_key(&self.run.name, self.run.parts - 1), cells)
    }
}
