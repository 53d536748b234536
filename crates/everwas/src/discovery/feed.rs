//! Which files a run of a change feed reads. The back end then tells which of their rows are new.

use std::collections::HashSet;

use everwas_rules::time::Time;
use everwas_source::file_stem;
use everwas_table::{Contents, SourceRecord};

use super::known::{has_other_basis, is_known, source_record};
use crate::attempt::batches::FeedPlan;
use crate::attempt::context::RunContext;

/// The files to read, and what else to do. It records the files in `contents`. `last_event` is a
/// time that no stored event is after.
pub(super) fn plan(
    context: &RunContext<'_>,
    before: &SourceRecord,
    contents: &mut Contents,
    last_event: Option<Time>,
    restate_from: Option<Time>,
) -> (Vec<usize>, FeedPlan) {
    let files = context.files();
    let (known, mut unread): (Vec<_>, Vec<_>) = (0..files.len())
        .partition(|file| is_known(before, &files[*file].name, &files[*file].signature));
    let has_driver = context.driver().is_some();
    let is_first = before.is_blank() && contents.imported_until.is_none();
    contents.has_seen_all = has_driver && (contents.has_seen_all || is_first);
    contents.source = source_record(context);

    // Without a record of their rows, events that are read again are known only by their values.
    let is_unrecorded = !before.counts_source_rows();
    let was_read = |file: &usize| before.files.contains_key(&files[*file].name);
    let reads_again = before.is_whole() || unread.iter().any(was_read);
    let is_known_by_values = !before.is_blank() && (!has_driver || (is_unrecorded && reads_again));
    // A file that was saved in another format may spell its old rows in another way.
    let stems: HashSet<_> = before.files.keys().map(|name| file_stem(name)).collect();
    let is_converted =
        |file: &usize| !was_read(file) && stems.contains(file_stem(&files[*file].name));
    let is_other = has_other_basis(context, before);
    let record = &mut contents.feed;
    if is_other && !before.is_blank() {
        record.edited_after = last_event;
    }
    if let (Some(edited), Some(from)) = (&mut record.edited_after, restate_from) {
        *edited = from.plus_micros(-1).min(*edited);
    }
    let unseen = record.edited_after.min(record.unseen_until);
    let doubts_before = if (is_known_by_values && is_other) || unread.iter().any(is_converted) {
        Some(Time::MAX)
    } else if has_driver && !contents.has_seen_all && (is_other || context.may_have_lookups()) {
        // The record lacks the events that were purged before it was made.
        let firsts = contents.seen.iter().map(|seen| seen.file.first);
        Some(firsts.min().unwrap_or(Time::MAX))
    } else {
        None
    };
    if restate_from.is_some() {
        unread = (0..files.len()).collect();
    }
    let unrecorded = if is_unrecorded { known } else { Vec::new() };
    (
        unread,
        FeedPlan {
            restate_from,
            unrecorded,
            doubts_before: doubts_before.max(unseen.map(|until| until.plus_micros(1))),
        },
    )
}
