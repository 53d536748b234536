//! A draft's files on the cluster: reading them, deleting rows from them, and adding to them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int16Type, Int64Type, Schema};
use everwas_core::error::{OrBug, Result};
use everwas_core::types::convert;
use everwas_rules::time::Time;
use everwas_spark::text::string;
use everwas_spark::{Cluster, FILE, ROW, TableFile, with_file_values};
use everwas_table::{
    DataFile, Deletions, Draft, FILE_ROWS, JournalFile, Role, Store, Table, Written, journal,
};
use percent_encoding::percent_decode_str;
use rayon::prelude::*;

use super::checksums::adoptees;
use super::steps::{SparkSteps, row_hash};

/// The column that says which files a row goes to: the start of their names, and then anything that
/// keeps groups apart.
pub(super) const WRITE_PARTITION: &str = "_everwas_lane";
/// Positions come in blocks of 2^15, so that each takes two bytes.
const BLOCK_BITS: u32 = 15;

/// The SQL for [`WRITE_PARTITION`]. `group` is SQL for a number.
pub(super) fn write_partition(role: Role, group: Option<&str>) -> String {
    let prefix = string(role.prefix());
    match group {
        Some(group) => format!("concat({prefix}, {group})"),
        None => prefix,
    }
}

/// Has a query of `count` rows run in at most one task for each file that they fill. That needs no shuffle,
/// but those few tasks do all the query's work. So it is for rows that Spark has [kept](Cluster::keep).
pub(super) fn gathered(rows: &str, count: u64) -> String {
    let tasks = count.div_ceil(FILE_ROWS).max(1);
    format!("SELECT /*+ COALESCE({tasks}) */ * FROM ({rows})")
}

impl SparkSteps<'_> {
    /// A query for the live rows of these files, with the columns of `schema`, [`FILE`] and
    /// [`ROW`].
    pub(super) fn live_rows(
        self,
        store: &Store,
        schema: &Schema,
        files: &[&DataFile],
    ) -> Result<String> {
        live_rows(self.cluster, store, schema, files)
    }

    /// A query for the entries of these journal files that no rewind has taken back, with
    /// `_everwas_run` after their columns.
    pub(super) fn entries(
        self,
        store: &Store,
        schema: &Schema,
        files: &[&JournalFile],
    ) -> Result<String> {
        self.verify_entries(store, files)?;
        let url = |file: &JournalFile| store.location.url_to_read(&file.path);
        let listed = |file: &&JournalFile| TableFile {
            url: url(file),
            size: file.size,
            rows: file.rows,
            deleted: [].into(),
        };
        let rows = self.cluster.table_files(
            "journal",
            &journal::with_run(schema),
            files.iter().map(listed).collect(),
        )?;
        let values = |file: &&JournalFile| {
            (
                url(file),
                vec![
                    format!("{}L", file.run),
                    everwas_spark::text::time(file.last),
                ],
            )
        };
        let rows = with_file_values(
            &rows,
            &["_everwas_file_run", "_everwas_last"],
            &files.iter().map(values).collect::<Vec<_>>(),
        );
        Ok(format!(
            "SELECT {}, coalesce(_everwas_run, _everwas_file_run) AS _everwas_run FROM ({rows}) \
             WHERE unix_micros(_everwas_time) <= _everwas_last",
            everwas_spark::text::columns(schema)
        ))
    }

    /// Fetches the positions of the rows to delete from `files`. `rows` is a query with [`FILE`]
    /// and [`ROW`]. No value of a row leaves the cluster.
    pub(super) fn deletions(self, rows: &str, files: &[&DataFile]) -> Result<Deletions> {
        let found = self.cluster.collect(&format!(
            "SELECT {FILE}, min({ROW}), max({ROW}),\n  IF(count(*) > max({ROW}) - min({ROW}), \
             NULL, collect_list(CAST({ROW} % {} AS SMALLINT)))\nFROM ({rows}) GROUP BY {FILE}, \
             shiftright({ROW}, {BLOCK_BITS})",
            1 << BLOCK_BITS
        ))?;
        let deletions = Deletions::default();
        let [urls, firsts, lasts, offsets] = found.columns() else {
            return Ok(deletions);
        };
        let last_part = |path: &'_ str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let by_name: HashMap<_, _> = files
            .iter()
            .map(|file| (last_part(file.path()), *file))
            .collect();
        if by_name.len() < files.len() {
            return Err(everwas_spark::unsupported(
                "a table with two files of one name",
            ));
        }
        let urls = convert(urls, &DataType::Utf8).or_bug()?;
        let offsets = offsets.as_list_opt::<i32>().ok_or("no list").or_bug()?;
        for (row, url) in urls.as_string::<i32>().iter().enumerate() {
            let name = last_part(&percent_decode_str(url.unwrap_or_default()).decode_utf8_lossy());
            let file = by_name
                .get(&name)
                .ok_or_else(|| format!("Spark named the unknown file `{name}`"))
                .or_bug()?;
            let first = firsts.as_primitive::<Int64Type>().value(row).unsigned_abs();
            let last = lasts.as_primitive::<Int64Type>().value(row).unsigned_abs();
            // A block with no gap comes as just its first and last position.
            if offsets.is_null(row) {
                deletions.add(file, first..=last);
            } else {
                let block = first >> BLOCK_BITS << BLOCK_BITS;
                let offsets = offsets.value(row);
                deletions.add(
                    file,
                    offsets
                        .as_primitive::<Int16Type>()
                        .values()
                        .iter()
                        .map(|it| block + u64::from(it.unsigned_abs())),
                );
            }
        }
        Ok(deletions)
    }

    /// Writes `rows`, a query with the table's columns, to files of one role. There is no shuffle.
    pub(super) fn store(self, draft: &Draft<'_>, role: Role, rows: &str) -> Result<Written> {
        let output = self.cluster.write("data", rows, None)?;
        let files = adoptees(self.cluster, draft.store(), output)?;
        draft.adopt(
            &files.iter().map(|file| (role, file)).collect::<Vec<_>>(),
            &self.bound.searched,
        )
    }

    /// Writes `rows`, a query with the table's columns and [`WRITE_PARTITION`]. Each partition's
    /// rows are brought together, so that it gets few files.
    pub(super) fn store_partitioned(self, draft: &Draft<'_>, rows: &str) -> Result<Written> {
        let rows = format!("SELECT /*+ REBALANCE({WRITE_PARTITION}) */ * FROM ({rows})");
        self.store_gathered(draft, &rows)
    }

    /// Does what [`Self::store_partitioned`] does, for rows that are in few enough tasks already.
    pub(super) fn store_gathered(self, draft: &Draft<'_>, rows: &str) -> Result<Written> {
        let output = self.cluster.write("data", rows, Some(WRITE_PARTITION))?;
        let adoptees = adoptees(self.cluster, draft.store(), output)?;
        let files = adoptees.iter().map(|file| {
            let write_partition = file
                .file
                .location
                .as_ref()
                .rsplit_once(&format!("/{WRITE_PARTITION}="))
                .map_or("", |(_, write_partition)| write_partition);
            Ok((
                Role::of(write_partition)
                    .ok_or("Spark wrote a file in no write partition")
                    .or_bug()?,
                file,
            ))
        });
        draft.adopt(&files.collect::<Result<Vec<_>>>()?, &self.bound.searched)
    }
}

