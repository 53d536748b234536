//! Makes a [`BoundModel`], and refuses options that do not fit the table's columns or each other.

use arrow::datatypes::{FieldRef, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::types;
use everwas_rules::model::{Comparison, Feed, Fragment, History, Tracked};
use everwas_sql::{Query, Session};
use everwas_table::Table;

use super::bound::BoundModel;
use super::change::ChangeDetector;
use super::earlier_keys;
use super::lookup::{data_columns, names_of, position, schema_of};
use super::options::OptionCompiler;
use super::overwritten::Overwritten;
use super::unchanged::Unchanged;
use super::versions::VersionColumns;
use crate::project::ProjectModel;

impl BoundModel {
    /// Binds a model to the columns of `table`. `gone` names those that the query no longer gives.
    pub(crate) fn new(
        session: &Session,
        model: &ProjectModel,
        table: &SchemaRef,
        gone: &[String],
    ) -> Result<Self> {
        let kind = &model.definition.kind;
        let history = kind.history();
        let data = data_columns(table, history.map(|history| &history.validity));
        let is_given = |field: &&FieldRef| !gone.contains(field.name());
        let given = schema_of(data.fields().iter().filter(is_given).cloned());
        let compiler = OptionCompiler {
            session,
            model,
            schema: &given,
        };
        let (option, parts) = kind.matched_on();
        let key = compiler.all(option, parts)?;
        let dedupe_by = kind.key().and_then(|key| key.dedupe_by.as_ref());
        let truncate_when = kind.feed().and_then(|feed| feed.truncate_when.as_ref());
        let condition = |option, it: Option<_>| it.map(|it| compiler.condition(option, it));
        let place = |column: &Fragment| position(&data, &column.text);
        let key_columns = schema_of(key.iter().flat_map(|part| compiler.reads(part)));
        let versions = history.map(|history| VersionColumns::new(&history.validity, table));

        let mut bound = Self {
            table: table.clone(),
            data: data.clone(),
            given: given.clone(),
            key,
            has_unique_key: kind.key().is_some(),
            key_columns: key_columns.fields().to_vec(),
            earlier_keys: Vec::new(),
            dedupe_by: (dedupe_by.map(|by| compiler.one("dedupe_by", by))).transpose()?,
            delete_when: condition("delete_when", kind.delete_when()).transpose()?,
            truncate_when: condition("truncate_when", truncate_when).transpose()?,
            sequence: compiler.all("sequence_by", kind.sequence_by())?,
            scope: compiler.all("scope_by", &model.definition.scope_by)?,
            detector: ChangeDetector::NOTHING,
            overwritten: Overwritten::default(),
            unchanged: None,
            ingest: model.definition.ingest_column.as_ref().and_then(place),
            row_time: kind.row_time().and_then(|(_, column)| place(column)),
            versions: versions.transpose()?,
            searched: Vec::new(),
        };
        let spans = bound.versions.iter().flat_map(VersionColumns::span);
        bound.searched = names_of(&bound.keyed(bound.time_columns().chain(spans)));
        bound.check_row_time(model)?;

        // These options may name a column that the query no longer gives.
        let compiler = OptionCompiler {
            schema: &data,
            ..compiler
        };
        if let Some(history) = history {
            bound.overwritten = bound.find_overwritten(&compiler, history)?;
        }
        bound.detector = bound.choose_detector(&compiler, gone)?;
        bound.check_scope(model)?;
        if let Some(feed) = kind.feed() {
            bound.unchanged = Some(bound.find_unchanged(&compiler, feed)?);
        }
        Ok(bound)
    }

    /// Binds a model to its table as that is stored, for a command that reads no query.
    pub(crate) fn of_table(session: &Session, model: &ProjectModel, table: &Table) -> Result<Self> {
        Self::new(
            session,
            model,
            &table.schema,
            &table.state.contents.gone_columns,
        )
    }

    /// Where events are timed by a change feed's commits, and the model has no `dedupe_by`, lets a
    /// row win over a delete of its key. Within one commit, that is the row which it replaces.
    pub(crate) fn in_commit_order(
        mut self,
        session: &Session,
        model: &ProjectModel,
        query: &Query,
    ) -> Result<Self> {
        let time = self.row_time.map(|at| self.data.field(at).name());
        let time = time.and_then(|name| position(&query.schema(), name));
        if let (None, Some(delete)) = (&self.dedupe_by, model.definition.kind.delete_when())
            && time.is_some_and(|column| query.is_commit_time(column))
        {
            let rank = format!("(\n{}\n) IS NOT TRUE", delete.text);
            self.dedupe_by = Some(session.compile(&rank, model.definition.dialect, &self.given)?);
        }
        Ok(self)
    }

    /// Adds the earlier forms of the key, without which a key that `table` has forgotten could come
    /// back.
    pub(crate) fn with_earlier_keys(
        mut self,
        session: &Session,
        model: &ProjectModel,
        table: &Table,
    ) -> Result<Self> {
        self.earlier_keys =
            earlier_keys::compile(session, model, table, &self.table, &self.key_columns)?;
        Ok(self)
    }

    /// Fails if a column that was stored as something else has been made the rows' time.
    fn check_row_time(&self, model: &ProjectModel) -> Result<()> {
        let (Some(at), Some((option, name))) = (self.row_time, model.definition.kind.row_time())
        else {
            return Ok(());
        };
        let stored = self.data.field(at).data_type();
        if times::grain(stored).is_some() {
            return Ok(());
        }
        Err(Error::project(format!(
            "`{option}` needs a DATE or a TIMESTAMP, but the table stores `{}` as {}",
            name.text,
            types::sql_name(stored)
        ))
        .with_hint("select the time under another name, and name that here")
        .at(&model.path, name.at))
    }

    /// Fails if a version could get a scope that no row had: partly new, and partly left as it was.
    fn check_scope(&self, model: &ProjectModel) -> Result<()> {
        let is_left =
            |field: &FieldRef| !self.key_columns.contains(field) && !self.is_current(field);
        let columns = self.read_by(&self.scope);
        let left = columns.iter().find(|field| is_left(field));
        match (left, model.definition.scope_by.first()) {
            (Some(left), Some(part)) if self.is_scope_overwritten() => {
                Err(Error::project(format!(
                    "`scope_by` reads an overwritten column, and `{}`, which is not compared",
                    left.name()
                ))
                .with_hint("add that to `columns` or to `overwrite_columns`")
                .at(&model.path, part.at))
            }
            _ => Ok(()),
        }
    }

    fn find_overwritten(
        &self,
        compiler: &OptionCompiler<'_>,
        history: &History,
    ) -> Result<Overwritten> {
        let mut fixed = self.key_columns.clone();
        fixed.extend(self.ingest.map(|at| self.data.fields()[at].clone()));
        if history.feed().is_some() {
            fixed.extend(self.order_columns());
        }
        let mut columns = Vec::new();
        for name in &history.overwritten {
            let column = compiler.column("overwrite_columns", name)?;
            if fixed.contains(&column) {
                return Err(Error::project(format!(
                    "`{}` cannot be overwritten, as it says whose row it is or when it came",
                    name.text
                ))
                .with_hint("select it a second time under another name, and overwrite that")
                .at(&compiler.model.path, name.at));
            }
            if self.given.fields()[..].contains(&column) {
                columns.push(column);
            }
        }
        Ok(Overwritten::new(schema_of(columns)))
    }

    fn find_unchanged(&self, compiler: &OptionCompiler<'_>, feed: &Feed) -> Result<Unchanged> {
        const OPTION: &str = "ignore_null_updates";
        let fixed = names_of(&self.keyed(self.event_columns()));
        let mut values = names_of(&self.given);
        values.retain(|name| !fixed.contains(name));
        let mut if_null = values.clone();
        match &feed.ignore_null_updates {
            None => if_null.clear(),
            Some(Tracked::All) => {}
            Some(Tracked::Except(left_out)) => {
                let left_out = compiler.names(OPTION, left_out)?;
                if_null.retain(|name| !left_out.contains(name));
            }
            Some(Tracked::Listed(listed)) => {
                let mut listed = listed.clone();
                for column in &mut listed {
                    column.text = column.as_column().unwrap_or_else(|| column.text.clone());
                }
                let fixed = names_of(&self.keyed(self.order_columns()));
                if_null = compiler.names(OPTION, &listed)?;
                if_null.retain(|it| !fixed.contains(it) && self.given.index_of(it).is_ok());
            }
        }
        let placeholder = feed.unchanged_value.clone();
        Ok(Unchanged::new(&self.data, &if_null, placeholder, &values))
    }

    fn choose_detector(
        &self,
        compiler: &OptionCompiler<'_>,
        gone: &[String],
    ) -> Result<ChangeDetector> {
        let by_time = |column: Option<usize>| {
            column.map(|column| ChangeDetector::Time(self.data.fields()[column].clone()))
        };
        let kind = &compiler.model.definition.kind;
        Ok(match kind.traits().comparison {
            Comparison::Nothing => ChangeDetector::NOTHING,
            Comparison::BatchTime => by_time(self.ingest).unwrap_or(ChangeDetector::NOTHING),
            Comparison::BatchTimeOrValues => {
                by_time(self.ingest).unwrap_or_else(|| self.by_all_columns())
            }
            Comparison::UpdatedAt => by_time(self.row_time).unwrap_or(ChangeDetector::NOTHING),
            Comparison::AllColumns => self.by_all_columns(),
            Comparison::TrackedColumns => {
                let history = kind
                    .history()
                    .ok_or("only a history tracks columns")
                    .or_bug()?;
                self.by_tracked_columns(history, compiler, gone)?
            }
        })
    }

    fn by_all_columns(&self) -> ChangeDetector {
        ChangeDetector::Values {
            columns: self.data.fields().to_vec(),
            expressions: Vec::new(),
        }
    }

    /// The detector of a history that compares columns. The ingest column, the overwritten columns
    /// and the `gone` columns are never compared.
    fn by_tracked_columns(
        &self,
        history: &History,
        compiler: &OptionCompiler<'_>,
        gone: &[String],
    ) -> Result<ChangeDetector> {
        let overwritten = names_of(&self.overwritten.columns);
        let mut untracked = [gone, &overwritten].concat();
        untracked.extend(self.ingest.map(|at| self.data.field(at).name().clone()));
        let detector = match &history.tracked {
            Tracked::All => self.by_all_columns(),
            Tracked::Except(left_out) => {
                untracked.extend(compiler.names("columns", left_out)?);
                if history.feed().is_some() {
                    untracked.extend(self.event_columns().iter().map(|it| it.name().clone()));
                }
                self.by_all_columns()
            }
            Tracked::Listed(listed) => {
                let detector = compiler.detector(listed, gone)?;
                let inputs = detector.inputs();
                if let Some(both) = inputs.iter().find(|it| overwritten.contains(it.name())) {
                    return Err(Error::project(format!(
                        "`columns` reads `{}`, which is in `overwrite_columns`",
                        both.name()
                    ))
                    .with_hint("take it out of one of them")
                    .at(&compiler.model.path, listed[0].at));
                }
                detector
            }
        };
        Ok(detector.without(&untracked))
    }
}
