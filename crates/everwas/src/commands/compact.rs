//! Merges a table's small and worn files, and deletes those past retention. Its rows stay the same.

use std::collections::{BTreeMap, HashSet};

use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::model::Kind;
use everwas_rules::time::DAY;
use everwas_table::{Commit, DataFile, Deletions, Draft, FILE_ROWS, Role, Sink, Table};
use rayon::prelude::*;

use crate::attempt::context::Budget;
use crate::backend::local::rewrite::Rewriter;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::report::{Compaction, ModelReport, Status};
use crate::schema::bound::BoundModel;
use crate::schema::frozen;

/// A file is written again once one row in this many is masked.
const DELETED_ONE_IN: u64 = 20;
const SMALL_BYTES: u64 = 32 << 20;

impl Engine<'_> {
    pub(crate) fn compact(&self, model: &ProjectModel) -> Result<ModelReport> {
        self.on_newest(model, |table| {
            frozen::check(&model.definition, table)?;
            let (expired, oldest) = table.expired()?;
            let mut draft = Draft::new(table);
            let (merged_files, written_files) = self.merge(model, &mut draft)?;
            let mut report = ModelReport::new(model, Status::Unchanged);
            // Deleting takes a commit too: it stops an `undo` that is under way from bringing those
            // files back.
            if merged_files > 0 || expired.count() > 0 {
                draft.state.kept_from = draft.state.kept_from.max(oldest);
                let committed = draft.commit(Commit {
                    operation: "compact",
                    deletion_vectors: self.uses_deletion_vectors(model),
                    changes_rows: false,
                    accepts_foreign: false,
                })?;
                report.version = Some(committed.version);
                report.warnings.extend(committed.warning);
            }
            let deleted_files = expired.count();
            let deleted_bytes = expired.bytes();
            report.compaction = Some(Compaction {
                merged_files,
                written_files,
                deleted_files,
                deleted_bytes,
            });
            Ok((report, expired, table.store.clone()))
        })
        .and_then(|(report, expired, store)| {
            let tidied = expired
                .delete(&store)
                .and_then(|()| Table::load(store)?.checkpoint());
            tidied.map_err(|error| error.within("the rows are safe, but tidying up failed"))?;
            Ok(report)
        })
    }

    /// Returns how many files it took out of the draft, and how many it put in their place.
    fn merge(&self, model: &ProjectModel, draft: &mut Draft<'_>) -> Result<(u64, u64)> {
        let table = draft.base;
        if table.files.is_empty() {
            return Ok((0, 0));
        }
        let bound = BoundModel::new(
            &self.session,
            model,
            &table.schema,
            &table.state.contents.gone_columns,
        )?;
        // A window drops whole days, which costs nothing while each has files of its own.
        let is_window = matches!(model.definition.kind, Kind::Window { .. });
        let days = bound
            .row_time
            .filter(|_| is_window)
            .map(|column| bound.data.field(column).name().as_str());
        let chosen = choose(
            &table.files,
            days,
            bound.versions.is_some(),
            self.uses_deletion_vectors(model),
        );
        let is_chosen = |file: &mut DataFile| chosen.contains(file.path());

        let rows = draft.live_rows();
        let memory = Budget::new(self.memory).sink;
        if bound.has_unique_key {
            Rewriter::new(self, &bound).merge(draft, is_chosen)?;
        } else {
            let files: Vec<_> = draft.files.extract_if(.., is_chosen).collect();
            let written = if let Some(spark) = self.spark(&bound) {
                spark.merge_days(draft, &files, days)?
            } else {
                let sink = Sink::new(draft, &bound.searched, memory);
                files
                    .par_iter()
                    .try_for_each(|file| copy(table, &bound, file, days, &sink))?;
                sink.finish()?
            };
            draft.apply(Deletions::default(), written)?;
        }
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
}

/// Copies a file's rows into the sink, with those of each day of the column `days` by themselves.
fn copy(
    table: &Table,
    bound: &BoundModel,
    file: &DataFile,
    days: Option<&str>,
    sink: &Sink<'_>,
) -> Result<()> {
    file.open(&table.store)?
        .read(&bound.table, file.live(&table.store)?, |chunk| {
            let Some(column) = days else {
                return bound.store(sink, Role::Rows, 0, &chunk.batch);
            };
            let micros = times::micros(rows::column(&chunk.batch, column)?)?;
            let parts = rows::split(&chunk.batch, |row| Some(micros[row].div_euclid(DAY)))?;
            parts
                .iter()
                .try_for_each(|(day, part)| bound.store(sink, Role::Rows, *day, part))
        })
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
