//! InfluxDB line protocol: `measurement[,tag=value...] field=value[,field=value...] [timestamp]`.

mod parser;
mod pattern;

use penstock_event::Value;

use self::parser::{Fault, Parser};
use self::pattern::Pattern;
use crate::clock::{TimeError, narrow};
use crate::keys::{Keys, UNRANKED, is_about_drives};
use crate::mapper::{LineParts, Mapper};
use crate::record::Record;
use crate::rejects::{Quoted, SYNTAX, TIME};
use crate::sink::{SAMPLE_EVENTS, Sink};
use crate::{Format, TimeKey};

/// A pattern costs about two lines to make. After one that fitted fewer than this, the next waits `PATTERN_PAUSE`.
const PATTERN_LINES_MIN: usize = 4;
const PATTERN_PAUSE: usize = 64;

/// Whether the first line of `text` is well formed.
pub(crate) fn is_line(text: &str) -> bool {
    let mut parser = Parser::new(text);
    parser.find_line() && parser.line().is_ok() && parser.timestamp.bytes().all(|byte| byte <= b'9')
}

/// The end of the last whole line, or 0. A string that runs to the end of the text may go on, unless
/// `is_all`.
pub(crate) fn last_line_end(text: &str, is_all: bool) -> usize {
    let (mut parser, mut end) = (Parser::new(text), 0);
    while parser.find_line() {
        if parser.line().is_err() {
            parser.skip_line();
        }
        // A CR at the very end may be half of a CRLF.
        if parser.at + 1 >= text.len() || parser.ran_out && !is_all {
            break;
        }
        end = parser.at;
    }
    end
}

pub(crate) fn read(text: &str, sink: &mut Sink) {
    let params = sink.params;
    let keys = Keys::of(sink, Format::LineProtocol);
    let mut parser = Parser::new(text);
    let (mut record, mut mapper) = (Record::new(""), Mapper::default());
    let (mut device_tag, mut tag_count) = (None::<usize>, 0);
    let fields_are_values = params.tag_keys.is_empty() && !matches!(params.time_key, TimeKey::Path(_));
    let mut next_pattern_at = SAMPLE_EVENTS;
    while parser.find_line() {
        let start = parser.at;
        let outcome = parser.line();
        if outcome.is_err() {
            parser.skip_line();
        }
        sink.place.span = start..parser.at;
        let has_new_keys = !parser.has_known_keys || tag_count != parser.tags.len();
        if !parser.has_known_tags || tag_count != parser.tags.len() {
            let ranks = parser.tags.iter().map(|(key, _)| keys.tag_role(key).device).zip(0..);
            device_tag = ranks.filter(|&(rank, _)| rank != UNRANKED).min().map(|(_, index)| index);
            tag_count = parser.tags.len();
        }
        let known_device = device_tag.map(|index| parser.tags[index].1).filter(|_| !parser.has_escapes);
        if let Err(Fault(fault, text)) = outcome {
            sink.reject(SYNTAX, known_device, format_args!("{} {fault}", Quoted(text)));
            continue;
        }
        let time = match parser.timestamp {
            "" => None,
            _ if params.time_key == TimeKey::None => None,
            text => match sink.clock.epoch(text).ok_or(TimeError::Unreadable).and_then(narrow) {
                Ok(time) => Some(time),
                Err(error) => {
                    let fault = match error {
                        TimeError::OutOfRange => "is outside the years 1678 to 2261; check precision",
                        _ => "is not a number; escape spaces in names, and end each line with a newline",
                    };
                    sink.reject(TIME, known_device, format_args!("the timestamp {} {fault}", Quoted(text)));
                    continue;
                }
            },
        };
        // The usual line, whose texts need no copy and whose fields are all values, goes straight to the
        // builder.
        let device = match known_device {
            Some(_) if is_about_drives(parser.measurement) => None,
            Some(named) => Some(named).filter(|named| sink.device_for(named) == *named),
            None if parser.has_escapes || params.device_key.is_some() => None,
            None => sink
                .given_device()
                .filter(|_| parser.fields.iter().all(|field| !keys.is_device_field(field.key))),
        };
        let Some(device) = device.filter(|_| fields_are_values) else {
            let measurement = parser.fill(&mut record, keys);
            mapper.emit(&record, Some(LineParts { measurement: record.get(measurement), time }), sink);
            continue;
        };
        if !sink.admits(device) {
            continue;
        }
        if let Some(index) = device_tag {
            sink.findings.device_key.note(parser.tags.remove(index).0);
        }
        for field in &parser.fields {
            let is_text = matches!(field.value, Value::Text(_));
            sink.builder.set(field.key, if is_text { Value::Text(field.text) } else { field.value });
        }
        let count = sink.builder.batch().len();
        sink.commit(device, params.kind.as_deref().unwrap_or(parser.measurement), &mut parser.tags, time);
        let is_model = !has_new_keys && time.is_some() && sink.builder.batch().len() > count;
        if is_model && count >= next_pattern_at {
            let pattern = Pattern::of(&parser, start, device, sink);
            let fitted = pattern.map_or(0, |pattern| pattern.read_on(&mut parser, sink));
            next_pattern_at = if fitted < PATTERN_LINES_MIN { count + PATTERN_PAUSE } else { 0 };
        }
    }
}
