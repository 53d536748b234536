//! Delta tables: the log says which files hold the rows, and the Parquet reader does the rest.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::{TryFromArrow, TryIntoArrow};
use deltalake_core::kernel::{EagerSnapshot, LogicalFileView};
use everwas_core::error::{Error, Result};
use everwas_rules::names;
use everwas_spark::TableFile;
use everwas_table::storage::TableLocation;
use roaring::RoaringTreemap;
use url::Url;

use crate::cast::deliver;
use crate::columns::{Column, Usage};
use crate::input::Input;
use crate::morsel::Morsels;
use crate::parquet::ParquetFile;
use crate::reader::{DecodedRows, Reader, Wanted};
use crate::skip::{ColumnBounds, Condition};
use crate::spark::SparkInput;
use crate::{SourcePart, SourceFile, morsel, skip};

/// One version of a Delta table.
pub(crate) struct DeltaTable {
    pub label: String,
    pub location: TableLocation,
    pub url: Url,
    pub engine: Arc<dyn Engine>,
    pub snapshot: EagerSnapshot,
    pub fields: Fields,
    /// Whether files know columns by other names than the schema does.
    is_mapped: bool,
}

pub(crate) fn is_table(path: &Path) -> bool {
    path.join("_delta_log").is_dir()
}

impl DeltaTable {
    /// The newest version.
    pub(crate) fn load(location: TableLocation) -> Result<Arc<Self>> {
        let label = location.name.clone();
        let url = location.url();
        let failed = |cause: &dyn fmt::Display| unreadable(&label, cause);
        let loaded = location.wait(async {
            Ok((
                EagerSnapshot::try_new(&location.log, None).await?,
                location.log.engine(None),
            ))
        });
        let (snapshot, engine) = loaded.map_err(|error: deltalake_core::DeltaTableError| {
            location
                .outage(format_args!("read the Delta log of `{label}`"))
                .unwrap_or_else(|| failed(&error))
        })?;
        let is_mapped = match snapshot
            .metadata()
            .configuration()
            .get("delta.columnMapping.mode")
            .map(String::as_str)
        {
            None | Some("none") => false,
            Some("name") => true,
            Some(_) => {
                return Err(failed(
                    &"its columns are mapped by id, and only mapping by name is supported",
                ));
            }
        };
        let schema: arrow::datatypes::Schema = snapshot
            .schema()
            .as_ref()
            .try_into_arrow()
            .map_err(|error| failed(&error))?;
        Ok(Arc::new(Self {
            label,
            location,
            url,
            engine,
            snapshot,
            fields: schema.fields,
            is_mapped,
        }))
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        let column = |field: &FieldRef| Column {
            name: field.name().clone(),
            data_type: Some(field.data_type().clone()),
        };
        self.fields.iter().map(column).collect()
    }

    /// The data files, oldest first.
    pub(crate) fn parts(self: &Arc<Self>) -> Result<Vec<SourcePart>> {
        self.files()?
            .iter()
            .map(|file| self.part(file, None))
            .collect()
    }

    /// The rows that count in the files of `ours` but not of `theirs`, read as rows of this table.
    pub(crate) fn parts_between(self: &Arc<Self>, ours: &Self, theirs: &Self) -> Result<Vec<SourcePart>> {
        let entry = |file: &LogicalFileView| Ok((file.path().into_owned(), self.vector(file)?));
        let theirs: HashMap<_, _> = theirs.files()?.iter().map(entry).collect::<Result<_>>()?;
        let mut parts = Vec::new();
        for file in &ours.files()? {
            match theirs.get(&*file.path()) {
                None => parts.push(self.part(file, None)?),
                Some(vector) if vector.is_none() || *vector == self.vector(file)? => {}
                Some(vector) => parts.push(self.part(file, vector.clone())?),
            }
        }
        Ok(parts)
    }

    fn files(&self) -> Result<Vec<LogicalFileView>> {
        let log = self
            .snapshot
            .try_log_data()
            .map_err(|error| unreadable(&self.label, &error))?;
        let mut files: Vec<_> = log.iter().collect();
        files.sort_by_cached_key(|file| (file.modification_time(), file.path().into_owned()));
        Ok(files)
    }

