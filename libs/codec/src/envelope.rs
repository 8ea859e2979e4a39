//! The version, type and checksum around everything stored.

use bytes::Bytes;
use penstock_backend::BackendError;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("stored bytes are damaged: {0}")]
    Corrupt(&'static str),
    #[error(
        "stored bytes have format version {version} and type {content}, which a newer Penstock wrote; upgrade"
    )]
    Newer { version: u8, content: u8 },
}

impl DecodeError {
    /// Names where the bytes came from.
    pub fn at(self, place: impl std::fmt::Display) -> BackendError {
        BackendError::Unreadable(format!("cannot read {place}: {self}"))
    }
}

/// The numbers are stored, so they never change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Metadata = 0,
    Block = 1,
    EventsRecord = 2,
    RejectsRecord = 3,
    CommandRecord = 4,
}

pub(crate) fn seal(content: Content, size_hint: usize, write: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = Vec::with_capacity(size_hint + 64);
    out.extend([VERSION, content as u8]);
    write(&mut out);
    out.extend(crc32fast::hash(&out).to_le_bytes());
    // Holders count the length against their bounds, so spare capacity would go uncounted.
    out.into_boxed_slice().into()
}

/// Checks the checksum first, so that damage to the version is not taken for a newer format.
pub(crate) fn open(bytes: &[u8]) -> Result<(Content, &[u8]), DecodeError> {
    let Some((sealed @ [version, content, payload @ ..], checksum)) = bytes.split_last_chunk() else {
        return Err(DecodeError::Corrupt("too short"));
    };
    if crc32fast::hash(sealed) != u32::from_le_bytes(*checksum) {
        return Err(DecodeError::Corrupt("wrong checksum"));
    }
    let all = [
        Content::Metadata,
        Content::Block,
        Content::EventsRecord,
        Content::RejectsRecord,
        Content::CommandRecord,
    ];
    match all.get(usize::from(*content)) {
        Some(&content) if *version == VERSION => Ok((content, payload)),
        _ => Err(DecodeError::Newer { version: *version, content: *content }),
    }
}

pub(crate) fn open_as(expected: Content, bytes: &[u8]) -> Result<&[u8], DecodeError> {
    let (content, payload) = open(bytes)?;
    if content == expected { Ok(payload) } else { Err(DecodeError::Corrupt("wrong type")) }
}

/// The checksum that sealed bytes carry, unchecked. It tells one record from another.
pub fn checksum_of(bytes: &[u8]) -> u32 {
    bytes.last_chunk().map_or(0, |checksum| u32::from_le_bytes(*checksum))
}

pub fn encode_metadata(value: &impl Serialize) -> Bytes {
    seal(Content::Metadata, 0, |out| write_serialized(out, value))
}

pub fn decode_metadata<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    read_serialized(open_as(Content::Metadata, bytes)?)
}

pub(crate) fn write_serialized(out: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_io(value, out).expect("metadata is plain data, and a vector takes every write");
}

pub(crate) fn read_serialized<T: DeserializeOwned>(payload: &[u8]) -> Result<T, DecodeError> {
    postcard::from_bytes(payload).map_err(|_| DecodeError::Corrupt("unexpected metadata"))
}
