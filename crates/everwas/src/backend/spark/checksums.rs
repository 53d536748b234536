//! Has the cluster work out the checksums of files, so that their bytes need not come here.

use std::sync::Arc;

use everwas_core::error::{Error, OrBug, Result};
use everwas_spark::{Cluster, FILE, Files, SparkOutput, with_file_values};
use everwas_table::{Adoptee, DataFile, Deletions, JournalFile, Store, Table};

use super::steps::SparkSteps;

/// A file's path, and its checksum if it has one.
type Expected<'a> = (&'a str, Option<u32>);

fn of_data(file: &DataFile) -> Expected<'_> {
    (file.path(), file.checksum())
}

fn of_side_file(file: &JournalFile) -> Expected<'_> {
    (&file.path, file.checksum)
}

/// The files that Spark has written, each with its checksum.
pub(super) fn adoptees(
    cluster: &Arc<Cluster>,
    store: &Store,
    output: SparkOutput,
) -> Result<Vec<Adoptee>> {
    let paths = output.files.iter().map(|file| file.location.as_ref());
    let checksums = work_out(cluster, store, paths)?;
    let files = output.files.into_iter().zip(checksums);
    Ok(files
        .map(|(file, checksum)| Adoptee { file, checksum })
        .collect())
}

impl SparkSteps<'_> {
    /// Fails if one of these files is damaged. Rows that are copied from it would get a new
    /// checksum.
    pub(super) fn verify<'f>(
        self,
        store: &Store,
        files: impl IntoIterator<Item = &'f DataFile>,
    ) -> Result<()> {
        let damaged = mismatches(self.cluster, store, files.into_iter().map(of_data))?;
        damaged.into_iter().next().map_or(Ok(()), Err)
    }

    /// Does what [`Self::deletions`] does, for rows that are written again. Their files are
    /// verified.
    pub(super) fn copied_rows(
        self,
        store: &Store,
        rows: &str,
        files: &[&DataFile],
    ) -> Result<Deletions> {
        let deletions = self.deletions(rows, files)?;
        self.verify(
            store,
            files.iter().copied().filter(|file| deletions.touches(file)),
        )?;
        Ok(deletions)
    }

    /// Does what [`Self::verify`] does, for files of the journal.
    pub(super) fn verify_entries(self, store: &Store, files: &[&JournalFile]) -> Result<()> {
        let damaged = mismatches(self.cluster, store, files.iter().copied().map(of_side_file))?;
        damaged.into_iter().next().map_or(Ok(()), Err)
    }
}

/// An error for each Parquet file of a table that does not match its checksum.
pub(super) fn damaged_files(cluster: &Arc<Cluster>, table: &Table) -> Result<Vec<Error>> {
    let data = table.files.iter().map(of_data);
    let side_files = table.state.needed_side_files().map(of_side_file);
    mismatches(cluster, &table.store, data.chain(side_files))
}

fn mismatches<'a>(
    cluster: &Arc<Cluster>,
    store: &Store,
    files: impl Iterator<Item = Expected<'a>>,
) -> Result<Vec<Error>> {
    // A script has no answers to compare.
    if cluster.is_scripted() {
        return Ok(Vec::new());
    }
    let mut files: Vec<_> = files
        .filter_map(|(path, checksum)| Some((path, checksum?)))
        .collect();
    files.retain(|(path, _)| !store.is_verified(path));
    let found = work_out(cluster, store, files.iter().map(|(path, _)| *path))?;
    let verified = files
        .into_iter()
        .zip(found)
        .map(|((path, expected), found)| store.verify(path, expected, found));
    Ok(verified.filter_map(Result::err).collect())
}

/// The CRC-32 of each of these files, in their order.
fn work_out<'a>(
    cluster: &Arc<Cluster>,
    store: &Store,
    paths: impl Iterator<Item = &'a str>,
) -> Result<Vec<u32>> {
    let urls: Vec<_> = paths.map(|path| store.location.url_to_read(path)).collect();
    if urls.is_empty() {
        return Ok(Vec::new());
    }
    let whole_files = Files {
        format: "binaryFile",
        schema: "path STRING, modificationTime TIMESTAMP, length BIGINT, content BINARY".into(),
        ..Files::default()
    };
    let view = cluster.read("bytes", &whole_files, &urls)?;
    let numbers = urls.into_iter().enumerate();
    let numbers: Vec<_> = numbers
        .map(|(number, url)| (url, vec![format!("{number}L")]))
        .collect();
    let checksums = format!("SELECT {FILE}, crc32(content) AS checksum FROM {view}");
    let numbered = with_file_values(&checksums, &["number"], &numbers);
    let mut found = cluster.numbers::<2>(&format!("SELECT number, checksum FROM ({numbered})"))?;
    if found.len() != numbers.len() {
        let doing = format!("read the files of `{store}` on Spark");
        let cause = format!("it found {} of {}", found.len(), numbers.len());
        return Err(
            Error::storage(doing, cause).with_hint("`everwas check` names a file that is missing")
        );
    }
    found.sort_unstable();
    found
        .into_iter()
        .map(|[_, checksum]| u32::try_from(checksum).or_bug())
        .collect()
}
