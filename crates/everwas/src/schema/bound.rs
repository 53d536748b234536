//! A model's options, compiled against its table's columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::hash;
use everwas_rules::model::{Comparison, Fragment, Tracked};
use everwas_sql::{Query, RowExpr, Session};
use everwas_table::{Reader, Role, Sink, Table, WritePartition};

use super::change::{ChangeDetector, TrackedExpression};
use super::earlier_keys::{self, EarlierKey};
use super::lookup::{data_columns, position};
use super::versions::VersionColumns;
use crate::keys::encoded::Keys;
use crate::project::ProjectModel;

/// A model whose key, change detector and time columns have been found in its table's columns.
pub(crate) struct BoundModel {
    pub table: SchemaRef,
    /// The table's columns without those that a history adds.
    pub data: SchemaRef,
    /// The columns of `data` that the query gives.
    pub given: SchemaRef,
    /// The `unique_key`, or what a table is partitioned by.
    pub key: Vec<RowExpr>,
    pub has_unique_key: bool,
    /// The columns that the key reads.
    pub key_columns: Vec<FieldRef>,
    /// The earlier forms of the key, in which forgotten keys may be known.
    pub earlier_keys: Vec<EarlierKey>,
    pub dedupe_by: Option<RowExpr>,
    pub delete_when: Option<RowExpr>,
    pub detector: ChangeDetector,
    /// The position of the ingest column in `data`.
    pub ingest: Option<usize>,
    /// The position of `updated_at` or the `time_column` in `data`.
    pub row_time: Option<usize>,
    pub versions: Option<VersionColumns>,
    /// The columns that files must have statistics for.
    pub searched: Vec<String>,
}

impl BoundModel {
    /// Binds a model to the columns of `table`. `gone` names those that the query no longer gives.
    pub(crate) fn new(
        session: &Session,
        model: &ProjectModel,
        table: &SchemaRef,
        gone: &[String],
    ) -> Result<Self> {
        let kind = &model.definition.kind;
        let history = model.definition.kind.history();
        let data = data_columns(table, history.map(|history| &history.validity));
        let given = schema_of(
            data.fields()
                .iter()
                .filter(|field| !gone.contains(field.name()))
                .cloned(),
        );
        let compiler = OptionCompiler {
            session,
            model,
            schema: &given,
        };
        let (option, parts) = kind.matched_on();
        let key = compiler.all(option, parts)?;
        let dedupe_by = kind
            .key()
            .and_then(|key| key.dedupe_by.as_ref())
            .map(|by| compiler.one("dedupe_by", by))
            .transpose()?;
        let delete_when = kind
            .delete_when()
            .map(|condition| compiler.condition("delete_when", condition))
            .transpose()?;
        let place = |column: &Fragment| position(&data, &column.text);
        let ingest = model.definition.ingest_column.as_ref().and_then(place);
        let row_time = kind.row_time().and_then(|(_, column)| place(column));

        let key_columns = schema_of(key.iter().flat_map(|part| compiler.reads(part)))
            .fields()
            .to_vec();
        let versions = history
            .map(|history| VersionColumns::new(&history.validity, table))
            .transpose()?;
        let times = [ingest, row_time]
            .into_iter()
            .flatten()
            .map(|index| data.fields()[index].clone());
        let searched = key_columns
            .iter()
            .cloned()
            .chain(times)
            .chain(versions.iter().flat_map(VersionColumns::span));
        let searched = searched.map(|field| field.name().clone()).collect();
        let table = table.clone();
        let detector = ChangeDetector::NOTHING;
        let mut bound = Self {
            table,
            data,
            given: given.clone(),
            key,
            has_unique_key: kind.key().is_some(),
            key_columns,
            earlier_keys: Vec::new(),
            dedupe_by,
            delete_when,
            detector,
            ingest,
            row_time,
            versions,
            searched,
        };
        bound.detector = bound.choose_detector(session, model, gone)?;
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

    fn choose_detector(
        &self,
        session: &Session,
        model: &ProjectModel,
        gone: &[String],
    ) -> Result<ChangeDetector> {
        let by_time = |column: Option<usize>| {
            column.map(|column| ChangeDetector::Time(self.data.fields()[column].clone()))
        };
        let kind = &model.definition.kind;
        Ok(match kind.traits().comparison {
            Comparison::Nothing => ChangeDetector::NOTHING,
            Comparison::BatchTime => by_time(self.ingest).unwrap_or(ChangeDetector::NOTHING),
            Comparison::BatchTimeOrValues => {
                by_time(self.ingest).unwrap_or_else(|| self.by_all_columns())
            }
            Comparison::UpdatedAt => by_time(self.row_time).unwrap_or(ChangeDetector::NOTHING),
            Comparison::TrackedColumns => {
                let history = kind
                    .history()
                    .ok_or("only a history tracks columns")
                    .or_bug()?;
                let compiler = OptionCompiler {
                    session,
                    model,
                    schema: &self.data,
                };
                self.by_tracked_columns(&history.tracked, &compiler, gone)?
            }
        })
    }

    fn by_all_columns(&self) -> ChangeDetector {
        ChangeDetector::Values {
            columns: self.data.fields().to_vec(),
            expressions: Vec::new(),
        }
    }

    /// The detector of a history that compares columns. The ingest column and the `gone` columns
    /// are never compared.
    fn by_tracked_columns(
        &self,
        tracked: &Tracked,
        compiler: &OptionCompiler<'_>,
        gone: &[String],
    ) -> Result<ChangeDetector> {
        let name = |column: usize| self.data.field(column).name().clone();
        let mut untracked = gone.to_vec();
        untracked.extend(self.ingest.map(name));
        let detector = match tracked {
            Tracked::All => self.by_all_columns(),
            Tracked::State => {
                untracked.extend(self.row_time.map(name));
                for column in self.delete_when.iter().flat_map(RowExpr::columns) {
                    untracked.push(self.given.field(*column).name().clone());
                }
                self.by_all_columns()
            }
            Tracked::Listed(listed) => compiler.detector(listed, gone)?,
        };
        Ok(detector.without(&untracked))
    }

    pub(crate) fn key_types(&self) -> impl Iterator<Item = &DataType> {
        self.key.iter().map(RowExpr::data_type)
    }

    /// A guess at the bytes that a key table needs to hold one key, beyond its entry.
    pub(crate) fn key_length(&self) -> usize {
        let widths: Vec<_> = self.key_types().map(DataType::primitive_width).collect();
        match widths.as_slice() {
            // A key of one word is stored in its entry.
            [Some(..=8)] => 0,
            widths => widths
                .iter()
                .map(|width| width.map_or(40, |width| width.max(8) + 1))
                .sum(),
        }
    }

    /// A guess at the bytes that one row takes in memory.
    pub(crate) fn row_length(&self) -> u64 {
        self.table
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width().unwrap_or(32) as u64)
            .sum()
    }

