//! Text in the CSV that reads return.
//!
//! An apostrophe goes before a text that a spreadsheet would run as a formula, or that our reader would take for
//! something else. The reader takes it off again, but only under the header of an export.

use super::cell::CellReader;
use super::rows::Cell;
use crate::record::{Span, TEXT};

pub const CSV_HEADER_START: &str = "device,kind,time,";
const MARK: char = '\'';

/// A column's name, a device, a kind or a tag, which is text whatever it looks like.
pub fn write_csv_label(out: &mut Vec<u8>, text: &str) {
    write(out, text, needs_mark(text));
}

/// A field's value.
pub fn write_csv_text(out: &mut Vec<u8>, text: &str) {
    write(out, text, needs_mark(text) || CellReader::new(None, b',').read(text) != Some(TEXT));
}

fn needs_mark(text: &str) -> bool {
    text.is_empty()
        || text.starts_with(['\t', '\r', '\n', MARK])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

fn write(out: &mut Vec<u8>, text: &str, is_marked: bool) {
    let is_special = |byte: u8| byte < b' ' || matches!(byte, b',' | b';' | b'"');
    if !is_marked && !text.bytes().any(is_special) && text.trim_ascii().len() == text.len() {
        return out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
    out.extend(is_marked.then_some(MARK as u8));
    out.extend_from_slice(text.replace('"', "\"\"").as_bytes());
    out.push(b'"');
}

/// The cell less its mark, if it has one.
pub(super) fn unmarked(cell: Cell, text: &str) -> Option<Cell> {
    let span = Span { start: cell.span.start + 1, ..cell.span };
    (cell.is_quoted && cell.raw(text).starts_with(MARK)).then_some(Cell { span, ..cell })
}
