//! Variable-length and bit-packed integers.

use crate::DecodeError;

pub(crate) type Result<T> = std::result::Result<T, DecodeError>;

/// Far above what a block or a record holds. Bounds what damaged counts can make us allocate.
pub(crate) const COUNT_MAX: usize = 1 << 20;

/// This many values end on a byte, whatever their width.
pub(crate) const GROUP: usize = 8;
const GROUP_READ_BYTES: usize = 64 + 8;

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(DecodeError::Corrupt(otherwise)) }
}

pub(crate) fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The smallest of `values`, and the width of the largest distance from it.
#[inline(always)]
pub(crate) fn frame(values: impl Iterator<Item = i64>) -> (i64, u32) {
    let (mut min, mut max) = (i64::MAX, i64::MIN);
    for value in values {
        (min, max) = (min.min(value), max.max(value));
    }
    match u64::BITS - max.abs_diff(min).leading_zeros() {
        width @ ..=56 => (min, width),
        // So that one 8-byte load always holds a value.
        _ => (min, 64),
    }
}

pub(crate) fn packed_bytes(count: usize, width: u32) -> usize {
    (count * width as usize).div_ceil(8)
}

#[inline(always)]
pub(crate) fn pack(out: &mut Vec<u8>, width: u32, mut values: impl ExactSizeIterator<Item = u64>) {
    if width == 0 {
        return;
    }
    let (start, length) = (out.len(), packed_bytes(values.len(), width));
    out.resize(start + length + 8, 0);
    let packed = &mut out[start..];
    let (mut at, mut pending, mut pending_bits) = (0, 0u64, 0);
    // Each step waits for the one before, so narrow values go two at a time.
    let is_paired = width <= 28;
    while let Some(mut value) = values.next() {
        if is_paired {
            value |= values.next().unwrap_or(0) << width;
        }
        pending |= value << pending_bits;
        pending_bits += width << u32::from(is_paired);
        packed[at..at + 8].copy_from_slice(&pending.to_le_bytes());
        at += pending_bits as usize / 8;
        pending = pending.unbounded_shr(pending_bits & !7);
        pending_bits &= 7;
    }
    out.truncate(start + length);
}

/// Appends what `map` makes of each value. `packed` may go on past the values, which saves a copy at their end,
/// and `out` should have room for [`GROUP`] more.
#[inline(always)]
pub(crate) fn unpack(
    out: &mut Vec<u64>,
    packed: &[u8],
    width: u32,
    count: usize,
    mut map: impl FnMut(u64) -> u64,
) {
    if width == 0 {
        return out.extend((0..count).map(move |_| map(0)));
    }
    let (end, mask, width) = (out.len() + count, u64::MAX >> (64 - width), width as usize);
    let groups = count.div_ceil(GROUP);
    if width <= 8 && packed.len() >= groups * width + 8 {
        // A whole group is in one word.
        for bytes in packed.windows(8).step_by(width).take(groups) {
            let mut word = bytes.first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            let mut values = [0; GROUP];
            for value in &mut values {
                (*value, word) = (map(word & mask), word >> width);
            }
            out.extend_from_slice(&values);
        }
        return out.truncate(end);
    }
    for group in 0..groups {
        let (rest, padded) = (&packed[group * width..], &mut None);
        let (bytes, mut values) =
            (rest.first_chunk().unwrap_or_else(|| padded.insert(pad(rest))), [0; GROUP]);
        for (index, value) in values.iter_mut().enumerate() {
            // The remainder changes nothing, and shows the compiler that no bounds need checking.
            let (at, shift) = (index * width / 8 % 64, index * width % 8);
            let word = bytes[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            *value = map((word >> shift) & mask);
        }
        out.extend_from_slice(&values);
    }
    out.truncate(end);
}

#[inline(never)]
fn pad(bytes: &[u8]) -> [u8; GROUP_READ_BYTES] {
    let mut padded = [0; GROUP_READ_BYTES];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// The smallest value, then each one's distance from it. The reader knows the count.
#[inline(always)]
pub(crate) fn put_ints(out: &mut Vec<u8>, values: impl ExactSizeIterator<Item = i64> + Clone) {
    if values.len() == 0 {
        return;
    }
    let (min, width) = frame(values.clone());
    put_varint(out, ((min << 1) ^ (min >> 63)) as u64);
    if values.len() > 1 {
        out.push(width as u8);
        pack(out, width, values.map(|value| value.wrapping_sub(min) as u64));
    }
}

pub(crate) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(DecodeError::Corrupt("cut short"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Corrupt("overlong number"))
    }

    pub fn count(&mut self, max: usize) -> Result<usize> {
        let count = self.varint()?;
        ensure(count <= max as u64, "count out of range").map(|()| count as usize)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.count(self.0.len())?;
        self.take(length)
    }

    /// The bits of what [`put_ints`] wrote.
    pub fn ints(&mut self, count: usize) -> Result<Vec<u64>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let zigzag = self.varint()?;
        let min = (zigzag >> 1) ^ (zigzag & 1).wrapping_neg();
        let width = if count > 1 { u32::from(self.byte()?) } else { 0 };
        ensure(width <= 64, "width out of range")?;
        let packed = self.0;
        self.take(packed_bytes(count, width))?;
        let mut values = Vec::with_capacity(count + GROUP);
        unpack(&mut values, packed, width, count, |distance| min.wrapping_add(distance));
        Ok(values)
    }
}
