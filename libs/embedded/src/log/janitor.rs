//! The thread that saves topics and trims and frees segments, so that appends never wait for either.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, mpsc as std_mpsc};

use foldhash::HashSet;
use penstock_backend::{BackendError, NamespaceId, Offset, PartitionId, Result, Topic, metrics};
use prometheus::IntCounter;
use tokio::sync::{mpsc, oneshot};

use super::index::{Index, SegmentUsage};
use super::segment;
use super::state::{State, StateFiles, TopicState};
use super::writer::Request;
use super::{Shared, closed};
use crate::disk::{Doing, unless_missing};

static COPIED_BYTES: LazyLock<IntCounter> = LazyLock::new(|| {
    metrics::counter("penstock_log_copied_bytes_total", "Bytes copied forward to free a segment of the log")
});

/// Changes that may wait, all of which share one save.
pub const CHANGES_MAX: usize = 1024;
/// A segment is worth copying when at most one part in this many is live: a byte copied then frees three.
const SPARSE_RATIO: u64 = 4;
/// Partitions are trimmed one by one, so every segment is sparse for a moment. One that stays as it is for this
/// many rounds of trims is held by a stuck reader.
const STUCK_ROUNDS: u64 = 3;
/// Appends wait behind a copy, so each is about a millisecond of work.
const COPY_BYTES_MAX: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Change {
    Create(Topic),
    Delete(NamespaceId),
    Trim(PartitionId, Offset),
    /// Copies this segment's live records forward and deletes it, however many they are.
    Free(u64),
}

pub type Asked = (Change, oneshot::Sender<Result<()>>);

pub struct Janitor {
    shared: Arc<Shared>,
    state_files: StateFiles,
    writer: mpsc::UnboundedSender<Request>,
    rounds: Rounds,
}

impl Janitor {
    pub fn new(shared: Arc<Shared>, state_files: StateFiles, writer: mpsc::UnboundedSender<Request>) -> Self {
        Self { shared, state_files, writer, rounds: Rounds::default() }
    }

    /// Returns the state files, for a last save once the writer has stopped.
    pub fn run(mut self, mut queue: mpsc::Receiver<Asked>) -> StateFiles {
        let mut asked = Vec::new();
        while queue.blocking_recv_many(&mut asked, CHANGES_MAX) > 0 {
            let (changes, replies): (Vec<_>, Vec<_>) = asked.drain(..).unzip();
            let mut outcomes = self.apply(&changes);
            for (change, outcome) in changes.iter().zip(&mut outcomes) {
                if let Change::Free(number) = *change {
                    *outcome = self.free_segment(number).map(drop);
                }
            }
            let mut freed_any = self.tidy();
            for (reply, outcome) in replies.into_iter().zip(outcomes) {
                let _ = reply.send(outcome);
            }
            while freed_any && queue.is_empty() && !queue.is_closed() {
                freed_any = self.tidy();
            }
        }
        self.state_files
    }

    /// Changes reach the index only once they are durable: no append is acknowledged for a topic that a crash
    /// would forget, and no segment is deleted while the saved offsets still need it.
    fn apply(&mut self, changes: &[Change]) -> Vec<Result<()>> {
        let mut state = None;
        let mut outcomes = Vec::new();
        for &change in changes {
            let mut index = self.shared.index.lock();
            if let Change::Trim(partition, _) = change {
                self.rounds.note_trim(partition);
            }
            outcomes.push(stage(change, &mut index, &mut state));
        }
        let Some(state) = state else { return outcomes };
        match self.state_files.save(&state) {
            Ok(()) => self.shared.index.lock().adopt(&state),
            Err(error) => outcomes.fill(Err(error)),
        }
        outcomes
    }

    /// Frees the dead segments and at most one stuck one. True if it freed any.
    pub fn tidy(&mut self) -> bool {
        // Deleting comes first, and whether or not copying works: it is what makes room on a full disk.
        let steps = [self.delete_dead_segments(), self.free_stuck_segment()];
        for error in steps.iter().filter_map(|step| step.as_ref().err()) {
            tracing::warn!(%error, "cannot free a segment of the log; the next trim tries again");
        }
        steps.iter().any(|step| matches!(step, Ok(true)))
    }

    fn delete_dead_segments(&self) -> Result<bool> {
        let Shared { disk, folder, index } = &*self.shared;
        let mut sealing = Ok(());
        for number in self.shared.segments_where(|usage| usage.live_bytes == 0 && !usage.sealed) {
            sealing = self.ask_writer(|reply| Request::Seal(number, reply));
        }
        let dead = self.shared.segments_where(|usage| usage.live_bytes == 0 && usage.sealed);
        for &number in &dead {
            let path = segment::path(folder, number);
            unless_missing(disk.remove(&path)).doing("remove", &path)?;
            let Index { segments, recent, .. } = &mut *index.lock();
            segments.remove(&number);
            recent.keep_from(segments.keys().next().map_or(u64::MAX, |&oldest| oldest));
        }
        if !dead.is_empty() {
            disk.sync_folder(folder).doing("sync", folder)?;
        }
        sealing.map(|()| !dead.is_empty())
    }

