//! Records what an entry of the log changes, and keeps what it takes back from a history.
//!
//! A history that has taken something back can still tell what it held. For that it keeps the journal's
//! files that a repair cuts off, and gets entries for the repair's net effect.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arrow::datatypes::SchemaRef;
use everwas_core::error::Result;
use everwas_core::rows::times;
use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::{KindName, Model, Stores};
use everwas_rules::time::{DAY, Grain, Time};
use everwas_table::{
    Cause, DataFile, Deletions, Draft, FrozenSettings, JournalFile, Known, KnownFile, Revision,
    Spans, extends,
};
use tracing::info_span;

use super::stored::spans;
use crate::attempt::outcome::{Effect, Outcome};
use crate::backend::differences::{Output, RowDiff};
use crate::discovery::plan::BatchPlan;
use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::schema::frozen;
use crate::schema::lookup::position;

/// What a run has done so far to a draft.
pub(crate) struct Revising {
    /// The draft's files once they had the run's columns.
    files: Vec<DataFile>,
    journal: Vec<JournalFile>,
    pub cause: Cause,
    /// The earliest batch or run that was applied or taken back.
    pub from: Time,
    effect: Effect,
    filled: Vec<String>,
    is_unnoted: bool,
}

impl Revising {
    /// Starts on a draft that has its new columns. The key reads `key_columns`.
    pub(crate) fn begin(
        model: &Model,
        key_columns: Vec<String>,
        draft: &mut Draft<'_>,
    ) -> Result<Self> {
        let validity = model.kind.history().map(|history| history.validity.clone());
        if validity.is_some() {
            draft.close_layout()?;
        }
        let key_columns = if validity.is_some() {
            key_columns
        } else {
            Vec::new()
        };
        let known = &mut draft.state.known;
        let as_set = |names: &[String]| {
            names
                .iter()
                .map(|it| it.to_lowercase())
                .collect::<BTreeSet<_>>()
        };
        let is_alike =
            known.validity == validity && as_set(&known.key_columns) == as_set(&key_columns);
        if known.validity.is_some() && !is_alike {
            *known = Known {
                first_order: known.first_order,
                since: draft.base.state.last_run(),
                ..Known::default()
            };
        }
        (known.validity, known.key_columns) = (validity, key_columns);
        Ok(Self::of(&draft.files, &draft.state.contents.journal))
    }

    fn of(files: &[DataFile], journal: &[JournalFile]) -> Self {
        Self {
            files: files.to_vec(),
            journal: journal.to_vec(),
            cause: Cause::News,
            from: Time::MAX,
            effect: Effect::default(),
            filled: Vec::new(),
            is_unnoted: false,
        }
    }

    /// Adds what one query has done. `newest` is the last batch that the table had before it.
    pub(crate) fn add(&mut self, plan: &BatchPlan, outcome: &mut Outcome, newest: Option<Time>) {
        let first = plan.times().min();
        if !plan.redo.is_empty()
            || !plan.additions.is_empty()
            || (first.is_some() && first < newest)
        {
            self.cause = self.cause.max(Cause::Late);
        }
        self.from = self.from.min(first.unwrap_or(Time::MAX));
        self.effect += outcome.effect;
        self.filled.append(&mut outcome.filled);
        self.is_unnoted |= outcome.is_unnoted;
    }

    /// Gives the draft its revision. `ranges` are those that the run has read.
    pub(crate) fn finish(
        mut self,
        engine: &Engine<'_>,
        model: &Model,
        ranges: &[Interval],
        draft: &mut Draft<'_>,
    ) -> Result<()> {
        let mut revision = blank(draft)?;
        if draft.state.known.validity.is_some() {
            self.keep_journal(draft);
            if self.is_unnoted && !revision.was_empty {
                let sides = draft.rows_since(&self.files)?;
                revision.order = draft.journal_order();
                revision.is_net = true;
                self.effect = note(
                    engine,
                    model,
                    &draft.schema.clone(),
                    &sides,
                    revision.order,
                    draft,
                )?;
            }
            self.describe_history(model, &mut revision, draft);
        } else {
            revision.cause = self.cause;
            revision.from = ranges.iter().map(|it| it.start).chain([self.from]).min();
            // The other kinds' usual runs replace rows with newer ones, and that is no change of the past.
            let has_periods = model.kind.period_column().is_some()
                || (model.kind.name() == KindName::Append && model.ingest_column.is_some());
            if has_periods || self.cause != Cause::News {
                revision.times = self.times(draft)?;
            }
            if let Some(column) = model.kind.period_column()
                && model.kind.traits().stores != Stores::RowsByDay
                && let Some(at) = position(&draft.schema, &column.text)
            {
                revision
                    .times
                    .insert(draft.schema.field(at).name().clone(), spans(ranges));
            }
        }
        draft.state.revisions.push(revision);
        Ok(())
    }

