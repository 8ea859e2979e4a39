//! Senders' and readers' formats, to and from a batch. Knows nothing of HTTP, files or runtimes.
//!
//! ```
//! use penstock_event::TimeRange;
//! use penstock_formats::{Context, JsonEvents, WriteParams, decode};
//!
//! let context = Context { now: 0, allowed: TimeRange::ALL, device: None };
//! let decoded = decode(b"env,device=pump-1 temp=21 1798804800", None, &WriteParams::default(), &context)?;
//! let mut out = Vec::new();
//! JsonEvents::new(&decoded.batch).write(&mut out, 0, &|_| None);
//! assert_eq!(
//!     out,
//!     br#"{"device":"pump-1","kind":"env","time":"2027-01-01T12:00:00Z","tags":{},"values":{"temp":21.0}}"#
//! );
//! # Ok::<(), penstock_formats::BodyError>(())
//! ```

mod body;
mod clock;
mod csv;
mod digits;
mod find;
mod inflate;
mod json;
mod keys;
mod line;
mod mapper;
mod number;
mod output;
mod params;
mod phrases;
mod record;
mod rejects;
mod senml;
mod sink;
mod sniff;
mod split;
pub mod time;

use penstock_event::{Batch, Spill, TimeRange};

pub use csv::exported::{CSV_HEADER_START, write_csv_label, write_csv_text};
pub use digits::Numerals;
pub use inflate::{Encoding, InflateError, inflate};
pub use output::{JsonEvents, write_json_series, write_json_value};
pub use params::{DateOrder, DecimalMark, Format, ParamError, Precision, TimeKey, WriteParams};
pub use phrases::{Openings, Phrase, Phrases};
pub use rejects::Reject;
pub use split::{PART_BYTES, Part, Plan, SplitError, Splitter};

use crate::body::Body;
use crate::sink::{Findings, Sink};

/// What the server knows about a request.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The arrival time, in nanoseconds since 1970.
    pub now: i64,
    /// From the start of the retention to as far ahead as a clock may run.
    pub allowed: TimeRange,
    /// The path's or the token's.
    pub device: Option<&'a str>,
}

#[derive(Debug)]
pub struct Decoded {
    pub batch: Batch,
    pub spills: Vec<Spill>,
    pub rejected: usize,
    /// The first of the rejected records: at most 100 for one device, and 1,000 in all.
    pub rejects: Vec<Reject>,
    /// A device other than [`Context::device`] that the parameters or a record name. Store nothing if set.
    pub other_device: Option<String>,
    pub format: Format,
    /// How many events took the arrival time.
    pub untimed: usize,
    findings: Findings,
}

/// Nothing in the body could be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BodyError(String);

/// Reads an inflated request body. A bad record costs only itself.
pub fn decode(
    body: &[u8],
    content_type: Option<&str>,
    params: &WriteParams,
    context: &Context,
) -> Result<Decoded, BodyError> {
    let (body, format) = sniff::open(body, content_type, params)?;
    let first = read(&body, format, params, context)?;
    // A row may prove how an earlier one should have been read.
    match first.findings.corrections(params)? {
        None => Ok(first),
        Some(corrected) => {
            drop(first);
            read(&body, format, &corrected, context)
        }
    }
}

fn read(body: &Body, format: Format, params: &WriteParams, context: &Context) -> Result<Decoded, BodyError> {
    let mut sink = Sink::new(body, params, context);
    match format {
        Format::LineProtocol => line::read(&body.text, &mut sink),
        Format::Json | Format::ThingsBoard => json::read(&body.text, format, &mut sink),
        Format::Csv => csv::read(&body.text, &mut sink)?,
        Format::SenmlJson | Format::SenmlCbor => json::read(&body.text, Format::SenmlJson, &mut sink),
    }
    Ok(sink.finish(format))
}
