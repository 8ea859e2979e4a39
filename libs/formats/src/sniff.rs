//! Decides a body's format. Small devices and `curl -d` send any Content-Type, so that only breaks ties.

use crate::body::Body;
use crate::json::scanner::Scanner;
use crate::record::Record;
use crate::rejects::{Quoted, clip};
use crate::{BodyError, Encoding, Format, WriteParams, csv, json, line};

/// How many lines may be damaged, or a title, before the format shows.
const LINES_MAX: usize = 20;

pub(crate) fn open<'a>(
    bytes: &'a [u8],
    content_type: Option<&str>,
    params: &WriteParams,
) -> Result<(Body<'a>, Format), BodyError> {
    if is_cbor(bytes, params) {
        return Ok((Body::binary(bytes, crate::senml::cbor::to_json(bytes)?), Format::SenmlCbor));
    }
    if Encoding::of(bytes) != Encoding::Identity {
        return Err(BodyError("the body is compressed; say how with Content-Encoding: gzip or zstd".into()));
    }
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(BodyError("this is a zip file or a workbook; unzip it, or save the sheet as CSV".into()));
    }
    let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
    let charset = content_type.split(';').find_map(|part| part.trim().strip_prefix("charset="));
    let charset = charset.and_then(|label| {
        encoding_rs::Encoding::for_label_no_replacement(label.trim_matches('"').as_bytes())
    });
    let body = Body::text(bytes, charset);
    let format = match params.format {
        Some(format) => format,
        None => text_format(&body.text, &content_type, params)?,
    };
    Ok((if format == Format::Csv { body.or_windows_1252() } else { body }, format))
}

pub(crate) fn is_cbor(bytes: &[u8], params: &WriteParams) -> bool {
    // An array of maps. No UTF-8 starts with these bytes.
    let is_pack = matches!(bytes, [0x80] | [0x81..=0x97 | 0x9f, 0xa0..=0xbf | 0xff, ..] | [0x98..=0x9b, ..]);
    match params.format {
        None | Some(Format::SenmlJson) => is_pack,
        Some(format) => format == Format::SenmlCbor,
    }
}

fn text_format(text: &str, content_type: &str, params: &WriteParams) -> Result<Format, BodyError> {
    let start = text.trim_ascii_start();
    if json::opens_records(start) {
        let is_senml = content_type.contains("senml") || is_senml(start);
        return Ok(if is_senml { Format::SenmlJson } else { Format::Json });
    }
    if start.is_empty() || start.starts_with('{') {
        return Ok(Format::Json);
    }
    let lines = start.lines().map(str::trim_ascii).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let lines = lines.take(LINES_MAX);
    // A title such as `Export version=2` is a line of line protocol too, but the header below it is not.
    if lines.clone().take(2).all(line::is_line) {
        return Ok(Format::LineProtocol);
    }
    let has_field = |line: &str| line.split_once(' ').is_some_and(|(_, rest)| rest.contains('='));
    if csv::has_time_column(text, params) {
        Ok(Format::Csv)
    } else if lines.clone().any(|line| line.trim_start_matches('[').starts_with("{\"") || line == "{")
        || start.starts_with('[')
    {
        Ok(Format::Json)
    } else if content_type.contains("csv") || content_type.contains("tab-separated") {
        Ok(Format::Csv)
    } else if lines.clone().take(1).any(has_field) || lines.clone().any(line::is_line) {
        Ok(Format::LineProtocol)
    } else if lines.clone().nth(1).is_some() {
        Ok(Format::Csv)
    } else {
        let start = Quoted(clip(start, 100).trim_end());
        Err(BodyError(format!(
            "the body {start} is not JSON, line protocol, SenML, or CSV with a header and rows"
        )))
    }
}

/// Whether an array's first record has `bn` or `bt`, or `n` beside a value.
fn is_senml(array: &str) -> bool {
    let mut record = Record::new(array);
    // Whatever was read before a fault counts, so that one bad record does not change how the rest are read.
    let mut scanner = Scanner::new(array, 1);
    let _ = scanner.record(&mut record);
    let has = |keys: &[&str]| record.names().any(|name| keys.contains(&name));
    // A failed reading leaves no entry.
    let has_value = has(&["v", "vs", "vb", "vd"]) || array[..scanner.at].contains("\"v\"");
    has(&["bn", "bt"]) || has(&["n"]) && has_value
}
