//! The versions of a history's keys: all of them, or those of a sample that fits in a page.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{
    SortColumn, SortOptions, concat_batches, lexsort_to_indices, take_record_batch,
};
use arrow::datatypes::Int64Type;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::hash;
use everwas_rules::model::Fragment;
use everwas_rules::names;
use everwas_rules::time::Time;
use everwas_sql::Query;
use everwas_sql::known::{ACTION, Entries, RUN};
use everwas_sql::validity::{is_open, validity_of};
use everwas_table::Table;
use everwas_table::journal::Action;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::room::Room;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::reading::keyed::Keyed;
use crate::reading::overwritten::{self, OVERWRITTEN, is_overwritten};
use crate::reading::versions::VersionRows;

/// The most cells that a page holds of one history: a few megabytes.
const CELLS: usize = 250_000;
const VERSIONS: usize = 20_000;
/// The most versions that are shown of one key. They are its newest.
const KEY_VERSIONS: usize = 500;
/// The most overwrites that are shown of one version. They are its newest.
const VERSION_OVERWRITES: usize = 5;
/// The most versions that are shown as taken back from one key. They are those of the last repairs.
const KEY_TAKEN_BACK: usize = 10;
const CELL_CHARS: usize = 200;

pub(super) fn of(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    mut room: Room,
) -> Result<Value> {
    let keyed = Keyed::new(model, &table.schema);
    let select = keyed.select(&is_open(validity_of(model)?));
    let query = keyed.plan(
        &engine.session,
        &format!("SELECT {select} FROM {}", keyed.table),
    )?;
    // No version takes fewer, with its times, its brackets, and the quotes of each value.
    let version_bytes = 40 + 4 * keyed.data.len();
    let sample = KeySample::draw(
        &query,
        keyed.key.len(),
        (CELLS / keyed.data.len().max(1))
            .min(VERSIONS)
            .min(room.0 / version_bytes),
    )?;
    let chunk = sample.read(&query, &keyed)?;
    let versions = VersionRows::new(&keyed, &chunk)?;

    let overwritten = |name: &&String| is_overwritten(model, name);
    let overwritten: Vec<_> = keyed.data.iter().filter(overwritten).collect();
    let earlier = earlier_values(engine, model, table, &sample)?;
    let repaired = Repaired::find(engine, model, table, &sample)?;
    let hashes = key_hashes(&chunk, keyed.key.len())?;

    // A row's own time differs in every version, like its batch's.
    let is_time = |name: &str| {
        model
            .definition
            .time_columns()
            .any(|(_, time)| names::same(&time.text, name))
    };
    let mut keys = Vec::new();
    for key in versions.keys() {
        let mut changes = Vec::new();
        let mut shown = Vec::new();
        for row in key.clone() {
            let mut changed = Vec::new();
            if row > key.start {
                let differences = versions.differences(row - 1, row);
                changed.extend(differences.filter(|column| !is_time(&keyed.data[*column])));
            }
            changes.extend_from_slice(&changed);
            if key.end - row <= KEY_VERSIONS {
                let values: Vec<_> = (0..keyed.data.len())
                    .map(|column| versions.text(row, column).map(cut))
                    .collect();
                shown.push(json!([
                    versions.start(row),
                    versions.end(row),
                    values,
                    changed,
                    earlier.get(&(hashes[row], versions.start(row))),
                    repaired.versions.get(&(hashes[row], versions.start(row)))
                ]));
            }
        }
        let parts: Vec<_> = (0..keyed.key.len())
            .map(|part| versions.cells.texts.get(key.start, part).map(cut))
            .collect();
        let taken_back = repaired.taken_back.get(&hashes[key.start]);
        let json =
            json!({"key": parts, "count": key.len(), "versions": shown, "taken_back": taken_back});
        keys.push((hashes[key.start], key.start, json, changes));
    }

    // The keys with the greatest hashes are left out, so the rest are still as good as random ones.
    let drawn = keys.len();
    keys.sort_by_key(|(hash, ..)| *hash);
    let mut keys = room.fill(keys.into_iter(), |(_, _, json, _)| json);
    keys.sort_by_key(|(_, place, ..)| *place);
    let mut changes = vec![0_u64; keyed.data.len()];
    for column in keys.iter().flat_map(|(.., changed)| changed) {
        changes[*column] += 1;
    }
    let column = |name: &Fragment| keyed.data.iter().find(|it| names::same(it, &name.text));
    let history = model.definition.kind.history();
    Ok(json!({
        "key": keyed.key.iter().map(|part| &part.label).collect::<Vec<_>>(),
        "columns": keyed.data,
        "overwritten": overwritten,
        "changes": changes,
        "open": sample.open,
        "ingest": model.definition.ingest_column.as_ref().and_then(column),
        "updated_at": history.and_then(|it| column(it.updated_at.as_ref()?)),
        "sampled": sample.last != u64::MAX || keys.len() < drawn,
        "keys": keys.into_iter().map(|(_, _, json, _)| json).collect::<Vec<_>>(),
    }))
}

