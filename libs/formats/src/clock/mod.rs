//! Times as senders write them, to nanoseconds since 1970.

mod spelling;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use self::spelling::{Cursor, civil_date};
use crate::number;
use crate::{DateOrder, Precision, WriteParams};

pub(crate) const SECOND: i64 = 1_000_000_000;
/// Longer than any way to write a time; bounds the work spent on other text.
const TIME_BYTES_MAX: usize = 100;
/// March 1973 in seconds. A smaller number is more likely a counter, or a spreadsheet's count of days.
pub(crate) const EPOCH_PLAUSIBLE_MIN: i128 = 100_000_000;
const YEAR_2000: i128 = 946_684_800 * SECOND as i128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TimeError {
    #[error("is not a time; write it like 2027-01-31T12:00:00Z or as a Unix time, or set time_key")]
    Unreadable,
    #[error(
        "could be day first or month first, and no other record shows which; set date_order to dmy or mdy"
    )]
    Ambiguous,
    #[error("has a two-digit year that could be at either end; set date_order to dmy, mdy or ymd")]
    ShortYear,
    #[error("is not a date in the order that date_order gives or the other records show")]
    WrongOrder,
    #[error("is outside the years 1678 to 2261; check precision")]
    OutOfRange,
    #[error(
        "is too small for a Unix time; write dates like 2027-01-31T12:00:00Z, or set precision if it is one"
    )]
    Implausible,
}

/// What the dates of a body show about their order.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DateEvidence {
    pub has_ambiguous: bool,
    /// Also counts dates such as 01/01/2027, which read the same both ways.
    has_any: bool,
    day_first: bool,
    month_first: bool,
}

impl DateEvidence {
    /// Whether the order matters and nothing shows it yet.
    pub fn is_open(self) -> bool {
        self.has_any && !self.day_first && !self.month_first
    }

    pub fn merge(&mut self, other: Self) {
        self.has_ambiguous |= other.has_ambiguous;
        self.has_any |= other.has_any;
        self.day_first |= other.day_first;
        self.month_first |= other.month_first;
    }

    pub fn proven(self) -> Option<DateOrder> {
        match (self.day_first, self.month_first) {
            (true, false) => Some(DateOrder::DayFirst),
            (false, true) => Some(DateOrder::MonthFirst),
            _ => None,
        }
    }
}

impl Precision {
    #[inline]
    pub(crate) fn nanos(self) -> i64 {
        match self {
            Self::Hours => 3600 * SECOND,
            Self::Minutes => 60 * SECOND,
            Self::Seconds => SECOND,
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }

    /// InfluxDB 3's thresholds: each unit reaches to the year 2128.
    #[inline]
    fn by_size(number: i128) -> Self {
        match number.unsigned_abs() {
            ..5_000_000_000 => Self::Seconds,
            5_000_000_000..5_000_000_000_000 => Self::Millis,
            5_000_000_000_000..5_000_000_000_000_000 => Self::Micros,
            _ => Self::Nanos,
        }
    }
}

#[derive(Default)]
pub(crate) struct Clock<'a> {
    precision: Option<Precision>,
    expects_nanos: bool,
    zone: Option<&'a TimeZone>,
    order: Option<DateOrder>,
    pub evidence: DateEvidence,
}

pub(crate) fn narrow(nanos: i128) -> Result<i64, TimeError> {
    nanos.try_into().map_err(|_| TimeError::OutOfRange)
}

impl<'a> Clock<'a> {
    pub fn new(params: &'a WriteParams) -> Self {
        let zone = params.tz.as_ref().map(|(_, zone)| zone);
        Self {
            precision: params.precision,
            expects_nanos: params.expects_nanos,
            zone,
            order: params.date_order,
            evidence: DateEvidence::default(),
        }
    }

    #[inline]
    pub fn whole_epoch(&self, number: i64) -> i128 {
        i128::from(number) * i128::from(self.precision.unwrap_or_else(|| self.guess(number.into())).nanos())
    }

    /// Where nanoseconds are expected, a small number is a clock that was never set, unless in a larger unit it
    /// is a time in this century: then its sender forgot `precision`.
    #[inline]
    fn guess(&self, number: i128) -> Precision {
        match Precision::by_size(number) {
            Precision::Nanos => Precision::Nanos,
            unit if self.expects_nanos && number * i128::from(unit.nanos()) < YEAR_2000 => Precision::Nanos,
            unit => unit,
        }
    }

