//! Times as readers give and get them.

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::clock::{Clock, SECOND};
use crate::rejects::Quoted;

/// In UTC, with only the decimals that it needs.
pub fn write_rfc3339(out: &mut Vec<u8>, nanos: i64) {
    // Every i64 of nanoseconds is inside jiff's range.
    let second = Timestamp::from_second(nanos.div_euclid(SECOND)).unwrap_or_default();
    let civil = Offset::UTC.to_datetime(second);
    let mut text = *b"0000-00-00T00:00:00.000000000";
    let mut put = |place: std::ops::Range<usize>, mut number: u32| {
        for digit in text[place].iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
    };
    put(0..4, civil.year() as u32);
    put(5..7, civil.month() as u32);
    put(8..10, civil.day() as u32);
    put(11..13, civil.hour() as u32);
    put(14..16, civil.minute() as u32);
    put(17..19, civil.second() as u32);
    put(20..29, nanos.rem_euclid(SECOND) as u32);
    let len = text[20..].iter().rposition(|&digit| digit != b'0').map_or(19, |last| 21 + last);
    out.extend_from_slice(&text[..len]);
    out.push(b'Z');
}

pub fn rfc3339(nanos: i64) -> String {
    let mut out = Vec::with_capacity(30);
    write_rfc3339(&mut out, nanos);
    out.into_iter().map(char::from).collect()
}

/// A read's `from` or `to`: a time, a date, a Unix time, `now`, or a distance from now such as `-1h`.
/// One beyond the years 1678 to 2261 becomes the nearest time that can be stored.
pub fn parse_bound(text: &str, now: i64) -> Result<i64, String> {
    let absolute = |text: &str| Clock::default().parse(text).ok();
    // A query string turns a `+` into a space.
    let restored = || text.rsplit_once(' ').map(|(before, after)| format!("{before}+{after}"));
    let either = |text: &str| absolute(text).or_else(|| relative(text, now));
    let nanos = either(text).or_else(|| either(&restored()?)).ok_or_else(|| {
        let forms = "2027-01-31T12:00:00Z, 2027-01-31, a Unix time, now, or a distance from now such as -1h";
        format!("{} is not a time; give one like {forms}", Quoted(text))
    })?;
    Ok(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

fn relative(text: &str, now: i64) -> Option<i128> {
    if text == "now" {
        return Some(now.into());
    }
    let signed = text.strip_prefix("now").unwrap_or(text);
    let distance = humantime::parse_duration(signed.strip_prefix(['-', '+'])?).ok()?.as_nanos() as i128;
    Some(i128::from(now) + if signed.starts_with('-') { -distance } else { distance })
}
