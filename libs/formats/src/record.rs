//! One record of any format, as a flat list of named values.

use penstock_event::{EVENT_BYTES_MAX, Value};

use crate::keys::Role;

/// More than an event can hold, so a record that passes either limit need not be read into memory.
pub(crate) const ENTRIES_MAX: usize = 4096;
const NAME_BYTES_MAX: usize = 2 * EVENT_BYTES_MAX;

/// A text in a record's source or, past the source's end, in its scratch space.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    #[inline]
    pub fn len(self) -> usize {
        self.end - self.start
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The dotted path.
    pub name: Span,
    /// The value as it was written, less quotes and escapes.
    pub text: Span,
    /// For a text or an array, only the type.
    pub value: Value<'static>,
    pub role: Role,
}

pub(crate) const TEXT: Value = Value::Text("");
pub(crate) const ARRAY: Value = Value::Array("");

pub(crate) struct Record<'a> {
    source: &'a str,
    /// Texts that the source does not hold as they are.
    pub scratch: String,
    pub entries: Vec<Entry>,
    /// How many entries and scratch bytes [`Record::clear`] leaves.
    kept: (usize, usize),
    name_bytes: usize,
}

impl<'a> Record<'a> {
    pub fn new(source: &'a str) -> Self {
        Self { source, scratch: String::new(), entries: Vec::new(), kept: (0, 0), name_bytes: 0 }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.truncate(self.kept.0);
        self.scratch.truncate(self.kept.1);
        self.name_bytes = 0;
    }

    /// Makes what the record holds now the start of every later one.
    pub fn keep(&mut self) {
        self.kept = (self.entries.len(), self.scratch.len());
    }

    pub fn kept_count(&self) -> usize {
        self.kept.0
    }

    pub fn forget_kept(&mut self) {
        self.kept = (0, 0);
    }

    #[inline(always)]
    pub fn push(&mut self, name: Span, text: Span, value: Value<'static>, role: Role) {
        if !self.is_too_large() {
            self.entries.push(Entry { name, text, value, role });
        }
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.entries.len() >= ENTRIES_MAX || self.name_bytes > NAME_BYTES_MAX
    }

    #[inline(always)]
    pub fn get(&self, span: Span) -> &str {
        match span.start.checked_sub(self.source.len() + 1) {
            None => &self.source[span.start..span.end],
            Some(start) => &self.scratch[start..start + span.len()],
        }
    }

    #[inline(always)]
    pub fn value(&self, entry: &Entry) -> Value<'_> {
        match entry.value {
            Value::Text(_) => Value::Text(self.get(entry.text)),
            Value::Array(_) => Value::Array(self.get(entry.text)),
            other => other,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.entries.iter().map(|entry| self.get(entry.name))
    }

    /// The name of the first array of objects, which may be the records that the sender meant.
    pub fn list_name(&self) -> Option<&str> {
        let is_list =
            |entry: &&Entry| matches!(self.value(entry), Value::Array(json) if json.starts_with("[{"));
        self.entries.iter().find(is_list).map(|entry| self.get(entry.name))
    }

    /// Where the next text written to the scratch space starts.
    #[inline]
    pub fn mark(&self) -> usize {
        self.source.len() + 1 + self.scratch.len()
    }

    #[inline]
    pub fn since(&self, start: usize) -> Span {
        Span { start, end: self.mark() }
    }

    pub fn store(&mut self, text: &str) -> Span {
        let start = self.mark();
        self.scratch.push_str(text);
        self.since(start)
    }

    /// `parent.key`; or just `key`, once the record is too large to be stored.
    #[inline]
    pub fn dotted(&mut self, parent: Span, key: Span) -> Span {
        self.name_bytes += parent.len() + key.len();
        if self.is_too_large() {
            return key;
        }
        let start = self.mark();
        self.append(parent);
        self.scratch.push('.');
        self.append(key);
        self.since(start)
    }

    #[inline]
    fn append(&mut self, span: Span) {
        match span.start.checked_sub(self.source.len() + 1) {
            None => self.scratch.push_str(&self.source[span.start..span.end]),
            Some(start) => self.scratch.extend_from_within(start..start + span.len()),
        }
    }
}
