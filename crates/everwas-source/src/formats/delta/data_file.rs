//! One data file of a Delta table, with what the log adds to it: partition values, statistics and a
//! deletion vector.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryFromArrow;
use deltalake_core::kernel::LogicalFileView;
use everwas_core::error::Result;
use everwas_spark::{TableFile, unsupported};
use roaring::RoaringTreemap;

use super::DeltaTable;
use crate::cast::deliver;
use crate::columns::{Column, Usage, Wanted};
use crate::formats::parquet::ParquetFile;
use crate::morsel;
use crate::morsel::Morsels;
use crate::pruning::{ColumnBounds, Condition, delta_log};
use crate::reader::{DecodedRows, SourceReader, SparkInput};

pub(super) struct DeltaFile {
    pub table: Arc<DeltaTable>,
    pub file: Arc<ParquetFile>,
    /// How many rows are not deleted, if the log says.
    pub rows: Option<u64>,
    /// The values of the partition columns, by physical name.
    pub partition: HashMap<String, Option<String>>,
    pub logged: LogicalFileView,
    pub deleted: Option<DeletionVectorDescriptor>,
    /// A later version's deletion vector. If it is set, only the rows in it are read.
    pub only: Option<DeletionVectorDescriptor>,
}

impl DeltaFile {
    /// The file's value of a partition column, `rows` times.
    fn partition_value(
        &self,
        field: &Field,
        rows: usize,
    ) -> Result<Option<ArrayRef>, delta_kernel::Error> {
        let Some(Some(text)) = self.partition.get(self.table.physical_name(field)) else {
            return Ok(None);
        };
        let data_type = delta_kernel::schema::DataType::try_from_arrow(field.data_type())?;
        data_type
            .as_primitive_opt()
            .map(|primitive| primitive.parse_scalar(text)?.to_array(rows))
            .transpose()
    }

    /// Whether the log leaves it open that a row meets the condition.
    fn may_hold(&self, condition: &Condition) -> bool {
        let stats = LazyCell::new(|| {
            self.logged
                .stats()
                .and_then(|stats| serde_json::from_str(&stats).ok())
        });
        condition.may_hold(&|column| {
            let (_, field) = self.table.fields.find(&column.name)?;
            let name = self.table.physical_name(field);
            if !self.partition.contains_key(name) {
                return Some(delta_log::bounds(stats.as_ref()?, name, &column.data_type));
            }
            let value = self
                .partition_value(field, 1)
                .ok()?
                .unwrap_or_else(|| new_null_array(&DataType::Null, 1));
            ScalarValue::try_from_array(&deliver(&value, column, "").ok()?, 0)
                .ok()
                .map(ColumnBounds::exactly)
        })
    }

    /// How many rows the file has, deleted ones included.
    fn all_rows(&self) -> Result<u64> {
        self.logged
            .num_records()
            .map_or_else(|| self.file.rows(), |rows| Ok(rows as u64))
    }

    /// The positions of the rows to leave out.
    fn left_out(&self) -> Result<Option<RoaringTreemap>> {
        let deleted = self
            .deleted
            .as_ref()
            .map(|vector| self.table.positions(vector))
            .transpose()?;
        let Some(only) = &self.only else {
            return Ok(deleted);
        };
        let mut all = RoaringTreemap::new();
        all.insert_range(0..self.all_rows()?);
        Ok(Some(
            (all - self.table.positions(only)?) | deleted.unwrap_or_default(),
        ))
    }
}

impl SourceReader for DeltaFile {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        Ok(self.table.columns())
    }

    fn read(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        if !self.may_hold(condition) {
            return Ok(Box::new(std::iter::empty()));
        }
        let table = Arc::clone(&self.table);
        let file = Arc::clone(&self.file);
        let held = file.fields()?;
        let name_in_file = |field: &Field| {
            if self.partition.contains_key(table.physical_name(field)) {
                return Ok(None);
            }
            let place = table.place_in(held, field);
            let place = place.map_err(|error| super::unreadable(&table.label, &error))?;
            Ok(place.map(|at| held[at].name().as_str()))
        };
        let condition = condition
            .renamed(&|name| Some(name_in_file(table.fields.find(name)?.1).ok()??.to_owned()));
        let field = |wanted: &Wanted| {
            table
                .fields
                .find(&wanted.name)
                .map(|(_, field)| Arc::clone(field))
        };
        let fields: Vec<_> = wanted.iter().map(field).collect();
        // A column that the file lacks is asked for by a name that no file has.
        let names = fields
            .iter()
            .map(|field| field.as_deref().map_or(Ok(None), name_in_file));
        let names = names
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .map(Option::unwrap_or_default);
        let raw = Arc::clone(&file).read_raw(names, self.left_out()?, &condition)?;
        let place = format!("`{}`", table.label);
        Ok(morsel::map(raw, move |mut decoded: DecodedRows| {
            let failed = |cause: &dyn fmt::Display| super::unreadable(&table.label, cause);
            for ((column, wanted), field) in
                decoded.columns.iter_mut().zip(wanted.iter()).zip(&fields)
            {
                let Some(field) = field else {
                    continue;
                };
                let array = if self.partition.contains_key(table.physical_name(field)) {
                    self.partition_value(field, decoded.rows)
                        .map_err(|error| failed(&error))?
                } else {
                    let logical = column
                        .as_ref()
                        .map(|array| table.to_logical(array, field.data_type()));
                    logical.transpose().map_err(|error| failed(&error))?
                };
                *column = array
                    .map(|array| deliver(&array, wanted, &place))
                    .transpose()?;
            }
            Ok(decoded)
        }))
    }

    fn on_spark(&self) -> Result<SparkInput> {
        if !self.table.is_read_by_name() {
            let label = &self.table.label;
            let what = format!(
                "reading a table with column mapping or shredding by its path, as `{label}`,"
            );
            return Err(unsupported(what)
                .with_hint("read it by its name in a catalog, or use `--engine embedded`"));
        }
        let input = &self.file.input;
        let rows = self.all_rows()?;
        let deleted = self.left_out()?.unwrap_or_default();
        Ok(SparkInput::Table(TableFile {
            url: input.url_for_spark()?,
            size: input.size,
            rows,
            deleted,
        }))
    }

    fn estimated_rows(&self) -> Option<u64> {
        self.rows
    }
}
