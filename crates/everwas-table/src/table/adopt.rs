//! Takes Parquet files that another engine wrote into a draft. Only their footers are read.

use everwas_core::error::Result;
use everwas_core::types;
use everwas_rules::time::Time;
use object_store::ObjectMeta;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use rayon::prelude::*;

use crate::{DataFile, Draft, JournalFile, Reader, Role, Written, journal, stats};

impl Draft<'_> {
    /// Gives each file that has rows a name of its role. Readers search by the `searched` columns.
    pub fn adopt(&self, files: &[(Role, &ObjectMeta)], searched: &[String]) -> Result<Written> {
        let data = files.par_iter().map(|(role, file)| {
            let path = role.new_path();
            let Some(reader) = self.take_in(file, &path)? else {
                return Ok(None);
            };
            let mut stats = stats::Collector::new(&self.schema, searched);
            stats.add_summary(reader.rows(), |field| summary(&reader, field));
            DataFile::written(path, file.size, reader.rows(), &stats).map(Some)
        });
        Ok(Written {
            data: data.filter_map(Result::transpose).collect::<Result<_>>()?,
            journal: Vec::new(),
        })
    }

    /// The same for entries of the journal, from the first time to the last. They keep the number
    /// of `run`, if it is given.
    pub fn adopt_journal(
        &self,
        files: &[ObjectMeta],
        whole_rows: bool,
        (first, last): (Time, Time),
        run: Option<u64>,
    ) -> Result<Written> {
        let run = run.unwrap_or_else(|| self.journal_order());
        let journal = files.par_iter().map(|file| {
            let path = journal::new_path();
            let rows = self.take_in(file, &path)?.map(|reader| reader.rows());
            Ok(rows.map(|rows| JournalFile {
                path,
                size: file.size,
                rows,
                whole_rows,
                run,
                first,
                last,
            }))
        });
        Ok(Written {
            data: Vec::new(),
            journal: journal
                .filter_map(Result::transpose)
                .collect::<Result<_>>()?,
        })
    }

    fn take_in<'a>(&'a self, file: &'a ObjectMeta, path: &str) -> Result<Option<Reader<'a>>> {
        let reader = Reader::open(self.store(), file.location.as_ref(), file.size)?;
        if reader.rows() == 0 {
            return Ok(None);
        }
        self.staging.copy(file.location.as_ref(), path)?;
        Ok(Some(reader))
    }
}

/// A column's number of NULLs, and values that bound the others, if the footer tells them for every
/// row group.
fn summary(
    reader: &Reader<'_>,
    field: &arrow::datatypes::Field,
) -> Option<(u64, Vec<arrow::array::ArrayRef>)> {
    let footer = reader.footer();
    let groups = footer.metadata().row_groups();
    let column =
        StatisticsConverter::try_new(field.name(), footer.schema(), footer.parquet_schema())
            .ok()?;
    let column = column.with_missing_null_counts_as_zero(false);
    let nulls: Vec<_> = column
        .row_group_null_counts(groups)
        .ok()?
        .iter()
        .collect::<Option<_>>()?;
    let bounds = [
        column.row_group_mins(groups).ok()?,
        column.row_group_maxes(groups).ok()?,
    ];
    let is_bounded = |at: usize| {
        nulls[at] == groups[at].num_rows().unsigned_abs()
            || bounds.iter().all(|bound| bound.is_valid(at))
    };
    // Writers differ in whether the bounds of floats take in NaN.
    let is_usable = !field.data_type().is_floating() && (0..groups.len()).all(is_bounded);
    let bounds = bounds
        .iter()
        .filter(|_| is_usable)
        .map(|bound| types::convert(bound, field.data_type()).ok());
    Some((nulls.iter().sum(), bounds.collect::<Option<_>>()?))
}
