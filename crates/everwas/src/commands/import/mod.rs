//! `everwas import`: adopts a history that another tool kept.
//!
//! [`old`] opens the old table, [`bookkeeping`] sets the tool's own columns apart, and [`matching`]
//! pairs the rest with the query's. [`old_rows`] gives the rows in the table's types. They are
//! split by key into hash partitions that fit in memory, where [`adopting`] mends and writes them.
//! What is wrong with them is gathered in [`findings`].

mod adopting;
mod bookkeeping;
mod findings;
mod matching;
mod old;
mod old_rows;
pub(crate) mod options;

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::history::SnapshotRules;
use everwas_rules::model::{Delivery, History};
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use everwas_table::{BatchRecord, Contents, Deletions, Draft, Restore, Sink, Table};
use tracing::info_span;

use self::adopting::Adopter;
use self::bookkeeping::Bookkeeping;
use self::findings::Findings;
use self::matching::Matching;
use self::old::OldTable;
use self::old_rows::OldRows;
use self::options::{ImportOptions, ImportReport};
use super::schedule::model_span;
use crate::attempt::restart::{AttemptResult, Strategy, retry};
use crate::engine;
use crate::engine::{Engine, LogNote};
use crate::options::RunOptions;
use crate::past::revision::Revising;
use crate::project::{Project, ProjectModel};
use crate::report::{ModelReport, Operation, Status};
use crate::schema::bound::BoundModel;
use crate::schema::columns::Columns;
use crate::schema::erased::ErasedKeyFilter;
use crate::schema::frozen;
use crate::schema::lookup::names_of;
use crate::schema::widen::Widening;
use crate::words::counted;

/// What all the steps of an import share.
struct Import<'a> {
    engine: &'a Engine<'a>,
    model: &'a ProjectModel,
    history: &'a History,
    options: &'a ImportOptions,
    reads_intervals: bool,
}

impl Project {
    /// Makes another tool's history the table of a model that has none yet, in one commit or none.
    ///
    /// Of `options`, the execution time, the memory limit and the stop flag apply.
    pub fn import(
        &self,
        model: &str,
        import: &ImportOptions,
        options: &RunOptions,
    ) -> Result<ImportReport> {
        let model = self.find_model(model)?.sound()?;
        self.require_embedded("import")?;
        engine::with(self, options, &|_| {}, |engine| run(engine, model, import))
    }
}

fn run(engine: &Engine<'_>, model: &ProjectModel, options: &ImportOptions) -> Result<ImportReport> {
    let _span = model_span(model).entered();
    let name = &model.definition.name;
    let kind = &model.definition.kind;
    let history = kind.history().ok_or_else(|| {
        Error::project(format!(
            "`{name}` is of the kind {}, which keeps no history",
            model.definition.kind_name
        ))
        .with_hint("import into a model of an SCD_TYPE_2 kind")
    })?;
    if kind.is_timeline() {
        return Err(Error::project(format!(
            "`{name}` is worked out from the histories that it reads"
        ))
        .with_hint("import into those"));
    }
    let import = Import {
        engine,
        model,
        history,
        options,
        reads_intervals: engine.project.reads_intervals(model)?,
    };
    import.require_unused(&engine.table(model)?)?;
    let old = info_span!("open_old_table").in_scope(|| OldTable::open(engine, &options.source))?;
    let bookkeeping = Bookkeeping::find(&import, &old)?;
    let matching = Matching::new(&import, &old, &bookkeeping)?;
    engine.on_newest(model, |table| {
        import.require_unused(table)?;
        // Whatever columns an empty table has, the history takes the query's.
        let empty = Table::empty(table.store.clone());
        let fit = |widenings: &[Widening]| Columns::fit(model, &empty, &matching.schema, widenings);
        let old_rows = OldRows::plan(&import, &old, &bookkeeping, &matching, &fit(&[])?.data)?;
        let (draft, mut report) = retry(|strategy| {
            import.attempt(
                table,
                &matching,
                &old_rows,
                &fit(&strategy.widenings)?,
                strategy,
            )
        })?;
        let note = LogNote {
            operation: Some(Operation::Import),
            sources: vec![old.label.clone()],
        };
        engine.commit(model, draft, note, &mut report.model)?;
        Ok(report)
    })
}