    /// Keeps the files of a journal of snapshots that have lost entries since the beginning.
    fn keep_journal(&self, draft: &mut Draft<'_>) {
        let state = &mut draft.state;
        let is_feed = |it: &FrozenSettings| it.kind == KindName::ByEvent.as_str();
        if draft
            .base
            .state
            .contents
            .frozen
            .as_ref()
            .is_none_or(is_feed)
        {
            return;
        }
        let whole: HashSet<_> = state
            .contents
            .journal
            .iter()
            .map(|it| (&it.path, it.last))
            .collect();
        let kept: HashSet<_> = state
            .known
            .files
            .iter()
            .map(|it| it.file.path.clone())
            .collect();
        let cut = self
            .journal
            .iter()
            .filter(|it| !whole.contains(&(&it.path, it.last)));
        let cut = cut.filter(|file| !kept.contains(&file.path)).cloned();
        state
            .known
            .files
            .extend(cut.map(|file| KnownFile { file, layout: None }));
    }

    fn describe_history(mut self, model: &Model, revision: &mut Revision, draft: &Draft<'_>) {
        if let Some(validity) = draft
            .state
            .known
            .validity
            .as_ref()
            .filter(|_| revision.was_empty)
        {
            let starts = draft
                .files
                .iter()
                .map(|it| *it.time_range(&validity.valid_from_name).start());
            self.effect = Effect {
                from: starts.fold(Time::MAX, Time::min),
                ..Effect::default()
            };
        }
        let Effect {
            from,
            overwritten,
            takes_back,
        } = self.effect;
        revision.cause = self
            .cause
            .max(if takes_back { Cause::Late } else { Cause::News });
        revision.order = revision.order.max(draft.state.last_order());
        revision.from = (from != Time::MAX).then_some(from);
        let listed = model
            .kind
            .history()
            .into_iter()
            .flat_map(|it| &it.overwritten);
        let listed = listed
            .map(|it| (it.text.clone(), overwritten))
            .filter(|_| overwritten != Time::MAX);
        revision.overwritten = listed
            .chain(self.filled.into_iter().map(|it| (it, Time::MIN)))
            .collect();
    }

    /// For each column of times, ranges that hold those of the rows that came or went. They are read
    /// from the files' statistics, so a column that has none is left out.
    fn times(&self, draft: &Draft<'_>) -> Result<BTreeMap<String, Spans>> {
        let files = draft.rows_since(&self.files)?.concat();
        let mut all = BTreeMap::new();
        for field in draft.schema.fields() {
            let Some(grain) = times::grain(field.data_type()) else {
                continue;
            };
            let last_instant = if grain == Grain::Date { DAY - 1 } else { 0 };
            let ranges = files
                .iter()
                .map(|file| file.time_range(field.name()).into_inner());
            let ranges =
                merged(ranges.map(|(a, b)| Interval::through(a, b.plus_micros(last_instant))));
            if ranges.first().is_some_and(|it| it.start > Time::MIN) {
                all.insert(field.name().clone(), spans(&ranges));
            }
        }
        Ok(all)
    }
}

/// A revision for the draft's entry of the log, which says nothing yet of what that changes.
fn blank(draft: &mut Draft<'_>) -> Result<Revision> {
    let base = draft.base;
    if draft.state.revisions.is_empty() {
        draft.state.known.first_order = base.state.last_order();
    }
    let is_history = draft.state.known.validity.is_some();
    Ok(Revision {
        run: draft.run_number(),
        is_partial: base.has_foreign_changes()?,
        was_empty: is_history && base.files.is_empty(),
        ..Revision::default()
    })
}

