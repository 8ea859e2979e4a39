//! Texts and arrays that are too big for a log record.

use sha2::{Digest, Sha256};

use crate::{DeviceKey, ValueType};

/// A value that must be in object storage before the event that points to it is in the log.
#[derive(Debug, PartialEq, Eq)]
pub struct Spill {
    pub key: String,
    pub text: String,
}

/// Where a spilled value is kept. Under its device, so that erasing one device leaves another's equal value.
pub fn spill_key(device: &str, hash: &str) -> String {
    format!("devices/{}/values/{hash}", DeviceKey::of(device))
}

impl Spill {
    /// Also gives the type and the text that stand for the value in its column.
    pub(crate) fn new(device: &str, value_type: ValueType, text: &str) -> (Self, ValueType, String) {
        let hash = hex::encode(Sha256::digest(text));
        let spilled_type =
            if value_type == ValueType::Array { ValueType::SpilledArray } else { ValueType::SpilledText };
        (Self { key: spill_key(device, &hash), text: text.to_owned() }, spilled_type, hash)
    }
}
