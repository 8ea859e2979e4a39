//! What the log carries.

use bytes::Bytes;
use penstock_backend::RECORD_BYTES_MAX;
use penstock_event::{Batch, Fields, Filter, TimeRange};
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
pub enum RecordBody {
    Rows(Stream, Batch),
    Command(Command),
}

#[derive(Debug, PartialEq)]
pub struct Record {
    /// In nanoseconds since 1970.
    pub arrival: i64,
    pub body: RecordBody,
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
}

/// Gives `emit` the batch, of about a block's size at most, as records that the log takes, in order.
pub fn encode_records(stream: Stream, batch: &Batch, arrival: i64, emit: &mut impl FnMut(Bytes)) {
    let content = if stream == Stream::Events { Content::EventsRecord } else { Content::RejectsRecord };
    let record = envelope::seal(content, batch.memory_bytes() / 3, |out| {
        put_varint(out, arrival as u64);
        encode::batch(out, batch, Effort::Fast);
    });
    if record.len() <= RECORD_BYTES_MAX {
        return emit(record);
    }
    let count = batch.len() as u32;
    assert!(count > 1, "the builder's limits keep one event inside a record");
    for half in [0..count / 2, count / 2..count] {
        encode_records(stream, &batch.take(half.collect()), arrival, emit);
    }
}

pub fn encode_command(command: &Command, arrival: i64) -> Bytes {
    envelope::seal(Content::CommandRecord, 0, |out| {
        put_varint(out, arrival as u64);
        envelope::write_serialized(out, command);
    })
}
