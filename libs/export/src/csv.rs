//! CSV that a spreadsheet opens safely, and that can be written back.

use std::ops::Range;
use std::sync::Arc;

use penstock_event::{Batch, Series, Value};
use penstock_formats::{CSV_HEADER_START, Numerals, write_csv_label, write_csv_text, write_json_value};

use crate::{ExportError, KeptOpenings, Result, Survey, Writer, write_rows};

pub struct CsvWriter {
    survey: Survey,
    /// Until it is written.
    header: Vec<u8>,
    kept: KeptOpenings,
}

impl CsvWriter {
    pub fn new(survey: Survey) -> Self {
        let mut header = CSV_HEADER_START.trim_end_matches(',').as_bytes().to_vec();
        let tags = survey.tags.iter().map(|key| format!("tags.{key}"));
        for name in tags.chain(survey.fields.keys().map(|name| format!("values.{name}"))) {
            header.push(b',');
            write_csv_label(&mut header, &name);
        }
        header.push(b'\n');
        Self { survey, header, kept: KeptOpenings::default() }
    }
}

/// Gives the place where the time goes, and any tag that has no column.
fn write_series<'a>(out: &mut Vec<u8>, series: Series<'a>, survey: &Survey) -> (usize, Option<&'a str>) {
    let (device, kind, tags) = series.split();
    for label in [device, kind] {
        write_csv_label(out, label);
        out.push(b',');
    }
    let (middle, mut tags) = (out.len(), tags.peekable());
    for column in &survey.tags {
        out.push(b',');
        if let Some((_, value)) = tags.next_if(|(key, _)| key == column) {
            write_csv_label(out, value);
        }
    }
    (middle, tags.next().map(|(key, _)| key))
}

#[inline(always)]
fn skip_cells(out: &mut Vec<u8>, count: usize) {
    if count > 0 {
        out.resize(out.len() + count, b',');
    }
}

impl Writer for CsvWriter {
    fn write(&mut self, out: &mut Vec<u8>, batch: &Arc<Batch>, rows: Range<usize>) -> Result<usize> {
        let (view, fields) = (batch.rows(), Vec::from_iter(self.survey.fields.keys()));
        let mut columns = Vec::new();
        for column in view.columns() {
            let cell =
                fields.binary_search(&&column.name).map_err(|_| ExportError::Unsurveyed(column.name.clone()));
            columns.push((*column, cell?, Numerals::default()));
        }
        out.append(&mut self.header);
        let (openings, mut unsurveyed) = (self.kept.of(batch), None);
        let count = write_rows(out, rows, |out, row| {
            openings.write(out, batch, row, |out, series| {
                let (middle, tag) = write_series(out, series, &self.survey);
                unsurveyed = unsurveyed.take().or(tag.map(str::to_owned));
                middle
            });
            let mut written = 0;
            for (place, index) in view.places(row) {
                let (column, cell, numerals) = &mut columns[place];
                skip_cells(out, *cell - written);
                out.push(b',');
                written = *cell + 1;
                if !numerals.write(out, column, index) {
                    match column.value(index) {
                        Value::Text(text) | Value::Array(text) => write_csv_text(out, text),
                        value => write_json_value(out, value),
                    }
                }
            }
            skip_cells(out, fields.len() - written);
            out.push(b'\n');
        });
        unsurveyed.map_or(Ok(count), |tag| Err(ExportError::Unsurveyed(tag)))
    }

    fn memory_bytes(&self) -> usize {
        self.kept.1.memory_bytes()
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.append(&mut self.header);
        Ok(())
    }
}
