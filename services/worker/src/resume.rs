//! Finds a checkpoint's place in the log, and notices if the log is no longer the one that it was made in.

use std::ops::Range;

use penstock_backend::{Call, Cursor, Edge, Offset, PartitionId};
use penstock_codec::{Command, Record, RecordBody, checksum_of};
use penstock_runs::{Checkpoint, Owner, Result};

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
    let restart = restart_point(worker, partition, checkpoint, start..end).await?;
    owner.restart_at(restart).await?;
    // After the swap, which fails if it was a later owner that trimmed the log.
    report_break(checkpoint.offset, restart.offset);
    Ok((worker.reader.cursor(partition, restart.offset)?, start..end))
}

/// Storing events twice is harmless, so this is the oldest record, unless the log still holds a delete from before
/// the checkpoint. Carried out again, that would hide the later events that the log has lost.
async fn restart_point(
    worker: &Worker,
    partition: PartitionId,
    lost: Checkpoint,
    held: Range<Offset>,
) -> Result<Checkpoint> {
    let (mut restart, mut next) = (Checkpoint { offset: held.start, ..Checkpoint::default() }, held.start);
    let mut cursor = worker.reader.cursor(partition, next)?;
    while next < held.end.min(lost.offset) {
        let record = worker.node.deadlines.once(Call::LogRead, cursor.next()).await?;
        next = record.offset.next();
        if let Ok(Record { arrival, body: RecordBody::Command(Command::Delete { .. }) }) =
            Record::decode(&record.bytes)
            && arrival <= lost.arrival
        {
            restart = Checkpoint { offset: next, checksum: checksum_of(&record.bytes), arrival };
        }
    }
    Ok(restart)
}

pub(crate) fn report_break(expected: Offset, resumed: Offset) {
    METRICS.log_breaks.inc();
    tracing::error!(%expected, %resumed, "the log lost records or was made again; storing what it holds");
}
