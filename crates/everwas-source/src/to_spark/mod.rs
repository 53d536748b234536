//! Sources as Spark reads them.
//!
//! This machine lists the files and looks at their starts and footers, so that both engines agree
//! on the columns and on which files are new. Their rows stay on the cluster.

pub(crate) mod checks;
mod delimited;
mod group;
pub(crate) mod select;

use std::collections::BTreeMap;

use arrow::datatypes::{Field, Schema};
use everwas_core::error::Result;
use everwas_spark::{Cluster, FILE, text, with_file_values};

use self::group::{FileGroup, GroupColumn};
use self::select::Projection;
use crate::columns::{Column, Wanted};
use crate::reader::SparkInput;
use crate::source::{Source, SourceKind};

impl Source {
    /// Whether Spark gets the same rows each time that it reads them.
    pub fn is_fixed(&self) -> bool {
        self.kind.facts().is_fixed
    }

    /// The columns of a table, under the names that its files have for them.
    fn stored_columns(&self) -> &[Column] {
        self.own_columns.as_deref().unwrap_or(&self.columns)
    }

    /// Fails if one of these files is no longer as it was listed. Spark does not look.
    pub fn check_files(&self, files: &[usize]) -> Result<()> {
        files
            .iter()
            .try_for_each(|file| self.parts[*file].reader.check())
    }

    /// A query for the wanted columns, each under its name in SQL, and then [`PART`] if it is asked
    /// for.
    pub fn on_spark(
        &self,
        cluster: &Cluster,
        wanted: &[(&Wanted, String)],
        files: Option<&[usize]>,
        with_part: bool,
    ) -> Result<String> {
        let all: Vec<_> = (0..self.parts.len()).collect();
        let files = files.unwrap_or(&all);
        let projection = Projection {
            source: self,
            wanted,
            with_part,
        };
        match &self.kind {
            SourceKind::Catalog { relation, .. } => {
                let group = FileGroup::table(self.stored_columns(), Vec::new());
                projection.select(&group, &format!("SELECT * FROM {relation}"))
            }
            SourceKind::Delta(Some((url, version))) if !files.is_empty() => {
                select_version(&projection, url, *version, files)
            }
            SourceKind::Files | SourceKind::Delta(_) | SourceKind::Copied { .. } => {
                select_files(&projection, cluster, files)
            }
        }
    }
}

/// Reads these files of one version of a Delta table, through Spark's own Delta reader.
fn select_version(
    projection: &Projection<'_>,
    url: &str,
    version: u64,
    files: &[usize],
) -> Result<String> {
    let source = projection.source;
    let mut rows = format!(
        "SELECT *, _metadata.file_path AS {FILE} FROM delta.{} VERSION AS OF {version}",
        text::name(url)
    );
    let urls = source
        .parts
        .iter()
        .map(|part| format!("{url}/{}", part.file.name));
    let group = FileGroup::table(source.stored_columns(), urls.enumerate().collect());
    if files.len() != source.parts.len() {
        let flag =
            |(index, url): &(usize, String)| (url.clone(), vec![files.contains(index).to_string()]);
        let flags: Vec<_> = group.files.iter().map(flag).collect();
        let flagged = with_file_values(&rows, &["_everwas_is_read"], &flags);
        rows = format!("SELECT * FROM ({flagged}) WHERE _everwas_is_read");
    }
    projection.select(&group, &rows)
}

/// Reads these files by their URLs, as a union with one view for each group of like files.
fn select_files(projection: &Projection<'_>, cluster: &Cluster, files: &[usize]) -> Result<String> {
    let source = projection.source;
    let mut groups = BTreeMap::<_, FileGroup>::new();
    let mut table = FileGroup::table(source.stored_columns(), Vec::new());
    let mut table_files = Vec::new();
    for &index in files {
        let (url, (format, group)) = match source.parts[index].reader.on_spark()? {
            SparkInput::Parquet { url, schema } => (url, FileGroup::parquet(&schema)?),
            SparkInput::Delimited { url, layout } => (url, FileGroup::delimited(layout)),
            SparkInput::Table(file) => {
                table.files.push((index, file.url.clone()));
                table_files.push(file);
                continue;
            }
        };
        let key = (format, group.columns.clone(), group.layout.clone());
        groups.entry(key).or_insert(group).files.push((index, url));
    }

    let mut selects = Vec::new();
    for ((format, ..), group) in &groups {
        let urls: Vec<_> = group.files.iter().map(|(_, url)| url.clone()).collect();
        let view = cluster.read("source", format, &urls)?;
        selects.push(projection.select(group, &format!("SELECT * FROM {view}"))?);
    }
    // With no files at all, an empty table still gives the query its columns.
    if !table_files.is_empty() || selects.is_empty() {
        let field = |column: &GroupColumn| Field::new(&column.name, column.data_type.clone(), true);
        let schema = Schema::new(table.columns.iter().map(field).collect::<Vec<_>>());
        let rows = cluster.table_files("table", &schema, table_files)?;
        selects.push(projection.select(&table, &rows)?);
    }
    Ok(selects.join("\nUNION ALL\n"))
}
