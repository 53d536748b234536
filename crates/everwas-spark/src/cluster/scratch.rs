//! The folder in which Spark writes during one run. It lies inside the table's, so that `compact`
//! and `forget` find what a killed run has left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use everwas_core::error::{Error, OrBug, Result};
use everwas_table::storage::TableLocation;
use everwas_table::{FILE_ROWS, OWN_FOLDER, Reader, Store};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use rayon::prelude::*;

use super::Cluster;
use crate::text::without_wildcards;
use crate::{proto, text};

pub(crate) struct ScratchFolder {
    location: TableLocation,
    /// Relative to `location`.
    folder: String,
    is_used: AtomicBool,
}

/// Keeps the scratch folder until it is dropped.
pub struct Lease<'a>(&'a Cluster);

/// What Spark wrote.
pub struct SparkOutput {
    /// The Parquet files, by paths relative to the table's folder.
    pub files: Vec<ObjectMeta>,
    url: String,
}

impl ScratchFolder {
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }
}

impl Drop for ScratchFolder {
    /// Best effort: what stays is no part of the table.
    fn drop(&mut self) {
        if self.is_used() {
            let _ = self.location.delete_folder(&self.folder);
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.0.scratch.lock().take();
    }
}

impl Cluster {
    /// Has Spark write inside this table's folder until the lease is dropped.
    pub fn work_in(&self, location: &TableLocation) -> Lease<'_> {
        let run = if self.is_scripted() {
            "RUN".to_owned()
        } else {
            uuid::Uuid::new_v4().to_string()
        };
        let scratch = ScratchFolder {
            location: location.clone(),
            folder: format!("{OWN_FOLDER}/scratch-{run}"),
            is_used: false.into(),
        };
        *self.scratch.lock() = Some(Arc::new(scratch));
        Lease(self)
    }

    /// A new folder inside the scratch folder: the table's location, its path there, and its URL.
    fn folder(&self, label: &str) -> Result<(TableLocation, String, String)> {
        let scratch = self
            .scratch
            .lock()
            .clone()
            .ok_or("Spark has no scratch folder")
            .or_bug()?;
        scratch.is_used.store(true, Ordering::Relaxed);
        let path = format!("{}/{}", scratch.folder, self.next_name(label));
        let url = scratch.location.url_to_write(&path);
        Ok((scratch.location.clone(), path, url))
    }

    /// Puts small files, each by its path, into a new folder, and returns the URL of that.
    pub(crate) fn stage(&self, label: &str, files: Vec<(String, Vec<u8>)>) -> Result<String> {
        let (location, folder, url) = self.folder(label)?;
        if self.is_scripted() {
            return Ok(url);
        }
        for (path, bytes) in files {
            let object_path = Path::from(format!("{folder}/{path}"));
            let put = location.wait(location.objects.put(&object_path, bytes.into()));
            put.map_err(|error| {
                location.failed(
                    format_args!("write `{}/{object_path}`", location.name),
                    error,
                )
            })?;
        }
        Ok(url)
    }

    /// Has Spark write a query's rows as Parquet. Each value of the column `apart` gets a folder of
    /// its own.
    pub fn write(&self, label: &str, sql: &str, apart: Option<&str>) -> Result<SparkOutput> {
        let (location, folder, url) = self.folder(label)?;
        let note = apart
            .map(|column| format!("-- Sent as a DataFrame write, partitioned by {column}.\n"))
            .unwrap_or_default();
        if self.notes(|| {
            format!(
                "{note}INSERT OVERWRITE DIRECTORY {} USING parquet\n{sql}",
                text::string(&url)
            )
        }) {
            return Ok(SparkOutput {
                files: Vec::new(),
                url,
            });
        }
        let options = [
            ("maxRecordsPerFile", FILE_ROWS.to_string()),
            ("compression", "snappy".into()),
        ];
        let write = proto::WriteOperation {
            input: Some(proto::Relation::sql(sql)),
            source: "parquet".into(),
            path: url.clone(),
            mode: proto::ERROR_IF_EXISTS,
            partitioning_columns: apart.into_iter().map(str::to_owned).collect(),
            options: options
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
        };
        self.command(proto::Command {
            write_operation: Some(write),
            ..proto::Command::default()
        })?;

        let mut files = location.list(&folder)?;
        if files.is_empty() {
            return Err(Error::storage(
                format_args!("find what Spark wrote to `{url}`"),
                "nothing is there",
            )
            .with_hint(
                "the cluster must see the warehouse at the same path or URL as this machine",
            ));
        }
        // The rest are markers, checksums, and the leavings of tasks that failed.
        let is_hidden = |part: &str| part.starts_with(['_', '.']) && !part.contains('=');
        let is_data =
            |inside: &str| inside.ends_with(".parquet") && !inside.split('/').any(is_hidden);
        files.retain(|file| {
            file.location
                .as_ref()
                .strip_prefix(&folder)
                .is_some_and(is_data)
        });
        Ok(SparkOutput { files, url })
    }

    /// Works out a query's rows once and for all, and returns a view of them.
    pub fn keep(&self, label: &str, sql: &str) -> Result<String> {
        self.view_of(label, &self.write(label, sql, None)?)
    }

    fn view_of(&self, label: &str, output: &SparkOutput) -> Result<String> {
        self.view(
            label,
            &format!(
                "SELECT * FROM parquet.{}",
                text::name(&without_wildcards(&output.url))
            ),
        )
    }

    /// Does what [`Self::keep`] does, and returns the view, the number of its rows and their size
    /// in bytes.
    pub fn keep_counted(
        &self,
        label: &str,
        sql: &str,
        store: &Store,
    ) -> Result<(String, u64, u64)> {
        let output = self.write(label, sql, None)?;
        let rows = output
            .files
            .par_iter()
            .map(|file| Ok(Reader::open(store, file.location.as_ref(), file.size)?.rows()));
        Ok((
            self.view_of(label, &output)?,
            rows.sum::<Result<_>>()?,
            output.files.iter().map(|file| file.size).sum(),
        ))
    }
}