    /// A Unix time, which may have a fraction.
    #[inline]
    pub fn epoch(&self, text: &str) -> Option<i128> {
        if let Some(number) = number::long_digits(text) {
            return Some(self.whole_epoch(number));
        }
        let unit = self.precision.or_else(|| number::scale(text, 1).map(|number| self.guess(number)))?;
        number::scale(text, unit.nanos())
    }

    /// A date with or without a time of day, or a Unix time.
    pub fn parse(&mut self, text: &str) -> Result<i128, TimeError> {
        let text = text.trim();
        if text.len() > TIME_BYTES_MAX {
            return Err(TimeError::Unreadable);
        }
        let mut cursor = Cursor(text.as_bytes());
        let date = self.date(&mut cursor);
        match date.and_then(|date| Ok((date, cursor.rest_of_day().ok_or(TimeError::Unreadable)?))) {
            Ok((date, (time, offset))) => self.instant(date, time, offset),
            Err(TimeError::Unreadable) => {
                self.epoch(text).or_else(|| foreign(text)).ok_or(TimeError::Unreadable)
            }
            Err(error) => Err(error),
        }
    }

    /// `None` unless `time` is a time of day.
    pub fn join(&mut self, date: &str, time: &str) -> Option<Result<i128, TimeError>> {
        let (time, offset) = Cursor(time.trim().as_bytes()).time_of_day(false)?;
        let mut cursor = Cursor(date.trim().as_bytes());
        // A spreadsheet may give a date the time of midnight.
        Some(self.date(&mut cursor).and_then(|date| match cursor.rest_of_day() {
            Some((Time::MIN, _)) => self.instant(date, time, offset),
            _ => Err(TimeError::Unreadable),
        }))
    }

    fn instant(&self, date: Date, time: Time, offset: Option<i32>) -> Result<i128, TimeError> {
        let local = DateTime::from_parts(date, time);
        let offset = offset.or_else(|| {
            // In the hour that a change of clocks skips or repeats, the offset before the change applies.
            Some(match self.zone?.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset.seconds(),
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => {
                    before.seconds()
                }
            })
        });
        let since_1970 = local.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Ok(since_1970.as_nanos() - i128::from(offset.unwrap_or(0)) * i128::from(SECOND))
    }

    fn date(&mut self, cursor: &mut Cursor) -> Result<Date, TimeError> {
        let digit_count = cursor.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        if matches!(digit_count, 8 | 12 | 14) && self.precision.is_none() {
            // As Unix times these would fall in the 1970s.
            let date = cursor.compact_date().filter(|date| (1990..2100).contains(&date.year()));
            return date.ok_or(TimeError::Unreadable);
        }
        let start = *cursor;
        let Some(([first, second, third], [first_width, third_width], separator)) = cursor.date_parts()
        else {
            *cursor = start;
            return cursor.named_date().ok_or(TimeError::Unreadable);
        };
        if first_width == 4 {
            return civil_date(first, second, third).ok_or(TimeError::Unreadable);
        }
        if first_width > 2 || !matches!(third_width, 2 | 4) {
            return Err(TimeError::Unreadable);
        }
        let (day_first, month_first) = (civil_date(third, second, first), civil_date(third, first, second));
        match self.order {
            Some(DateOrder::DayFirst) => day_first.ok_or(TimeError::WrongOrder),
            Some(DateOrder::MonthFirst) => month_first.ok_or(TimeError::WrongOrder),
            Some(DateOrder::YearFirst) => civil_date(first, second, third).ok_or(TimeError::WrongOrder),
            None if separator == b'-' && third_width == 2 => Err(TimeError::ShortYear),
            None => {
                self.evidence.has_any = true;
                self.evidence.day_first |= month_first.is_none() && day_first.is_some();
                self.evidence.month_first |= day_first.is_none() && month_first.is_some();
                if day_first.is_some() && month_first.is_some() && first != second {
                    self.evidence.has_ambiguous = true;
                    return Err(TimeError::Ambiguous);
                }
                day_first.or(month_first).ok_or(TimeError::Unreadable)
            }
        }
    }
}

/// The forms with a weekday or a zone's name. Their first check spares other text the cost of an error.
fn foreign(text: &str) -> Option<i128> {
    let zoned = match text.as_bytes() {
        [_, _, _, b',', ..] => jiff::fmt::rfc2822::parse(text),
        [b'0'..=b'9', .., b']'] => text.parse(),
        _ => return None,
    };
    Some(zoned.ok()?.timestamp().as_nanosecond())
}
