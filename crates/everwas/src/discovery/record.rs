//! The table's record of its source's files.

use std::collections::BTreeMap;

use everwas_core::rows::hash;
use everwas_rules::time::Time;
use everwas_source::SourceFile;
use everwas_table::{FileRecord, SourceRecord};

use crate::attempt::context::RunContext;

/// Whether an earlier run has read `file` as it is now.
pub(crate) fn is_known(record: &SourceRecord, file: &SourceFile) -> bool {
    let recorded = record.files.get(&file.name);
    !file.is_whole_query() && recorded.is_some_and(|recorded| recorded.signature == file.signature)
}

/// A record of `files`, which hold these numbers of rows of each batch.
pub(super) fn source_record(
    context: &RunContext<'_>,
    files: &[SourceFile],
    rows: impl IntoIterator<Item = BTreeMap<Time, u64>>,
) -> SourceRecord {
    let record = |(file, rows): (&SourceFile, _)| {
        (
            file.name.clone(),
            FileRecord {
                signature: file.signature.clone(),
                rows,
            },
        )
    };
    SourceRecord {
        query: context.query.fingerprint(),
        ingest: hash::fingerprint(context.model.ingest_sql()),
        columns: context.query.source_columns(),
        files: files.iter().zip(rows).map(record).collect(),
    }
}