    fn free_stuck_segment(&mut self) -> Result<bool> {
        let stuck = self.rounds.oldest_stuck(&self.shared.index.lock().segments);
        stuck.map_or(Ok(false), |number| self.free_segment(number))
    }

    fn free_segment(&mut self, number: u64) -> Result<bool> {
        if !self.shared.index.lock().segments.contains_key(&number) {
            return Ok(false);
        }
        self.ask_writer(|reply| Request::Seal(number, reply))?;
        let mut live = Vec::new();
        for (id, partition) in self.shared.index.lock().partitions() {
            let records = partition.locations.iter().zip(partition.start..);
            let inside = records.filter(|(location, _)| location.segment == number);
            live.extend(inside.map(|(&location, offset)| (id, Offset(offset), location)));
        }
        live.sort_unstable_by_key(|(_, _, location)| location.position);

        let mut chunk_bytes = 0;
        let chunks = live.split_inclusive(|(_, _, location)| {
            chunk_bytes = chunk_bytes % COPY_BYTES_MAX + location.length;
            chunk_bytes >= COPY_BYTES_MAX
        });
        for chunk in chunks {
            let records = self.shared.read(chunk)?;
            let bytes: usize = records.iter().map(|record| record.bytes.len()).sum();
            let copies = chunk.iter().map(|&(partition, ..)| partition).zip(records).collect();
            self.ask_writer(|reply| Request::Copy(copies, reply))?;
            COPIED_BYTES.inc_by(bytes as u64);
        }
        // Records the copies as synced, so that damage to them is never taken for a torn tail.
        let state = self.shared.index.lock().to_state();
        self.state_files.save(&state)?;
        self.delete_dead_segments()
    }

    fn ask_writer(&self, request: impl FnOnce(std_mpsc::Sender<Result<()>>) -> Request) -> Result<()> {
        let (reply, outcome) = std_mpsc::channel();
        self.writer.send(request(reply)).map_err(|_| closed())?;
        outcome.recv().map_err(|_| closed())?
    }
}

/// Makes a change in `staged`, which is copied from the index by the first change that needs a save.
fn stage(change: Change, index: &mut Index, staged: &mut Option<State>) -> Result<()> {
    match change {
        Change::Free(_) => {}
        Change::Create(topic) if staged.is_none() && index.topics.contains_key(&topic.namespace) => {}
        Change::Create(topic) => {
            let kept = vec![0..0; topic.partition_count.into()];
            let state = staged.get_or_insert_with(|| index.to_state());
            state.topics.entry(topic.namespace).or_insert(TopicState { created_at: state.synced, kept });
        }
        Change::Delete(namespace) => {
            staged.get_or_insert_with(|| index.to_state()).topics.remove(&namespace);
        }
        Change::Trim(id, below) => {
            let partition = index.partition(id)?;
            if below.0 > partition.end() {
                let cause = format_args!("it ends at {}", partition.end());
                return Err(BackendError::unavailable(format_args!("trim {id} below {below}"), cause));
            }
            if below.0 > partition.start {
                let topic = staged.get_or_insert_with(|| index.to_state()).topics.get_mut(&id.namespace);
                // A topic that was deleted and made again in this batch has no records to trim.
                let topic = topic.filter(|topic| topic.created_at == index.topics[&id.namespace].created_at);
                if let Some(kept) = topic.and_then(|topic| topic.kept.get_mut(usize::from(id.number))) {
                    *kept = kept.start.max(below.0)..kept.end.max(below.0);
                }
            }
        }
    }
    Ok(())
}

/// Tells time by trims, and so needs no clock: a round ends when some partition is trimmed a second time.
#[derive(Default)]
struct Rounds {
    round: u64,
    trimmed: HashSet<PartitionId>,
    /// Each sparse segment's live bytes, and the round since which it has had just those.
    sparse: BTreeMap<u64, (u64, u64)>,
}

impl Rounds {
    fn note_trim(&mut self, partition: PartitionId) {
        if self.trimmed.contains(&partition) {
            self.round += 1;
            self.trimmed.clear();
        }
        self.trimmed.insert(partition);
    }

    fn oldest_stuck(&mut self, segments: &BTreeMap<u64, SegmentUsage>) -> Option<u64> {
        self.sparse.retain(|number, (live_bytes, _)| {
            segments.get(number).is_some_and(|usage| usage.live_bytes == *live_bytes)
        });
        for (&number, usage) in segments {
            if (1..=usage.file_bytes / SPARSE_RATIO).contains(&usage.live_bytes) {
                self.sparse.entry(number).or_insert((usage.live_bytes, self.round));
            }
        }
        let stuck = self.sparse.iter().find(|(_, (_, since))| self.round - since >= STUCK_ROUNDS);
        stuck.map(|(&number, _)| number)
    }
}
