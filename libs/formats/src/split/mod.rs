//! Cuts a file of any size into request bodies, in bounded memory.

mod cutter;
mod json;

use std::io::{Read, Seek};

use penstock_event::TimeRange;

use self::cutter::Cutter;
use self::json::Endings;
use crate::rejects::DEVICE;
use crate::sink::Findings;
use crate::{BodyError, Context, Decoded, Format, TimeKey, WriteParams, sniff};

/// Large enough to spread the cost of a request, and small enough to send again.
pub const PART_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error("cannot read the input")]
    Read(#[from] std::io::Error),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(
        "the record after record {0} is too large for a request; if it holds the records, set records_key"
    )]
    RecordTooLarge(usize),
    #[error("the dates could be day first or month first; set date_order (--date-order) to dmy or mdy")]
    DateOrder,
    #[error(
        "the wrapper has keys after its records that cannot be sent with every part; move them before the records"
    )]
    KeysAfterRecords,
}

/// How a file is read, as its first part shows.
#[derive(Clone, Debug)]
pub struct Plan {
    pub format: Format,
    /// Send every part with these: see [`WriteParams::pairs`].
    pub params: WriteParams,
    /// `None` if the device is given, or is the whole tag set.
    pub device_key: Option<String>,
    /// Why no record has a device. Only a token that is bound to one can then send the file.
    pub no_device: Option<String>,
    pub time_key: Option<String>,
    /// The records have no times of their own, and `time_key` is not `none`.
    pub lacks_time: bool,
}

/// A request body that needs no other.
#[derive(Clone, Debug)]
pub struct Part {
    pub body: Vec<u8>,
    /// Add to a reject's record number to get its number in the file.
    pub record_offset: usize,
    /// How much of the input has been read so far, before any inflating.
    pub input_bytes: u64,
}

/// Yields a file's parts. It inflates gzip and zstd, and turns UTF-16 into UTF-8 and SenML CBOR into SenML
/// JSON.
pub struct Splitter<'a> {
    cutter: Cutter<'a>,
    plan: Plan,
    first: Option<Part>,
}

impl<'a> Splitter<'a> {
    /// The first part must show the date order and the decimal mark, if it depends on them. A wrapper that is
    /// cut may have no keys after its records.
    pub fn new(
        source: impl Read + Send + 'a,
        params: &WriteParams,
        part_bytes: usize,
    ) -> Result<Self, SplitError> {
        Self::start(Cutter::new(source, params, part_bytes, Endings::new())?)
    }

    fn start(mut cutter: Cutter<'a>) -> Result<Self, SplitError> {
        let first = cutter.next_part()?;
        let (mut plan, findings) = survey(first.as_ref(), &cutter.params)?;
        settle(&mut plan.params, &findings)?;
        Ok(Self { cutter, plan, first })
    }

    /// Reads ahead as far as it must to learn the date order, the decimal mark and the keys that follow a
    /// wrapper's records, then starts again.
    pub fn seekable(
        mut source: impl Read + Seek + Send + 'a,
        params: &WriteParams,
        part_bytes: usize,
    ) -> Result<Self, SplitError> {
        let mut endings = Endings::new();
        if params.records_key.is_some() {
            endings = Cutter::new(&mut source, params, part_bytes, Endings::new())?.into_endings()?;
            source.rewind()?;
        }
        let mut cutter = Cutter::new(&mut source, params, part_bytes, endings.clone())?;
        let mut findings = Findings::default();
        while let Some(part) = cutter.next_part()? {
            let (_, found) = survey(Some(&part), &cutter.params)?;
            findings.dates.merge(found.dates);
            findings.marks.merge(found.marks);
            if !findings.dates.is_open() && !findings.marks.is_open() {
                break;
            }
        }
        drop(cutter);
        let mut params = params.clone();
        settle(&mut params, &findings)?;
        source.rewind()?;
        Self::start(Cutter::new(source, &params, part_bytes, endings)?)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

impl Iterator for Splitter<'_> {
    type Item = Result<Part, SplitError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first.take().map(Ok).or_else(|| self.cutter.next_part().transpose())
    }
}

fn settle(params: &mut WriteParams, findings: &Findings) -> Result<(), SplitError> {
    params.date_order = params.date_order.or(findings.dates.proven());
    params.decimal = params.decimal.or(findings.marks.correction()?).or(findings.marks.sole());
    if params.date_order.is_none() && findings.dates.has_ambiguous {
        Err(SplitError::DateOrder)
    } else {
        Ok(())
    }
}

fn survey(part: Option<&Part>, params: &WriteParams) -> Result<(Plan, Findings), BodyError> {
    let (body, format) = sniff::open(part.map_or(&[], |part| &part.body), None, params)?;
    let read =
        |device| crate::read(&body, format, params, &Context { now: 1, allowed: TimeRange::ALL, device });
    let first_read = read(None);
    let no_device = match &first_read {
        Ok(decoded) if decoded.batch.is_empty() && decoded.findings.device_key.first.is_none() => {
            decoded.rejects.iter().find(|reject| reject.reason == DEVICE).map(|reject| reject.message.clone())
        }
        Ok(_) => None,
        Err(error) => Some(error.to_string()),
    };
    // An error that is not about the device comes again.
    let Decoded { batch, untimed, findings, .. } =
        if no_device.is_some() { read(Some("device")) } else { first_read }?;
    let device_key = findings.device_key.first.clone().filter(|_| params.device.is_none());
    let has_timestamps = format == Format::LineProtocol && batch.len() > untimed;
    let time_key = findings.time_key.first.clone().or(has_timestamps.then(|| "timestamp".into()));
    let lacks_time = time_key.is_none() && !batch.is_empty() && params.time_key != TimeKey::None;
    let mut params = params.clone();
    // A later record that lacks the key is then rejected, and not filed under another. CSV has its header for
    // that.
    if format == Format::Json {
        if !findings.device_key.varies {
            params.device_key = params.device_key.or(device_key.clone());
        }
        if let (TimeKey::Usual, Some(key), 0, false) =
            (&params.time_key, &time_key, untimed, findings.time_key.varies)
        {
            params.time_key = TimeKey::Path(key.clone());
        }
    }
    Ok((Plan { format, params, device_key, no_device, time_key, lacks_time }, findings))
}
