//! Turns batches into the bytes of a reply, and streams a whole answer.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use penstock_api::{ApiError, Result};
use penstock_export::{CsvWriter, ExportError, JsonWriter, OUTPUT_BYTES_MAX, ParquetWriter, Survey, Writer};
use penstock_flow::{Charge, compute_for};
use penstock_runs::Piece;

use crate::ahead::read_ahead;
use crate::choice::rows_of;
use crate::read::Read;
use crate::spills::{Spills, has_spills};

/// Of a batch in memory. As JSON, that of truck readings is just under [`OUTPUT_BYTES_MAX`].
const CHUNK_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Ndjson,
    Csv,
    Parquet,
}

pub(crate) fn refusal(error: ExportError) -> ApiError {
    match error {
        ExportError::TooWide(_) => ApiError::invalid(error),
        _ => ApiError { message: error.to_string(), ..ApiError::unavailable("") },
    }
}

/// A writer that does its long work off the threads that answer requests.
pub(crate) struct Output {
    read: Arc<Read>,
    /// Away while it works.
    writer: Option<Box<dyn Writer>>,
    memory: Charge,
}

impl Output {
    pub fn new(read: &Arc<Read>, writer: impl Writer + 'static) -> Self {
        Self { read: read.clone(), writer: Some(Box::new(writer)), memory: read.charge() }
    }

    /// Adds the first rows of `piece` to `out` and takes them off it: at least one, and `limit` at most.
    pub async fn write(&mut self, out: &mut Vec<u8>, piece: &mut Piece, limit: usize) -> Result<usize> {
        let row_bytes = piece.batch.memory_bytes().div_ceil(piece.batch.len());
        let count = CHUNK_BYTES.div_ceil(row_bytes).min(limit).min(piece.rows.len());
        let mut chunk =
            Piece { batch: piece.batch.clone(), rows: piece.rows.start..piece.rows.start + count };
        let mut spills = Spills::new(&self.read);
        if has_spills(&piece.batch)
            || !piece.batch.columns().iter().all(|column| piece.batch.is_dense(column))
        {
            let own = compute_for(self.read.namespace(), count * row_bytes, move || rows_of(&chunk)).await;
            chunk = spills.fill_in(&self.read, own, |batch, row, _| batch.times()[row]).await?.into();
        }
        let bytes = count * row_bytes + spills.fetched_bytes();
        let written =
            self.work(out, bytes, move |writer, out| writer.write(out, &chunk.batch, chunk.rows)).await?;
        piece.rows.start += written;
        Ok(written)
    }

    async fn work<T: Send + 'static>(
        &mut self,
        out: &mut Vec<u8>,
        bytes: usize,
        job: impl FnOnce(&mut dyn Writer, &mut Vec<u8>) -> Result<T, ExportError> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.writer.take().expect("one job ends before the next starts");
        let mut bytes_out = std::mem::take(out);
        // JSON is a little over four times the size of a batch.
        bytes_out.reserve((5 * bytes).min(OUTPUT_BYTES_MAX));
        let (outcome, writer, bytes_out) =
            compute_for(self.read.namespace(), bytes + writer.memory_bytes(), move || {
                (job(&mut *writer, &mut bytes_out), writer, bytes_out)
            })
            .await;
        self.memory.set(writer.memory_bytes() + bytes_out.capacity());
        (self.writer, *out) = (Some(writer), bytes_out);
        outcome.map_err(refusal)
    }
}

struct Export {
    /// `None` once the file is finished.
    output: Option<Output>,
    pieces: BoxStream<'static, Result<Piece>>,
    piece: Option<Piece>,
    rows_left: usize,
}

impl Export {
    /// The next bytes, which may be none while a writer gathers rows.
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        let (Some(output), mut out) = (&mut self.output, Vec::new()) else { return Ok(None) };
        if self.rows_left > 0 && self.piece.is_none() {
            self.piece = self.pieces.try_next().await?;
        }
        match &mut self.piece {
            Some(piece) if self.rows_left > 0 => {
                self.rows_left -= output.write(&mut out, piece, self.rows_left).await?;
                self.piece.take_if(|piece| piece.rows.is_empty());
            }
            _ => {
                output.work(&mut out, 0, |writer, out| writer.finish(out)).await?;
                self.output = None;
            }
        }
        Ok(Some(out))
    }
}

/// Streams `limit` rows at most. Only a table awaits `survey`. A failure after the first bytes cuts the connection
/// before the body's end, which every HTTP client reports.
pub(crate) async fn export(
    read: &Arc<Read>,
    format: Format,
    survey: impl Future<Output = Result<Survey>>,
    pieces: impl Stream<Item = Result<Piece>> + Send + 'static,
    limit: Option<usize>,
) -> Result<Response> {
    let (content_type, output) = match format {
        Format::Ndjson => ("application/x-ndjson", Output::new(read, JsonWriter::new(b'\n'))),
        Format::Csv => ("text/csv; charset=utf-8", Output::new(read, CsvWriter::new(survey.await?))),
        Format::Parquet => {
            let writer = ParquetWriter::new(survey.await?).map_err(refusal)?;
            ("application/vnd.apache.parquet", Output::new(read, writer))
        }
    };
    // So that one core sorts while another writes.
    let (pieces, rows_left) = (read_ahead(pieces), limit.unwrap_or(usize::MAX));
    let mut export = Export { output: Some(output), pieces, piece: None, rows_left };
    // Before the status is sent, so that a failure to start is a plain error.
    let first = export.next().await?;
    let rest = stream::try_unfold(export, |mut export| async move {
        let bytes = export.next().await.inspect_err(|error| tracing::warn!(%error, "an export broke off"))?;
        Ok::<_, ApiError>(bytes.map(|bytes| (bytes, export)))
    });
    let body = Body::from_stream(stream::iter(first.map(Ok)).chain(rest));
    Ok(read.stamp(([(header::CONTENT_TYPE, content_type)], body).into_response()))
}
