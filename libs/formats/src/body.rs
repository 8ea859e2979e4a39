//! A body's bytes as text.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

pub(crate) struct Body<'a> {
    pub bytes: &'a [u8],
    pub text: Cow<'a, str>,
    /// The text has a `?` for each byte that is not UTF-8, so that offsets in the two agree.
    is_damaged: bool,
}

impl<'a> Body<'a> {
    /// A binary body, with the text that stands for it.
    pub fn binary(bytes: &'a [u8], text: String) -> Self {
        Self { bytes, text: text.into(), is_damaged: false }
    }

    /// A byte order mark decides; else UTF-8 if it is valid; else the `charset` that the sender named.
    pub fn text(bytes: &'a [u8], charset: Option<&'static Encoding>) -> Self {
        let (marked, mark_bytes) = Encoding::for_bom(bytes).unzip();
        let bytes = &bytes[mark_bytes.unwrap_or(0)..];
        let encoding = marked.or(charset).unwrap_or(UTF_8);
        let is_utf8 =
            encoding == UTF_8 || encoding.is_ascii_compatible() && std::str::from_utf8(bytes).is_ok();
        if is_utf8 { Self::utf8(bytes) } else { Self::in_encoding(bytes, encoding) }
    }

    pub fn utf8(bytes: &'a [u8]) -> Self {
        if let Ok(text) = std::str::from_utf8(bytes) {
            return Self { bytes, text: text.into(), is_damaged: false };
        }
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '?'));
        }
        Self { bytes, text: text.into(), is_damaged: true }
    }

    fn in_encoding(bytes: &'a [u8], encoding: &'static Encoding) -> Self {
        Self { bytes, text: encoding.decode_without_bom_handling(bytes).0, is_damaged: false }
    }

    /// Spreadsheets on Windows save CSV in Windows-1252. A body with any UTF-8 beyond ASCII is not one of
    /// theirs.
    pub fn or_windows_1252(self) -> Self {
        if self.is_damaged && self.text.is_ascii() {
            Self::in_encoding(self.bytes, WINDOWS_1252)
        } else {
            self
        }
    }

    #[inline]
    pub fn is_damaged_at(&self, span: &Range<usize>) -> bool {
        self.is_damaged && std::str::from_utf8(&self.bytes[span.clone()]).is_err()
    }
}
