//! Where a device's events go.

use std::cell::RefCell;
use std::fmt;

use sha1::{Digest, Sha1};

use crate::Texts;
use crate::dictionary::Dictionary;

const BUCKET_COUNT: u16 = 16;

/// About 2 MB for each thread, which its cache can still hold.
const KNOWN_DEVICES_MAX: usize = 32 * 1024;
const KNOWN_BYTES_MAX: usize = 1 << 20;
/// A larger fleet would only churn the list, so after an overflow this many devices are hashed without it.
const UNLISTED_HASHES: usize = 1 << 20;

thread_local! {
    static KNOWN: RefCell<KnownKeys> = RefCell::default();
}

/// The SHA1 of a device's id. It spreads devices evenly, and guards nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceKey([u8; 20]);

impl DeviceKey {
    pub fn of(device: &str) -> Self {
        Self(Sha1::digest(device).into())
    }

    /// Reads what `Display` wrote.
    pub fn parse(digits: &str) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }

    /// `partition_count` is a power of two.
    #[inline]
    pub fn partition(self, partition_count: u16) -> u16 {
        let prefix = u64::from_be_bytes(std::array::from_fn(|index| self.0[index]));
        prefix as u16 & (partition_count - 1)
    }
}

impl fmt::Display for DeviceKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// The keys of the devices that a thread has met. Finding one takes a fifth of the time of hashing it again.
#[derive(Default)]
struct KnownKeys {
    devices: Texts,
    numbers: Dictionary,
    keys: Vec<DeviceKey>,
    unlisted_left: usize,
}

impl KnownKeys {
    #[inline]
    fn get(&mut self, device: &str) -> DeviceKey {
        if self.keys.len() == KNOWN_DEVICES_MAX || self.devices.joined().len() > KNOWN_BYTES_MAX {
            *self = Self { unlisted_left: UNLISTED_HASHES, ..Self::default() };
        }
        if self.unlisted_left > 0 {
            self.unlisted_left -= 1;
            return DeviceKey::of(device);
        }
        let number = self.numbers.intern(&mut self.devices, device) as usize;
        if number == self.keys.len() {
            self.keys.push(DeviceKey::of(device));
        }
        self.keys[number]
    }
}

pub(crate) fn partitions_of<'a>(devices: impl Iterator<Item = &'a str>, partition_count: u16) -> Vec<u16> {
    KNOWN
        .with_borrow_mut(|known| devices.map(|device| known.get(device).partition(partition_count)).collect())
}

/// The prefix of a partition's row keys.
pub fn bucket_of(partition: u16) -> u16 {
    partition % BUCKET_COUNT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_keys_are_right_before_and_after_the_list_overflows() {
        let turns = [100, 100, KNOWN_DEVICES_MAX + 100, 100].into_iter().flat_map(|count| 0..count);
        let devices: Vec<String> = turns.map(|number| format!("pump-{number}")).collect();
        let hashed: Vec<u16> = devices.iter().map(|device| DeviceKey::of(device).partition(1024)).collect();
        assert_eq!(partitions_of(devices.iter().map(String::as_str), 1024), hashed);
    }

    #[test]
    fn the_partition_is_the_first_eight_bytes_of_the_sha1() {
        let key = DeviceKey::of("abc");
        assert_eq!(key.to_string(), "a9993e364706816aba3e25717850c26c9cd0d89d");
        assert_eq!(key.partition(1024), 0x16a);
        assert_eq!(bucket_of(key.partition(1024)), 0xa);
    }
}