/// By a key's hash and a version's start, the time of each of its last overwrites, and the values that
/// this replaced.
type EarlierValues = HashMap<(u64, Option<Time>), Vec<(Option<Time>, Vec<Option<String>>)>>;

fn earlier_values(
    engine: &Engine<'_>,
    model: &ProjectModel,
    table: &Table,
    sample: &KeySample,
) -> Result<EarlierValues> {
    let mut found = EarlierValues::new();
    let Some(session) = overwritten::session(engine, model, table, Time::MIN)? else {
        return Ok(found);
    };
    let keyed = Keyed::new(model, &table.schema);
    let sql = format!("SELECT {} FROM {OVERWRITTEN}", keyed.select("true"));
    let chunk = sample.read(&keyed.plan(&session, &sql)?, &keyed)?;
    let rows = VersionRows::new(&keyed, &chunk)?;
    let columns = (0..keyed.data.len()).filter(|at| is_overwritten(model, &keyed.data[*at]));
    for (row, hash) in key_hashes(&chunk, keyed.key.len())?.into_iter().enumerate() {
        let values = columns.clone().map(|at| rows.text(row, at).map(cut));
        let own = found.entry((hash, rows.start(row))).or_default();
        own.push((rows.end(row), values.collect()));
    }
    for own in found.values_mut() {
        own.sort();
        own.drain(..own.len().saturating_sub(VERSION_OVERWRITES));
    }
    Ok(found)
}

/// What late deliveries and repairs have done to the sampled keys.
#[derive(Default)]
struct Repaired {
    /// By a key's hash and a version's start, the last entry of the log that put it in or ended it.
    versions: HashMap<(u64, Option<Time>), i64>,
    /// By a key's hash, its newest versions that were taken back.
    taken_back: HashMap<u64, Vec<TakenBack>>,
}

/// The entry of the log that took a version back, and that version's start, end and values.
type TakenBack = (i64, Option<Time>, Option<Time>, Vec<Option<String>>);

impl Repaired {
    fn find(
        engine: &Engine<'_>,
        model: &ProjectModel,
        table: &Table,
        sample: &KeySample,
    ) -> Result<Self> {
        let mut found = Self::default();
        let repairs = table.repairs();
        if repairs.files.is_empty() {
            return Ok(found);
        }
        let entries = Entries::new(&model.definition.name, table, &repairs)?;
        let mut session = engine.session.clone();
        session.given.extend(entries.sources);
        let keyed = Keyed::new(model, &table.schema);
        // The flag is the entry of the log, and is negative where that dropped the version.
        let run = format!(
            "CASE WHEN {ACTION} = {} THEN -{RUN} ELSE {RUN} END",
            Action::Dropped as i8
        );
        let select = keyed.select(&format!("CAST({run} AS BIGINT)"));
        let sql = format!("SELECT {select} FROM ({}) AS repaired", entries.sql);
        let chunk = sample.read(&keyed.plan(&session, &sql)?, &keyed)?;
        let rows = VersionRows::new(&keyed, &chunk)?;
        let runs = chunk
            .column(chunk.num_columns() - 1)
            .as_primitive::<Int64Type>();
        for (row, hash) in key_hashes(&chunk, keyed.key.len())?.into_iter().enumerate() {
            let run = runs.value(row);
            if run > 0 {
                let last = found.versions.entry((hash, rows.start(row))).or_default();
                *last = run.max(*last);
            } else {
                let values = (0..keyed.data.len()).map(|at| rows.text(row, at).map(cut));
                let own = found.taken_back.entry(hash).or_default();
                own.push((-run, rows.start(row), rows.end(row), values.collect()));
            }
        }
        for own in found.taken_back.values_mut() {
            own.sort();
            own.drain(..own.len().saturating_sub(KEY_TAKEN_BACK));
        }
        Ok(found)
    }
}