    /// Fails on a row that has no time of its own.
    pub(crate) fn require_row_times(&self, chunk: &RecordBatch) -> Result<()> {
        let Some(column) = self.row_time else {
            return Ok(());
        };
        if chunk.column(column).null_count() == 0 {
            return Ok(());
        }
        let row = (0..chunk.num_rows())
            .find(|row| chunk.column(column).is_null(*row))
            .unwrap_or(0);
        Err(self.no_time(&self.key_text(chunk, row)?))
    }

    /// The error for a row with this key and no time of its own.
    pub(crate) fn no_time(&self, key: &str) -> Error {
        let column = self
            .row_time
            .map_or("", |column| self.data.field(column).name());
        Error::input(format!("`{column}` is NULL for key {key}")).with_hint(
            "every row needs a time; fix the source, or give one in the query with `coalesce`",
        )
    }

    pub(crate) fn key_parts(&self, chunk: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.key.iter().map(|part| part.evaluate(chunk)).collect()
    }

    pub(crate) fn keys(&self, chunk: &RecordBatch) -> Result<Keys> {
        Keys::new(&self.key_parts(chunk)?)
    }

    /// One row's key, for a message.
    pub(crate) fn key_text(&self, chunk: &RecordBatch, row: usize) -> Result<String> {
        Ok(rows::text::key(&self.key_parts(chunk)?, row))
    }

    /// The key's columns and `more`.
    pub(crate) fn keyed(&self, more: impl IntoIterator<Item = FieldRef>) -> SchemaRef {
        schema_of(self.key_columns.iter().cloned().chain(more))
    }

    /// The fewest columns of `file` that give its rows' change tokens.
    pub(crate) fn token_columns(&self, file: &Reader<'_>) -> Vec<FieldRef> {
        match self.detector.cache_name(|name| file.has_column(name)) {
            Some(name) if file.has_column(&name) => {
                vec![Arc::new(Field::new(name, DataType::Int64, true))]
            }
            Some(_) | None => self.detector.inputs(),
        }
    }

