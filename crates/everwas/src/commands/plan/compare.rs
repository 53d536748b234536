//! Compares a table before and after a run. Only the rows that the run took out or put in are read.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use everwas_core::error::Result;
use everwas_core::rows::hash;
use everwas_core::stop::Stop;
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::model::Tracked;
use everwas_rules::names;
use everwas_rules::names::TableName;
use everwas_rules::time::Time;
use everwas_source::Usage;
use everwas_sql::Session;
use everwas_table::Table;
use everwas_table::storage::StorageUrl;
use parking_lot::Mutex;

use super::{Change, ColumnPlan, ModelPlan, Sample};
use crate::engine::Engine;
use crate::output::CellTexts;
use crate::project::ProjectModel;
use crate::reading::keyed::Keyed;
use crate::reading::overwritten::is_overwritten;
use crate::reading::versions::VersionRows;
use crate::schema::renamed;

/// How many sample rows a plan has for each kind of change.
const SAMPLES: usize = 5;
/// The names in SQL of the rows that the run takes out, and of those that it puts in. No model can
/// have them, as they have one part.
const GONE: &str = "_everwas_gone";
const CAME: &str = "_everwas_came";

/// Fills in the columns and the samples of `plan`. `tables` are the table before and after.
pub(super) fn describe(
    engine: &Engine<'_>,
    model: &ProjectModel,
    [before, after]: &[StorageUrl; 2],
    stop: &Stop,
    plan: &mut ModelPlan,
) -> Result<()> {
    let table = engine.stored_table(model)?;
    let keyed = Keyed::new(model, &table.schema);
    let mut session = engine.session.clone();
    let usage = Usage::default();
    let opener = engine.session.opener(&usage, None);
    let _scratch = engine.backend.work_in(&table.store.location);
    let renames = renamed::all(&model.definition, &table);
    let had = opener
        .table(&model.definition.name, before)?
        .map(|mut table| {
            renames.apply(table.columns.iter_mut().map(|column| &mut column.name));
            table.columns
        });
    let column = |name: &String| ColumnPlan {
        name: name.clone(),
        is_key: keyed.is_key(name),
        is_new: had
            .as_ref()
            .is_some_and(|had| !had.iter().any(|column| names::same(&column.name, name))),
        changes: 0,
    };
    plan.columns = keyed.data.iter().map(column).collect();

    let as_after = (!keyed.key.is_empty()).then_some(&renames);
    let [gone, came] = opener.changes(before, after, as_after)?;
    let counts = plan.forced.as_ref().unwrap_or(&plan.report).counts;
    let only_adds = gone.file_count() == 0 && counts.closed + counts.deleted == 0;
    session.given.insert(TableName::new([GONE]), Arc::new(gone));
    session.given.insert(TableName::new([CAME]), Arc::new(came));
    let fetch_limit = engine.backend.fetch_limit();
    let limit = match (only_adds, fetch_limit) {
        (true, _) => format!(" LIMIT {SAMPLES}"),
        (false, Some(rows)) => format!(" LIMIT {rows}"),
        (false, None) => String::new(),
    };
    if keyed.key.is_empty() {
        plan.samples = if fetch_limit.is_some() {
            rows_without_key_in_sql(&session, &keyed, only_adds)?
        } else {
            rows_without_key(&session, &keyed, &limit, stop)?
        };
    } else {
        let gone = keyed.select("false");
        let came = keyed.select("true");
        let order = keyed.order_list();
        let sql = format!(
            "SELECT {gone} FROM {GONE} UNION ALL SELECT {came} FROM {CAME} ORDER BY {order}{limit}"
        );
        let drives = drivers(&session, model, &keyed, &table)?;
        let mut rows = 0;
        let cut_at = if only_adds { None } else { fetch_limit };
        VersionRows::read(&keyed, &keyed.plan(&session, &sql)?, |versions, keys| {
            for key in keys {
                rows += key.len();
                // The limit may have cut the last key's rows short.
                if cut_at.is_none_or(|limit| rows < limit) {
                    for step in &steps(versions, key) {
                        count_and_sample(versions, step, &drives, plan);
                    }
                }
            }
            stop.check()
        })?;
        if cut_at == Some(rows) {
            let warning = format!(
                "the changes by column are counted in the first {rows} rows that the run takes \
                 out or puts in"
            );
            plan.forced
                .as_mut()
                .unwrap_or(&mut plan.report)
                .warn([Warning::new(WarningCode::PlanSampled, warning)]);
        }
    }
    plan.samples.sort_by_key(|sample| sample.change);
    Ok(())
}