fn cut(text: String) -> String {
    text.char_indices()
        .nth(CELL_CHARS)
        .map(|(end, _)| format!("{}…", &text[..end]))
        .unwrap_or(text)
}

/// The keys with the least hashes, which are as good as random ones and the same in every report.
struct KeySample {
    /// The greatest hash of a key in the sample.
    last: u64,
    /// How many open versions the whole table has.
    open: u64,
}

impl KeySample {
    /// Picks as many keys as have about `room` versions, and at least one. Only the key and the
    /// flag are read.
    fn draw(query: &Query, parts: usize, room: usize) -> Result<Self> {
        let last = AtomicU64::new(u64::MAX);
        let open = AtomicU64::new(0);
        let drawn = Mutex::new((BTreeMap::<u64, usize>::new(), 0));
        let columns: Vec<_> = (0..parts)
            .chain([query.schema().fields().len() - 1])
            .collect();
        query.read(None, Some(&columns), &|_, chunk| {
            open.fetch_add(
                chunk.column(parts).as_boolean().true_count() as u64,
                Ordering::Relaxed,
            );
            let hashes = key_hashes(&chunk, parts)?;
            let (counts, total) = &mut *drawn.lock();
            for hash in hashes
                .into_iter()
                .filter(|hash| *hash <= last.load(Ordering::Relaxed))
            {
                *counts.entry(hash).or_default() += 1;
                *total += 1;
                while *total > room
                    && counts.len() > 1
                    && let Some((hash, count)) = counts.pop_last()
                {
                    *total -= count;
                    last.store(hash - 1, Ordering::Relaxed);
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(Self {
            last: last.into_inner(),
            open: open.into_inner(),
        })
    }

    /// Reads the sampled keys' versions, sorted by key and start.
    fn read(&self, query: &Query, keyed: &Keyed<'_>) -> Result<RecordBatch> {
        let chunks = Mutex::new(Vec::new());
        query.read(None, None, &|_, chunk| {
            let hashes = key_hashes(&chunk, keyed.key.len())?;
            let kept = rows::compact(&rows::filter(&chunk, |row| hashes[row] <= self.last)?)?;
            if kept.num_rows() > 0 {
                chunks.lock().push(kept);
            }
            Ok::<_, Error>(())
        })?;
        let chunk = concat_batches(&query.schema(), &chunks.into_inner()).or_bug()?;
        let options = Some(SortOptions::default().nulls_last());
        let order: Vec<_> = keyed
            .order()
            .map(|at| SortColumn {
                values: chunk.column(at).clone(),
                options,
            })
            .collect();
        take_record_batch(&chunk, &lexsort_to_indices(&order, None).or_bug()?).or_bug()
    }
}

fn key_hashes(chunk: &RecordBatch, parts: usize) -> Result<Vec<u64>> {
    let mut hashes = vec![0; chunk.num_rows()];
    for (field, part) in chunk
        .schema_ref()
        .fields()
        .iter()
        .zip(chunk.columns())
        .take(parts)
    {
        hash::add_column(part, hash::salt(field.name()), &mut hashes)?;
    }
    Ok(hashes)
}
