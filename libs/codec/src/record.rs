//! What the log carries.

use bytes::Bytes;
use penstock_backend::RECORD_BYTES_MAX;
use penstock_event::{Batch, Fields, Filter, Slice, TimeRange};
use serde::{Deserialize, Serialize};

use crate::envelope::{self, Content};
use crate::texts::Effort;
use crate::wire::{Input, put_varint};
use crate::{DecodeError, decode, encode};

/// What the rows of a batch are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Events,
    /// Records that were refused, each with its reason as the kind.
    Rejects,
}

/// Asks a partition's worker for something, in order with the writes around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    Flush,
    Compact,
    Delete { device: String, time: TimeRange },
}

#[derive(Debug, PartialEq)]
pub enum RecordBody<R = Batch> {
    Rows(Stream, R),
    Command(Command),
}

#[derive(Debug, PartialEq)]
pub struct Record<R = Batch> {
    /// In nanoseconds since 1970.
    pub arrival: i64,
    pub body: RecordBody<R>,
}

impl Record {
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        let (content, payload) = envelope::open(bytes)?;
        let mut input = Input(payload);
        let arrival = input.varint()? as i64;
        let rows =
            |stream| Ok(RecordBody::Rows(stream, decode::batch(input.0, &Filter::default(), &Fields::All)?));
        let body = match content {
            Content::EventsRecord => rows(Stream::Events)?,
            Content::RejectsRecord => rows(Stream::Rejects)?,
            Content::CommandRecord => RecordBody::Command(envelope::read_serialized(input.0)?),
            Content::Metadata | Content::Block => return Err(DecodeError::Corrupt("not a record")),
        };
        Ok(Self { arrival, body })
    }

    pub fn convert<R: From<Batch>>(self) -> Record<R> {
        let body = match self.body {
            RecordBody::Rows(stream, batch) => RecordBody::Rows(stream, batch.into()),
            RecordBody::Command(command) => RecordBody::Command(command),
        };
        Record { arrival: self.arrival, body }
    }
}

/// Gives `emit` the slice, of about a block's size at most, as records that the log takes, in order.
pub fn encode_records(stream: Stream, slice: Slice, arrival: i64, emit: &mut impl FnMut(Bytes)) {
    let content = if stream == Stream::Events { Content::EventsRecord } else { Content::RejectsRecord };
    let (batch, rows) = (slice.batch, slice.rows.start as u32..slice.rows.end as u32);
    let record = envelope::seal(content, batch.memory_bytes_of(rows.len()) / 3, |out| {
        put_varint(out, arrival as u64);
        encode::batch(out, slice, Effort::Fast);
    });
    if record.len() <= RECORD_BYTES_MAX {
        return emit(record);
    }
    assert!(rows.len() > 1, "the builder's limits keep one event inside a record");
    let middle = rows.start.midpoint(rows.end);
    for half in [rows.start..middle, middle..rows.end] {
        encode_records(stream, (&batch.take(half.collect())).into(), arrival, emit);
    }
}

pub fn encode_command(command: &Command, arrival: i64) -> Bytes {
    envelope::seal(Content::CommandRecord, 0, |out| {
        put_varint(out, arrival as u64);
        envelope::write_serialized(out, command);
    })
}