impl Import<'_> {
    /// The range of time that was due at the old tool's last run.
    fn read_by_the_old_tool(&self) -> Vec<(Time, Time)> {
        let Some(last_run) = self.options.last_run.filter(|_| self.reads_intervals) else {
            return Vec::new();
        };
        let parents_start = self.engine.project.parents_start(self.model, last_run);
        let span = self
            .model
            .definition
            .schedule
            .span(last_run, parents_start, &[]);
        if span.start < span.end {
            vec![(span.start, span.end)]
        } else {
            Vec::new()
        }
    }

    fn require_unused(&self, table: &Table) -> Result<()> {
        if table.files.is_empty() && table.state.contents.journal.is_empty() {
            return Ok(());
        }
        Err(Error::refused(format!(
            "`{}` already holds a history",
            self.model.definition.name
        ))
        .with_hint(
            "take its runs back with `everwas undo`, or import into a model with another name",
        ))
    }

    /// Drafts the table's first version from the old table's rows.
    fn attempt<'t>(
        &self,
        table: &'t Table,
        matching: &Matching,
        old_rows: &OldRows<'_>,
        columns: &Columns,
        strategy: &Strategy,
    ) -> AttemptResult<(Draft<'t>, ImportReport)> {
        let engine = self.engine;
        let budget = engine.budget;
        let bound = BoundModel::new(&engine.session, self.model, &columns.table, &matching.gone)?
            .with_earlier_keys(&engine.session, self.model, table)?;
        let mut report = ModelReport::new(self.model, Status::Changed);
        report.warn(matching.check(self, &bound, columns)?);

        let mut draft = Draft::new(table);
        draft.schema = columns.table.clone();
        let sink = Sink::new(&draft, &bound.searched, budget.sink);
        let erased_filter = table
            .state
            .forgotten
            .as_ref()
            .map(|forgotten| ErasedKeyFilter::new(&bound, forgotten));
        let findings = Adopter {
            import: self,
            bound: &bound,
            sink: &sink,
            budget,
            strategy,
        }
        .run(old_rows, erased_filter.as_ref())?;
        findings.refuse(self, &old_rows.old.label)?;
        let written = sink.finish()?;

        let until = findings
            .last_change
            .max(self.options.last_run)
            .unwrap_or(Time::EPOCH);
        self.check_end(until)?;
        let batch = BatchRecord {
            counts: findings.counts,
            ..BatchRecord::default()
        };
        draft.state.contents = Contents {
            frozen: Some(frozen::of(&self.model.definition)),
            gone_columns: matching.gone.clone(),
            untyped_columns: columns.untyped.clone(),
            // Recorded as a batch, the import keeps earlier runs out, and keeps the next from being
            // the table's first.
            batches: [(until, batch)].into(),
            imported_until: Some(until),
            intervals: self.read_by_the_old_tool(),
            unimported_columns: matching.lacking(&bound),
            ..Contents::default()
        };
        draft.state.undo = Some(Restore {
            run: draft.run_number(),
            version: table.version(),
        });
        let definition = &self.model.definition;
        let revising = Revising::begin(definition, names_of(&bound.keyed([])), &mut draft)?;
        draft.apply(Deletions::default(), written)?;
        revising.finish(engine, definition, &[], &mut draft)?;

        report.counts = findings.counts;
        report.warn(
            old_rows
                .warnings()
                .into_iter()
                .chain(self.warnings(&findings)),
        );
        Ok((
            draft,
            ImportReport {
                model: report,
                until,
                repairs: findings.into_repairs(),
            },
        ))
    }

    /// The rules by which the model applies snapshots. `None` if it takes events.
    fn snapshot_rules(&self) -> Option<SnapshotRules> {
        match self.history.delivery {
            Delivery::Snapshots(rules) => Some(rules),
            Delivery::Events(_) | Delivery::Timeline => None,
        }
    }

    fn is_events(&self) -> bool {
        self.snapshot_rules().is_none()
    }

    /// Fails if the time from which runs carry on may be wrong.
    fn check_end(&self, until: Time) -> Result<()> {
        if until > self.engine.now && !self.is_events() {
            return Err(Error::input(format!(
                "the history reaches to {until}, which is after the execution time"
            ))
            .with_hint(
                "if its times are local ones, convert them with `--to-time`; if they are right, \
                 import it later or pass an `--execution-time` after that",
            ));
        }
        // Starts that are the rows' own times, or 1970, say nothing of when the old tool saw them.
        let is_unknown = self.options.last_run.is_none()
            && (self.history.updated_at.is_some() || until == Time::EPOCH);
        let reads_the_past = self.model.definition.ingest_column.is_some()
            || (self.reads_intervals && !self.is_events());
        if is_unknown && reads_the_past {
            return Err(Error::input(format!(
                "the history does not tell how much of the source after {until} the old tool has \
                 seen, so the next run might apply that again"
            ))
            .with_hint(format!(
                "pass `--last-run` with the time of the old tool's last run, or `--last-run \
                 '{until}'` if it has seen none of that"
            )));
        }
        Ok(())
    }

    fn warnings(&self, findings: &Findings) -> Vec<Warning> {
        let deleted = match self.snapshot_rules() {
            Some(rules) if !rules.invalidate_hard_deletes => findings.counts.deleted,
            Some(_) | None => 0,
        };
        let all = [
            (
                WarningCode::FutureTime,
                findings.future_rows,
                "dated in the future, over a day from now; a run can replace such a version \
                 before it starts",
            ),
            (
                WarningCode::NullKey,
                findings.null_keys,
                "with NULL in the `unique_key`; NULL counts as a key value like any other",
            ),
            (
                WarningCode::ImportCorrectedRows,
                findings.corrected_rows,
                "left out, as `__SYSTEM_END_AT` says that a correction replaced them",
            ),
            (
                WarningCode::ImportRedatedRows,
                findings.redated_rows,
                "had another time in the `updated_at_name` column than their start, and now have \
                 their start there, as events must",
            ),
            (
                WarningCode::ImportDeletesIgnored,
                deleted,
                "ended by a delete, but the model closes no missing keys without \
                 `invalidate_hard_deletes true`",
            ),
        ];
        all.into_iter()
            .filter(|(_, rows, _)| *rows > 0)
            .map(|(code, rows, what)| {
                Warning::new(code, format!("{} {what}", counted(rows, "row")))
            })
            .collect()
    }
}
