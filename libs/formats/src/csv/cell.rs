//! What a cell's text stands for, and which decimal mark a body uses.

use penstock_event::Value;

use crate::number::{self, Plain};
use crate::record::TEXT;
use crate::rejects::Quoted;
use crate::{BodyError, DecimalMark};

/// What the cells of a body show about their decimal mark.
#[derive(Clone, Debug, Default)]
pub(crate) struct MarkEvidence {
    pub delimiter: u8,
    /// Cells such as `21.5`, and such as `21,5`.
    point: bool,
    comma: bool,
    /// A cell such as `1.234,5`.
    points_group: bool,
    /// The first cell such as `1.234`, and the first such as `1,234`.
    unclear_point: Option<String>,
    unclear_comma: Option<String>,
}

impl MarkEvidence {
    /// `None` if no cell depends on the mark, or none shows it.
    fn proven(&self) -> Option<DecimalMark> {
        match (self.point, self.comma) {
            // Among commas and decimal points, "1,2" is a list.
            (true, true) if self.delimiter == b',' => Some(DecimalMark::Point),
            (_, true) => Some(DecimalMark::Comma),
            (true, false) => Some(DecimalMark::Point),
            (false, false) => None,
        }
    }

    /// The mark, if cells show it and none shows the other.
    pub fn sole(&self) -> Option<DecimalMark> {
        self.proven().filter(|_| self.point != self.comma)
    }

    /// Whether the mark matters and nothing shows it yet.
    pub fn is_open(&self) -> bool {
        let matters = self.unclear_comma.is_some() || self.unclear_point.is_some() && self.delimiter != b',';
        matters && self.proven().is_none()
    }

    pub fn merge(&mut self, other: Self) {
        self.delimiter = other.delimiter;
        self.point |= other.point;
        self.comma |= other.comma;
        self.points_group |= other.points_group;
        self.unclear_point = self.unclear_point.take().or(other.unclear_point);
        self.unclear_comma = self.unclear_comma.take().or(other.unclear_comma);
    }

    /// The mark to read the body again with, if taking every lone `.` and `,` for a decimal mark was wrong.
    pub fn correction(&self) -> Result<Option<DecimalMark>, BodyError> {
        let unclear = match (self.proven(), &self.unclear_point, &self.unclear_comma) {
            (Some(DecimalMark::Point), _, unclear) => {
                return Ok((self.comma || unclear.is_some()).then_some(DecimalMark::Point));
            }
            (Some(DecimalMark::Comma), Some(_), _) if self.points_group && !self.point => {
                return Ok(Some(DecimalMark::Comma));
            }
            (Some(DecimalMark::Comma), Some(cell), _) | (None, Some(_), Some(cell)) => cell,
            // Semicolons are what spreadsheets use where the comma is the decimal mark.
            (None, None, Some(cell)) if self.delimiter != b';' => cell,
            _ => return Ok(None),
        };
        Err(BodyError(format!(
            "{} could be a decimal number or a whole one in thousands; set decimal (--decimal) to point or comma",
            Quoted(unclear)
        )))
    }
}

pub(crate) struct CellReader {
    mark: Option<DecimalMark>,
    pub evidence: MarkEvidence,
    digits: String,
}

impl CellReader {
    pub fn new(mark: Option<DecimalMark>, delimiter: u8) -> Self {
        Self { mark, evidence: MarkEvidence { delimiter, ..MarkEvidence::default() }, digits: String::new() }
    }

