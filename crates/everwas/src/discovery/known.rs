//! Which files of the driving source a table has read.

use everwas_core::rows::hash;
use everwas_source::signature::without_mark;
use everwas_table::{FileRecord, SourceRecord};

use crate::attempt::context::RunContext;

/// Whether an earlier run has read the file of this name as it is now.
pub(crate) fn is_known(record: &SourceRecord, name: &str, signature: &str) -> bool {
    // Format 1 did not note when a file last changed.
    let compared = if record.counts_source_rows() {
        signature
    } else {
        without_mark(signature)
    };
    !signature.is_empty()
        && record
            .files
            .get(name)
            .is_some_and(|recorded| recorded.signature == compared)
}

/// A record of the query and of its driving source's files, with none of their rows counted.
pub(super) fn source_record(context: &RunContext<'_>) -> SourceRecord {
    let files = context.files().iter().map(|file| {
        let record = FileRecord {
            signature: file.signature.clone(),
            ..FileRecord::default()
        };
        (file.name.clone(), record)
    });
    SourceRecord {
        query: context.query.fingerprint(),
        lookups: context.query.lookups().map(str::to_owned),
        ingest: hash::fingerprint(context.model.ingest_sql()),
        times: context
            .driver()
            .map(|driver| driver.times.clone())
            .unwrap_or_default(),
        columns: context.query.source_columns(),
        files: files.collect(),
    }
}

/// Whether the query has been edited since `before`, or a lookup may have changed.
pub(super) fn has_other_basis(context: &RunContext<'_>, before: &SourceRecord) -> bool {
    let lookups = context.query.lookups();
    before.query != context.query.fingerprint()
        || (context.may_have_lookups()
            && (lookups.is_none() || lookups != before.lookups.as_deref()))
}

/// Whether `now` is worth a commit on its own. A change in the lookups alone is not, and nor is a
/// purge.
pub(super) fn is_news(before: &SourceRecord, now: &SourceRecord) -> bool {
    let is_new = |(name, file)| before.files.get::<String>(name) != Some(file);
    before.query != now.query || before.times != now.times || now.files.iter().any(is_new)
}
