//! SenML in CBOR, read by way of its JSON form, so that a reject has text to show.

use std::io::Write;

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

pub(crate) fn to_json(bytes: &[u8]) -> Result<Vec<u8>, BodyError> {
    let (mut decoder, mut json) = (Decoder::new(bytes), Vec::new());
    while decoder.position() < bytes.len() {
        write_pack(&mut decoder, &mut json)
            .map_err(|error| BodyError(format!("the body is not SenML CBOR: {error}")))?;
    }
    Ok(json)
}

/// Whether an array or map has another item. `left` is `None` for one that ends in a break.
pub(crate) fn has_next(decoder: &mut Decoder, left: &mut Option<u64>) -> Result<bool, Error> {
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

fn write_pack(decoder: &mut Decoder, json: &mut Vec<u8>) -> Result<(), Error> {
    let mut left = decoder.array()?;
    json.push(b'[');
    while has_next(decoder, &mut left)? {
        write_record(decoder, json)?;
        json.push(b',');
    }
    json.pop_if(|byte| *byte == b',');
    json.push(b']');
    Ok(())
}

pub(crate) fn write_record(decoder: &mut Decoder, json: &mut Vec<u8>) -> Result<(), Error> {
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
    json.push(b'}');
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
