//! CSV with a header, as loggers, spreadsheets, R and pandas write it.

mod cell;
pub(crate) mod exported;
pub(crate) mod layout;
pub(crate) mod rows;

use penstock_event::{FIELD_NAME_BYTES_MAX, Value};

use self::cell::CellReader;
pub(crate) use self::cell::{MarkEvidence, plain_number};
use self::layout::Layout;
use self::rows::{Cell, Row, Rows};
use crate::keys::{DATE, Keys, Role, TIME_OF_DAY, UNRANKED, Usage};
use crate::mapper::{Mapper, no_device_message};
use crate::number::Plain;
use crate::record::{ENTRIES_MAX, Record, Span, TEXT};
use crate::rejects::{Listed, Quoted, SYNTAX};
use crate::sink::Sink;
use crate::{BodyError, Format, TimeKey, WriteParams};

/// The years 1970 to 2099 as a spreadsheet counts days.
const SPREADSHEET_DAYS: std::ops::Range<i128> = 25_569..73_051;

struct Column {
    name: Span,
    role: Role,
}

pub(crate) fn has_time_column(text: &str, params: &WriteParams) -> bool {
    Layout::find(text, params).is_some_and(|layout| layout.has_time_column)
}

pub(crate) fn read(text: &str, sink: &mut Sink) -> Result<(), BodyError> {
    let Some(layout) = Layout::find(text, sink.params) else { return Ok(()) };
    let mut record = Record::new(text);
    let columns = columns(&layout, &mut record, sink)?;
    let header = text[layout.header.span.clone()].trim_start_matches('\u{feff}');
    let mut rows = Rows::new(text, layout.delimiter, layout.header.span.start);
    let (mut row, mut mapper) = (Row::default(), Mapper::default());
    let mut cells = CellReader::new(sink.params.decimal, layout.delimiter);
    let (keys, mut is_first, mut has_new_header) = (Keys::of(sink, Format::Csv), true, false);
    let is_export = header.starts_with(exported::CSV_HEADER_START);
    while rows.read(&mut row) {
        let line = &text[row.span.clone()];
        // Files that were joined repeat their header.
        if line.trim_start_matches('\u{feff}') == header {
            has_new_header = false;
            continue;
        }
        sink.place.span = row.span.clone();
        let names_time = |(cell, column): (&Cell, &Column)| {
            let starts_with_letter = || cell.raw(text).starts_with(char::is_alphabetic);
            column.role.time != UNRANKED && starts_with_letter() && keys.time_rank(cell.raw(text)) != UNRANKED
        };
        has_new_header |= row.cells.iter().zip(&columns).any(names_time);
        if has_new_header {
            let message = "a second, different header starts another table; send each table by itself";
            sink.reject(SYNTAX, None, format_args!("{message}"));
            continue;
        }
        // A delimiter at the end of the header or of a row adds an empty cell that means nothing.
        let fits = row.cells.len() == columns.len()
            || row.cells.len() == columns.len() + 1 && row.cells[columns.len()].span.len() == 0
            || row.cells.len() + 1 == columns.len()
                && layout.header.cells.last().is_some_and(|cell| cell.span.len() == 0);
        if row.has_open_quote || !fits {
            if !line.starts_with('#') {
                reject_shape(&row, columns.len(), sink);
            }
            continue;
        }
        record.clear();
        for (cell, column) in row.cells.iter().zip(&columns) {
            let Column { name, role } = *column;
            let marked = if is_export { exported::unmarked(*cell, text) } else { None };
            let cell = marked.as_ref().unwrap_or(cell);
            let raw = cell.raw(text);
            let mut span = if cell.has_doubled_quotes { record.store(&cell.text(text)) } else { cell.span };
            let value = if role.time != UNRANKED {
                if is_first && sink.params.precision.is_none() {
                    refuse_spreadsheet_days(raw)?;
                }
                Some(time_cell(raw, &mut span, &mut record))
            } else if marked.is_some()
                || role.device != UNRANKED && !(raw.is_empty() && sink.given_device().is_some())
            {
                Some(TEXT)
            } else if role.usage == Usage::Value {
                cells.read(raw)
            } else {
                (!raw.is_empty() && role.usage != Usage::Dropped).then_some(TEXT)
            };
            if let Some(value) = value {
                record.push(name, span, value, role);
            }
        }
        is_first = false;
        mapper.emit(&record, None, sink);
    }
    if is_first
        && layout.header_holds_data
        && !header.contains('\n')
        && text.trim_end().ends_with(header.trim_end())
    {
        let advice = "put each row on its own line (curl -d strips line ends; use --data-binary)";
        return Err(BodyError(format!("the header holds data and has no rows below it; {advice}")));
    }
    if sink.params.decimal.is_none() {
        sink.findings.marks = cells.evidence;
    }
    Ok(())
}

