//! Compares the rows that went with those that came, as [`crate::backend::differences`] defines it.
//!
//! It is one full join. A user's columns travel in the structs `old` and `new`, so that no name of
//! theirs can clash.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_spark::text::{joined, list, name, string};
use everwas_spark::{Cluster, text};
use everwas_table::change_feed::{CHANGE_TYPE, PAIRED, UNPAIRED};
use everwas_table::journal::Action;
use everwas_table::{DataFile, Draft, Written};

use super::steps::row_hash;
use super::stored::{live_rows, store_entries};
use crate::attempt::outcome::Effect;
use crate::backend::differences::{Output, RowDiff};

/// The condition that a pair is one version, which has only been closed.
const IS_CLOSED: &str = "(has_values AND has_overwritten AND was_open)";

pub(super) fn of_files(
    cluster: &Arc<Cluster>,
    diff: &RowDiff,
    sides: &[Vec<DataFile>; 2],
    draft: &Draft<'_>,
) -> Result<(Effect, Written)> {
    let pairs = cluster.keep("differences", &pairs(cluster, diff, sides, draft)?)?;
    let Output::Entries { order, time } = diff.output else {
        let side = |row: &str, side: usize| {
            format!(
                "SELECT {row}.*, IF(old IS NULL OR new IS NULL, {}, {}) AS {CHANGE_TYPE} FROM {pairs} \
                 WHERE {row} IS NOT NULL",
                string(UNPAIRED[side]),
                string(PAIRED[side])
            )
        };
        let changes = format!("{}\nUNION ALL {}", side("old", 0), side("new", 1));
        let changes = format!("SELECT /*+ REBALANCE */ * FROM ({changes})");
        let output = cluster.write("changes", &changes, None)?;
        return Ok((Effect::default(), draft.adopt_changes(&output.files)?));
    };

    let never = text::time(Time::MAX);
    let found = cluster.numbers(&format!(
        "SELECT coalesce(min(CASE WHEN NOT has_values THEN start WHEN NOT has_ends THEN finish END), {never}),
  coalesce(min(IF(has_values AND NOT has_overwritten, start, NULL)), {never}),
  count_if(old IS NOT NULL AND (NOT has_values OR NOT (has_ends OR was_open))),
  count_if(old IS NOT NULL AND NOT {IS_CLOSED}), count(new) FROM {pairs}"
    ))?;
    let [from, overwritten, taken_back, dropped, came] = found.first().copied().unwrap_or_default();
    let [closed, opened] = [Action::Closed, Action::Opened].map(|it| it as i8);
    let mut written = Written::default();
    for (count, whole_rows, row, action, condition) in [
        (
            dropped,
            true,
            "old",
            format!("{}Y", Action::Dropped as i8),
            format!("NOT {IS_CLOSED}"),
        ),
        (
            came,
            false,
            "new",
            format!("IF({IS_CLOSED}, {closed}Y, {opened}Y)"),
            "true".into(),
        ),
    ] {
        if count == 0 {
            continue;
        }
        let columns = diff.entry_columns(whole_rows);
        let columns = columns
            .fields()
            .iter()
            .map(|it| format!("{row}.{}", name(it.name())));
        let entries = format!(
            "SELECT {}, timestamp_micros({}) AS _everwas_time, {action} AS \
             _everwas_action\nFROM {pairs} WHERE {row} IS NOT NULL AND {condition}",
            list(columns),
            text::time(time)
        );
        written += store_entries(
            cluster,
            draft,
            &entries,
            whole_rows,
            (time, time),
            Some(order),
        )?;
    }
    let effect = Effect {
        from: Time::from_micros(from),
        overwritten: Time::from_micros(overwritten),
        takes_back: taken_back > 0,
    };
    Ok((effect, written.into_known()))
}

/// A query for the pairs that differ, and the rows that have no pair. `has_values` and its like say
/// that both are there and agree on those columns. `finish` is the earlier end.
fn pairs(
    cluster: &Cluster,
    diff: &RowDiff,
    sides: &[Vec<DataFile>; 2],
    draft: &Draft<'_>,
) -> Result<String> {
    let hash = |columns: &[FieldRef]| {
        if columns.is_empty() {
            "0L".to_owned()
        } else {
            row_hash(columns)
        }
    };
    let mut names: Vec<_> = diff.identity.iter().map(|it| name(it.name())).collect();
    if names.is_empty() {
        let all = hash(diff.schema.fields());
        names = vec![
            format!("row_number() OVER (PARTITION BY {all} ORDER BY 1L + 0L)"),
            all,
        ];
    }
    let (start, end) = diff
        .versions
        .as_ref()
        .map_or(("0L".into(), "0L".into()), |it| {
            let end = text::micros(&name(it.to.name()));
            let end = it.open_end.map_or(end.clone(), |open| {
                format!("nullif({end}, {})", text::time(open))
            });
            (text::micros(&name(it.from.name())), end)
        });
    let side = |files: &[DataFile]| {
        let rows = live_rows(
            cluster,
            draft.store(),
            &diff.schema,
            &files.iter().collect::<Vec<_>>(),
        )?;
        let names = names
            .iter()
            .zip(1..)
            .map(|(it, number)| format!("{it} AS name_{number}"));
        Ok::<_, everwas_core::error::Error>(format!(
            "SELECT struct({}) AS row, {}, {start} AS start, {end} AS finish,
  {} AS hash_of_values, {} AS hash_of_overwritten, {} AS hash_of_ends FROM ({rows})",
            text::columns(&diff.schema),
            list(names),
            hash(&diff.values),
            hash(&diff.overwritten),
            hash(&diff.ends),
        ))
    };
    let agree = ["values", "overwritten", "ends"]
        .map(|it| format!("gone.hash_of_{it} <=> came.hash_of_{it} AS has_{it}"));
    let is_pair = (1..=names.len()).map(|it| format!("gone.name_{it} <=> came.name_{it}"));
    Ok(format!(
        "SELECT * FROM (SELECT gone.row AS old, came.row AS new, coalesce(gone.start, came.start) AS start,
  least(gone.finish, came.finish) AS finish, gone.finish IS NULL AS was_open, {}
FROM ({}) AS gone\nFULL JOIN ({}) AS came ON {}) WHERE NOT (has_values AND has_overwritten AND has_ends)",
        list(agree),
        side(&sides[0])?,
        side(&sides[1])?,
        joined(is_pair, " AND ")
    ))
}
