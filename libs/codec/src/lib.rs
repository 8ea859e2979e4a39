//! Batches and metadata to and from stored bytes.
//!
//! Log records and blocks share one codec: bit-packed deltas for each stretch of a series, so that one device
//! decodes alone. `docs/storage-format.md` has the layout.
//! The loops over values are compiled twice, and the processor's features choose between them at run time.
//!
//! ```
//! use penstock_codec::{Effort, decode_block, encode_block};
//! use penstock_event::{Builder, Fields, Filter, SeriesKey, Value};
//!
//! let mut builder = Builder::default();
//! builder.set("temp", Value::Float(21.5));
//! builder.commit(SeriesKey::default().build("pump-1", "env", &mut [])?, 1_000)?;
//! let batch = builder.finish();
//! assert_eq!(decode_block(&encode_block(&batch, Effort::Small), &Filter::default(), &Fields::All)?, batch);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod chunks;
mod decode;
mod encode;
mod envelope;
mod numbers;
mod record;
mod texts;
mod wire;

pub use envelope::{DecodeError, checksum_of, decode_metadata, encode_metadata};
pub use record::{Command, Record, RecordBody, Stream, encode_command, encode_records};
pub use texts::Effort;

use bytes::Bytes;
use penstock_event::{Batch, Fields, Filter};

use crate::envelope::Content;

/// A block's size in memory. About 8,000 truck readings, which take 50 KB stored.
pub const BLOCK_MEMORY_BYTES: usize = 576 * 1024;

pub fn encode_block(batch: &Batch, effort: Effort) -> Bytes {
    envelope::seal(Content::Block, batch.memory_bytes() / 4, |out| encode::batch(out, batch.into(), effort))
}

/// Unpacks only what `filter` and `fields` ask for.
pub fn decode_block(bytes: &[u8], filter: &Filter, fields: &Fields) -> Result<Batch, DecodeError> {
    decode::batch(envelope::open_as(Content::Block, bytes)?, filter, fields)
}