    fn vector(&self, file: &LogicalFileView) -> Result<Option<DeletionVectorDescriptor>> {
        let deleted = file.deletion_vector_descriptor().map(|vector| {
            let storage = vector.storage_type.to_string().parse()?;
            let offset = vector.offset;
            let size = vector.size_in_bytes;
            DeletionVectorDescriptor::try_new(
                storage,
                vector.path_or_inline_dv,
                offset,
                size,
                vector.cardinality,
            )
        });
        deleted
            .transpose()
            .map_err(|error| unreadable(&self.label, &error))
    }

    fn positions(&self, vector: &DeletionVectorDescriptor) -> Result<RoaringTreemap> {
        vector
            .read(self.engine.storage_handler(), &self.url)
            .map_err(|error| {
                let outage = self
                    .location
                    .outage(format_args!("read a deletion vector of `{}`", self.label));
                outage.unwrap_or_else(|| unreadable(&self.label, &error))
            })
    }

    fn part(
        self: &Arc<Self>,
        file: &LogicalFileView,
        only: Option<DeletionVectorDescriptor>,
    ) -> Result<SourcePart> {
        let name = file.path().into_owned();
        let deleted = self.vector(file)?;
        let size = u64::try_from(file.size()).unwrap_or(0);
        let signature = match &deleted {
            Some(vector) => format!("{size} {}", vector.unique_id()),
            None => size.to_string(),
        };
        let gone = deleted
            .as_ref()
            .map_or(0, |vector| vector.cardinality.unsigned_abs());
        let reader = DeltaFile {
            table: Arc::clone(self),
            file: Arc::new(ParquetFile::new(self.input(&name, size)?)),
            rows: file
                .num_records()
                .map(|rows| (rows as u64).saturating_sub(gone)),
            partition: file.partition_values_map(),
            logged: file.clone(),
            deleted,
            only,
        };
        Ok(SourcePart {
            file: SourceFile { name, signature },
            size,
            reader: Arc::new(reader),
        })
    }

    /// The file that the log calls `name`.
    fn input(&self, name: &str, size: u64) -> Result<Input> {
        if let (Some(_), Some(absolute)) = (&self.location.folder, name.strip_prefix("file:")) {
            let path = Path::new("/").join(absolute.trim_start_matches('/'));
            return Ok(Input::logged(format!("{}/{name}", self.label), path, size));
        }
        let outside = |_| {
            unreadable(
                &self.label,
                &format_args!("`{name}` lies outside the table's folder"),
            )
        };
        let inside = name
            .strip_prefix(&format!("{}/", self.label))
            .filter(|_| name.contains("://"))
            .unwrap_or(name);
        Ok(Input::of_table(
            &self.location,
            object_store::path::Path::parse(inside).map_err(outside)?,
            size,
        ))
    }

