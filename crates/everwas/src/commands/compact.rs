//! `everwas compact`: merges a table's small files, rewrites those with many deleted rows, and
//! vacuums those past retention. Its rows stay the same.

use std::collections::{BTreeMap, HashSet};

use everwas_core::error::{Error, Result};
use everwas_rules::table_properties::DELETION_VECTORS;
use everwas_table::{Commit, DataFile, Draft, FILE_ROWS, Role, Table};
use tracing::info_span;

use super::models::each_table;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::{Compaction, ModelReport, RunReport, Status};
use crate::run::auto_compaction::{day_column, merge_files};
use crate::schema::bound::BoundModel;
use crate::schema::frozen;

/// A file is rewritten once one row in this many is deleted.
const DELETED_ONE_IN: u64 = 20;
const SMALL_BYTES: u64 = 32 << 20;

impl Project {
    /// Merges the small files of the models' tables, and deletes the files that are past retention.
    ///
    /// The rows stay the same, and other writers may be at work. A model with no table is skipped.
    pub fn compact(&self, options: &RunOptions) -> Result<RunReport> {
        each_table(self, options, compact)
    }
}

fn compact(engine: &Engine<'_>, model: &ProjectModel) -> Result<ModelReport> {
    let (report, expired, store) = engine.on_newest(model, |table| {
        frozen::check(&model.definition, table)?;
        let (expired, oldest) = table.expired()?;
        let mut draft = Draft::new(table);
        let (merged_files, written_files) =
            info_span!("merge").in_scope(|| merge(engine, model, &mut draft))?;
        let mut report = ModelReport::new(model, Status::Unchanged);
        let own = model.definition.properties.flag(DELETION_VECTORS);
        let wants_vectors = own.unwrap_or(engine.project.settings().deletion_vectors);
        let drops_vectors = !wants_vectors && table.declares_deletion_vectors();
        // Deleting takes a commit too: it stops an `undo` that is under way from bringing those
        // files back.
        if merged_files > 0 || expired.count() > 0 || drops_vectors {
            draft.state.kept_from = draft.state.kept_from.max(oldest);
            let committed = draft.commit(Commit {
                operation: "compact",
                deletion_vectors: drops_vectors.then_some(false),
                changes_rows: false,
                accepts_foreign: false,
                vacuums: false,
            })?;
            report.version = Some(committed.version);
            report.warn(committed.warning);
        }
        report.compaction = Some(Compaction {
            merged_files,
            written_files,
            deleted_files: expired.count(),
            deleted_bytes: expired.bytes(),
        });
        Ok((report, expired, table.store.clone()))
    })?;

    let _span = info_span!("vacuum").entered();
    let tidied = expired
        .delete(&store)
        .and_then(|()| Table::load(store)?.checkpoint());
    tidied.map_err(|error| error.within("the rows are safe, but tidying up failed"))?;
    Ok(report)
}

/// Merges files. Returns how many it took out of the draft, and how many it put in their place.
fn merge(engine: &Engine<'_>, model: &ProjectModel, draft: &mut Draft<'_>) -> Result<(u64, u64)> {
    let table = draft.base;
    if table.files.is_empty() {
        return Ok((0, 0));
    }
    let bound = BoundModel::of_table(&engine.session, model, table)?;
    let days = day_column(model, &bound);
    let chosen = choose(
        &table.files,
        days,
        bound.versions.is_some(),
        engine.uses_deletion_vectors(model, table),
    );

    let rows = draft.live_rows();
    let files = draft.take_files(|file| chosen.contains(file.path()));
    merge_files(engine.backend.as_ref(), &bound, &files, days, draft)?;
    if draft.live_rows() != rows {
        return Err(Error::table(format!(
            "the log of `{}` counts {rows} rows, but its files hold {}",
            table.store,
            draft.live_rows()
        ))
        .with_hint("`everwas check` names the file"));
    }
    Ok((
        chosen.len() as u64,
        (draft.files.len() + chosen.len() - table.files.len()) as u64,
    ))
}

/// The paths of the files to write again.
fn choose<'a>(
    files: &'a [DataFile],
    days: Option<&str>,
    is_history: bool,
    uses_deletion_vectors: bool,
) -> HashSet<&'a str> {
    // Another engine's file may mix open and closed versions, or days.
    let is_mixed = |file: &DataFile| file.role().is_none() && (is_history || days.is_some());
    let is_much_deleted = |file: &DataFile| {
        file.deleted_rows() > 0
            && (!uses_deletion_vectors || file.deleted_rows() * DELETED_ONE_IN >= file.rows)
    };
    let is_small = |file: &DataFile| file.live_rows() < FILE_ROWS / 2 && file.size() < SMALL_BYTES;
    let splits_roles = is_history && files.iter().any(is_mixed);

    let mut chosen = HashSet::new();
    let mut mergeable: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for file in files {
        let span = days.map(|column| file.time_range(column).into_inner());
        let span = span.map(|(first, last)| (first.start_of_day(), last.start_of_day()));
        let role = file.role().unwrap_or(Role::Rows);
        // The parts of a mixed file get these roles, so small files can join them.
        let has_company = splits_roles && matches!(role, Role::Open | Role::Ended);
        if is_mixed(file) || is_much_deleted(file) || (has_company && is_small(file)) {
            chosen.insert(file.path());
        }
        if span.is_none_or(|(first, last)| first == last)
            && (is_small(file) || is_much_deleted(file))
        {
            mergeable.entry((role, span)).or_default().push(file.path());
        }
    }
    chosen.extend(
        mergeable
            .into_values()
            .filter(|paths| paths.len() > 1)
            .flatten(),
    );
    chosen
}
