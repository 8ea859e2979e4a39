//! Parquet with a typed column for each field, or one for each type where no single type holds all its values.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use penstock_event::{Batch, Column, Series, Value, ValueType};

use crate::survey::Traits;
use crate::{Result, Survey, Writer};

/// Of batches in memory: about 200,000 truck readings.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// What the footer keeps for each column of each row group, roughly.
const CHUNK_NOTE_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Float,
    Integer,
    Unsigned,
    Bool,
    Text,
    Array,
}

impl Form {
    /// That of the column that takes a field's values of one type.
    fn of(value_type: ValueType, field: Traits) -> Self {
        match value_type {
            ValueType::Float => Self::Float,
            ValueType::Signed | ValueType::Unsigned
                if field.has(Traits::FLOAT) && !field.has(Traits::LONG) =>
            {
                Self::Float
            }
            ValueType::Unsigned if field.has(Traits::HUGE) => Self::Unsigned,
            ValueType::Signed | ValueType::Unsigned => Self::Integer,
            ValueType::Bool => Self::Bool,
            ValueType::Text | ValueType::SpilledText => Self::Text,
            ValueType::Array | ValueType::SpilledArray => Self::Array,
        }
    }

    fn all_of(field: Traits) -> Vec<Self> {
        let traits =
            [Traits::FLOAT, Traits::SIGNED, Traits::UNSIGNED, Traits::BOOL, Traits::TEXT, Traits::ARRAY];
        let types = ValueType::ALL.into_iter().zip(traits).filter(|(_, wanted)| field.has(*wanted));
        let mut forms: Vec<Self> = types.map(|(value_type, _)| Self::of(value_type, field)).collect();
        forms.dedup();
        forms
    }

    fn description(self) -> (&'static str, Physical, Option<LogicalType>) {
        match self {
            Self::Float => ("float", Physical::DOUBLE, None),
            Self::Integer => ("integer", Physical::INT64, None),
            Self::Unsigned => ("unsigned", Physical::INT64, Some(LogicalType::integer(64, false))),
            Self::Bool => ("bool", Physical::BOOLEAN, None),
            Self::Text => ("text", Physical::BYTE_ARRAY, Some(LogicalType::String)),
            Self::Array => ("array", Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        }
    }
}

/// What a column of the file holds.
enum Content {
    Device,
    Kind,
    Time,
    Tag(String),
    Field(String, Traits, Form),
}

pub struct ParquetWriter {
    survey: Survey,
    contents: Vec<Content>,
    file: SerializedFileWriter<Vec<u8>>,
    /// The next row group.
    held: Vec<Batch>,
    held_bytes: usize,
}

impl ParquetWriter {
    pub fn new(survey: Survey) -> Result<Self> {
        let mut columns = vec![
            ("device".to_owned(), Content::Device),
            ("kind".to_owned(), Content::Kind),
            ("time".to_owned(), Content::Time),
        ];
        columns.extend(survey.tags.iter().map(|key| (format!("tags.{key}"), Content::Tag(key.clone()))));
        let mut taken: HashSet<String> = survey.fields.keys().cloned().collect();
        for (field, &traits) in &survey.fields {
            for (place, form) in Form::all_of(traits).into_iter().enumerate() {
                let mut name = field.clone();
                while place > 0 && !taken.insert(name.clone()) {
                    name = format!("{name}:{}", form.description().0);
                }
                columns.push((format!("values.{name}"), Content::Field(field.clone(), traits, form)));
            }
        }
        let types = columns.iter().map(|(name, content)| content.parquet_type(name).map(Arc::new));
        let schema = Type::group_type_builder("event").with_fields(types.collect::<Result<_>>()?).build()?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let file = SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))?;
        let contents = columns.into_iter().map(|(_, content)| content).collect();
        Ok(Self { survey, contents, file, held: Vec::new(), held_bytes: 0 })
    }

    fn write_row_group(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.held);
        let by_name: Vec<Vec<&Column>> =
            batches.iter().map(|batch| batch.rows().columns().to_vec()).collect();
        let mut group = self.file.next_row_group()?;
        for content in &self.contents {
            let mut column = group.next_column()?.expect("the schema was made from the contents");
            for (batch, columns) in batches.iter().zip(&by_name) {
                content.write(&mut column, batch, columns)?;
            }
            column.close()?;
        }
        self.held_bytes = 0;
        Ok(group.close().map(drop)?)
    }
}

