//! Which of a table's rows are from an earlier query.
//!
//! The state has the times that each earlier query gave, by its fingerprint. The query that ran last
//! has an empty list, which stands for all other times. So a run changes nothing there until an edit.

use std::collections::BTreeMap;

use everwas_rules::intervals::{Interval, merged, shared, without};
use everwas_table::{Draft, Table};

use super::stored::{intervals, spans};

/// Whether another query than that of `fingerprint` was the last to run.
pub(crate) fn is_edited(table: &Table, fingerprint: &str) -> bool {
    last_query(table).is_some_and(|last| last != fingerprint)
}

/// Those of the `stored` times whose rows are not from the query of `fingerprint`.
pub(crate) fn outdated(table: &Table, fingerprint: &str, stored: &[Interval]) -> Vec<Interval> {
    let others = other_queries(table, fingerprint, stored);
    shared(stored, &merged(others.into_values().flatten()))
}

/// Notes that the query of `fingerprint` has given the rows of the times that are `done`.
pub(crate) fn record(
    draft: &mut Draft<'_>,
    fingerprint: &str,
    stored: &[Interval],
    done: &[Interval],
) {
    let queries = &mut draft.state.contents.queries;
    *queries = [(fingerprint.to_owned(), Vec::new())].into();
    for (other, times) in other_queries(draft.base, fingerprint, stored) {
        let left = without(&times, done);
        if !shared(&left, stored).is_empty() {
            queries.insert(other, spans(&left));
        }
    }
}

fn last_query(table: &Table) -> Option<&String> {
    let contents = &table.state.contents;
    let last = contents.queries.iter().find(|(_, times)| times.is_empty());
    // An earlier release noted the query only of a model that remembers its files.
    let noted = Some(&contents.source.query).filter(|it| !it.is_empty());
    last.map(|(fingerprint, _)| fingerprint).or(noted)
}

fn other_queries(
    table: &Table,
    fingerprint: &str,
    stored: &[Interval],
) -> BTreeMap<String, Vec<Interval>> {
    let recorded = table.state.contents.queries.iter();
    let mut all: BTreeMap<_, _> = recorded
        .map(|(it, times)| (it.clone(), intervals(times)))
        .collect();
    if let (Some(query), Some(first), Some(last)) =
        (last_query(table), stored.first(), stored.last())
    {
        let earlier = merged(all.values().flatten().copied());
        all.insert(
            query.clone(),
            without(&[(first.start, last.end).into()], &earlier),
        );
    }
    all.remove(fingerprint);
    all
}