/// Writes entries to the journal. `span` is their first and last time.
pub(super) fn store_entries(
    cluster: &Arc<Cluster>,
    draft: &Draft<'_>,
    entries: &str,
    whole_rows: bool,
    span: (Time, Time),
    run: Option<u64>,
) -> Result<Written> {
    let entries = format!("SELECT /*+ REBALANCE */ * FROM ({entries})");
    store_gathered_entries(cluster, draft, &entries, whole_rows, span, run)
}

/// Does what [`store_entries`] does, for entries that are in few enough tasks already.
pub(super) fn store_gathered_entries(
    cluster: &Arc<Cluster>,
    draft: &Draft<'_>,
    entries: &str,
    whole_rows: bool,
    span: (Time, Time),
    run: Option<u64>,
) -> Result<Written> {
    let output = cluster.write("journal", entries, None)?;
    draft.adopt_journal(
        &adoptees(cluster, draft.store(), output)?,
        whole_rows,
        span,
        run,
    )
}

pub(super) fn live_rows(
    cluster: &Cluster,
    store: &Store,
    schema: &Schema,
    files: &[&DataFile],
) -> Result<String> {
    let listed = files.par_iter().map(|file| {
        let url = store.location.url_to_read(file.path());
        let deleted = file.deletion_vector(store)?.clone();
        Ok(TableFile {
            url,
            size: file.size(),
            rows: file.rows,
            deleted,
        })
    });
    cluster.table_files("stored", schema, listed.collect::<Result<_>>()?)
}

/// Has Spark decode every live row of a table.
pub(super) fn read_all(cluster: &Arc<Cluster>, table: &Table) -> Result<()> {
    let rows = live_rows(
        cluster,
        &table.store,
        &table.schema,
        &table.files.iter().collect::<Vec<_>>(),
    )?;
    cluster
        .collect(&format!(
            "SELECT max({}) FROM ({rows})",
            row_hash(table.schema.fields())
        ))
        .map(drop)
}