    /// `None` for no value. For text, only the type.
    #[inline(always)]
    pub fn read(&mut self, text: &str) -> Option<Value<'static>> {
        let bytes = text.as_bytes();
        if let Some(plain) = Plain::scan(bytes)
            && plain.len == bytes.len()
            && !matches!(bytes, [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
            && (plain.decimals != 3
                || self.evidence.unclear_point.is_some()
                || self.mark == Some(DecimalMark::Point))
            && let Some(value) = plain.value()
        {
            self.evidence.point |= plain.decimals != 0 && (plain.decimals != 3 || !is_grouped(text, '.'));
            return Some(value);
        }
        self.read_other(text)
    }

    #[inline(never)]
    fn read_other(&mut self, text: &str) -> Option<Value<'static>> {
        match text {
            "" => None,
            "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            _ if text.len() <= "-infinity".len() && number::is_no_value(text) => None,
            _ if text.starts_with(|first: char| first.is_ascii_alphabetic()) => Some(TEXT),
            _ => Some(self.number(text).unwrap_or(TEXT)),
        }
    }

    fn number(&mut self, text: &str) -> Option<Value<'static>> {
        const GROUP_GAPS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];
        let padded = text.trim();
        let unsigned = padded.strip_prefix(['-', '+', '−']).unwrap_or(padded);
        let last_mark = unsigned.rfind(['.', ',']).map(|at| (at, char::from(unsigned.as_bytes()[at])));
        let decimal_at = last_mark.filter(|&(_, mark)| {
            let is_other = self.mark.is_some_and(|given| (given == DecimalMark::Point) != (mark == '.'));
            !(is_grouped(unsigned, mark) && (is_other || unsigned.matches(mark).count() > 1))
        });
        let (whole, fraction) =
            decimal_at.map_or((unsigned, ""), |(at, _)| (&unsigned[..at], &unsigned[at + 1..]));
        let mark = decimal_at.map(|(_, mark)| mark);
        let gap = whole.chars().find(|letter| matches!(letter, '.' | ',') || GROUP_GAPS.contains(letter));
        let is_refused = match gap {
            // Without a fraction, 192.168.100.200 is an address and 555 123 456 a phone number.
            Some('.') if mark.is_none() => {
                self.mark != Some(DecimalMark::Comma) || whole.matches('.').count() == 3
            }
            Some(' ') if mark.is_none() => true,
            Some(gap) => Some(gap) == mark || !is_grouped(whole, gap),
            None => false,
        };
        if is_refused || mark == Some(',') && self.mark == Some(DecimalMark::Point) {
            return None;
        }
        self.digits.clear();
        self.digits.extend(padded.starts_with(['-', '−']).then_some('-'));
        self.digits.extend(whole.chars().filter(|&letter| Some(letter) != gap));
        self.digits.extend(mark.map(|_| '.'));
        self.digits.push_str(fraction);
        let value = plain_number(&self.digits)?;
        if self.mark.is_none() {
            let evidence = &mut self.evidence;
            match mark {
                Some('.') if is_grouped(unsigned, '.') => {
                    evidence.unclear_point.get_or_insert_with(|| text.into());
                }
                Some(',') if is_grouped(unsigned, ',') => {
                    evidence.unclear_comma.get_or_insert_with(|| text.into());
                }
                Some('.') => evidence.point = true,
                Some(_) => evidence.comma = true,
                None => evidence.point |= gap == Some(','),
            }
            evidence.points_group |= gap == Some('.');
        }
        Some(value)
    }
}

/// Whether `text` is a whole number with `gap` between its thousands.
fn is_grouped(text: &str, gap: char) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    text.trim_start_matches('-').split_once(gap).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && is_digits(first)
            && rest.split(gap).all(|group| group.len() == 3 && is_digits(group))
    })
}

/// A number in text, unless it looks like an id: `007`, or hex digits such as `26011e05`.
pub(crate) fn plain_number(text: &str) -> Option<Value<'static>> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_id = !unsigned.contains('.')
        && match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => {
                !exponent.starts_with(['-', '+']) && (mantissa.len() > 1 || exponent.len() > 2)
            }
            None => unsigned.len() > 1 && unsigned.starts_with('0'),
        };
    if is_id || unsigned.starts_with(['+', '-']) { None } else { number::parse(text) }
}
