//! Finds examples for a refusal, by querying a draft's files as an audit does.
//!
//! A query that fails gives no example, so that it cannot hide the refusal.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Int64Type};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::names::{TableName, quoted};
use everwas_rules::time::Time;
use everwas_source::Source;
use everwas_table::{DataFile, Draft};

use crate::attempt::context::RunContext;
use crate::words::listed;

/// How many keys or columns a refusal names.
const SHOWN: usize = 5;

/// Columns are compared in at most this many changed keys.
const COMPARED_KEYS: usize = 100_000;

/// Some files of a draft, to take examples from.
pub(super) struct Samples<'a> {
    pub context: &'a RunContext<'a>,
    pub draft: &'a Draft<'a>,
    pub files: Vec<&'a DataFile>,
}

/// SQL for whether a date or timestamp column is at or after `time`.
pub(super) fn is_from(column: &FieldRef, time: Time) -> String {
    format!(
        "CAST({} AS TIMESTAMP) >= TIMESTAMP '{time}'",
        quoted(column.name())
    )
}

impl Samples<'_> {
    /// ", such as 1, 2, 3": the first keys of the rows that meet a condition.
    pub(super) fn keys(&self, condition: &str) -> String {
        let key = self.key_names().join(", ");
        let sql = format!(
            "SELECT {key} FROM _everwas_rows WHERE {condition} ORDER BY {key} LIMIT {SHOWN}"
        );
        let mut keys = Vec::new();
        for chunk in self.query(&sql, &[]) {
            keys.extend((0..chunk.num_rows()).map(|row| rows::text::key(chunk.columns(), row)));
        }
        keys.dedup();
        after(", such as ", &listed(keys))
    }

    /// The earliest value of a time column in the rows that meet a condition.
    pub(super) fn earliest(&self, column: &FieldRef, condition: &str) -> Option<Time> {
        let column = quoted(column.name());
        let sql = format!("SELECT min({column}) FROM _everwas_rows WHERE {condition}");
        times::value(self.query(&sql, &[]).first()?.column(0), 0)
    }

    /// Names the compared columns that differ most often from their key's version in `old`.
    pub(super) fn changed_columns(&self, old: &[&DataFile]) -> String {
        let columns = self.compared_columns();
        let differences = columns.iter().enumerate().map(|(number, column)| {
            let name = quoted(column.name());
            format!(
                "count(CASE WHEN (was.{name} IS DISTINCT FROM is_now.{name}) THEN 1 END) AS \
                 changes_{number}"
            )
        });
        let same_key = self
            .key_names()
            .into_iter()
            .map(|key| format!("was.{key} = is_now.{key}"));
        let sql = format!(
            "SELECT {} FROM (SELECT * FROM _everwas_old LIMIT {COMPARED_KEYS}) AS was JOIN \
             _everwas_rows AS is_now ON {}",
            differences.collect::<Vec<_>>().join(", "),
            same_key.collect::<Vec<_>>().join(" AND "),
        );
        let mut changed = Vec::new();
        for chunk in self.query(&sql, old) {
            for (column, counts) in columns.iter().zip(chunk.columns()) {
                let count = counts
                    .as_primitive_opt::<Int64Type>()
                    .map_or(0, |counts| counts.value(0));
                if count > 0 {
                    changed.push((Reverse(count), column.name()));
                }
            }
        }
        changed.sort();
        let names = changed
            .iter()
            .take(SHOWN)
            .map(|(_, name)| format!("`{name}`"));
        after("; the columns that changed most: ", &listed(names))
    }

    /// The columns whose values show what a change was. By time, that is every column of the query.
    fn compared_columns(&self) -> Vec<FieldRef> {
        let bound = self.context.bound;
        let history = self.context.model.kind.history();
        if history.is_some_and(|history| !history.compares_times()) {
            return bound.detector.inputs();
        }
        let ingest = bound.ingest.map(|column| &bound.data.fields()[column]);
        let given = bound.given.fields().iter();
        given
            .filter(|field| Some(*field) != ingest)
            .cloned()
            .collect()
    }

    fn key_names(&self) -> Vec<String> {
        let columns = self.context.bound.key_columns.iter();
        columns.map(|column| quoted(column.name())).collect()
    }

    /// Runs `sql`, in which `_everwas_rows` are the rows of the files and `_everwas_old` those of
    /// `old`. Gives the chunks that have rows.
    fn query(&self, sql: &str, old: &[&DataFile]) -> Vec<RecordBatch> {
        let run = || -> Result<_> {
            let mut session = self.context.session.clone();
            for (name, files) in [
                ("_everwas_rows", self.files.as_slice()),
                ("_everwas_old", old),
            ] {
                let source = Source::of_draft(
                    name.to_owned(),
                    self.draft.store(),
                    &self.draft.schema,
                    files,
                )?;
                session
                    .given
                    .insert(TableName::new([name]), Arc::new(source));
            }
            let mut chunks = Vec::new();
            session.plan_sql(sql)?.read_in_order(&mut |chunk| {
                chunks.extend((chunk.num_rows() > 0).then_some(chunk));
                Ok(())
            })?;
            Ok(chunks)
        };
        run().unwrap_or_else(|error| {
            tracing::info!(reason = ?error.to_string(), "no examples");
            Vec::new()
        })
    }
}

/// `items` after some words, or nothing if there are none.
fn after(words: &str, items: &str) -> String {
    if items.is_empty() {
        String::new()
    } else {
        format!("{words}{items}")
    }
}
