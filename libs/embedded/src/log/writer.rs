//! The thread that writes segments. All that queues up during one sync shares the next.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, mpsc as std_mpsc};

use bytes::Bytes;
use foldhash::HashMap;
use penstock_backend::{BackendError, LogRecord, Offset, PartitionId, Result, metrics};
use prometheus::Histogram;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::Shared;
use super::index::Location;
use super::segment::{self, FRAME_HEADER_BYTES, FrameHeader, Place, SEGMENT_HEADER_BYTES, Salt};
use crate::disk::{DiskFile, Doing};

static SYNC_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    let help = "Time to write and sync one group of appends to the embedded log";
    metrics::durations("penstock_log_sync_seconds", help, &[]).with_label_values::<&str>(&[])
});

/// Zeros are written up to this far ahead. A sync then has no length or block map to record, and takes half the time.
const PADDING_BYTES_MAX: u32 = 1 << 20;
/// Beside a group of this size, that saving is less than the cost of writing its place twice.
const PADDED_GROUP_BYTES_MAX: usize = 256 * 1024;
/// Workers are past older writes. Their pages then serve the next, and push no rows out of the kernel's cache.
const CACHED_BYTES: u32 = 32 << 20;
const UNCACHE_STEP_BYTES: u32 = 1 << 20;

pub enum Request {
    Append(Append),
    /// Writes live records again, under the offsets that they have.
    Copy(Vec<(PartitionId, LogRecord)>, std_mpsc::Sender<Result<()>>),
    /// Ends this segment, if it is the one being written.
    Seal(u64, std_mpsc::Sender<Result<()>>),
}

pub struct Append {
    pub records: Vec<(PartitionId, Bytes)>,
    pub reply: oneshot::Sender<Result<()>>,
    /// Its share of the queue, held until the reply.
    pub _room: OwnedSemaphorePermit,
}

struct Frame {
    partition: PartitionId,
    offset: Offset,
    payload: Bytes,
}

impl Frame {
    fn length(&self) -> usize {
        FRAME_HEADER_BYTES + self.payload.len()
    }
}

struct Active {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    salt: Salt,
    /// Just past what is synced.
    end: Place,
    /// Of the file, which holds zeros past `end`.
    length: u32,
    /// A write failed, and may have left bytes past `end`.
    has_debris: bool,
}

