//! Cuts a line into its measurement, tags, fields and timestamp.

use std::cmp::Ordering;

use penstock_event::Value;

use crate::find;
use crate::keys::Keys;
use crate::number::{self, Plain};
use crate::record::{ENTRIES_MAX, Record, Span, TEXT};

/// Room for this many from the start spares a request of one line from growing its lists.
const USUAL_KEYS: usize = 12;
const ESCAPED_IN_MEASUREMENTS: &[char] = &[',', ' ', '\\'];
const ESCAPED_IN_KEYS: &[char] = &[',', ' ', '=', '\\'];
const ESCAPED_IN_STRINGS: &[char] = &['"', '\\'];

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub key: &'a str,
    /// Less a string's quotes or an integer's suffix.
    pub text: &'a str,
    /// For a string, only the type.
    pub value: Value<'static>,
}

/// What is wrong, and the text that it is said of.
#[derive(Clone, Copy)]
pub(super) struct Fault<'a>(pub &'static str, pub &'a str);

/// Reads one line after another. Its texts still have their escapes.
#[derive(Default)]
pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub at: usize,
    pub measurement: &'a str,
    pub tags: Vec<(&'a str, &'a str)>,
    pub fields: Vec<Field<'a>>,
    pub timestamp: &'a str,
    pub has_escapes: bool,
    /// The keys of earlier lines by their place, tags first. Most lines repeat them, and comparing beats
    /// searching.
    known_keys: Vec<&'a str>,
    /// Whether every key of this line was at its known place, and whether those of its tags were.
    pub has_known_keys: bool,
    pub has_known_tags: bool,
    /// A string was still open at the end of the text.
    pub ran_out: bool,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        let (tags, fields) = (Vec::with_capacity(USUAL_KEYS), Vec::with_capacity(USUAL_KEYS));
        Self { text, tags, fields, known_keys: Vec::with_capacity(2 * USUAL_KEYS), ..Self::default() }
    }

    #[inline(always)]
    fn peek(&self) -> u8 {
        self.text.as_bytes().get(self.at).copied().unwrap_or(b'\n')
    }

    /// Passes blank lines and comments. False at the end.
    #[inline]
    pub fn find_line(&mut self) -> bool {
        while let Some(byte) = self.text.as_bytes().get(self.at) {
            match byte {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                b'#' => self.skip_line(),
                _ => return true,
            }
        }
        false
    }

    pub fn skip_line(&mut self) {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    }

    #[inline(always)]
    fn skip_blanks(&mut self) {
        while matches!(self.peek(), b' ' | b'\t') {
            self.at += 1;
        }
    }

    /// Reads up to a comma, a space, the line's end or, for a key, an equals sign.
    #[inline(always)]
    fn word<const IS_KEY: bool>(&mut self) -> &'a str {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        loop {
            self.at = find::candidate(bytes, self.at, b',' + 1, [b'=', b'\\']);
            match self.peek() {
                b',' | b' ' | b'\n' | b'\r' => break,
                b'=' if IS_KEY => break,
                b'\\' if matches!(bytes.get(self.at + 1), Some(b',' | b' ' | b'=' | b'\\')) => {
                    self.has_escapes = true;
                    self.at += 2;
                }
                _ => self.at += 1,
            }
        }
        &self.text[start..self.at]
    }

    #[inline(always)]
    fn key(&mut self, place: usize) -> &'a str {
        if let Some(&known) = self.known_keys.get(place)
            && let Some([key @ .., b'=']) = self.text.as_bytes().get(self.at..=self.at + known.len())
            && find::is_same(key, known.as_bytes())
        {
            self.at += known.len();
            return known;
        }
        self.new_key(place)
    }

    #[inline(never)]
    fn new_key(&mut self, place: usize) -> &'a str {
        self.has_known_keys = false;
        let key = self.word::<true>();
        // A key with a backslash must be searched every time, for its escapes to be noticed.
        let known = if key.contains('\\') { "" } else { key };
        match self.known_keys.len().cmp(&place) {
            Ordering::Greater => self.known_keys[place] = known,
            Ordering::Equal => self.known_keys.push(known),
            Ordering::Less => {}
        }
        key
    }

    #[inline]
    pub fn line(&mut self) -> Result<(), Fault<'a>> {
        self.tags.clear();
        self.fields.clear();
        (self.has_escapes, self.has_known_keys, self.has_known_tags) = (false, true, false);
        self.measurement = self.word::<false>();
        while self.peek() == b',' {
            self.at += 1;
            let key = self.key(self.tags.len());
            if self.peek() != b'=' || key.is_empty() {
                return Err(Fault("is not a tag; write key=value, with a backslash before a space", key));
            }
            self.at += 1;
            let value = self.word::<false>();
            if value.is_empty() || self.tags.len() == ENTRIES_MAX {
                let fault = if value.is_empty() { "is a tag with no value" } else { "is one tag too many" };
                return Err(Fault(fault, key));
            }
            self.tags.push((key, value));
        }
        self.has_known_tags = self.has_known_keys;
        self.skip_blanks();
        // Reading on past a bad value keeps the lines inside a later string from being taken for records.
        let mut outcome = Ok(());
        for place in self.tags.len().. {
            let key = self.key(place.min(ENTRIES_MAX));
            if self.peek() != b'=' || key.is_empty() {
                let fault = "is not a field; a line reads measurement,tag=value field=value timestamp";
                return outcome.and(Err(Fault(fault, key)));
            }
            self.at += 1;
            if let Err(fault) = self.field(key) {
                outcome = outcome.and(Err(fault));
            }
            if self.peek() != b',' {
                break;
            }
            self.at += 1;
        }
        self.skip_blanks();
        let start = self.at;
        self.at = find::candidate(self.text.as_bytes(), start, b'\r' + 1, [b'\n'; 2]);
        if self.peek() != b'\n' {
            self.skip_line();
        }
        self.timestamp = self.text[start..self.at].trim_ascii_end();
        outcome
    }

    #[inline(always)]
    fn field(&mut self, key: &'a str) -> Result<(), Fault<'a>> {
        let rest = &self.text.as_bytes()[self.at..];
        let plain = Plain::scan(rest).and_then(|plain| match rest.get(plain.len..)? {
            [b',' | b' ' | b'\n', ..] => Some((Value::Float(plain.float()?), plain.len, 0)),
            [b'i', b',' | b' ' | b'\n', ..] => Some((Value::Signed(plain.signed()?), plain.len, 1)),
            _ => None,
        });
        let (text, value) = match plain {
            Some((value, len, suffix_len)) => {
                let text = &self.text[self.at..self.at + len];
                self.at += len + suffix_len;
                (text, value)
            }
            None if self.peek() == b'"' => (self.string(key)?, TEXT),
            None => match self.other_value()? {
                Some(found) => found,
                None => return Ok(()),
            },
        };
        if self.fields.len() == ENTRIES_MAX {
            return Err(Fault("is one field too many", key));
        }
        self.fields.push(Field { key, text, value });
        Ok(())
    }

    /// `None` for a failed reading.
    #[inline(never)]
    fn other_value(&mut self) -> Result<Option<(&'a str, Value<'static>)>, Fault<'a>> {
        let word = self.word::<false>().trim_ascii_end();
        let digits = word.strip_suffix(['i', 'u']).unwrap_or(word);
        let value = match word {
            "t" | "T" | "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "f" | "F" | "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            _ if number::is_no_value(digits) => return Ok(None),
            _ if word.ends_with('i') => digits.parse().ok().map(Value::Signed),
            _ if word.ends_with('u') => digits.parse().ok().map(Value::Unsigned),
            _ => number::float(word).map(Value::Float),
        };
        let fault =
            "is not a field value; write a number (1.5, 1i or 1u) in range, true, false or a \"string\"";
        value.map(|value| Some((digits, value))).ok_or(Fault(fault, word))
    }

    #[inline(never)]
    fn string(&mut self, key: &'a str) -> Result<&'a str, Fault<'a>> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let mut end = start;
        while let Some(found) = bytes.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
            end += found;
            if bytes[end] == b'\\' {
                self.has_escapes = true;
                end += 2;
            } else if matches!(bytes.get(end + 1), None | Some(b',' | b' ' | b'\t' | b'\r' | b'\n')) {
                self.at = end + 1;
                return Ok(&self.text[start..end]);
            } else {
                break;
            }
        }
        self.ran_out |= bytes.get(end..).is_none_or(|rest| memchr::memchr(b'"', rest).is_none());
        // The lines that the string ran over are read again as records. They open no string, so only this
        // once.
        self.skip_line();
        Err(Fault("has a string that is not closed; write a quote inside one as \\\"", key))
    }

    /// Copies the line without its escapes, and gives its measurement.
    pub fn fill(&self, record: &mut Record, keys: Keys) -> Span {
        record.clear();
        let store = |record: &mut Record, text: &str, escaped: &[char]| {
            let (start, mut rest) = (record.mark(), text);
            while let Some((before, after)) = self.has_escapes.then(|| rest.split_once('\\')).flatten() {
                record.scratch.push_str(before);
                let is_escape = after.starts_with(escaped);
                record.scratch.push_str(if is_escape { &after[..1] } else { "\\" });
                rest = &after[usize::from(is_escape)..];
            }
            record.scratch.push_str(rest);
            record.since(start)
        };
        for (key, value) in &self.tags {
            let (name, text) = (store(record, key, ESCAPED_IN_KEYS), store(record, value, ESCAPED_IN_KEYS));
            record.push(name, text, TEXT, keys.tag_role(record.get(name)));
        }
        for field in &self.fields {
            let name = store(record, field.key, ESCAPED_IN_KEYS);
            let text = store(record, field.text, ESCAPED_IN_STRINGS);
            let may_be_id = self.tags.is_empty() || field.value == TEXT;
            record.push(name, text, field.value, keys.field_role(record.get(name), may_be_id));
        }
        store(record, self.measurement, ESCAPED_IN_MEASUREMENTS)
    }
}
