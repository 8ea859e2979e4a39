//! Prints readings with no loop or branch for each digit. Long answers are mostly these.

use multiversion::multiversion;
use penstock_event::{Column, ValueType};

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);
/// Seven digits before the point and seven after it fit 16 bytes, and no two such decimals are the same float.
const SCALE: f64 = 1e7;
/// Below this, the general printer writes an exponent.
const PLAIN_MIN: f64 = 1e-5;
/// Adding this rounds to a whole number and leaves it in the low bits.
const ROUNDER: f64 = (1u64 << 52) as f64;
const MISFIT: u64 = u64::MAX;
const AHEAD: usize = 64;

/// The value of each digit of `number`, which is below 10^8, from the lowest byte on.
#[inline(always)]
fn eight(number: u32) -> u64 {
    let high = (u64::from(number) * 109_951_163) >> 40;
    let fours = high | (u64::from(number).wrapping_sub(10_000 * high) << 32);
    let hundreds = (fours.wrapping_mul(10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | (fours.wrapping_sub(100 * hundreds) << 16);
    let tens = (pairs.wrapping_mul(103) >> 10) & 0x000f_000f_000f_000f;
    tens | (pairs.wrapping_sub(10 * tens) << 8)
}

/// `number` is below 10^8. Also says how many digits come before the zeros at its end.
#[inline(always)]
pub(crate) fn padded(number: u32) -> ([u8; 8], usize) {
    let digits = eight(number);
    ((digits | ZEROS).to_le_bytes(), 8 - digits.leading_zeros() as usize / 8)
}

/// A copy of a fixed size needs no call to `memcpy`.
#[inline(always)]
pub(crate) fn append<const N: usize>(out: &mut Vec<u8>, text: &[u8; N], length: usize) {
    let start = out.len();
    out.extend_from_slice(text);
    out.truncate(start + length);
}

/// The first `length` bytes of `source`.
#[inline(always)]
pub(crate) fn append_start(out: &mut Vec<u8>, source: &[u8], length: usize) {
    match (source.first_chunk::<16>(), source.first_chunk::<48>()) {
        (Some(more), _) if length <= more.len() => append(out, more, length),
        (_, Some(more)) if length <= more.len() => append(out, more, length),
        _ => out.extend_from_slice(&source[..length]),
    }
}

/// A number's text, or none if the length is 0.
#[derive(Clone, Copy, Default)]
struct Short {
    text: [u8; 16],
    length: u8,
}

impl Short {
    /// `digits` are what [`eight`] gave. The first `end_length` bytes of `end` follow them.
    #[inline(always)]
    fn new(is_negative: bool, digits: u64, end: u64, end_length: u32) -> Self {
        let (sign, skipped) = (u32::from(is_negative), (digits | 1 << 56).trailing_zeros() / 8);
        let unsigned = (u128::from(end) << 64 | u128::from(digits | ZEROS)) >> (8 * skipped);
        let text = unsigned << (8 * sign) | u128::from(sign * u32::from(b'-'));
        Self { text: text.to_le_bytes(), length: (sign + 8 - skipped + end_length) as u8 }
    }
}

/// The digits before the point and after it, unless they would not read back as `number`. It has no branch, so
/// that a loop over it becomes vector code.
#[inline(always)]
fn split(number: f64) -> (u64, u64) {
    let (magnitude, low_bits) = (number.abs(), |whole: f64| (whole + ROUNDER).to_bits() as u32);
    let (scaled, whole) = (magnitude * SCALE + ROUNDER - ROUNDER, magnitude.floor());
    let is_plain = (magnitude < SCALE) & ((magnitude >= PLAIN_MIN) | (magnitude == 0.0));
    let misfit = if is_plain & (scaled / SCALE == magnitude) { 0 } else { MISFIT };
    (eight(low_bits(whole)), eight(low_bits(scaled - whole * SCALE)) | misfit)
}

/// Prints one column's numbers some way ahead of their use, since they then need not wait for each other.
#[derive(Clone, Default)]
pub struct Numerals {
    first: usize,
    printed: Vec<Short>,
}

impl Numerals {
    /// Writes what [`crate::write_json_value`] would. False, with nothing written, unless that is a short number.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, column: &Column, index: usize) -> bool {
        if index.wrapping_sub(self.first) >= self.printed.len() {
            self.first = index;
            print_from(column, index, &mut self.printed);
        }
        let Short { text, length } = &self.printed[index - self.first];
        append(out, text, usize::from(*length));
        *length > 0
    }
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn print_from(column: &Column, first: usize, printed: &mut Vec<Short>) {
    printed.resize(AHEAD.min(column.len() - first), Short::default());
    let words = column.words().get(first..).unwrap_or_default();
    if column.value_type == ValueType::Float {
        let (mut wholes, mut fractions) = ([0; AHEAD], [0; AHEAD]);
        for ((whole, fraction), &word) in wholes.iter_mut().zip(&mut fractions).zip(words) {
            (*whole, *fraction) = split(f64::from_bits(word));
        }
        for (((short, &word), &whole), &fraction) in
            printed.iter_mut().zip(words).zip(&wholes).zip(&fractions)
        {
            // The first of the fraction's eight digits is always 0, and becomes the point.
            let end = (fraction | ZEROS) - u64::from(b'0' - b'.');
            *short = Short::new((word as i64) < 0, whole, end, 8 - (fraction | 1 << 8).leading_zeros() / 8);
            short.length *= u8::from(fraction != MISFIT);
        }
    } else if column.value_type == ValueType::Signed {
        for (short, &word) in printed.iter_mut().zip(words) {
            let magnitude = (word as i64).unsigned_abs();
            *short = Short::new((word as i64) < 0, eight(magnitude as u32), 0, 0);
            short.length *= u8::from(magnitude < 100_000_000);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// How many of `words` took the quick way.
    fn check(value_type: ValueType, words: Vec<u64>) -> usize {
        let column = Column::from_parts("level", value_type, Vec::new(), words, Default::default());
        let mut numerals = Numerals::default();
        let is_quick = |&index: &usize| {
            let (mut quick, mut general) = (Vec::new(), Vec::new());
            let is_written = numerals.write(&mut quick, &column, index);
            if is_written {
                crate::write_json_value(&mut general, column.value(index));
            }
            assert_eq!(str::from_utf8(&quick), str::from_utf8(&general));
            is_written
        };
        (0..column.len()).chain([5, 0]).filter(is_quick).count()
    }

    #[test]
    fn numbers_print_as_the_general_printer_has_them() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut wholes = vec![0, 99_999_999, 100_000_000, i64::MAX];
        wholes.extend((0..30_000).map(|index| rng.random_range(0..10i64.pow(1 + index % 17))));
        let edges = [1e-5, 9.9e-6, 1e-7, 1e-300, 0.1 + 0.2, 9_999_999.999_999_9, 1e7, 1e16, f64::MAX];
        let floats =
            wholes.iter().map(|&whole| whole as f64 / 10f64.powi(rng.random_range(0..=10))).chain(edges);
        let floats = floats.flat_map(|number| [number, -number, number.next_down()]);
        assert!(check(ValueType::Float, floats.map(f64::to_bits).collect()) > 20_000);
        let integers = wholes.iter().flat_map(|whole| [*whole as u64, !whole as u64]);
        assert!(check(ValueType::Signed, integers.collect()) > 20_000);
    }
}
