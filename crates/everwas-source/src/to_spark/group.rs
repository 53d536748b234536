//! Files that are alike enough for one view on Spark to read them all.

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use everwas_core::error::Result;
use everwas_core::types::stored_type;
use everwas_spark::{Files, text};

use crate::columns::Column;
use crate::reader::DelimitedLayout;

/// Files that one view reads.
pub(super) struct FileGroup {
    pub columns: Vec<GroupColumn>,
    /// How to cut the rows into cells, if the files are delimited text.
    pub layout: Option<DelimitedLayout>,
    /// Each file's index in the source, and its URL.
    pub files: Vec<(usize, String)>,
}

/// One column of a group's view.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupColumn {
    /// Its name in the source.
    pub name: String,
    /// Its value, as SQL.
    pub value: String,
    pub data_type: DataType,
    /// Whether it holds times that have no offset.
    pub is_local: bool,
}

fn is_local(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, None))
}

impl FileGroup {
    /// A group for a table, whose files all have the source's columns.
    pub(super) fn table(columns: &[Column], files: Vec<(usize, String)>) -> Self {
        let column = |column: &Column| GroupColumn {
            name: column.name.clone(),
            value: text::name(&column.name),
            data_type: column.held_as(),
            is_local: column.data_type.as_ref().is_some_and(is_local),
        };
        let typed = columns
            .iter()
            .map(column)
            .filter(|column| !column.data_type.is_null());
        Self {
            columns: typed.collect(),
            layout: None,
            files,
        }
    }

    /// How Spark must read Parquet files of this schema, and an empty group for them.
    pub(super) fn parquet(schema: &Schema) -> Result<(Files, Self)> {
        let mut asked = Vec::new();
        let mut columns = Vec::new();
        for field in schema.fields() {
            let name = text::name(field.name());
            let Some(stored) = stored_type(field.data_type()) else {
                continue;
            };
            let (value, data_type) = match field.data_type() {
                DataType::Null => continue,
                // Spark has no such type, so a query that wants the column is refused.
                clock @ (DataType::Time32(_) | DataType::Time64(_)) => (name, clock.clone()),
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    asked.push(Field::new(field.name(), DataType::Int64, true));
                    (format!("timestamp_micros({name} div 1000)"), stored)
                }
                _ => {
                    asked.push(Field::new(field.name(), stored.clone(), true));
                    (name, stored)
                }
            };
            columns.push(GroupColumn {
                name: field.name().clone(),
                value,
                data_type,
                is_local: is_local(field.data_type()),
            });
        }
        Ok((
            Files::parquet(&Schema::new(asked))?,
            Self {
                columns,
                layout: None,
                files: Vec::new(),
            },
        ))
    }

    /// How Spark must read delimited files of this layout, and an empty group for them.
    pub(super) fn delimited(layout: DelimitedLayout) -> (Files, Self) {
        let column = |(index, name): (usize, &String)| GroupColumn {
            name: name.clone(),
            value: DelimitedLayout::cell(index),
            data_type: DataType::Utf8View,
            is_local: false,
        };
        let columns = layout.names.iter().enumerate().map(column).collect();
        (
            layout.files(),
            Self {
                columns,
                layout: Some(layout),
                files: Vec::new(),
            },
        )
    }
}