/// For each column, whether a change in it can be why a key changes.
fn drivers(
    session: &Session,
    model: &ProjectModel,
    keyed: &Keyed<'_>,
    table: &Table,
) -> Result<Vec<bool>> {
    let tracked = model.definition.kind.history().map(|it| &it.tracked);
    let mut listed = Vec::new();
    if let Some(Tracked::Listed(fragments)) = tracked {
        for fragment in fragments {
            let compiled =
                session.compile(&fragment.text, model.definition.dialect, &table.schema)?;
            listed.extend(
                compiled
                    .columns()
                    .iter()
                    .map(|at| table.schema.field(*at).name()),
            );
        }
    }
    let is_tracked = |name: &String| match tracked {
        _ if is_overwritten(model, name) => true,
        Some(Tracked::Listed(_)) => listed.is_empty() || listed.contains(&name),
        Some(Tracked::Except(left)) => !left.iter().any(|it| names::same(&it.text, name)),
        Some(Tracked::All) | None => true,
    };
    let is_gone = |name| table.state.contents.gone_columns.contains(name);
    Ok(keyed
        .data
        .iter()
        .map(|name| is_tracked(name) && !keyed.is_ingest(name) && !is_gone(name))
        .collect())
}

/// One thing that happens to a key: the rows before and after it.
struct KeyChange {
    time: Option<Time>,
    before: Option<usize>,
    after: Option<usize>,
}

/// What happens to one key. Its flagged rows came, and the others are gone.
fn steps(versions: &VersionRows<'_>, key: &Range<usize>) -> Vec<KeyChange> {
    let (came, gone): (Vec<_>, Vec<_>) = key.clone().partition(|row| versions.flag(*row));
    let starts = |rows: &[usize]| {
        rows.iter()
            .map(|row| (versions.start(*row), *row))
            .collect::<HashMap<_, _>>()
    };
    let ends = |rows: &[usize]| {
        rows.iter()
            .filter_map(|row| Some((versions.end(*row)?, *row)))
            .collect::<HashMap<_, _>>()
    };
    let came_from = starts(&came);
    let came_until = ends(&came);
    let gone_from = starts(&gone);
    let gone_until = ends(&gone);
    let mut steps = Vec::new();
    for row in came {
        let time = versions.start(row);
        match gone_from.get(&time) {
            // It only closed, or moved to another file.
            Some(old) if versions.differences(*old, row).next().is_none() => {}
            old => {
                let before = old.or_else(|| came_until.get(&time?)).copied();
                steps.push(KeyChange {
                    time,
                    before,
                    after: Some(row),
                });
            }
        }
        let is_new_gap =
            |end: &Time| !came_from.contains_key(&Some(*end)) && !gone_until.contains_key(end);
        if let Some(end) = versions.end(row).filter(is_new_gap) {
            steps.push(KeyChange {
                time: Some(end),
                before: Some(row),
                after: None,
            });
        }
    }
    // A version that a late batch only makes start earlier still ends where it did, and is not
    // removed.
    let has_moved = |row: usize| {
        key.clone()
            .any(|other| versions.flag(other) && versions.end(other) == versions.end(row))
    };
    let dropped = gone
        .into_iter()
        .filter(|row| !came_from.contains_key(&versions.start(*row)) && !has_moved(*row));
    steps.extend(dropped.map(|row| KeyChange {
        time: versions.start(row),
        before: Some(row),
        after: None,
    }));
    steps
}

/// Counts a change by column, and keeps it as a sample if there is room for one.
fn count_and_sample(
    versions: &VersionRows<'_>,
    step: &KeyChange,
    drives: &[bool],
    plan: &mut ModelPlan,
) {
    let change = match (step.before, step.after) {
        (Some(before), Some(after)) => {
            let mut count = 0;
            for column in versions
                .differences(before, after)
                .filter(|column| drives[*column])
            {
                plan.columns[column].changes += 1;
                count += 1;
            }
            // No value differs, so the row was only delivered again in a later batch.
            if count == 0 && step.time.is_none() {
                return;
            }
            Change::Changed
        }
        (None, _) => Change::Added,
        (_, None) => Change::Removed,
    };
    if plan
        .samples
        .iter()
        .filter(|sample| sample.change == change)
        .count()
        < SAMPLES
    {
        let names = || plan.columns.iter().map(|column| column.name.clone());
        let values = |row| {
            names()
                .enumerate()
                .map(|(column, name)| (name, versions.text(row, column)))
                .collect()
        };
        let sample = Sample {
            change,
            time: step.time,
            before: step.before.map(values),
            after: step.after.map(values),
        };
        plan.samples.push(sample);
    }
}

