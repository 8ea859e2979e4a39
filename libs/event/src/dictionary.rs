//! Gives each distinct text a number.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::{Texts, is_same_name};

/// Numbers the distinct strings of a [`Texts`] that is kept elsewhere.
#[derive(Default)]
pub(crate) struct Dictionary {
    /// A hash beside each number, so that growing reads no strings.
    entries: HashTable<(u32, u32)>,
    hasher: RandomState,
    /// Fleets report in turns, and sorted runs list the same series, so one text often follows another again.
    expected: usize,
}

/// The table takes bits from both ends of a hash.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Dictionary {
    pub fn reserve(&mut self, count: usize) {
        self.entries.reserve(count, |&(hash, _)| spread(hash));
    }

    #[inline]
    pub fn intern(&mut self, texts: &mut Texts, text: &str) -> u32 {
        if self.expected < texts.len() && is_same_name(texts.bytes(self.expected), text.as_bytes()) {
            self.expected += 1;
            return self.expected as u32 - 1;
        }
        let hash = self.hasher.hash_one(text.as_bytes()) as u32;
        let is_same = |&(other, number): &(u32, u32)| {
            other == hash && is_same_name(texts.bytes(number as usize), text.as_bytes())
        };
        let entry = self.entries.entry(spread(hash), is_same, |&(hash, _)| spread(hash));
        let add = || {
            texts.push(text);
            (hash, texts.len() as u32 - 1)
        };
        let number = entry.or_insert_with(add).get().1;
        self.expected = number as usize + 1;
        number
    }
}