    /// The columns of a journal file, without the journal's own.
    pub(crate) fn journal_columns(&self, whole_rows: bool) -> SchemaRef {
        if whole_rows {
            self.table.clone()
        } else {
            self.keyed(self.versions.iter().flat_map(VersionColumns::span))
        }
    }

    /// Puts rows that have all the table's columns into files of this role and group.
    pub(crate) fn store(
        &self,
        sink: &Sink<'_>,
        role: Role,
        group: i64,
        chunk: &RecordBatch,
    ) -> Result<()> {
        // Closed versions are never compared again, so their files cache no change tokens.
        let stored = match role {
            Role::Open | Role::Rows => self.detector.with_cache(chunk, &self.table)?,
            Role::Superseded | Role::Ended => rows::select(chunk, &self.table)?,
        };
        sink.push(WritePartition::Data(role, group), &stored)
    }
}

/// A schema of these columns, each once.
fn schema_of(fields: impl IntoIterator<Item = FieldRef>) -> SchemaRef {
    let mut seen = std::collections::HashSet::new();
    Arc::new(Schema::new(
        fields
            .into_iter()
            .filter(|field| seen.insert(field.name().clone()))
            .collect::<Vec<_>>(),
    ))
}

/// Compiles the expressions in a model's options. Its errors point at the option.
struct OptionCompiler<'a> {
    session: &'a Session,
    model: &'a ProjectModel,
    schema: &'a SchemaRef,
}

impl OptionCompiler<'_> {
    fn one(&self, option: &str, fragment: &Fragment) -> Result<RowExpr> {
        let compiled = self
            .session
            .compile(&fragment.text, self.model.definition.dialect, self.schema)
            .and_then(|compiled| {
                if compiled.columns().is_empty() {
                    return Err(
                        Error::project(format!("`{}` reads no column", fragment.text))
                            .with_hint("name a column of the query"),
                    );
                }
                Ok(compiled)
            });
        compiled.map_err(|error| {
            error
                .within(format_args!("in `{option}`"))
                .at(&self.model.path, fragment.at)
        })
    }

    fn all(&self, option: &str, fragments: &[Fragment]) -> Result<Vec<RowExpr>> {
        fragments
            .iter()
            .map(|fragment| self.one(option, fragment))
            .collect()
    }

    fn condition(&self, option: &str, fragment: &Fragment) -> Result<RowExpr> {
        let compiled = self.one(option, fragment)?;
        if *compiled.data_type() != DataType::Boolean {
            return Err(Error::project(format!(
                "`{option}` must be true or false, and `{}` is not",
                fragment.text
            ))
            .with_hint("write a condition, such as `op = 'D'`")
            .at(&self.model.path, fragment.at));
        }
        Ok(compiled)
    }

    fn reads(&self, expression: &RowExpr) -> Vec<FieldRef> {
        expression
            .columns()
            .iter()
            .map(|index| self.schema.fields()[*index].clone())
            .collect()
    }

    fn detector(&self, listed: &[Fragment], gone: &[String]) -> Result<ChangeDetector> {
        let mut columns = Vec::new();
        let mut expressions = Vec::new();
        for fragment in listed {
            if let Some(index) = fragment
                .as_column()
                .and_then(|name| position(self.schema, &name))
            {
                columns.push(self.schema.fields()[index].clone());
            } else {
                let expression = self.one("columns", fragment)?;
                let (lost, kept): (Vec<_>, Vec<_>) = self
                    .reads(&expression)
                    .into_iter()
                    .partition(|field| gone.contains(field.name()));
                // A column that is gone is no longer compared. Leaving out the expression likewise
                // would hide changes in its other columns.
                if let Some(lost) = lost.first()
                    && !kept.is_empty()
                {
                    return Err(Error::project(format!(
                        "`{}` in `columns` reads `{}`, which the query no longer gives",
                        fragment.text,
                        lost.name()
                    ))
                    .with_hint("take that column out of the expression")
                    .at(&self.model.path, fragment.at));
                }
                expressions.push(TrackedExpression {
                    salt: hash::salt(&fragment.text),
                    reads: self.reads(&expression),
                    expression,
                });
            }
        }
        Ok(ChangeDetector::Values {
            columns: schema_of(columns).fields().to_vec(),
            expressions,
        })
    }
}
