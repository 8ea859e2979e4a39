//! Flattens a JSON object into a record.
//!
//! serde_json does not fit: it stops at the bare `nan` of a failed sensor, cannot go on after a bad record,
//! and shows a visitor a time such as 1714557600.123456789 only as a float.

use penstock_event::Value;

use crate::find;
use crate::keys::Role;
use crate::number::{self, Plain};
use crate::record::{ARRAY, ENTRIES_MAX, Record, Span, TEXT};

/// Far beyond any device's payload, and shallow enough for any stack.
const DEPTH_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("invalid JSON: expected {0}")]
    Expected(&'static str),
    #[error("the JSON is nested more than {DEPTH_MAX} deep")]
    TooDeep,
}

pub(crate) struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
    /// The path of a wrapper's records, which are passed over and not flattened.
    pub records_key: Option<&'a str>,
    /// Where the value at that path starts, once it has been seen.
    pub records_at: Option<usize>,
    /// The keys of earlier records by their place. Most records repeat them, and comparing beats searching.
    known_keys: Vec<&'a [u8]>,
    key_count: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Self { text, at, records_key: None, records_at: None, known_keys: Vec::new(), key_count: 0 }
    }

    /// The next byte that is not white space.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte @ b'!'.. => return Some(byte),
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Adds the object that comes next to `record`.
    pub fn record(&mut self, record: &mut Record) -> Result<(), Fault> {
        if self.peek() != Some(b'{') {
            return Err(Fault::Expected("an object such as {\"temp\":21.5}"));
        }
        self.key_count = 0;
        self.object(record, None, 1)
    }

    fn object(&mut self, record: &mut Record, parent: Option<Span>, depth: usize) -> Result<(), Fault> {
        if depth > DEPTH_MAX {
            return Err(Fault::TooDeep);
        }
        self.at += 1;
        while !self.eat(b'}') {
            let key = self.key(record)?;
            let name = parent.map_or(key, |parent| record.dotted(parent, key));
            match self.peek() {
                Some(b'{' | b'[') if self.records_key.is_some_and(|path| path == record.get(name)) => {
                    self.records_at = Some(self.at);
                    self.skip_value();
                }
                Some(b'{') => self.object(record, Some(name), depth + 1)?,
                Some(b'[') => {
                    let start = record.mark();
                    self.copy(record, depth + 1)?;
                    record.push(name, record.since(start), ARRAY, Role::VALUE);
                }
                Some(b'"') => {
                    let text = self.string(record)?;
                    record.push(name, text, TEXT, Role::VALUE);
                }
                _ => {
                    let start = self.at;
                    if let Some(value) = self.literal()? {
                        record.push(name, Span { start, end: self.at }, value, Role::VALUE);
                    }
                }
            }
            if !self.eat(b',') {
                return if self.eat(b'}') { Ok(()) } else { Err(Fault::Expected("a comma or }")) };
            }
        }
        Ok(())
    }

    /// Reads a key and its colon.
    #[inline(always)]
    fn key(&mut self, record: &mut Record) -> Result<Span, Fault> {
        self.key_count += 1;
        if let Some(known) = self.known_keys.get(self.key_count - 1)
            && let Some([b'"', key @ .., b'"', b':']) =
                self.text.as_bytes().get(self.at..self.at + known.len() + 3)
            && find::is_same(key, known)
        {
            let start = self.at + 1;
            self.at += known.len() + 3;
            return Ok(Span { start, end: start + known.len() });
        }
        self.new_key(record)
    }

    /// A shell strips the quotes from ThingsBoard's curl examples, so they are optional.
    #[inline(never)]
    fn new_key(&mut self, record: &mut Record) -> Result<Span, Fault> {
        let key = match self.peek() {
            Some(b'"') => self.string(record)?,
            Some(b'a'..=b'z' | b'A'..=b'Z' | b'_') => self.word(),
            _ => return Err(Fault::Expected("a key in double quotes")),
        };
        // A key with an escape is in the scratch space, and is searched every time.
        let known = self.text.as_bytes().get(key.start..key.end).unwrap_or_default();
        match self.known_keys.get_mut(self.key_count - 1) {
            Some(place) => *place = known,
            None if self.key_count <= ENTRIES_MAX => self.known_keys.push(known),
            None => {}
        }
        if self.eat(b':') { Ok(key) } else { Err(Fault::Expected("a colon")) }
    }

    fn word(&mut self) -> Span {
        let start = self.at;
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+' | b'.');
        self.at += self.text.as_bytes()[start..].iter().take_while(|byte| is_part(byte)).count();
        Span { start, end: self.at }
    }

    /// A number or a boolean; `None` for null and for a failed reading.
    #[inline(always)]
    fn literal(&mut self) -> Result<Option<Value<'static>>, Fault> {
        let rest = &self.text.as_bytes()[self.at..];
        if let Some(plain) = Plain::scan(rest)
            && matches!(rest.get(plain.len), Some(b',' | b'}' | b']' | b'\n'))
            && !has_leading_zero(rest)
            && let Some(value) = plain.value()
        {
            self.at += plain.len;
            return Ok(Some(value));
        }
        self.other_literal()
    }

    #[inline(never)]
    fn other_literal(&mut self) -> Result<Option<Value<'static>>, Fault> {
        let span = self.word();
        let word = &self.text[span.start..span.end];
        let value = match word {
            "true" => Some(Value::Bool(true)),
            "false" => Some(Value::Bool(false)),
            _ if is_number(word) => number::parse(word),
            _ if number::is_no_value(word) => return Ok(None),
            _ => None,
        };
        if value.is_none() {
            self.at = span.start;
            return Err(Fault::Expected(
                "a value: a number in range, true, false, null or text in double quotes",
            ));
        }
        Ok(value)
    }

    #[inline(always)]
    fn string(&mut self, record: &mut Record) -> Result<Span, Fault> {
        let start = self.at + 1;
        self.at = string_stop(self.text.as_bytes(), start);
        if self.text.as_bytes().get(self.at) == Some(&b'"') {
            self.at += 1;
            return Ok(Span { start, end: self.at - 1 });
        }
        self.escaped_string(record, start)
    }

    #[inline(never)]
    fn escaped_string(&mut self, record: &mut Record, mut start: usize) -> Result<Span, Fault> {
        let (bytes, mark) = (self.text.as_bytes(), record.mark());
        loop {
            record.scratch.push_str(&self.text[start..self.at]);
            match bytes.get(self.at) {
                Some(b'"') => break,
                Some(b'\\') => record.scratch.push(self.escape().ok_or(Fault::Expected("a valid escape"))?),
                _ => return Err(Fault::Expected("a closing quote")),
            }
            start = self.at;
            self.at = string_stop(bytes, start);
        }
        self.at += 1;
        Ok(record.since(mark))
    }

    fn escape(&mut self) -> Option<char> {
        let unit = |at: usize| {
            let digits = self.text.get(at..at + 6)?.strip_prefix("\\u")?;
            u16::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
        };
        let (letter, len) = match *self.text.as_bytes().get(self.at + 1)? {
            byte @ (b'"' | b'\\' | b'/') => (byte.into(), 2),
            b'b' => ('\u{8}', 2),
            b'f' => ('\u{c}', 2),
            b'n' => ('\n', 2),
            b'r' => ('\r', 2),
            b't' => ('\t', 2),
            _ => {
                let letter =
                    char::decode_utf16([unit(self.at)?, unit(self.at + 6).unwrap_or(0)]).next()?.ok()?;
                (letter, 6 * letter.len_utf16())
            }
        };
        self.at += len;
        Some(letter)
    }

    /// Writes the next value to the scratch space as strict JSON with no white space.
    fn copy(&mut self, record: &mut Record, depth: usize) -> Result<(), Fault> {
        let (open, close, expected) = match self.peek() {
            Some(b'[') => ('[', b']', "a comma or ]"),
            Some(b'{') => ('{', b'}', "a comma or }"),
            Some(b'"') => return self.copy_string(record),
            _ => {
                let start = self.at;
                let is_value = self.literal()?.is_some();
                record.scratch.push_str(if is_value { &self.text[start..self.at] } else { "null" });
                return Ok(());
            }
        };
        if depth > DEPTH_MAX {
            return Err(Fault::TooDeep);
        }
        self.at += 1;
        record.scratch.push(open);
        let mut is_first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut is_first) {
                record.scratch.push(',');
            }
            if open == '{' {
                self.copy_string(record)?;
                self.eat(b':').then(|| record.scratch.push(':')).ok_or(Fault::Expected("a colon"))?;
            }
            self.copy(record, depth + 1)?;
            if !self.eat(b',') && self.peek() != Some(close) {
                return Err(Fault::Expected(expected));
            }
        }
        record.scratch.push(close.into());
        Ok(())
    }

    fn copy_string(&mut self, record: &mut Record) -> Result<(), Fault> {
        if self.peek() != Some(b'"') {
            return Err(Fault::Expected("a key in double quotes"));
        }
        let (start, len) = (self.at, record.scratch.len());
        self.string(record)?;
        record.scratch.truncate(len);
        record.scratch.push_str(&self.text[start..self.at]);
        Ok(())
    }

    /// Passes a value that may be broken or of any depth, by its brackets and quotes. False if it never ends.
    pub fn skip_value(&mut self) -> bool {
        let (bytes, mut depth) = (self.text.as_bytes(), 0usize);
        while let Some(&byte) = bytes.get(self.at) {
            match byte {
                b',' | b']' | b'}' if depth == 0 => return true,
                b'[' | b'{' => depth += 1,
                b']' | b'}' if depth == 1 => {
                    self.at += 1;
                    return true;
                }
                b']' | b'}' => depth -= 1,
                b'"' => loop {
                    self.at = string_stop(bytes, self.at + 1);
                    match bytes.get(self.at) {
                        Some(b'\\') if self.at + 1 < bytes.len() => self.at += 1,
                        None => return false,
                        Some(b'"' | b'\n') => break,
                        Some(_) => {}
                    }
                },
                _ => {}
            }
            self.at += 1;
        }
        false
    }
}

#[inline(always)]
fn has_leading_zero(number: &[u8]) -> bool {
    matches!(number, [b'0', b'0'..=b'9', ..] | [b'-', b'0', b'0'..=b'9', ..])
}

/// Rules out what a float parser takes and JSON does not: `+1`, `01`, `.5`, `1.` and `inf`.
fn is_number(word: &str) -> bool {
    let starts_with_digit = |text: &str| text.starts_with(|letter: char| letter.is_ascii_digit());
    starts_with_digit(word.strip_prefix('-').unwrap_or(word))
        && !has_leading_zero(word.as_bytes())
        && word.split_once('.').is_none_or(|(_, fraction)| starts_with_digit(fraction))
}

/// The next quote, backslash or control character, or the end.
#[inline(always)]
fn string_stop(bytes: &[u8], at: usize) -> usize {
    let mut at = find::candidate(bytes, at, b' ', [b'"', b'\\']);
    while bytes.get(at).is_some_and(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
        at += 1;
    }
    at
}
