//! Finds a checkpoint's place in the log, and notices if the log is no longer the one that it was made in.

use std::ops::Range;

use penstock_backend::{Call, Cursor, Edge, Offset, PartitionId};
use penstock_codec::checksum_of;
use penstock_runs::{Owner, Result};

use crate::Worker;
use crate::metrics::METRICS;

/// Gives a cursor at the head's checkpoint, and the offsets that the log holds.
pub(crate) async fn resume(
    worker: &Worker,
    partition: PartitionId,
    owner: &mut Owner,
) -> Result<(Box<dyn Cursor>, Range<Offset>)> {
    let (log, checkpoint) = (&worker.node.log, owner.head().checkpoint);
    let start = log.offsets(Edge::Start, &[partition]).await?[0];
    let end = log.offsets(Edge::End, &[partition]).await?[0];
    if checkpoint.offset == start {
        return Ok((worker.reader.cursor(partition, start)?, start..end));
    }
    if let Some(last) = checkpoint.offset.previous().filter(|last| (start..end).contains(last)) {
        let mut cursor = worker.reader.cursor(partition, last)?;
        let record = worker.node.deadlines.once(Call::LogRead, cursor.next()).await?;
        if record.offset == last && checksum_of(&record.bytes) == checkpoint.checksum {
            return Ok((cursor, start..end));
        }
    }
    // Reading a record twice is harmless, so start over from the oldest.
    owner.restart_at(start).await?;
    // After the swap, which fails if it was a later owner that trimmed the log.
    report_break(checkpoint.offset, start);
    Ok((worker.reader.cursor(partition, start)?, start..end))
}

pub(crate) fn report_break(expected: Offset, resumed: Offset) {
    METRICS.log_breaks.inc();
    tracing::error!(%expected, %resumed, "the log lost records or was made again; storing what it holds");
}
