//! SenML in CBOR, read by way of its JSON form, so that a reject has text to show.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use minicbor::Decoder;
use minicbor::data::Type;
use minicbor::decode::Error;
use penstock_event::Value;

use crate::{BodyError, write_json_value};

/// The labels of the keys from -6 to 8.
const LABELS: [&str; 15] =
    ["bs", "bv", "bu", "bt", "bn", "bver", "n", "u", "v", "vs", "vb", "s", "t", "ut", "vd"];
const DECIMAL_FRACTION_TAG: u64 = 4;

/// The most that a request may hold, so no record is larger.
const RECORD_BYTES_MAX: usize = 32 << 20;
const READ_BYTES: usize = 64 * 1024;

pub(crate) fn to_json(bytes: &[u8]) -> Result<String, BodyError> {
    io::read_to_string(AsJson::new(bytes)).map_err(|error| BodyError(error.to_string()))
}

/// Reads packs of CBOR as JSON, a record at a time.
pub(crate) struct AsJson<R> {
    source: R,
    cbor: Vec<u8>,
    position: usize,
    json: io::Cursor<Vec<u8>>,
    /// Inside a pack: how many records are left, if it says.
    pack: Option<Option<u64>>,
}

impl<R: Read> AsJson<R> {
    pub fn new(source: R) -> Self {
        Self { source, cbor: Vec::new(), position: 0, json: io::Cursor::default(), pack: None }
    }

    /// Converts a record, or a pack's start or end. Changes nothing but the JSON if it fails.
    fn step(&mut self) -> Result<(), Error> {
        let (mut decoder, json) = (Decoder::new(&self.cbor[self.position..]), self.json.get_mut());
        self.pack = match self.pack {
            None => {
                json.push(b'[');
                Some(decoder.array()?)
            }
            Some(mut left) => match has_next(&mut decoder, &mut left)? {
                true => write_record(&mut decoder, json).map(|()| Some(left))?,
                false => {
                    json.push(b']');
                    None
                }
            },
        };
        self.position += decoder.position();
        Ok(())
    }
}

impl<R: Read> Read for AsJson<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.json.position() == self.json.get_ref().len() as u64 {
            self.json.set_position(0);
            self.json.get_mut().clear();
            let Err(error) = self.step() else { break };
            self.json.get_mut().clear();
            self.cbor.drain(..std::mem::take(&mut self.position));
            let wanted = if error.is_end_of_input() { self.cbor.len().max(READ_BYTES) } else { 0 };
            let count = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.cbor)?;
            if self.cbor.is_empty() && self.pack.is_none() {
                break;
            }
            if count == 0 || wanted > RECORD_BYTES_MAX {
                return Err(io::Error::new(io::ErrorKind::InvalidData, format!("not SenML CBOR: {error}")));
            }
        }
        self.json.read(buffer)
    }
}

/// Whether an array or map has another item. `left` is `None` for one that ends in a break.
fn has_next(decoder: &mut Decoder, left: &mut Option<u64>) -> Result<bool, Error> {
    match left {
        Some(0) => return Ok(false),
        Some(count) => *count -= 1,
        None if decoder.datatype()? == Type::Break => {
            decoder.set_position(decoder.position() + 1);
            return Ok(false);
        }
        None => {}
    }
    Ok(true)
}

/// With a comma after it, which the JSON reader allows after the last record too.
fn write_record(decoder: &mut Decoder, json: &mut Vec<u8>) -> Result<(), Error> {
    let mut left = decoder.map()?;
    json.push(b'{');
    while has_next(decoder, &mut left)? {
        let label = match decoder.datatype()? {
            Type::String => Some(decoder.str()?),
            _ => usize::try_from(i128::from(decoder.int()?) + 6)
                .ok()
                .and_then(|index| LABELS.get(index).copied()),
        };
        let Some(label) = label else {
            decoder.skip()?;
            continue;
        };
        write_json_value(json, Value::Text(label));
        json.push(b':');
        write_value(decoder, json)?;
        json.push(b',');
    }
    json.pop_if(|byte| *byte == b',');
    json.extend_from_slice(b"},");
    Ok(())
}

fn write_value(decoder: &mut Decoder, json: &mut Vec<u8>) -> Result<(), Error> {
    match decoder.datatype()? {
        Type::Bool => write_json_value(json, Value::Bool(decoder.bool()?)),
        Type::F16 | Type::F32 | Type::F64 => write_json_value(json, Value::Float(decoder.f64()?)),
        Type::String | Type::StringIndef => {
            write_json_value(json, Value::Text(&decoder.str_iter()?.collect::<Result<String, _>>()?));
        }
        Type::Bytes | Type::BytesIndef => {
            let data = decoder.bytes_iter()?.collect::<Result<Vec<_>, _>>()?.concat();
            write_json_value(json, Value::Text(&URL_SAFE_NO_PAD.encode(data)));
        }
        Type::Tag => {
            if decoder.tag()?.as_u64() != DECIMAL_FRACTION_TAG || decoder.array()? != Some(2) {
                return Err(
                    Error::message("the only tag in SenML is 4, a decimal fraction").at(decoder.position())
                );
            }
            let (exponent, mantissa) = (decoder.i16()?, decoder.int()?);
            write!(json, "{mantissa}e{exponent}").map_err(Error::message)?;
        }
        Type::Null | Type::Undefined => {
            decoder.skip()?;
            json.extend_from_slice(b"null");
        }
        // No label takes these. An empty array is refused under a known label, and ignored under another.
        Type::Array | Type::ArrayIndef | Type::Map | Type::MapIndef => {
            decoder.skip()?;
            json.extend_from_slice(b"[]");
        }
        _ => write!(json, "{}", decoder.int()?).map_err(Error::message)?,
    }
    Ok(())
}
