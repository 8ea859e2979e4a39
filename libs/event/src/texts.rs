//! Many strings in one allocation.

use std::ops::Range;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self { joined: String::with_capacity(bytes), ends: Vec::with_capacity(count) }
    }

    /// `None` unless the lengths cut all of `joined` between characters.
    pub fn from_lengths(joined: String, lengths: &[u64]) -> Option<Self> {
        let mut ends = Vec::with_capacity(lengths.len());
        let mut end = 0usize;
        for &length in lengths {
            end = end.checked_add(length as usize).filter(|&end| joined.is_char_boundary(end))?;
            ends.push(end);
        }
        (end == joined.len()).then_some(Self { joined, ends })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &str {
        &self.joined[self.start(index)..self.ends[index]]
    }

    /// Skips the checks that `get` makes of character boundaries.
    #[inline]
    pub(crate) fn bytes(&self, index: usize) -> &[u8] {
        &self.joined.as_bytes()[self.start(index)..self.ends[index]]
    }

    pub(crate) fn reserve(&mut self, count: usize, bytes: usize) {
        self.joined.reserve(bytes);
        self.ends.reserve(count);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Those at `indexes`, as one text.
    pub fn joined_at(&self, indexes: Range<usize>) -> &str {
        &self.joined[self.start(indexes.start)..self.start(indexes.end)]
    }

    /// In bytes, of those at `indexes`.
    #[inline]
    pub fn lengths(&self, indexes: Range<usize>) -> impl ExactSizeIterator<Item = usize> + Clone {
        indexes.map(|index| self.ends[index] - self.start(index))
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        if index == 0 { 0 } else { self.ends[index - 1] }
    }

    pub(crate) fn extend(&mut self, source: &Self, indexes: Range<usize>) {
        let shift = self.joined.len().wrapping_sub(source.start(indexes.start));
        self.ends.extend(source.ends[indexes.clone()].iter().map(|end| end.wrapping_add(shift)));
        self.joined.push_str(source.joined_at(indexes));
    }

    pub fn joined(&self) -> &str {
        &self.joined
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    pub(crate) fn clear(&mut self) {
        self.joined.clear();
        self.ends.clear();
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.joined.len() + size_of_val(self.ends.as_slice())
    }
}

/// Equality with no call to `memcmp`, for most names of up to 32 bytes.
#[inline(always)]
pub fn is_same_name(left: &[u8], right: &[u8]) -> bool {
    fn ends_agree<const N: usize>(left: &[u8], right: &[u8]) -> bool {
        left.first_chunk::<N>() == right.first_chunk() && left.last_chunk::<N>() == right.last_chunk()
    }
    left.len() == right.len()
        && match left.len() {
            4..8 => ends_agree::<4>(left, right),
            8..=16 => ends_agree::<8>(left, right),
            17..=32 => ends_agree::<16>(left, right),
            1 => left[0] == right[0],
            _ => left == right,
        }
}
