//! Reads the input and cuts it between records.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::json::{Endings, JsonCutter};
use super::{Part, SplitError};
use crate::body::Body;
use crate::csv::layout::{self, Layout};
use crate::csv::rows::{Row, Rows};
use crate::rejects::count_line_ends;
use crate::senml::cbor;
use crate::{Encoding, Format, WriteParams, line, sniff};

/// With a repeated header, still under the 32 MB that a request may have.
const BUFFER_BYTES_MAX: usize = 30_000_000;
/// For all of a file's wrappers together. It also keeps a part that repeats one under a request's limit.
const ENDING_BYTES_MAX: usize = 1 << 20;

type Source<'a> = Box<dyn Read + Send + 'a>;

struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| _ = self.1.fetch_add(count as u64, Ordering::Relaxed))
    }
}

/// The first bytes of a source, and the source with them put back.
fn peek<'a>(mut source: impl Read + Send + 'a, count: usize) -> io::Result<(Vec<u8>, Source<'a>)> {
    let mut start = Vec::new();
    source.by_ref().take(count as u64).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(io::Cursor::new(start).chain(source))))
}

/// What goes before a part so that it stands alone, and how many lines or records that is.
#[derive(Clone, Default)]
pub(super) struct Opening {
    pub bytes: Vec<u8>,
    pub record_count: usize,
}

enum Shape {
    Lines,
    Csv { delimiter: u8, header: Opening, header_end: usize },
    Json(Box<JsonCutter>),
}

pub(super) struct Cutter<'a> {
    /// With the format and the delimiter filled in.
    pub params: WriteParams,
    source: Source<'a>,
    input_bytes: Arc<AtomicU64>,
    part_bytes: usize,
    buffer: Vec<u8>,
    is_done: bool,
    shape: Shape,
    opening: Opening,
    record_count: usize,
    /// The room for endings that come late. There is none once parts are handed out.
    ending_bytes_left: usize,
}

impl<'a> Cutter<'a> {
    pub fn new(
        source: impl Read + Send + 'a,
        params: &WriteParams,
        part_bytes: usize,
        endings: Endings,
    ) -> Result<Self, SplitError> {
        let (input_bytes, mut params) = (Arc::new(AtomicU64::new(0)), params.clone());
        let (start, source) = peek(Counted(source, input_bytes.clone()), 4)?;
        let (start, source) = peek(Encoding::of(&start).reader(source)?, 4)?;
        let source: Source = if sniff::is_cbor(&start, &params) {
            params.format = Some(Format::SenmlJson);
            Box::new(cbor::AsJson::new(source))
        } else {
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source))
        };
        let (start, source) = peek(source, layout::SAMPLE_BYTES)?;
        let (_, format) = sniff::open(&start, None, &params)?;
        params.format = Some(format);
        let text = Body::utf8(&start).text;
        let shape = match format {
            Format::LineProtocol => Shape::Lines,
            Format::Csv => Layout::find(&text, &params).map_or(Shape::Lines, |layout| {
                params.delimiter = Some(layout.delimiter);
                let bytes = [&start[layout.header.span.clone()], b"\n"].concat();
                let header = Opening { record_count: count_line_ends(&bytes), bytes };
                Shape::Csv { delimiter: layout.delimiter, header, header_end: layout.header.span.end }
            }),
            _ => Shape::Json(Box::new(JsonCutter::new(format, params.records_key.clone(), endings))),
        };
        Ok(Self {
            params,
            source,
            input_bytes,
            part_bytes: part_bytes.clamp(1, BUFFER_BYTES_MAX),
            buffer: Vec::new(),
            is_done: false,
            shape,
            opening: Opening::default(),
            record_count: 0,
            ending_bytes_left: 0,
        })
    }

    /// Reads to the end, for another cutter with the same input and size of part.
    pub fn into_endings(mut self) -> Result<Endings, SplitError> {
        self.ending_bytes_left = ENDING_BYTES_MAX;
        while matches!(self.shape, Shape::Json(_)) && self.next_part()?.is_some() {}
        Ok(if let Shape::Json(json) = self.shape { json.endings } else { Endings::new() })
    }

    /// After an error there are no more parts.
    pub fn next_part(&mut self) -> Result<Option<Part>, SplitError> {
        if self.is_done { Ok(None) } else { self.read_part().inspect_err(|_| self.is_done = true) }
    }

    fn read_part(&mut self) -> Result<Option<Part>, SplitError> {
        let mut wanted = self.part_bytes;
        let record_offset = self.record_count - self.opening.record_count;
        let mut body = self.opening.bytes.clone();
        loop {
            let missing = wanted.saturating_sub(self.buffer.len());
            self.is_done = self.source.by_ref().take(missing as u64).read_to_end(&mut self.buffer)? < missing;
            if self.is_done {
                if self.buffer.is_empty() && !matches!(&self.shape, Shape::Json(json) if json.is_in_array()) {
                    return Ok(None);
                }
                if let Shape::Json(json) = &mut self.shape
                    && json.is_in_array()
                {
                    // Only to see how the wrapper ends.
                    json.cut(&Body::utf8(&self.buffer).text, &mut self.opening);
                }
                body.append(&mut self.buffer);
                break;
            }
            if self.cut(&mut body, wanted == BUFFER_BYTES_MAX) {
                break;
            }
            if wanted == BUFFER_BYTES_MAX {
                return Err(SplitError::RecordTooLarge(self.record_count));
            }
            wanted = BUFFER_BYTES_MAX.min(2 * wanted);
        }
        if let Shape::Json(json) = &mut self.shape
            && let Some((number, ending)) = json.late_ending.take()
        {
            let left = self.ending_bytes_left.checked_sub(ending.len());
            self.ending_bytes_left = left.ok_or(SplitError::KeysAfterRecords)?;
            json.endings.insert(number, ending);
        }
        Ok(Some(Part { body, record_offset, input_bytes: self.input_bytes.load(Ordering::Relaxed) }))
    }

    /// Moves the buffer's whole records to `body`. False if it has none. Until the buffer `is_full`, a quote
    /// that is open may yet close.
    fn cut(&mut self, body: &mut Vec<u8>, is_full: bool) -> bool {
        let text = Body::utf8(&self.buffer).text;
        let (end, closing, element_count) = match &mut self.shape {
            Shape::Lines => (line::last_line_end(&text, is_full), String::new(), None),
            Shape::Csv { delimiter, header, header_end } => {
                let start = if self.record_count == 0 { *header_end } else { 0 };
                let (mut rows, mut row, mut end) = (Rows::new(&text, *delimiter, start), Row::default(), 0);
                while rows.read(&mut row) && row.span.end + 1 < text.len() && (is_full || !rows.ran_out) {
                    end = row.span.end;
                }
                if end > 0 {
                    self.opening = header.clone();
                }
                (end, String::new(), None)
            }
            Shape::Json(json) => json.cut(&text, &mut self.opening),
        };
        if end == 0 {
            return false;
        }
        // The line end goes with its line, so that the next part counts lines from its own first.
        let end = end
            + ["\r\n", "\n", "\r"]
                .iter()
                .find(|ending| text[end..].starts_with(*ending))
                .map_or(0, |ending| ending.len());
        self.record_count += element_count.unwrap_or_else(|| count_line_ends(&self.buffer[..end]));
        body.extend_from_slice(&self.buffer[..end]);
        body.extend_from_slice(closing.as_bytes());
        self.buffer.drain(..end);
        true
    }
}
