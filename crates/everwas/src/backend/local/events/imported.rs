//! Keeps events from changing what `import` brought.
//!
//! An imported version says what its key was, but not which events made it so, and an imported
//! delete has no event at all. So a key's history is worked out again only after its last imported
//! change.

use everwas_rules::time::Time;

use super::buffer::{EventBuffer, EventOrigin, EventRecord};
use crate::schema::versions::VersionColumns;

/// One key's records, split at its last imported change.
pub(super) struct ImportSplit<'a> {
    /// The records in the place of the version that later events start from, unless the key was
    /// deleted.
    pub standing: &'a [EventRecord],
    pub later: &'a [EventRecord],
    /// How many new events are not later, and contradict the imported history.
    pub contradicting: u64,
}

/// Splits the records of one `key`. `until` is the end of the imported history.
pub(super) fn split<'a>(
    columns: &VersionColumns,
    buffer: &EventBuffer,
    key: &'a [EventRecord],
    until: Time,
) -> ImportSplit<'a> {
    let start = |record: &EventRecord| columns.grain.cut(record.time);
    let end =
        |version: &EventRecord| columns.end_of(buffer.chunk_of(version), version.row as usize);
    let versions: Vec<_> = key
        .iter()
        .filter(|record| record.origin == EventOrigin::Version)
        .collect();
    let Some(last) = versions
        .iter()
        .copied()
        .rfind(|version| version.time <= until)
    else {
        return ImportSplit {
            standing: &[],
            later: key,
            contradicting: 0,
        };
    };
    let is_cause = |record: &EventRecord| {
        record.origin == EventOrigin::Version
            || (record.origin == EventOrigin::Journal && record.is_delete)
    };
    let deleted_at = end(last).filter(|end| {
        *end <= until
            && !key
                .iter()
                .any(|other| is_cause(other) && start(other) == *end)
    });
    let (earlier, later) =
        key.split_at(key.partition_point(|record| record.time <= deleted_at.unwrap_or(last.time)));
    let contradicts_import = |event: &&EventRecord| {
        let begun = &versions[..versions.partition_point(|version| start(version) <= event.time)];
        let holding = begun
            .last()
            .filter(|version| end(version).is_none_or(|end| end > event.time));
        event.origin == EventOrigin::New
            && holding.map(|version| version.token) != (!event.is_delete).then_some(event.token)
    };
    ImportSplit {
        standing: match deleted_at {
            None => &earlier[earlier.partition_point(|record| record.time < last.time)..],
            Some(_) => &[],
        },
        later,
        contradicting: earlier.iter().filter(contradicts_import).count() as u64,
    }
}
