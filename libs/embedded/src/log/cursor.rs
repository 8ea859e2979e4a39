//! Reading the log: from the recent writes if a record is there, else from its segment on a blocking thread.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bytes::Bytes;
use penstock_backend::{BackendError, Cursor, LogRecord, Offset, PartitionId, Reader, Result, metrics};
use prometheus::IntCounter;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::Shared;
use super::index::Location;
use super::segment::{self, FRAME_HEADER_BYTES, FrameHeader};
use crate::disk::Doing;

static DAMAGED_RECORDS: LazyLock<IntCounter> = LazyLock::new(|| {
    metrics::counter("penstock_log_damaged_records_total", "Records read from the log with a wrong checksum")
});

/// What a cursor that is behind reads ahead, give or take a record. A thousand of them stay near 256 MB.
const READ_AHEAD_BYTES: u32 = 256 * 1024;
/// Frames this close share a read: copying the gap costs about as much as a system call.
const GAP_BYTES_MAX: u32 = 4096;
/// No shared read crosses a multiple of this, which bounds its buffer.
const SPAN_BYTES: u32 = 1 << 20;

pub type Wanted = (PartitionId, Offset, Location);

impl Shared {
    /// Reads frames of one segment. A damaged record is reported and still delivered, so that it cannot block
    /// its partition: it carries a checksum of its own, by which its reader sets it aside.
    pub fn read(&self, wanted: &[Wanted]) -> Result<Vec<LogRecord>> {
        let Some((_, _, first)) = wanted.first() else { return Ok(Vec::new()) };
        let path = &segment::path(&self.folder, first.segment);
        let file = self.disk.open(path).doing("open", path)?;
        let (mut records, mut buffer) = (Vec::with_capacity(wanted.len()), Vec::new());
        let share_a_read = |(_, _, earlier): &Wanted, (_, _, later): &Wanted| {
            later.position.checked_sub(earlier.end()).is_some_and(|gap| gap <= GAP_BYTES_MAX)
                && earlier.position / SPAN_BYTES == later.position / SPAN_BYTES
        };
        for span in wanted.chunk_by(share_a_read) {
            let (start, end) = (span[0].2.position, span[span.len() - 1].2.end());
            buffer.resize((end - start) as usize, 0);
            file.read(start.into(), &mut buffer).doing("read", path)?;
            for &(partition, offset, location) in span {
                let frame = &buffer[(location.position - start) as usize..][..location.length as usize];
                let (header, payload) = frame.split_at(FRAME_HEADER_BYTES);
                if !FrameHeader::decode(header).matches(payload) {
                    DAMAGED_RECORDS.inc();
                    tracing::error!(path = %path.display(), %partition, %offset, "a record is damaged; check the disk");
                }
                records.push(LogRecord { offset, bytes: Bytes::copy_from_slice(payload) });
            }
        }
        Ok(records)
    }

    /// May return nothing, if the records were trimmed or moved meanwhile.
    fn read_ahead(&self, id: PartitionId, from: Offset) -> Result<Vec<LogRecord>> {
        let wanted = self.plan_read_ahead(id, from)?;
        match self.read(&wanted) {
            Err(_) if self.plan_read_ahead(id, from)?.first() != wanted.first() => Ok(Vec::new()),
            outcome => outcome,
        }
    }

    fn plan_read_ahead(&self, id: PartitionId, from: Offset) -> Result<Vec<Wanted>> {
        let mut index = self.index.lock();
        let partition = index.partition(id)?;
        let from = from.0.clamp(partition.start, partition.end());
        let (mut wanted, mut bytes) = (Vec::<Wanted>::new(), 0);
        for (&location, offset) in partition.locations.range((from - partition.start) as usize..).zip(from..)
        {
            if bytes >= READ_AHEAD_BYTES
                || wanted.first().is_some_and(|first| first.2.segment != location.segment)
            {
                break;
            }
            bytes += location.length;
            wanted.push((id, Offset(offset), location));
        }
        Ok(wanted)
    }
}

pub struct SegmentReader(pub Arc<Shared>);

impl Reader for SegmentReader {
    fn cursor(&self, id: PartitionId, from: Offset) -> Result<Box<dyn Cursor>> {
        let mut index = self.0.index.lock();
        let partition = index.partition(id)?;
        Ok(Box::new(SegmentCursor {
            shared: self.0.clone(),
            id,
            next: if from.0 > partition.end() { Offset(partition.start) } else { from },
            grown: partition.grown.get_or_insert_default().clone(),
            reading: None,
            read_ahead: Vec::new().into_iter(),
        }))
    }
}

struct SegmentCursor {
    shared: Arc<Shared>,
    id: PartitionId,
    next: Offset,
    grown: Arc<Notify>,
    /// Outlives a dropped call, so that a caller that keeps dropping it still makes progress.
    reading: Option<JoinHandle<Result<Vec<LogRecord>>>>,
    read_ahead: std::vec::IntoIter<LogRecord>,
}

enum Found {
    InMemory(LogRecord),
    OnDisk,
    NotYet,
}

impl SegmentCursor {
    fn find(&self) -> Result<Found> {
        let mut index = self.shared.index.lock();
        let partition = index.partition(self.id)?;
        let offset = self.next.max(Offset(partition.start));
        let Some(&location) = partition.locations.get((offset.0 - partition.start) as usize) else {
            return Ok(Found::NotYet);
        };
        Ok(index
            .recent
            .payload(location)
            .map_or(Found::OnDisk, |bytes| Found::InMemory(LogRecord { offset, bytes })))
    }

    async fn fetch(&mut self) -> Result<LogRecord> {
        loop {
            if let Some(reading) = &mut self.reading {
                let outcome = reading.await;
                self.reading = None;
                let records = outcome.map_err(|cause| BackendError::unavailable("read the log", cause))??;
                self.read_ahead = records.into_iter();
            }
            match self.read_ahead.next() {
                Some(record) => return Ok(record),
                None => self.read_ahead = Vec::new().into_iter(),
            }
            // Made before looking, so that an append in between is not missed.
            let grown = self.grown.notified();
            match self.find()? {
                Found::InMemory(record) => return Ok(record),
                Found::NotYet => grown.await,
                Found::OnDisk => {
                    let (shared, id, from) = (self.shared.clone(), self.id, self.next);
                    self.reading = Some(tokio::task::spawn_blocking(move || shared.read_ahead(id, from)));
                }
            }
        }
    }
}

#[async_trait]
impl Cursor for SegmentCursor {
    async fn next(&mut self) -> Result<LogRecord> {
        // A backlog in memory is always ready, and would otherwise keep other tasks off this thread.
        tokio::task::coop::consume_budget().await;
        let record = self.fetch().await?;
        self.next = record.offset.next();
        Ok(record)
    }
}
