//! Decimal numbers, read exactly.

use penstock_event::Value;

/// Every number of this many digits fits a u64.
const EXACT_DIGITS_MAX: usize = 19;
const POWERS_OF_TEN: [f64; EXACT_DIGITS_MAX + 1] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
    1e19,
];

/// The `-?digits[.digits]` at the start of some bytes: nearly every number that a sensor sends.
#[derive(Clone, Copy, Default)]
pub(crate) struct Plain {
    is_negative: bool,
    digits: u64,
    pub decimals: usize,
    pub len: usize,
}

impl Plain {
    /// `None` if there is no such number, or it has over 19 digits.
    #[inline(always)]
    pub fn scan(bytes: &[u8]) -> Option<Self> {
        let is_negative = bytes.first() == Some(&b'-');
        let (start, mut digits) = (usize::from(is_negative), 0);
        let point = push_digits(bytes, start, &mut digits);
        let (mut len, mut decimals) = (point, 0);
        if bytes.get(point) == Some(&b'.') {
            len = push_digits(bytes, point + 1, &mut digits);
            decimals = len - point - 1;
            if decimals == 0 {
                return None;
            }
        }
        let is_exact = point > start && point - start + decimals <= EXACT_DIGITS_MAX;
        is_exact.then_some(Self { is_negative, digits, decimals, len })
    }

    /// `None` unless one division rounds correctly, which it does when both its sides are exact.
    #[inline(always)]
    pub fn float(self) -> Option<f64> {
        let magnitude = self.digits as i64 as f64 / POWERS_OF_TEN[self.decimals];
        // A branch on the sign would often be guessed wrongly.
        (self.digits <= 1 << 53)
            .then_some(f64::from_bits(magnitude.to_bits() | u64::from(self.is_negative) << 63))
    }

    #[inline(always)]
    pub fn signed(self) -> Option<i64> {
        let magnitude = i64::try_from(self.digits).ok().filter(|_| self.decimals == 0)?;
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// An integer if it has no point.
    #[inline(always)]
    pub fn value(self) -> Option<Value<'static>> {
        if self.decimals == 0 { self.signed().map(Value::Signed) } else { self.float().map(Value::Float) }
    }
}

/// Gives where the digits end. Eight at a time, since a loop over each would guess that end wrongly.
#[inline(always)]
fn push_digits(bytes: &[u8], mut at: usize, number: &mut u64) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    const SHIFTS: [u64; 9] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk) ^ (ONES * u64::from(b'0'));
        let count = ((word | word.wrapping_add(ONES * (0x7f - 9))) & (ONES << 7)).trailing_zeros() / 8;
        let digits = word.unbounded_shl(64 - 8 * count);
        let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        let eight = (fours & 0xffff) * 10_000 + (fours >> 32);
        *number = number.wrapping_mul(SHIFTS[count as usize]).wrapping_add(eight);
        at += count as usize;
        if count < 8 {
            return at;
        }
    }
    while let Some(digit @ 0..=9) = bytes.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        *number = number.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// A whole number with no sign, such as a Unix time.
#[inline]
pub(crate) fn long_digits(text: &str) -> Option<i64> {
    let mut number = 0;
    let is_whole = push_digits(text.as_bytes(), 0, &mut number) == text.len()
        && (1..=EXACT_DIGITS_MAX).contains(&text.len());
    number.try_into().ok().filter(|_| is_whole)
}

/// Any finite number. A whole one is an integer if it fits 64 bits.
pub(crate) fn parse(text: &str) -> Option<Value<'static>> {
    let whole = text.parse().map(Value::Signed).or_else(|_| text.parse().map(Value::Unsigned));
    whole.ok().or_else(|| float(text).map(Value::Float))
}

pub(crate) fn float(text: &str) -> Option<f64> {
    fast_float2::parse(text).ok().filter(|number: &f64| number.is_finite())
}

/// What C, Arduino, Python and JavaScript print for a reading that failed.
pub(crate) fn is_no_value(word: &str) -> bool {
    let word = word.strip_prefix(['-', '+']).unwrap_or(word);
    ["nan", "inf", "infinity", "ovf", "null"].iter().any(|known| word.eq_ignore_ascii_case(known))
}

/// A decimal number, with or without an exponent, times `factor`, cut toward zero. It saturates.
pub(crate) fn scale(text: &str, factor: i64) -> Option<i128> {
    /// With a factor of up to 10^13, a product of this many digits fits an i128.
    const SIGNIFICANT_MAX: i128 = 10i128.pow(24);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?);
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    exponent -= fraction.len() as i64;
    let mut digits = 0i128;
    for byte in whole.bytes().chain(fraction.bytes()) {
        let digit = char::from(byte).to_digit(10)?;
        if digits < SIGNIFICANT_MAX {
            digits = digits * 10 + i128::from(digit);
        } else {
            exponent += 1;
        }
    }
    let power = 10i128.saturating_pow(exponent.unsigned_abs().min(40) as u32);
    let product = digits * i128::from(factor);
    let magnitude = if exponent < 0 { product / power } else { product.saturating_mul(power) };
    Some(if mantissa.starts_with('-') { -magnitude } else { magnitude })
}
