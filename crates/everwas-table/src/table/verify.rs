//! Checks that a version's files are there and can be read.

use arrow::datatypes::SchemaRef;
use everwas_core::error::{Error, ErrorKind, Result};
use rayon::prelude::*;

use super::{Table, journal};
use crate::parquet_io::{Reader, Select};

impl Table {
    /// Reads every file that this version needs, and returns an error for each that is missing or
    /// damaged. Without `decodes`, only the footers are read.
    pub fn damaged_files(&self, decodes: bool) -> Result<Vec<Error>> {
        let store = &self.store;
        let read = |path: &str, file: Reader<'_>, schema: &SchemaRef, rows: u64| {
            if file.rows() != rows {
                return Err(store.damaged(
                    path,
                    format_args!("it has {} rows, and should have {rows}", file.rows()),
                ));
            }
            if decodes {
                file.read(schema, Select::All, |_| Ok(()))
            } else {
                Ok(())
            }
        };
        let data = self.files.par_iter().map(|file| {
            file.deletion_vector(store)?;
            read(file.path(), file.open(store)?, &self.schema, file.rows)
        });
        let entries = journal::schema(&self.schema);
        let journal = self.state.contents.journal.par_iter();
        let journal = journal.map(|file| read(&file.path, file.open(store)?, &entries, file.rows));
        let errors = data.chain(journal).filter_map(Result::err);
        errors
            .map(|error| {
                if error.kind() == ErrorKind::Table {
                    Ok(error)
                } else {
                    Err(error)
                }
            })
            .collect()
    }
}
