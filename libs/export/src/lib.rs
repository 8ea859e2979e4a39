//! Batches as a file, written a piece at a time. It is apart from `penstock-formats` so that only reads build Parquet.
//!
//! CSV and Parquet name their columns before the first row, so they take a [`Survey`] of all that will be written.
//! No batch given to a [`Writer`] may hold a spilled value: fetch those first.

mod csv;
mod parquet;
mod survey;

use penstock_event::Batch;
use penstock_formats::JsonEvents;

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
    /// Takes the first rows of `batch`, at least one, and says how many.
    fn write(&mut self, out: &mut Vec<u8>, batch: Batch) -> Result<usize>;

    fn finish(&mut self, _out: &mut Vec<u8>) -> Result<()> {
        Ok(())
    }

    /// What it holds between calls.
    fn memory_bytes(&self) -> usize {
        0
    }
}

/// Ends each event with the separator: a newline for NDJSON, or a comma.
pub struct JsonWriter(pub u8);

impl Writer for JsonWriter {
    fn write(&mut self, out: &mut Vec<u8>, batch: Batch) -> Result<usize> {
        let mut events = JsonEvents::new(&batch);
        Ok(write_rows(out, batch.len(), |out, row| {
            events.write(out, row, &|_| None);
            out.push(self.0);
        }))
    }
}

/// Stops early at [`OUTPUT_BYTES_MAX`], and says how many rows it wrote.
pub fn write_rows(out: &mut Vec<u8>, count: usize, mut write: impl FnMut(&mut Vec<u8>, usize)) -> usize {
    let end = out.len() + OUTPUT_BYTES_MAX;
    let is_last = |row| {
        write(out, row);
        out.len() >= end
    };
    (0..count).position(is_last).map_or(count, |row| row + 1)
}
