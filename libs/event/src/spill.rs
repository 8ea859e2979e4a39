//! What events keep in object storage: uploaded files, and values that are too big for a log record.

use sha2::{Digest, Sha256};

use crate::{Batch, DeviceKey, Value, ValueType};

/// Holds a folder for each device, named by its key.
pub const DEVICES_FOLDER: &str = "devices";
/// That of the event that points to an uploaded file.
pub const BLOB_KIND: &str = "blob";
/// Its one tag.
pub const BLOB_NAME_TAG: &str = "name";
/// Its field that tells one upload from another.
pub const BLOB_ID_FIELD: &str = "upload";

/// A value that must be in object storage before the event that points to it is in the log.
#[derive(Debug, PartialEq, Eq)]
pub struct Spill {
    pub key: String,
    pub text: String,
}

/// Where a spilled value is kept. Under its device and time, so that erasing one event leaves another's equal value.
pub fn spill_key(device: &str, time: i64, hash: &str) -> String {
    format!("{DEVICES_FOLDER}/{}/values/{time:016x}-{hash}", DeviceKey::of(device))
}

/// The folders of [`spill_key`] and [`blob_key`].
pub fn object_folders(device: DeviceKey) -> [String; 2] {
    ["values", "blobs"].map(|kind| format!("{DEVICES_FOLDER}/{device}/{kind}"))
}

/// The time of the event that a key from [`spill_key`] belongs to. `None` for any other key.
pub fn spill_time(key: &str) -> Option<i64> {
    let (digits, _) = key.split_once("/values/")?.1.split_once('-')?;
    u64::from_str_radix(digits, 16).ok().map(|bits| bits as i64)
}

/// Where an uploaded file is kept. `None` if `id` is not one of ours: anyone may write an event of that kind.
pub fn blob_key(device: &str, id: &str) -> Option<String> {
    let is_ours = id.len() == 32 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_ours.then(|| format!("{DEVICES_FOLDER}/{}/blobs/{id}", DeviceKey::of(device)))
}

impl Batch {
    /// The row, hash and key of each spilled value.
    pub fn spilled_values(&self) -> impl Iterator<Item = (usize, &str, String)> {
        let is_spilled = |value_type| matches!(value_type, ValueType::SpilledText | ValueType::SpilledArray);
        self.columns.iter().filter(move |column| is_spilled(column.value_type)).flat_map(move |column| {
            column.texts().iter().enumerate().map(move |(index, hash)| {
                let row = column.row(index) as usize;
                (row, hash, spill_key(self.series_of(row).device(), self.times[row], hash))
            })
        })
    }

    /// The key of everything in object storage that its events point to.
    pub fn object_keys(&self) -> impl Iterator<Item = String> {
        let uploads =
            self.columns.iter().filter(|column| column.name == BLOB_ID_FIELD).flat_map(move |column| {
                (0..column.len()).filter_map(move |index| {
                    let series = self.series_of(column.row(index) as usize);
                    match column.value(index) {
                        Value::Text(id) if series.kind() == BLOB_KIND => blob_key(series.device(), id),
                        _ => None,
                    }
                })
            });
        self.spilled_values().map(|(_, _, key)| key).chain(uploads)
    }
}

impl Spill {
    /// Also gives the type and the text that stand for the value in its column.
    pub(crate) fn new(
        device: &str,
        time: i64,
        value_type: ValueType,
        text: &str,
    ) -> (Self, ValueType, String) {
        let hash = hex::encode(Sha256::digest(text));
        let spilled_type =
            if value_type == ValueType::Array { ValueType::SpilledArray } else { ValueType::SpilledText };
        (Self { key: spill_key(device, time, &hash), text: text.to_owned() }, spilled_type, hash)
    }
}
