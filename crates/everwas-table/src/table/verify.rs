//! Checks that a version's files are there, and are as they were written.

use std::collections::BTreeSet;

use deltalake_core::kernel::Add;
use everwas_core::error::{Error, ErrorKind, Result};
use rayon::prelude::*;

use super::{Table, journal, state_files};
use crate::delta::head::{Head, read_by_kernel};
use crate::delta::log::LogLine;
use crate::delta::{deletion_vectors, file_list, log};
use crate::parquet_io::{Reader, Select};
use crate::storage::{LOG_FOLDER, Store};

/// Fails unless the log lists the columns and the files that the last commit of everwas left.
pub(super) fn require_listing(
    store: &Store,
    head: &Head,
    adds: &[Add],
    expected: u32,
) -> Result<()> {
    let id = head.state_id;
    let found = if head.version == id.version() {
        file_list::checksum(id, &head.metadata, adds)
    } else {
        // Other programs have committed since, so the checksum is of an earlier version.
        match read_by_kernel(store, Some(id.version())) {
            Ok((then, adds)) => file_list::checksum(id, &then.metadata, &adds),
            // Its entries have been cleaned up.
            Err(error) if error.kind() == ErrorKind::Table => return Ok(()),
            Err(error) => return Err(error),
        }
    };
    if found == expected {
        return Ok(());
    }
    let cause = format!(
        "the list of files of version {} does not match its checksum",
        id.version()
    );
    Err(store
        .damaged(LOG_FOLDER, cause)
        .with_hint("restore the newest checkpoint, and the entries after it, from a backup"))
}

impl Table {
    /// Reads every file that this version needs and every entry of the log with its state, and
    /// returns an error for each that is missing or damaged. Without `decodes`, only the footers of
    /// Parquet files are read.
    pub fn damaged_files(&self, decodes: bool) -> Result<Vec<Error>> {
        let store = &self.store;
        let require_rows = |path: &str, file: &Reader<'_>, rows: u64| {
            if file.rows() == rows {
                return Ok(());
            }
            let cause = format!("it has {} rows, and should have {rows}", file.rows());
            Err(store.damaged(path, cause))
        };
        let data = self.files.par_iter().map(|file| {
            file.deletion_vector(store)?;
            let reader = file.open(store)?;
            require_rows(file.path(), &reader, file.rows)?;
            if decodes {
                reader.read(&self.schema, Select::All, |_| Ok::<_, Error>(()))?;
                reader.verify()?;
            }
            Ok(())
        });

        let entries = journal::schema(&self.schema);
        let mut side_files: Vec<_> = self.state.needed_side_files().collect();
        side_files.sort_by_key(|file| &file.path);
        side_files.dedup_by_key(|file| &file.path);
        let side_files = side_files.into_par_iter().map(|file| {
            let reader = file.open(store)?;
            require_rows(&file.path, &reader, file.rows)?;
            match file.checksum {
                _ if !decodes => Ok(()),
                Some(_) => reader.verify().map(drop),
                // The side files of format 1 are all the journal's.
                None => reader.read(&entries, Select::All, |_| Ok(())),
            }
        });

        let vectors = self
            .files
            .iter()
            .filter_map(|file| file.add.deletion_vector.as_ref());
        let vectors: BTreeSet<_> = vectors
            .filter_map(|vector| deletion_vectors::path(store, vector))
            .collect();
        let vectors = vectors
            .par_iter()
            .map(|path| deletion_vectors::verify_file(store, path));

        let mut errors: Vec<_> = data
            .chain(side_files)
            .chain(vectors)
            .filter_map(Result::err)
            .collect();
        let versions = log::versions_of(&store.list(LOG_FOLDER)?);
        let mut states = Vec::new();
        for entry in log::read_entries(store, versions) {
            match entry {
                Ok(lines) => states.extend(lines.iter().find_map(LogLine::state_id)),
                Err(error) => errors.push(error),
            }
        }
        errors.extend(state_files::damaged(store, &states));
        // A failure of the system says nothing of the table.
        match errors.iter().find(|error| error.kind() != ErrorKind::Table) {
            Some(failure) => Err(failure.clone()),
            None => Ok(errors),
        }
    }
}