/// The header decides which columns hold the device and the time, so a row that lacks either is rejected.
fn columns(layout: &Layout, record: &mut Record, sink: &Sink) -> Result<Vec<Column>, BodyError> {
    if layout.names.len() >= ENTRIES_MAX {
        return Err(BodyError(format!(
            "the header has {ENTRIES_MAX} columns or more; is each row on its own line?"
        )));
    }
    if let Some(name) = layout.names.iter().flatten().find(|name| name.len() > FIELD_NAME_BYTES_MAX) {
        return Err(BodyError(format!(
            "the column name {} is over {FIELD_NAME_BYTES_MAX} bytes long",
            Quoted(name)
        )));
    }
    let keys = Keys::of(sink, Format::Csv);
    let column = |name: &Option<String>| match name {
        Some(name) => Column { name: record.store(name), role: keys.path_role(name) },
        None => Column { name: Span::default(), role: Role { usage: Usage::Dropped, ..Role::VALUE } },
    };
    let mut columns: Vec<Column> = layout.names.iter().map(column).collect();
    record.keep();
    let device = columns.iter().map(|column| column.role.device).min().unwrap_or(UNRANKED);
    let time = columns.iter().map(|column| column.role.time).min().unwrap_or(UNRANKED);
    for Column { role, .. } in &mut columns {
        if role.device != device {
            role.device = UNRANKED;
        }
        if role.time != time && (time, role.time) != (TIME_OF_DAY, DATE) {
            role.time = UNRANKED;
        }
    }
    let names = layout.names.iter().flatten().map(String::as_str);
    if time == UNRANKED && layout.header_holds_data {
        let advice = "the first row must name the columns, like time,device,temp";
        return Err(BodyError(format!("no header above the row {}; {advice}", Listed(names))));
    }
    if time == UNRANKED && sink.params.time_key != TimeKey::None {
        return Err(BodyError(format!(
            "no time column; the columns are {}; name it with time_key (--time-key), or set that to none to \
             use the arrival time",
            Listed(names)
        )));
    }
    if device == UNRANKED && sink.given_device().is_none() {
        return Err(BodyError(no_device_message(sink.params.device_key.as_deref(), names).to_string()));
    }
    Ok(columns)
}

#[inline]
fn time_cell(raw: &str, span: &mut Span, record: &mut Record) -> Value<'static> {
    if let Some(number) = crate::number::long_digits(raw) {
        return Value::Signed(number);
    }
    let Some(plain) = Plain::scan(raw.as_bytes()) else { return TEXT };
    if let Some(fraction) = raw[plain.len..].strip_prefix(',') {
        let start = record.mark();
        record.scratch.extend([&raw[..plain.len], ".", fraction]);
        *span = record.since(start);
    }
    TEXT
}

/// Read by its size, such a number would put the whole file in the first day of 1970.
fn refuse_spreadsheet_days(cell: &str) -> Result<(), BodyError> {
    if crate::number::scale(&cell.replace(',', "."), 1).is_some_and(|days| SPREADSHEET_DAYS.contains(&days)) {
        return Err(BodyError(format!(
            "the time {} looks like a spreadsheet's count of days; format the column as a date and save it \
             again, or set precision if it is a Unix time",
            Quoted(cell)
        )));
    }
    Ok(())
}

#[cold]
fn reject_shape(row: &Row, width: usize, sink: &mut Sink) {
    if row.has_open_quote {
        let message = "a quote is not closed at the end of its cell; write a quote inside a cell twice";
        return sink.reject(SYNTAX, None, format_args!("{message}"));
    }
    let (found, advice) = (row.cells.len(), "put quotes around a cell that holds the delimiter");
    sink.reject(
        SYNTAX,
        None,
        format_args!("the row has {found} cells where {width} were expected; {advice}"),
    );
}