/// Samples for a table with no key: rows that it would have more often, or less often, than it has.
fn rows_without_key(
    session: &Session,
    keyed: &Keyed<'_>,
    limit: &str,
    stop: &Stop,
) -> Result<Vec<Sample>> {
    let hashes = |chunk: &RecordBatch| {
        stop.check()?;
        let mut hashes = vec![0; chunk.num_rows()];
        for (field, column) in chunk.schema_ref().fields().iter().zip(chunk.columns()) {
            if !keyed.is_ingest(field.name()) {
                hash::add_column(column, hash::salt(field.name()), &mut hashes)?;
            }
        }
        Ok::<_, crate::Error>(hashes)
    };
    let side = |name, sign: i64| {
        session
            .plan_sql(&format!("SELECT * FROM {name}{limit}"))
            .map(|query| (query, sign))
    };
    let sides = [side(CAME, 1)?, side(GONE, -1)?];
    // For each row's hash, how many more such rows came than went.
    let balance = Mutex::new(HashMap::<u64, i64>::new());
    for (query, sign) in &sides {
        let mut count = |chunk: RecordBatch| {
            let hashes = hashes(&chunk)?;
            let mut balance = balance.lock();
            for hash in hashes {
                *balance.entry(hash).or_default() += sign;
            }
            Ok(())
        };
        // Only in order does a limit give the same rows twice.
        if limit.is_empty() {
            query.read(None, None, &|_, chunk| count(chunk))?;
        } else {
            query.read_in_order(&mut count)?;
        }
    }
    let mut balance = balance.into_inner();
    let mut samples = Vec::new();
    for (query, sign) in &sides {
        let mut room = SAMPLES;
        query.read_in_order(&mut |chunk| {
            let texts = CellTexts::new(&chunk)?;
            if room == 0 {
                return Ok(());
            }
            for (row, hash) in hashes(&chunk)?.iter().enumerate() {
                if room == 0 {
                    break;
                }
                let Some(left) = balance.get_mut(hash) else {
                    continue;
                };
                if left.signum() != *sign {
                    continue;
                }
                *left -= sign;
                room -= 1;
                samples.push(whole_row(&chunk, &texts, row, *sign > 0));
            }
            Ok(())
        })?;
    }
    Ok(samples)
}

/// Samples for a table with no key, worked out on the cluster. A row that the table has already,
/// and would only have more or less often, is not found.
fn rows_without_key_in_sql(
    session: &Session,
    keyed: &Keyed<'_>,
    only_adds: bool,
) -> Result<Vec<Sample>> {
    let schema_of = |name: &str| {
        session
            .plan_sql(&format!("SELECT * FROM {name}"))
            .map(|query| query.schema())
    };
    let had = schema_of(GONE)?;
    let has = schema_of(CAME)?;
    let is_compared = |field: &&FieldRef| !keyed.is_ingest(field.name());
    let compared = has
        .fields()
        .iter()
        .filter(is_compared)
        .map(|field| names::quoted(field.name()));
    let same: Vec<_> = compared
        .map(|name| format!("(ours.{name} IS NOT DISTINCT FROM theirs.{name})"))
        .collect();
    let mut samples = Vec::new();
    for (ours, theirs) in [(CAME, GONE), (GONE, CAME)] {
        let join = format!(
            "LEFT ANTI JOIN {theirs} AS theirs ON {}",
            same.join(" AND ")
        );
        let join = if only_adds || same.is_empty() || had != has {
            ""
        } else {
            &join
        };
        session
            .plan_sql(&format!(
                "SELECT * FROM {ours} AS ours {join} LIMIT {SAMPLES}"
            ))?
            .read_in_order(&mut |chunk| {
                let texts = CellTexts::new(&chunk)?;
                samples.extend(
                    (0..chunk.num_rows()).map(|row| whole_row(&chunk, &texts, row, ours == CAME)),
                );
                Ok(())
            })?;
    }
    Ok(samples)
}

fn whole_row(chunk: &RecordBatch, texts: &CellTexts<'_>, row: usize, is_added: bool) -> Sample {
    let names = chunk
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().clone());
    let values: BTreeMap<_, _> = names
        .enumerate()
        .map(|(at, name)| (name, texts.get(row, at)))
        .collect();
    if is_added {
        Sample {
            change: Change::Added,
            time: None,
            before: None,
            after: Some(values),
        }
    } else {
        Sample {
            change: Change::Removed,
            time: None,
            before: Some(values),
            after: None,
        }
    }
}