    fn physical_name<'a>(&self, field: &'a Field) -> &'a str {
        let mapped = field
            .metadata()
            .get("delta.columnMapping.physicalName")
            .filter(|_| self.is_mapped);
        mapped.unwrap_or(field.name())
    }

    /// Gives nested fields the names of the schema, and leaves out those that it has dropped.
    fn to_logical(&self, array: &ArrayRef, logical: &DataType) -> Result<ArrayRef, ArrowError> {
        let field_of = |name: &str, array: &ArrayRef| {
            Arc::new(Field::new(name, array.data_type().clone(), true))
        };
        Ok(match (array.data_type(), logical) {
            (DataType::Struct(held), DataType::Struct(fields)) => {
                let column = |field: &FieldRef| {
                    let name = self.physical_name(field);
                    match held.iter().position(|held| names::same(held.name(), name)) {
                        Some(at) => {
                            self.to_logical(array.as_struct().column(at), field.data_type())
                        }
                        None => Ok(new_null_array(&DataType::Null, array.len())),
                    }
                };
                let columns: Vec<_> = fields.iter().map(column).collect::<Result<_, _>>()?;
                let fields = fields
                    .iter()
                    .zip(&columns)
                    .map(|(field, column)| field_of(field.name(), column))
                    .collect();
                Arc::new(StructArray::try_new(
                    fields,
                    columns,
                    array.nulls().cloned(),
                )?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let values = self.to_logical(list.values(), item.data_type())?;
                let item = field_of(item.name(), &values);
                Arc::new(ListArray::try_new(
                    item,
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )?)
            }
            (DataType::Map(..), DataType::Map(entries, _)) => {
                let map = array.as_map();
                let Some((key, value)) = everwas_core::types::entry_types(entries) else {
                    return Ok(Arc::clone(array));
                };
                let keys = self.to_logical(map.keys(), key)?;
                let values = self.to_logical(map.values(), value)?;
                let key = Arc::new(Field::new("key", keys.data_type().clone(), false));
                let pairs = StructArray::try_new(
                    [key, field_of("value", &values)].into(),
                    vec![keys, values],
                    None,
                )?;
                let entries =
                    Arc::new(Field::new(entries.name(), pairs.data_type().clone(), false));
                Arc::new(MapArray::try_new(
                    entries,
                    map.offsets().clone(),
                    pairs,
                    map.nulls().cloned(),
                    false,
                )?)
            }
            _ => Arc::clone(array),
        })
    }
}

pub(crate) fn unreadable(label: &str, cause: &dyn fmt::Display) -> Error {
    Error::table(format!("cannot read the Delta table `{label}`: {cause}"))
}

struct DeltaFile {
    table: Arc<DeltaTable>,
    file: Arc<ParquetFile>,
    rows: Option<u64>,
    /// By physical name.
    partition: HashMap<String, Option<String>>,
    logged: LogicalFileView,
    deleted: Option<DeletionVectorDescriptor>,
    /// If it is set, no row outside it is read.
    only: Option<DeletionVectorDescriptor>,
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
                return Some(skip::log::bounds(stats.as_ref()?, name, &column.data_type));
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

    /// Deleted rows included.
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

impl Reader for DeltaFile {
    fn columns(self: Arc<Self>, _: &Usage, _: usize) -> Result<Vec<Column>> {
        Ok(self.table.columns())
    }

    fn read(self: Arc<Self>, wanted: Arc<[Wanted]>) -> Result<Morsels<DecodedRows>> {
        self.read_where(wanted, &Condition::ALWAYS)
    }

    fn read_where(
        self: Arc<Self>,
        wanted: Arc<[Wanted]>,
        condition: &Condition,
    ) -> Result<Morsels<DecodedRows>> {
        if !self.may_hold(condition) {
            return Ok(Box::new(std::iter::empty()));
        }
        let table = Arc::clone(&self.table);
        let condition = condition.renamed(&|name| {
            let name = table.physical_name(table.fields.find(name)?.1);
            (!self.partition.contains_key(name)).then(|| name.to_owned())
        });
        let field = |wanted: &Wanted| {
            table
                .fields
                .find(&wanted.name)
                .map(|(_, field)| Arc::clone(field))
        };
        let fields: Vec<_> = wanted
            .iter()
            .map(field)
            .collect::<Option<_>>()
            .ok_or_else(|| Error::internal("no field"))?;
        let names = fields.iter().map(|field| table.physical_name(field));
        let raw = Arc::clone(&self.file).read_raw_where(names, self.left_out()?, &condition)?;
        let location = format!("`{}`", table.label);
        Ok(morsel::map(raw, move |mut decoded: DecodedRows| {
            let failed = |cause: &dyn fmt::Display| unreadable(&table.label, cause);
            for ((column, wanted), field) in
                decoded.columns.iter_mut().zip(wanted.iter()).zip(&fields)
            {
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
                    .map(|array| deliver(&array, wanted, &location))
                    .transpose()?;
            }
            Ok(decoded)
        }))
    }

    fn on_spark(&self) -> Result<SparkInput> {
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
