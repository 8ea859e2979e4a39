//! CSV that a spreadsheet opens safely, and that can be written back.

use penstock_event::{Batch, Series, Value};
use penstock_formats::time::write_rfc3339;
use penstock_formats::{CSV_HEADER_START, write_csv_label, write_csv_text, write_json_value};

use crate::{Result, Survey, Writer, write_rows};

pub struct CsvWriter {
    survey: Survey,
    /// Until it is written.
    header: Vec<u8>,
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
        Self { survey, header }
    }

    /// Its cells before the time and after it, which end at the places given.
    fn write_series(&self, out: &mut Vec<u8>, series: Series) -> [usize; 3] {
        let start = out.len();
        for label in [series.device(), series.kind()] {
            write_csv_label(out, label);
            out.push(b',');
        }
        let (middle, mut tags) = (out.len(), series.tags().peekable());
        for column in &self.survey.tags {
            out.push(b',');
            if let Some((_, value)) = tags.next_if(|(key, _)| key == column) {
                write_csv_label(out, value);
            }
        }
        [start, middle, out.len()]
    }
}

impl Writer for CsvWriter {
    fn write(&mut self, out: &mut Vec<u8>, batch: Batch) -> Result<usize> {
        self.survey.ensure_covers(&batch)?;
        out.append(&mut self.header);
        let (rows, fields) = (batch.rows(), Vec::from_iter(self.survey.fields.keys()));
        let places: Vec<usize> =
            rows.columns().iter().map(|column| fields.partition_point(|name| **name < column.name)).collect();
        let (mut labels, mut spans) = (Vec::new(), vec![None; batch.series_keys().len()]);
        Ok(write_rows(out, batch.len(), |out, row| {
            let [start, middle, end] = *spans[batch.series_numbers()[row] as usize]
                .get_or_insert_with(|| self.write_series(&mut labels, batch.series_of(row)));
            out.extend_from_slice(&labels[start..middle]);
            write_rfc3339(out, batch.times()[row]);
            out.extend_from_slice(&labels[middle..end]);
            let mut written = 0;
            for (column, value) in rows.cells(row) {
                out.extend((written..=places[column]).map(|_| b','));
                written = places[column] + 1;
                match value {
                    Value::Text(text) | Value::Array(text) => write_csv_text(out, text),
                    _ => write_json_value(out, value),
                }
            }
            out.extend((written..fields.len()).map(|_| b','));
            out.push(b'\n');
        }))
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.append(&mut self.header);
        Ok(())
    }
}
