//! Which ranges of a model can no longer be read as they were, as its sources have lost files.
//!
//! Nothing tells which days a file had once it is gone. But it had none after the day in its name, or
//! after it was first seen.

use std::collections::BTreeMap;

use everwas_rules::time::{DAY, Time};
use everwas_sql::Query;
use everwas_table::Contents;

/// The time before which `query` may lack rows that the table has read.
pub(crate) fn purged_until(contents: &Contents, query: &Query) -> Option<Time> {
    until_without(contents, &files(query))
}

/// [`purged_until`], where only the `present` files are left.
fn until_without(contents: &Contents, present: &BTreeMap<String, Option<Time>>) -> Option<Time> {
    let gone = contents
        .range_files
        .iter()
        .filter(|(name, _)| !present.contains_key(*name));
    gone.map(|(_, until)| *until)
        .chain(contents.purged_until)
        .max()
}

/// Notes the files that a run has seen at the time `now`. A restatement has made the ranges from its
/// time on agree with those.
pub(crate) fn record(
    contents: &mut Contents,
    query: &Query,
    now: Time,
    restated_from: Option<Time>,
) {
    let present = files(query);
    let purged = until_without(contents, &present);
    contents.purged_until = purged.map(|until| until.min(restated_from.unwrap_or(Time::MAX)));
    let until = |(name, day): (String, Option<Time>)| {
        let by_name = day.map_or(Time::MAX, |it| it.start_of_day().plus_micros(DAY));
        let seen = contents.range_files.get(&name).copied();
        (name, seen.unwrap_or(now.min(by_name)))
    };
    contents.range_files = present.into_iter().map(until).collect();
}

/// The files that someone has put into the sources' folders, each with the time in its name.
fn files(query: &Query) -> BTreeMap<String, Option<Time>> {
    let mut all = BTreeMap::new();
    for source in query.sources() {
        for (place, file) in source.files().into_iter().flatten().enumerate() {
            let loose = source.loose_file(place);
            all.extend(loose.map(|it| (format!("{}/{}", source.name, file.name), it.time)));
        }
    }
    all
}
