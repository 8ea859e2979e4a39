//! The values of one field name and type.

use std::ops::Range;

use crate::{Texts, Value, ValueType};

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub value_type: ValueType,
    /// The row of each value, ascending. Empty while the values sit in rows 0, 1, 2 and so on.
    rows: Vec<u32>,
    /// The bits of each value, unless the type is textual.
    words: Vec<u64>,
    texts: Texts,
}

impl Column {
    pub(crate) fn new(name: &str, value_type: ValueType) -> Self {
        Self::from_parts(name, value_type, Vec::new(), Vec::new(), Texts::default())
    }

    /// `rows` ascends and is as long as the values, or is empty for rows 0, 1, 2 and so on.
    pub fn from_parts(
        name: &str,
        value_type: ValueType,
        rows: Vec<u32>,
        words: Vec<u64>,
        texts: Texts,
    ) -> Self {
        Self { name: name.to_owned(), value_type, rows, words, texts }
    }

    /// The number of values.
    #[inline]
    pub fn len(&self) -> usize {
        self.words.len() + self.texts.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn texts(&self) -> &Texts {
        &self.texts
    }

    #[inline]
    pub fn row(&self, index: usize) -> u32 {
        if self.rows.is_empty() { index as u32 } else { self.rows[index] }
    }

    #[inline]
    pub fn value(&self, index: usize) -> Value<'_> {
        let (word, text) = self.parts(index);
        Value::from_parts(self.value_type, word, text)
    }

    #[inline]
    pub(crate) fn parts(&self, index: usize) -> (u64, &str) {
        if self.value_type.is_textual() { (0, self.texts.get(index)) } else { (self.words[index], "") }
    }

    /// `row` is past every row so far.
    pub(crate) fn push(&mut self, row: u32, word: u64, text: &str) {
        if self.lists_rows_from(row) {
            self.rows.push(row);
        }
        if self.value_type.is_textual() {
            self.texts.push(text);
        } else {
            self.words.push(word);
        }
    }

    /// [`Column::push`] for a column that is not textual, quick while it has left no gap.
    #[inline(always)]
    pub(crate) fn push_word(&mut self, row: u32, word: u64) {
        // Once there is a gap, the values never again catch up with the rows.
        if row as usize == self.words.len() { self.words.push(word) } else { self.push(row, word, "") }
    }

    /// For a column that is not textual: values for `row` and the rows after it.
    #[inline]
    pub(crate) fn push_words(&mut self, row: u32, words: &[u64]) {
        if !words.is_empty() && self.lists_rows_from(row) {
            self.rows.extend(row..row + words.len() as u32);
        }
        self.words.extend_from_slice(words);
    }

    pub(crate) fn reserve(&mut self, word_count: usize) {
        self.words.reserve(word_count);
    }

    /// Whether values from `row` on must list their rows; if so, the earlier ones now do.
    #[inline]
    fn lists_rows_from(&mut self, row: u32) -> bool {
        if !self.rows.is_empty() {
            return true;
        }
        let leaves_gap = row as usize != self.len();
        if leaves_gap {
            self.rows.extend(0..self.len() as u32);
        }
        leaves_gap
    }

    /// The indexes of the values that sit in `rows`.
    pub fn indexes_in(&self, rows: &Range<usize>) -> Range<usize> {
        let first_from = |row: usize| match self.rows.is_empty() {
            true => row.min(self.len()),
            false => self.rows.partition_point(|&other| (other as usize) < row),
        };
        first_from(rows.start)..first_from(rows.end)
    }

    /// Copies one or more values of `source`, adding `shift` to their rows.
    pub(crate) fn extend(&mut self, source: &Self, indexes: Range<usize>, shift: u32) {
        let (first, last) = (source.row(indexes.start), source.row(indexes.end - 1));
        let has_gap = (last - first) as usize >= indexes.len();
        // A row past all others always leaves a gap.
        if self.lists_rows_from(if has_gap { u32::MAX } else { first.wrapping_add(shift) }) {
            self.rows.extend(indexes.clone().map(|index| source.row(index).wrapping_add(shift)));
        }
        match self.value_type.is_textual() {
            true => self.texts.extend(&source.texts, indexes),
            false => self.words.extend_from_slice(&source.words[indexes]),
        }
    }

    /// A column of the values at `indexes`, in rows 0, 1, 2 and so on.
    pub(crate) fn pick(&self, indexes: &[u32]) -> Self {
        let mut picked = Self::new(&self.name, self.value_type);
        if self.value_type.is_textual() {
            indexes.iter().for_each(|&index| picked.texts.push(self.texts.get(index as usize)));
        } else {
            picked.words = indexes.iter().map(|&index| self.words[index as usize]).collect();
        }
        picked
    }

    /// Moves the values of a column with no gap to `rows`, which ascends.
    pub(crate) fn in_rows(self, rows: Vec<u32>) -> Self {
        let has_gap = rows.last().is_some_and(|&last| last as usize >= rows.len());
        if has_gap { Self { rows, ..self } } else { self }
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.name.len()
            + 4 * self.rows.len()
            + 8 * self.words.len()
            + self.texts.memory_bytes()
    }
}
