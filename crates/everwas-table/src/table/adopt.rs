//! Takes Parquet files that another engine wrote into a draft. Only their footers are read.

use everwas_core::error::Result;
use everwas_rules::time::Time;
use object_store::ObjectMeta;
use rayon::prelude::*;

use super::change_feed::ChangeFile;
use super::draft::{Draft, Written};
use super::files::DataFile;
use super::records::JournalFile;
use crate::delta::stats;
use crate::file_names::{Role, new_changes_path, new_journal_path};
use crate::parquet_io::{Reader, column_summary};

/// A Parquet file that another engine has written into the table's folder.
pub struct Adoptee {
    /// Its path and its size.
    pub file: ObjectMeta,
    /// The CRC-32 of its bytes, as that engine has worked it out.
    pub checksum: u32,
}

impl Draft<'_> {
    /// Copies each file that has rows to a name of its role. Readers search by the `searched`
    /// columns.
    pub fn adopt(&self, files: &[(Role, &Adoptee)], searched: &[String]) -> Result<Written> {
        let data = files.par_iter().map(|(role, Adoptee { file, checksum })| {
            let path = role.new_path();
            let Some(reader) = self.take_in(file, &path)? else {
                return Ok(None);
            };
            let mut stats = stats::StatsCollector::new(&self.schema, searched);
            stats.add_summary(reader.rows(), |field| column_summary(&reader, field));
            DataFile::written(path, file.size, *checksum, reader.rows(), &stats).map(Some)
        });
        Ok(Written {
            data: data.filter_map(Result::transpose).collect::<Result<_>>()?,
            ..Written::default()
        })
    }

    /// Copies each file that has journal entries to a name of the journal. The entries lie between
    /// the times `first` and `last`. They keep the number of `run`, if it is given.
    pub fn adopt_journal(
        &self,
        files: &[Adoptee],
        whole_rows: bool,
        (first, last): (Time, Time),
        run: Option<u64>,
    ) -> Result<Written> {
        let run = run.unwrap_or_else(|| self.journal_order());
        let journal = files.par_iter().map(|Adoptee { file, checksum }| {
            let path = new_journal_path();
            let rows = self.take_in(file, &path)?.map(|reader| reader.rows());
            Ok(rows.map(|rows| JournalFile {
                path,
                size: file.size,
                checksum: Some(*checksum),
                rows,
                whole_rows,
                run,
                first,
                last,
            }))
        });
        Ok(Written {
            journal: journal
                .filter_map(Result::transpose)
                .collect::<Result<_>>()?,
            ..Written::default()
        })
    }

    /// Copies each file that has rows to a name of the change data feed.
    pub fn adopt_changes(&self, files: &[ObjectMeta]) -> Result<Written> {
        let changes = files.par_iter().map(|file| {
            let (path, size) = (new_changes_path(), file.size);
            Ok(self
                .take_in(file, &path)?
                .map(|_| ChangeFile { path, size }))
        });
        Ok(Written {
            changes: changes
                .filter_map(Result::transpose)
                .collect::<Result<_>>()?,
            ..Written::default()
        })
    }

    /// Copies `file` to `path` and returns its footer, unless it has no rows.
    fn take_in<'a>(&'a self, file: &'a ObjectMeta, path: &str) -> Result<Option<Reader<'a>>> {
        let reader = Reader::open(self.store(), file.location.as_ref(), file.size)?;
        if reader.rows() == 0 {
            return Ok(None);
        }
        self.staging.copy(file.location.as_ref(), path)?;
        Ok(Some(reader))
    }
}
