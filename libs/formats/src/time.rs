//! Times as readers give and get them.

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::clock::{Clock, SECOND};
use crate::digits::{append, padded};
use crate::rejects::Quoted;

const MINUTE: i64 = 60 * SECOND;

/// Writes times in UTC, with only the decimals that they need. Most share the minute of the one before.
#[derive(Default)]
pub struct TimeWriter {
    minute: Option<i64>,
    /// Its text, up to the seconds.
    start: [u8; 17],
}

impl TimeWriter {
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, nanos: i64) {
        let (minute, rest) = (nanos.div_euclid(MINUTE), nanos.rem_euclid(MINUTE) as u64);
        if self.minute != Some(minute) {
            self.begin(minute);
        }
        let (tenths, (decimals, count)) =
            (padded((rest / 100_000_000) as u32).0, padded((rest % 100_000_000) as u32));
        let mut end = [0; 12];
        end[..4].copy_from_slice(&[tenths[5], tenths[6], b'.', tenths[7]]);
        end[4..].copy_from_slice(&decimals);
        out.extend_from_slice(&self.start);
        append(out, &end, if rest % SECOND as u64 == 0 { 2 } else { 4 + count });
        out.push(b'Z');
    }

    fn begin(&mut self, minute: i64) {
        // Every i64 of nanoseconds is inside jiff's range.
        let civil = Offset::UTC.to_datetime(Timestamp::from_second(60 * minute).unwrap_or_default());
        let date = padded(civil.year() as u32 * 10_000 + civil.month() as u32 * 100 + civil.day() as u32).0;
        let clock = padded(civil.hour() as u32 * 100 + civil.minute() as u32).0;
        (self.minute, self.start) = (Some(minute), *b"0000-00-00T00:00:");
        for (at, pair) in [
            (0, &date[..]),
            (2, &date[2..]),
            (5, &date[4..]),
            (8, &date[6..]),
            (11, &clock[4..]),
            (14, &clock[6..]),
        ] {
            self.start[at..at + 2].copy_from_slice(&pair[..2]);
        }
    }
}

pub fn write_rfc3339(out: &mut Vec<u8>, nanos: i64) {
    TimeWriter::default().write(out, nanos);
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
