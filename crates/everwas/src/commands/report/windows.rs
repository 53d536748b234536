//! Which batch of a period overwrite owns which days, in each scope.

use std::collections::{BTreeMap, BTreeSet};

use everwas_core::error::Result;
use everwas_core::rows::text::{self, Digests};
use everwas_rules::time::Time;
use everwas_rules::windows::WindowRules;
use everwas_table::Table;
use serde_json::{Value, json};

use super::room::Room;
use crate::backend::scopes::DIGEST_DIGITS;
use crate::engine::Engine;
use crate::kinds::window::{time_range, window_of};
use crate::project::ProjectModel;
use crate::reading::keyed::Keyed;

/// The batches of each scope that has rows. Without `scope_by` there is one, with no name.
///
/// Those before `first` are left out, and the scopes that do not fit are only counted.
pub(super) fn of(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    rules: WindowRules,
    first: Time,
    mut room: Room,
) -> Result<Value> {
    let records = &table.state.contents.batches;
    let scopes = scopes(engine, model, table)?;
    let scope = |(name, digest): &(String, Option<String>)| {
        let start =
            |(time, record): (&_, _)| Some((*time, window_of(record, digest.as_ref())?.start));
        let starts: BTreeMap<_, _> = records.iter().filter_map(start).collect();
        let owners = rules.owners(&starts);
        let batch = |(time, start)| {
            let owned = owners.get(time).map(time_range);
            let owns = owned.map(|range| range.to_string());
            json!({"time": time, "start": start, "owned": owned, "owns": owns})
        };
        json!({"name": name, "batches": starts.range(first..).map(batch).collect::<Vec<_>>()})
    };
    let shown = room.fill(scopes.iter().map(scope), |scope| scope);
    Ok(json!({"scopes": shown, "count": scopes.len()}))
}

/// The values and the digest of each scope. The table's state has only the digests.
fn scopes(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
) -> Result<BTreeSet<(String, Option<String>)>> {
    let keyed = Keyed::by(model, &table.schema, &model.definition.scope_by);
    if keyed.key.is_empty() {
        return Ok([(String::new(), None)].into());
    }
    let sql = format!("SELECT DISTINCT {} FROM {}", keyed.key_list(), keyed.table);
    let mut found = BTreeSet::new();
    keyed
        .plan(&engine.session, &sql)?
        .read_in_order(&mut |chunk| {
            let mut digests = Digests::new(chunk.columns())?;
            for row in 0..chunk.num_rows() {
                let digest = digests.of("", row)?[..DIGEST_DIGITS].to_owned();
                found.insert((text::key(chunk.columns(), row), Some(digest)));
            }
            Ok(())
        })?;
    Ok(found)
}
