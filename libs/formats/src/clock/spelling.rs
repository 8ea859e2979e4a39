//! The ways that people and devices spell a date and a time of day.

use jiff::civil::{Date, Time};

pub(super) fn civil_date(year: u32, month: u32, day: u32) -> Option<Date> {
    let year = match year {
        ..69 => 2000 + year,
        69..100 => 1900 + year,
        _ => year,
    };
    let first = Date::new(year as i16, (1..=12).contains(&month).then_some(month as i8)?, 1).ok()?;
    let day = (1..=first.days_in_month() as u32).contains(&day).then_some(day as i8)?;
    Date::new(first.year(), first.month(), day).ok()
}

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl Cursor<'_> {
    /// One to `width_max` digits, and how many there were.
    #[inline]
    fn number(&mut self, width_max: usize) -> Option<(u32, usize)> {
        let (mut number, mut width) = (0, 0);
        while let (true, [digit @ b'0'..=b'9', rest @ ..]) = (width < width_max, self.0) {
            (number, width, self.0) = (number * 10 + u32::from(digit - b'0'), width + 1, rest);
        }
        (width > 0).then_some((number, width))
    }

    #[inline]
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) =
            self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    fn word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    /// Also the no-break spaces that some locales put before AM and PM.
    fn blanks(&mut self) {
        while self.word(" ") || self.word("\u{202f}") || self.word("\u{a0}") {}
    }

    /// Three numbers, the widths of the outer two, and what is between them.
    pub fn date_parts(&mut self) -> Option<([u32; 3], [usize; 2], u8)> {
        let (first, first_width) = self.number(4)?;
        let separator = self.one_of(b"-/.")?;
        let (second, _) = self.number(2)?;
        self.one_of(&[separator])?;
        let (third, third_width) = self.number(if first_width == 4 { 2 } else { 4 })?;
        Some(([first, second, third], [first_width, third_width], separator))
    }

    pub fn compact_date(&mut self) -> Option<Date> {
        civil_date(self.number(4)?.0, self.number(2)?.0, self.number(2)?.0)
    }

    /// `31 Jan 2027`, `31-Jan-27` or `January 31, 2027`.
    pub fn named_date(&mut self) -> Option<Date> {
        const MONTHS: [&str; 12] = [
            "january",
            "february",
            "march",
            "april",
            "may",
            "june",
            "july",
            "august",
            "september",
            "october",
            "november",
            "december",
        ];
        let gap = |cursor: &mut Self| while cursor.one_of(b" -/.,").is_some() {};
        let day = self.number(2);
        gap(self);
        self.0.first().filter(|byte| byte.is_ascii_alphabetic())?;
        let month = MONTHS.iter().position(|name| self.word(name) || self.word(&name[..3]))?;
        gap(self);
        let (day, _) = day.or_else(|| self.number(2))?;
        gap(self);
        let (year, _) = self.number(4).filter(|(_, width)| matches!(width, 2 | 4))?;
        civil_date(year, month as u32 + 1, day)
    }

    /// All that follows a date.
    pub fn rest_of_day(&mut self) -> Option<(Time, Option<i32>)> {
        if self.0.is_empty() {
            return Some((Time::MIN, None));
        }
        self.one_of(b"Tt_,");
        self.blanks();
        self.time_of_day(true)
    }

    /// A time of day and its offset in seconds, to the end of the text.
    pub fn time_of_day(&mut self, may_be_compact: bool) -> Option<(Time, Option<i32>)> {
        let (mut hour, _) = self.number(2)?;
        let has_colons = self.one_of(b":").is_some();
        let (minute, _) = self.number(2).filter(|&(_, width)| has_colons || may_be_compact && width == 2)?;
        let second = match has_colons {
            true if self.one_of(b":").is_some() => Some(self.number(2)?),
            true => None,
            false => self.number(2),
        };
        let mut nanos = 0;
        if second.is_some() && self.one_of(b".,").is_some() {
            let (fraction, width) = self.number(9)?;
            nanos = fraction * 10u32.pow(9 - width as u32);
            while self.number(9).is_some() {}
        }
        let offset = if self.0 == b"Z" { Some(0) } else { self.half_and_offset(&mut hour)? };
        // A leap second is read as the second before it.
        let second = second.map_or(0, |(second, _)| if second == 60 { 59 } else { second });
        let is_valid = hour < 24 && minute < 60 && second < 60;
        Some((
            is_valid.then(|| Time::constant(hour as i8, minute as i8, second as i8, nanos as i32))?,
            offset,
        ))
    }

    fn half_and_offset(&mut self, hour: &mut u32) -> Option<Option<i32>> {
        self.blanks();
        let is_morning = self.word("am") || self.word("a.m.");
        if is_morning || self.word("pm") || self.word("p.m.") {
            *hour = (*hour <= 12).then_some(*hour % 12 + if is_morning { 0 } else { 12 })?;
            self.blanks();
        }
        let mut offset = (self.word("z") || self.word("utc") || self.word("gmt")).then_some(0);
        if let Some(sign) = self.one_of(b"+-") {
            let (hours, _) = self.number(2).filter(|&(hours, _)| hours < 24)?;
            self.one_of(b":");
            let minutes = self.number(2).unwrap_or((0, 2));
            let (minutes, _) = Some(minutes).filter(|&(minutes, width)| minutes < 60 && width == 2)?;
            offset = Some((hours * 3600 + minutes * 60) as i32 * if sign == b'-' { -1 } else { 1 });
        }
        self.0.is_empty().then_some(offset)
    }
}
