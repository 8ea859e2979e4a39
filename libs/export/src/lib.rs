//! Batches as a file, written a piece at a time. It is apart from `penstock-formats` so that only reads build Parquet.
//!
//! CSV and Parquet name their columns before the first row, so they take a [`Survey`] of all that will be written.
//! No batch given to a [`Writer`] may hold a spilled value: fetch those first.

mod csv;
mod parquet;
mod survey;

use std::ops::Range;
use std::sync::{Arc, Weak};

use penstock_event::Batch;
use penstock_formats::{JsonEvents, Openings};

pub use crate::csv::CsvWriter;
pub use crate::parquet::ParquetWriter;
pub use crate::survey::Survey;

/// Where a writer stops, since names repeated on every row can make a small batch a very long text.
pub const OUTPUT_BYTES_MAX: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(
        "the events have over {0} tags and fields between them; narrow them with kind or fields, or use format=ndjson"
    )]
    TooWide(usize),
    #[error("{0:?} appeared or changed type during the export; try again")]
    Unsurveyed(String),
    #[error("cannot write Parquet: {0}")]
    Parquet(#[from] ::parquet::errors::ParquetError),
}

pub type Result<T> = std::result::Result<T, ExportError>;

pub trait Writer: Send {
    /// Takes the first of `rows`, at least one, and says how many. Each call makes a pass over any sparse column.
    fn write(&mut self, out: &mut Vec<u8>, batch: &Arc<Batch>, rows: Range<usize>) -> Result<usize>;

    fn finish(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// What it holds between calls.
    fn memory_bytes(&self) -> usize {
        0
    }
}

/// The openings of the last batch, since a large one is written in several calls.
#[derive(Default)]
struct KeptOpenings(Weak<Batch>, Openings);

impl KeptOpenings {
    fn of(&mut self, batch: &Arc<Batch>) -> &mut Openings {
        if self.0.as_ptr() != Arc::as_ptr(batch) || self.1.memory_bytes() > OUTPUT_BYTES_MAX {
            *self = Self(Arc::downgrade(batch), Openings::default());
        }
        &mut self.1
    }
}

pub struct JsonWriter {
    separator: u8,
    kept: KeptOpenings,
}

impl JsonWriter {
    /// Ends each event with `separator`: a newline for NDJSON, or a comma.
    pub fn new(separator: u8) -> Self {
        Self { separator, kept: KeptOpenings::default() }
    }
}

impl Writer for JsonWriter {
    fn write(&mut self, out: &mut Vec<u8>, batch: &Arc<Batch>, rows: Range<usize>) -> Result<usize> {
        let (mut events, openings) = (JsonEvents::new(batch), self.kept.of(batch));
        events.openings = std::mem::take(openings);
        let count = write_rows(out, rows, |out, row| {
            events.write(out, row, &|_| None);
            out.push(self.separator);
        });
        *openings = events.openings;
        Ok(count)
    }

    fn memory_bytes(&self) -> usize {
        self.kept.1.memory_bytes()
    }
}

/// Stops early at [`OUTPUT_BYTES_MAX`], and says how many rows it wrote.
pub fn write_rows(
    out: &mut Vec<u8>,
    mut rows: Range<usize>,
    mut write: impl FnMut(&mut Vec<u8>, usize),
) -> usize {
    let (count, end) = (rows.len(), out.len() + OUTPUT_BYTES_MAX);
    let is_last = |row| {
        write(out, row);
        out.len() >= end
    };
    rows.position(is_last).map_or(count, |row| row + 1)
}
