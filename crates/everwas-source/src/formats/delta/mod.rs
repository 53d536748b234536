//! Delta tables: the log says which files hold the rows, and the Parquet reader does the rest.

pub(crate) mod change_feed;
mod column_mapping;
mod data_file;
mod draft;
pub(crate) mod feed_log;

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::Fields;
use delta_kernel::Engine;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::kernel::{EagerSnapshot, LogicalFileView};
use everwas_core::error::{Error, Result};
use everwas_table::storage::{RESTORE_LOG, TableLocation};
use roaring::RoaringTreemap;
use url::Url;

use self::column_mapping::Mapping;
use self::data_file::DeltaFile;
use super::parquet::ParquetFile;
use crate::columns::Column;
use crate::input::Input;
use crate::source::{SourceFile, SourcePart};

/// One version of a Delta table.
pub(crate) struct DeltaTable {
    pub label: String,
    pub location: TableLocation,
    pub url: Url,
    pub engine: Arc<dyn Engine>,
    pub snapshot: EagerSnapshot,
    pub fields: Fields,
    mapping: Mapping,
}

pub(crate) fn is_table(path: &Path) -> bool {
    path.join("_delta_log").is_dir()
}

impl DeltaTable {
    /// The newest version.
    pub(crate) fn load(location: TableLocation) -> Result<Arc<Self>> {
        Self::load_at(location, None)
    }

    /// This table as of `version`.
    fn as_of(self: &Arc<Self>, version: u64) -> Result<Arc<Self>> {
        if version == self.snapshot.version() {
            return Ok(Arc::clone(self));
        }
        Self::load_at(self.location.clone(), Some(version))
    }

    fn load_at(location: TableLocation, version: Option<u64>) -> Result<Arc<Self>> {
        let label = location.name.clone();
        let url = location.url();
        let failed = |cause: &dyn fmt::Display| unreadable(&label, cause);
        let loaded = location.wait(async {
            Ok((
                EagerSnapshot::try_new(&location.log, version).await?,
                location.log.engine(None),
            ))
        });
        let (snapshot, engine) = loaded.map_err(|error: deltalake_core::DeltaTableError| {
            location
                .outage(format_args!("read the Delta log of `{label}`"))
                .unwrap_or_else(|| failed(&error).with_hint(RESTORE_LOG))
        })?;
        let mapping = Mapping::of(snapshot.metadata()).map_err(|mode| {
            failed(&format_args!(
                "`{mode}` is no mode of column mapping that everwas knows"
            ))
        })?;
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
            mapping,
        }))
    }

    pub(crate) fn columns(&self) -> Vec<Column> {
        Column::all_of(&self.fields)
    }

    /// The data files, oldest first.
    pub(crate) fn parts(self: &Arc<Self>) -> Result<Vec<SourcePart>> {
        self.files()?
            .iter()
            .map(|file| self.part(file, None))
            .collect()
    }

    /// The rows that are live in the files of `ours` but not in those of `theirs`, read as rows of
    /// this table.
    pub(crate) fn parts_between(
        self: &Arc<Self>,
        ours: &Self,
        theirs: &Self,
    ) -> Result<Vec<SourcePart>> {
        let entry =
            |file: &LogicalFileView| Ok((file.path().into_owned(), self.deletion_vector(file)?));
        let theirs: HashMap<_, _> = theirs.files()?.iter().map(entry).collect::<Result<_>>()?;
        let mut parts = Vec::new();
        for file in &ours.files()? {
            match theirs.get(&*file.path()) {
                None => parts.push(self.part(file, None)?),
                Some(vector) if vector.is_none() || *vector == self.deletion_vector(file)? => {}
                // Both have the file, so the difference is the rows that only `theirs` has deleted.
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

    fn deletion_vector(&self, file: &LogicalFileView) -> Result<Option<DeletionVectorDescriptor>> {
        let deleted = file.deletion_vector_descriptor().map(|vector| {
            let storage = vector.storage_type.to_string().parse()?;
            DeletionVectorDescriptor::try_new(
                storage,
                vector.path_or_inline_dv,
                vector.offset,
                vector.size_in_bytes,
                vector.cardinality,
            )
        });
        deleted
            .transpose()
            .map_err(|error| unreadable(&self.label, &error))
    }

    /// The positions of the rows that a deletion vector deletes.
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
        let deleted = self.deletion_vector(file)?;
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
        // The log may name a file of the table by its whole URL.
        let inside = match name.strip_prefix(&format!("{}/", self.label)) {
            Some(inside) if name.contains("://") => inside,
            _ => name,
        };
        Ok(Input::of_table(
            &self.location,
            object_store::path::Path::parse(inside).map_err(outside)?,
            size,
        ))
    }
}

/// The cause is kept only as text, since the errors beneath it may hold a signed URL.
fn unreadable(label: &str, cause: &dyn fmt::Display) -> Error {
    Error::table(format!("cannot read the Delta table `{label}`: {cause}"))
}
