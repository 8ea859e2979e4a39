//! Where a device's events go.

use std::fmt;

use sha1::{Digest, Sha1};

pub const BUCKET_COUNT: u16 = 16;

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

/// The prefix of a partition's row keys.
pub fn bucket_of(partition: u16) -> u16 {
    partition % BUCKET_COUNT
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_partition_is_the_first_eight_bytes_of_the_sha1() {
        let key = DeviceKey::of("abc");
        assert_eq!(key.to_string(), "a9993e364706816aba3e25717850c26c9cd0d89d");
        assert_eq!(key.partition(1024), 0x16a);
        assert_eq!(bucket_of(key.partition(1024)), 0xa);
    }
}