pub struct Writer {
    shared: Arc<Shared>,
    segment_bytes: u32,
    /// Begun by the first write after a seal, so an idle log may have no segment.
    active: Option<Active>,
    next_segment: u64,
    /// Set by a failed sync. The kernel may have dropped the pages, and would let the next sync succeed.
    halted: Option<BackendError>,
    frames: Vec<Frame>,
    next_offsets: HashMap<PartitionId, Offset>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, segment_bytes: u32) -> Self {
        let next_segment = shared.index.lock().synced.segment + 1;
        let (frames, next_offsets) = Default::default();
        Self { shared, segment_bytes, active: None, next_segment, halted: None, frames, next_offsets }
    }

    pub fn run(mut self, mut queue: mpsc::UnboundedReceiver<Request>) {
        let (mut requests, mut appends) = (Vec::new(), Vec::new());
        while queue.blocking_recv_many(&mut requests, usize::MAX) > 0 {
            for request in requests.drain(..) {
                match request {
                    Request::Append(append) => appends.push(append),
                    Request::Copy(records, reply) => drop(reply.send(self.copy(records))),
                    Request::Seal(segment, reply) => drop(reply.send(self.seal(segment))),
                }
            }
            self.append(&mut appends);
        }
        // On failure, the next start does it.
        let _ = self.cut_padding();
    }

    fn append(&mut self, appends: &mut Vec<Append>) {
        self.assign_offsets(appends);
        if appends.is_empty() {
            return;
        }
        let outcome = self.write_frames().map(|(start, group)| self.publish(start, Some(group)));
        self.frames.clear();
        for append in appends.drain(..) {
            let _ = append.reply.send(outcome.clone());
        }
        // Only now, so that senders' next requests arrive while these records are being read.
        self.wake_cursors();
    }

    /// Turns appends into frames. One that names a missing partition is refused whole, and alone.
    fn assign_offsets(&mut self, appends: &mut Vec<Append>) {
        self.next_offsets.clear();
        let mut index = self.shared.index.lock();
        let mut refusals = Vec::new();
        let refused: Vec<_> = appends
            .extract_if(.., |append| {
                let checked = append.records.iter().try_for_each(|&(partition, _)| {
                    let end = Offset(index.partition(partition)?.end());
                    self.next_offsets.entry(partition).or_insert(end);
                    Ok(())
                });
                checked.map_err(|error: BackendError| refusals.push(error)).is_err()
            })
            .collect();
        drop(index);
        for (append, error) in refused.into_iter().zip(refusals) {
            let _ = append.reply.send(Err(error));
        }
        for (partition, payload) in appends.iter_mut().flat_map(|append| append.records.drain(..)) {
            let next = self.next_offsets.get_mut(&partition).expect("each partition was looked up");
            self.frames.push(Frame { partition, offset: *next, payload });
            *next = next.next();
        }
    }

    fn copy(&mut self, records: Vec<(PartitionId, LogRecord)>) -> Result<()> {
        for (partition, LogRecord { offset, bytes }) in records {
            self.frames.push(Frame { partition, offset, payload: bytes });
        }
        // Left out of the recent writes, where it would push out what cursors are about to read.
        let outcome = self.write_frames().map(|(start, _)| self.publish(start, None));
        self.frames.clear();
        outcome
    }

    /// Writes and syncs the frames as one group. Returns where it starts, and its bytes.
    fn write_frames(&mut self) -> Result<(Place, Bytes)> {
        self.roll_back()?;
        if let Some(full) = self.active.as_ref().filter(|active| active.end.position >= self.segment_bytes) {
            self.seal(full.end.segment)?;
        }
        let active = match self.active.take() {
            Some(active) => active,
            None => self.begin_segment()?,
        };
        let active = self.active.insert(active);
        let start = active.end;
        let group = encode(&self.frames, start.position, active.salt);

        let _timer = SYNC_SECONDS.start_timer();
        if let Err(error) = active.write(&group).doing("write", &active.path) {
            active.has_debris = true;
            self.roll_back()?;
            return Err(error);
        }
        halt_on_failure(&mut self.halted, active.file.sync(), &active.path).inspect_err(|_| {
            // Or a restart could find these frames in the page cache and take them for durable.
            let _ = active.file.truncate(start.position.into());
        })?;
        active.end.position += group.len() as u32;
        if active.end.position / UNCACHE_STEP_BYTES > start.position / UNCACHE_STEP_BYTES {
            active.uncache_behind(&self.shared, self.segment_bytes);
        }
        Ok((start, group.into()))
    }

    /// Makes synced frames readable.
    fn publish(&self, start: Place, recent: Option<Bytes>) {
        let Place { segment, mut position } = start;
        let mut index = self.shared.index.lock();
        for frame in &self.frames {
            let location = Location { segment, position, length: frame.length() as u32 };
            index.insert(frame.partition, frame.offset, location);
            position = location.end();
        }
        index.synced = Place { segment, position };
        index.segments.entry(segment).or_default().file_bytes = position.into();
        if let Some(group) = recent {
            index.recent.push(start, group);
        }
    }

    fn wake_cursors(&self) {
        let mut index = self.shared.index.lock();
        let watched = self.next_offsets.keys().filter_map(|&id| index.partition(id).ok()?.grown.clone());
        let watched: Vec<_> = watched.collect();
        drop(index);
        watched.iter().for_each(|grown| grown.notify_waiters());
    }

    /// Succeeds once the active segment ends at its last synced frame and may be written.
    fn roll_back(&mut self) -> Result<()> {
        if let Some(error) = &self.halted {
            return Err(error.clone());
        }
        if let Some(active) = self.active.as_mut().filter(|active| active.has_debris) {
            active.file.truncate(active.end.position.into()).doing("truncate", &active.path)?;
            halt_on_failure(&mut self.halted, active.file.sync(), &active.path)?;
            (active.has_debris, active.length) = (false, active.end.position);
        }
        Ok(())
    }

    fn cut_padding(&mut self) -> Result<()> {
        if let Some(active) = &mut self.active {
            active.has_debris |= active.length > active.end.position;
        }
        self.roll_back()
    }

    /// Recovery takes anything but frames in a sealed segment for damage.
    fn seal(&mut self, segment: u64) -> Result<()> {
        if self.active.as_ref().is_some_and(|active| active.end.segment == segment) {
            self.cut_padding()?;
            self.active = None;
            self.shared.index.lock().segments.entry(segment).or_default().sealed = true;
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> Result<Active> {
        let Shared { disk, folder, index } = &*self.shared;
        let end = Place { segment: self.next_segment, position: SEGMENT_HEADER_BYTES as u32 };
        let (path, salt) = (segment::path(folder, end.segment), Salt::random());
        let file = disk.create(&path).doing("create", &path)?;
        file.write(0, &salt.to_segment_header()).doing("write", &path)?;
        halt_on_failure(&mut self.halted, file.sync(), &path)?;
        match disk.sync_folder(folder) {
            Err(error) if is_out_of_descriptors(&error) => return Err(error).doing("open", folder),
            sync => halt_on_failure(&mut self.halted, sync, folder)?,
        }
        self.next_segment += 1;
        let mut index = index.lock();
        index.synced = end;
        index.segments.entry(end.segment).or_default().file_bytes = end.position.into();
        Ok(Active { file, path, salt, end, length: end.position, has_debris: false })
    }
}

impl Active {
    fn uncache_behind(&self, shared: &Shared, segment_bytes: u32) {
        if let Some(length) = self.end.position.checked_sub(CACHED_BYTES) {
            self.file.uncache(length.into());
        // Not kept open, which would hold its space once it is trimmed.
        } else if let Ok(earlier) = shared.disk.open(&segment::path(&shared.folder, self.end.segment - 1)) {
            earlier.uncache((segment_bytes + self.end.position).saturating_sub(CACHED_BYTES).into());
        }
    }

    fn write(&mut self, group: &[u8]) -> io::Result<()> {
        let end = self.end.position + group.len() as u32;
        self.file.write(self.end.position.into(), group)?;
        if end <= self.length {
            return Ok(());
        }
        // No more than the segment holds so far, so that a trickle of writes stays a trickle.
        let padding =
            if group.len() < PADDED_GROUP_BYTES_MAX { self.end.position.min(PADDING_BYTES_MAX) } else { 0 };
        self.file.write(end.into(), &vec![0; padding as usize])?;
        self.length = end + padding;
        Ok(())
    }
}

fn encode(frames: &[Frame], group_start: u32, salt: Salt) -> Vec<u8> {
    let mut group = Vec::with_capacity(frames.iter().map(Frame::length).sum());
    for &Frame { partition, offset, ref payload } in frames {
        let (payload_bytes, payload_checksum) = (payload.len() as u32, crc32fast::hash(payload));
        FrameHeader { group_start, partition, offset, payload_bytes, payload_checksum }
            .encode(salt, &mut group);
        group.extend_from_slice(payload);
    }
    group
}

fn halt_on_failure(halted: &mut Option<BackendError>, sync: io::Result<()>, path: &Path) -> Result<()> {
    sync.doing("sync", path).map_err(|cause| {
        let error = format!("{cause}; the log takes no more writes: check the disk, then restart Penstock");
        tracing::error!("{error}");
        halted.insert(BackendError::Unavailable(error)).clone()
    })
}

/// `ENFILE` or `EMFILE`: a flood of connections, which passes, and no fault of the disk.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(23 | 24))
}
