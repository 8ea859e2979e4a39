//! Prints the items of a reply as a table, CSV or JSON, in bounded memory.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use comfy_table::{Table, presets};
use penstock_formats::write_csv_label;
use serde_json::{Map, Value};

use super::output::{Output, escaped, note};

/// Columns are chosen and aligned over this many rows at a time.
const ROWS_HELD_MAX: usize = 10_000;
/// One long text must not push the other columns off the screen.
const CELL_CHARACTERS_MAX: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
    #[value(alias = "jsonl")]
    Ndjson,
    Csv,
}

#[derive(Args)]
pub(crate) struct FormatFlag {
    /// [default: table on a terminal, else ndjson]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
}

impl FormatFlag {
    pub(super) fn chosen(&self) -> Format {
        self.format.unwrap_or(if Output::stdout().is_terminal { Format::Table } else { Format::Ndjson })
    }

    pub(super) fn printer(&self, layout: Layout) -> Printer {
        Printer::new(self.chosen(), layout, Output::stdout())
    }
}

pub(super) type Row = Map<String, Value>;

/// How a kind of item looks in rows and columns.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// What the items are called: their key in a reply.
    pub name: &'static str,
    /// These come first. The rest follow in the order in which they appear.
    columns: &'static [&'static str],
    rows: fn(Value) -> Vec<Row>,
}

impl Layout {
    pub const EVENTS: Self =
        Self::flat("events", &["time", "device", "kind"]).with_rows(|event| vec![event_row(event)]);

    pub const fn flat(name: &'static str, columns: &'static [&'static str]) -> Self {
        Self { name, columns, rows: |item| vec![members(item)] }
    }

    pub const fn with_rows(self, rows: fn(Value) -> Vec<Row>) -> Self {
        Self { rows, ..self }
    }
}

pub(super) fn members(object: Value) -> Row {
    if let Value::Object(members) = object { members } else { Row::new() }
}

/// A column for each tag and value.
pub(super) fn event_row(event: Value) -> Row {
    let mut row = members(event);
    for group in ["tags", "values"] {
        for (name, value) in members(row.shift_remove(group).unwrap_or_default()) {
            row.insert(if row.contains_key(&name) { format!("{group}.{name}") } else { name }, value);
        }
    }
    row
}

pub(super) struct Printer {
    format: Format,
    pub layout: Layout,
    output: Output,
    columns: Vec<String>,
    rows: Vec<Row>,
    text: Vec<u8>,
    pub count: u64,
    has_printed: bool,
    is_verbatim: bool,
}

impl Printer {
    pub fn new(format: Format, layout: Layout, output: Output) -> Self {
        let columns = layout.columns.iter().map(|&name| name.to_owned()).collect();
        let (rows, text) = Default::default();
        Self { format, layout, output, columns, rows, text, count: 0, has_printed: false, is_verbatim: false }
    }

    /// Leaves text that a spreadsheet would take for a formula as it is.
    pub fn verbatim(self) -> Self {
        Self { is_verbatim: true, ..self }
    }

    /// One item, as the server wrote it.
    pub fn push(&mut self, json: &[u8]) -> Result<()> {
        match self.format {
            Format::Table | Format::Csv => {
                self.rows.extend((self.layout.rows)(serde_json::from_slice(json)?))
            }
            Format::Ndjson => self.text.extend([json, b"\n"].concat()),
            Format::Json => {
                self.text.extend([if self.count == 0 { b"[" } else { b"," }, json, b"\n"].concat())
            }
        }
        self.count += 1;
        Ok(())
    }

    /// Prints what it need not hold back.
    pub fn flush(&mut self) -> Result<()> {
        if self.rows.len() >= ROWS_HELD_MAX {
            self.lay_out_rows()?;
        }
        self.output.write(&std::mem::take(&mut self.text))
    }

    pub fn finish(mut self) -> Result<()> {
        match self.format {
            Format::Table if self.count == 0 => note(format_args!("No {}.", self.layout.name)),
            Format::Table | Format::Csv => self.lay_out_rows()?,
            Format::Json => self.text.extend(if self.count == 0 { "[]\n" } else { "]\n" }.bytes()),
            Format::Ndjson => {}
        }
        self.flush()
    }

    pub fn all<'a>(mut self, items: impl IntoIterator<Item = &'a Value>) -> Result<()> {
        items.into_iter().try_for_each(|item| self.push(item.to_string().as_bytes()))?;
        self.finish()
    }

    /// In JSON it is an object, not an array of one.
    pub fn one(mut self, item: &Value) -> Result<()> {
        if self.format == Format::Json {
            self.format = Format::Ndjson;
        }
        self.all([item])
    }

    fn lay_out_rows(&mut self) -> Result<()> {
        let (rows, known_count) = (std::mem::take(&mut self.rows), self.columns.len());
        for name in rows.iter().flat_map(Row::keys) {
            if !self.columns.contains(name) {
                self.columns.push(name.clone());
            }
        }
        let is_first = !std::mem::replace(&mut self.has_printed, true);
        if self.format == Format::Table {
            self.text.extend(table(&self.columns, &rows).bytes());
            return Ok(());
        }
        ensure!(
            is_first || self.columns.len() == known_count,
            "a later row has a column that the CSV header lacks; use --format ndjson"
        );
        if is_first {
            self.write_csv_row(
                &self.columns.iter().map(|name| (name.clone(), name.as_str().into())).collect(),
            );
        }
        rows.iter().for_each(|row| self.write_csv_row(row));
        Ok(())
    }

    fn write_csv_row(&mut self, row: &Row) {
        for name in &self.columns {
            match row.get(name) {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) if self.is_verbatim && !text.contains([',', '"', '\r', '\n']) => {
                    self.text.extend(text.bytes());
                }
                Some(Value::String(text)) if self.is_verbatim => {
                    self.text.extend(format!("\"{}\"", text.replace('"', "\"\"")).bytes());
                }
                Some(Value::String(text)) => write_csv_label(&mut self.text, text),
                Some(Value::Number(number)) => self.text.extend(number.to_string().bytes()),
                Some(other) => write_csv_label(&mut self.text, &other.to_string()),
            }
            self.text.push(b',');
        }
        self.text.pop_if(|last| *last == b',');
        self.text.push(b'\n');
    }
}

/// Leaves out the columns that are empty throughout.
fn table(columns: &[String], rows: &[Row]) -> String {
    let cell = |row: &Row, name: &String| row.get(name).map(shown).unwrap_or_default();
    let is_used = |name: &&String| rows.iter().any(|row| !cell(row, name).is_empty());
    let columns: Vec<&String> = columns.iter().filter(is_used).collect();
    if columns.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(columns.iter().map(|name| escaped(name)));
    for row in rows {
        table.add_row(columns.iter().map(|name| cell(row, name)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// A value as a table shows it.
pub(super) fn shown(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => escaped(text),
        Value::Object(members) => pairs(members),
        other => escaped(&other.to_string()),
    };
    match text.char_indices().nth(CELL_CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

/// Such as `site=north temp=21.5`.
pub(super) fn pairs(row: &Row) -> String {
    row.iter()
        .map(|(name, value)| format!("{}={}", escaped(name), shown(value)))
        .collect::<Vec<_>>()
        .join(" ")
}