/// Writes the entries that lead from the rows that came back to those that went.
fn note(
    engine: &Engine<'_>,
    model: &Model,
    schema: &SchemaRef,
    sides: &[Vec<DataFile>; 2],
    order: u64,
    draft: &mut Draft<'_>,
) -> Result<Effect> {
    if sides.iter().all(Vec::is_empty) {
        return Ok(Effect::default());
    }
    let _span = info_span!("keep_known").entered();
    let output = Output::Entries {
        order,
        time: engine.now,
    };
    let diff = RowDiff::new(model, &draft.state.known, schema, output)?;
    let (effect, written) = engine.backend.differences(&diff, sides, draft)?;
    draft.apply(Deletions::default(), written)?;
    Ok(effect)
}

/// Gives its revision to a draft that has had a key erased.
pub(crate) fn of_forget(draft: &mut Draft<'_>) -> Result<()> {
    let revision = Revision {
        is_partial: true,
        order: draft.base.state.last_order(),
        ..blank(draft)?
    };
    draft.state.revisions.push(revision);
    Ok(())
}

/// Gives its revision to a draft that is an older version again, from before or after the entry `run`.
pub(crate) fn of_restore(
    engine: &Engine<'_>,
    model: &ProjectModel,
    run: u64,
    draft: &mut Draft<'_>,
) -> Result<()> {
    let base = draft.base;
    let frozen = [&base.state, &draft.state].map(|state| state.contents.frozen.as_ref());
    let validity = frozen
        .into_iter()
        .flatten()
        .find_map(|it| it.validity.clone());
    // A table of an earlier release has not noted its key's columns, and only its model can tell them.
    let is_named =
        base.state.known.validity.is_some() || frozen::check(&model.definition, base).is_ok();
    let revision = if validity.is_none() {
        restored_rows(run, draft)?
    } else if is_named && let Ok(key_columns) = engine.session.key_columns(model, base) {
        (draft.state.known.validity, draft.state.known.key_columns) = (validity, key_columns);
        restored_versions(engine, &model.definition, draft)?
    } else {
        draft.state.known.since = draft.run_number();
        Revision {
            from: Some(Time::MIN),
            order: base.state.last_order(),
            ..blank(draft)?
        }
    };
    draft.state.revisions.push(Revision {
        cause: Cause::Repair,
        ..revision
    });
    Ok(())
}

/// In a table that is no history, taking the entry `run` back changes the times that it changed.
fn restored_rows(run: u64, draft: &mut Draft<'_>) -> Result<Revision> {
    let base = draft.base;
    let turned = base.state.revisions.iter().rfind(|it| it.run == run);
    let Revision {
        from, mut times, ..
    } = turned.cloned().unwrap_or_default();
    if times.is_empty() {
        times = Revising::of(&base.files, &[]).times(draft)?;
    }
    let entry = base.state.log.iter().rfind(|it| it.run == run);
    Ok(Revision {
        from: from.or(entry.map(|it| it.first_batch.unwrap_or(it.execution_time))),
        times,
        ..blank(draft)?
    })
}

fn restored_versions(
    engine: &Engine<'_>,
    model: &Model,
    draft: &mut Draft<'_>,
) -> Result<Revision> {
    let base = draft.base;
    let mut revising = Revising::of(&base.files, &base.state.contents.journal);
    let mut revision = blank(draft)?;
    revising.keep_journal(draft);
    revision.order = draft.journal_order();
    revision.is_net = true;

    // Rows are compared in the wider columns. If neither has all of the other's, no two are alike.
    let [gone, came] = draft.rows_since(&base.files)?;
    let (before, after) = (&base.schema, draft.schema.clone());
    let [old, new] = if revision.was_empty {
        Default::default()
    } else if extends(&after, before) {
        [Default::default(), [gone, came]]
    } else if extends(before, &after) {
        [[gone, came], Default::default()]
    } else {
        [[gone, Vec::new()], [Vec::new(), came]]
    };
    revising.effect = note(engine, model, before, &old, revision.order, draft)?;
    draft.close_layout()?;
    revising.effect += note(engine, model, &after, &new, revision.order, draft)?;
    revising.describe_history(model, &mut revision, draft);
    Ok(revision)
}
