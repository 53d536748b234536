//! Rows as a Parquet file, an Arrow stream or a workbook.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::types::{convert, sql_name, stored_type};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use super::workbook::WorkbookWriter;
use super::{cell_text, unwritable};

/// A row group is held in memory until it is full.
const GROUP_ROWS: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(super) enum BinaryFormat {
    Parquet,
    Arrow,
    Xlsx,
}

pub(super) struct BinaryWriter<W: Write + Send> {
    schema: SchemaRef,
    writer: Encoder<W>,
}

enum Encoder<W: Write + Send> {
    Parquet(ArrowWriter<W>),
    Arrow(StreamWriter<W>),
    Xlsx(Box<WorkbookWriter<W>>),
}

impl<W: Write + Send> BinaryWriter<W> {
    pub(super) fn new(format: BinaryFormat, schema: &Schema, out: W) -> Result<Self> {
        // Many readers cannot work on views, and a view would take its whole page along.
        let plain = |field: &FieldRef| match field.data_type() {
            DataType::Utf8View => Field::new(field.name(), DataType::Utf8, true),
            DataType::BinaryView => Field::new(field.name(), DataType::Binary, true),
            other => Field::new(field.name(), other.clone(), true),
        };
        let schema = Arc::new(Schema::new(
            schema.fields().iter().map(plain).collect::<Vec<_>>(),
        ));
        let writer = match format {
            BinaryFormat::Parquet => {
                check_for_parquet(&schema)?;
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_row_count(Some(GROUP_ROWS));
                Encoder::Parquet(
                    ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))
                        .map_err(unwritable)?,
                )
            }
            BinaryFormat::Xlsx => Encoder::Xlsx(WorkbookWriter::new(&schema, out)?.into()),
            BinaryFormat::Arrow => {
                Encoder::Arrow(StreamWriter::try_new(out, &schema).map_err(unwritable)?)
            }
        };
        Ok(Self { schema, writer })
    }

    pub(super) fn write(&mut self, chunk: &RecordBatch) -> Result<()> {
        let pairs = chunk.columns().iter().zip(self.schema.fields());
        let columns =
            pairs.map(|(column, field)| convert(column, field.data_type()).map_err(unwritable));
        let chunk = rows::batch(
            &self.schema,
            columns.collect::<Result<_>>()?,
            chunk.num_rows(),
        )?;
        match &mut self.writer {
            Encoder::Parquet(writer) => writer.write(&chunk).map_err(unwritable),
            Encoder::Xlsx(writer) => writer.write(&chunk),
            // The reader of a stream may be waiting for these rows.
            Encoder::Arrow(writer) => writer
                .write(&chunk)
                .and_then(|()| writer.flush())
                .map_err(unwritable),
        }
    }

    pub(super) fn finish(self) -> Result<()> {
        match self.writer {
            Encoder::Parquet(writer) => writer.close().map(drop).map_err(unwritable),
            Encoder::Xlsx(writer) => writer.finish(),
            Encoder::Arrow(mut writer) => writer.finish().map_err(unwritable),
        }
    }
}

fn check_for_parquet(schema: &Schema) -> Result<()> {
    let mut taken = HashSet::new();
    for field in schema.fields() {
        let name = field.name();
        if !taken.insert(name.to_lowercase()) {
            return Err(Error::project(format!(
                "a Parquet file cannot have two columns named `{name}`"
            ))
            .with_hint("rename one with `AS`"));
        }
        if stored_type(field.data_type()).is_none() && !field.data_type().is_numeric() {
            let data_type = sql_name(field.data_type());
            return Err(Error::project(format!(
                "`{name}` is of type {data_type}, which a Parquet file cannot hold"
            ))
            .with_hint("cast it to STRING or to a number"));
        }
    }
    Ok(())
}

/// Records as a whole file. A field is text unless its values are all numbers or all booleans.
pub(super) fn of_records(
    format: BinaryFormat,
    fields: &[&str],
    records: &[Vec<Value>],
) -> Result<Vec<u8>> {
    let column = |index: usize| -> ArrayRef {
        let values = || records.iter().map(move |record| &record[index]);
        let all = |test: fn(&Value) -> bool| {
            values().any(test) && values().all(|value| value.is_null() || test(value))
        };
        if all(Value::is_i64) {
            Arc::new(values().map(Value::as_i64).collect::<Int64Array>())
        } else if all(Value::is_f64) {
            Arc::new(values().map(Value::as_f64).collect::<Float64Array>())
        } else if all(Value::is_boolean) {
            Arc::new(values().map(Value::as_bool).collect::<BooleanArray>())
        } else {
            Arc::new(values().map(cell_text).collect::<StringArray>())
        }
    };
    let chunk =
        RecordBatch::try_from_iter(fields.iter().zip((0..fields.len()).map(column))).or_bug()?;
    let mut bytes = Vec::new();
    let mut writer = BinaryWriter::new(format, chunk.schema_ref(), &mut bytes)?;
    writer.write(&chunk)?;
    writer.finish()?;
    Ok(bytes)
}