impl Writer for ParquetWriter {
    fn write(&mut self, out: &mut Vec<u8>, batch: &Arc<Batch>, rows: Range<usize>) -> Result<usize> {
        let batch = batch.take((rows.start as u32..rows.end as u32).collect());
        self.survey.ensure_covers(&batch)?;
        let row_count = batch.len();
        self.held_bytes += batch.memory_bytes();
        self.held.push(batch);
        if self.held_bytes >= ROW_GROUP_BYTES {
            self.write_row_group()?;
            // The file counts its own offsets, so what it has written can be taken away.
            out.append(self.file.inner_mut());
        }
        Ok(row_count)
    }

    fn finish(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if !self.held.is_empty() {
            self.write_row_group()?;
        }
        self.file.finish()?;
        out.append(self.file.inner_mut());
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.held_bytes + self.file.flushed_row_groups().len() * self.contents.len() * CHUNK_NOTE_BYTES
    }
}

impl Content {
    fn parquet_type(&self, name: &str) -> Result<Type> {
        let (_, physical, logical) = match self {
            Self::Time => ("", Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::NANOS))),
            Self::Field(.., form) => form.description(),
            _ => Form::Text.description(),
        };
        let builder = Type::primitive_type_builder(name, physical).with_logical_type(logical);
        Ok(builder.with_repetition(Repetition::OPTIONAL).build()?)
    }

    /// `columns` are those of `batch`, in the order of their names.
    fn write(&self, out: &mut SerializedColumnWriter, batch: &Batch, columns: &[&Column]) -> Result<()> {
        match self {
            Self::Device => write_labels(out, batch, |series| Some(series.device())),
            Self::Kind => write_labels(out, batch, |series| Some(series.kind())),
            Self::Time => write_cells::<Int64Type>(out, batch.times().iter().copied().map(Some)),
            Self::Tag(wanted) => write_labels(out, batch, |series| {
                series.tags().find(|(key, _)| key == wanted).map(|(_, value)| value)
            }),
            Self::Field(name, traits, form) => {
                let named = &columns[columns.partition_point(|column| column.name < *name)..];
                let named = named.iter().take_while(|column| column.name == *name);
                let mut values = vec![None; batch.len()];
                for column in named.filter(|column| Form::of(column.value_type, *traits) == *form) {
                    (0..column.len()).for_each(|at| values[column.row(at) as usize] = Some(column.value(at)));
                }
                write_values(out, *form, values.into_iter())
            }
        }
    }
}

fn write_labels<'a>(
    out: &mut SerializedColumnWriter,
    batch: &'a Batch,
    label: impl Fn(Series<'a>) -> Option<&'a str>,
) -> Result<()> {
    let labels: Vec<_> = batch.all_series().map(|series| label(series).map(ByteArray::from)).collect();
    let cells = batch.series_numbers().iter().map(|&number| labels[number as usize].clone());
    write_cells::<ByteArrayType>(out, cells)
}

fn write_values<'a>(
    out: &mut SerializedColumnWriter,
    form: Form,
    values: impl Iterator<Item = Option<Value<'a>>>,
) -> Result<()> {
    let float = |value| match value? {
        Value::Float(number) => Some(number),
        Value::Signed(number) => Some(number as f64),
        Value::Unsigned(number) => Some(number as f64),
        _ => None,
    };
    let integer = |value| match value? {
        Value::Signed(number) => Some(number),
        Value::Unsigned(number) => Some(number as i64),
        _ => None,
    };
    let text = |value| match value? {
        Value::Text(text) | Value::Array(text) => Some(ByteArray::from(text)),
        _ => None,
    };
    match form {
        Form::Float => write_cells::<DoubleType>(out, values.map(float)),
        Form::Integer | Form::Unsigned => write_cells::<Int64Type>(out, values.map(integer)),
        Form::Bool => write_cells::<BoolType>(out, values.map(|value| Some(value? == Value::Bool(true)))),
        Form::Text | Form::Array => write_cells::<ByteArrayType>(out, values.map(text)),
    }
}

fn write_cells<T: DataType>(
    out: &mut SerializedColumnWriter,
    cells: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut levels = Vec::new();
    let values: Vec<T::T> = cells.inspect(|cell| levels.push(i16::from(cell.is_some()))).flatten().collect();
    Ok(out.typed::<T>().write_batch(&values, Some(&levels), None).map(drop)?)
}
