//! SQL on the table of a model that has a key.

use arrow::datatypes::Schema;
use everwas_core::error::{OrBug, Result};
use everwas_rules::dialect::Dialect;
use everwas_rules::model::{Fragment, Validity};
use everwas_rules::names::quoted;
use everwas_rules::{macros, names};
use everwas_sql::validity::table_sql;
use everwas_sql::{Query, Session};

use crate::project::ProjectModel;

/// With its number, this word stands for a part of a key that is an expression, until the SQL is
/// planned.
const EXPRESSION: &str = "_everwas_expression_";

/// One part of a key.
pub(crate) struct Part {
    /// A column's name, or an expression's SQL.
    pub label: String,
    pub sql: String,
}

/// The columns of a table, as far as they matter for comparing its rows.
pub(crate) struct Keyed<'a> {
    pub table: String,
    /// Empty for a kind that has no key.
    pub key: Vec<Part>,
    /// The columns without those that a history adds.
    pub data: Vec<String>,
    pub validity: Option<&'a Validity>,
    ingest_column: Option<&'a Fragment>,
    dialect: Dialect,
}

impl<'a> Keyed<'a> {
    pub(crate) fn new(model: &'a ProjectModel, schema: &Schema) -> Self {
        let key = model.definition.kind.key();
        Self::by(model, schema, key.map_or(&[], |key| &key.parts))
    }

    /// Like [`Self::new`], with other `parts` in the place of the key's.
    pub(crate) fn by(model: &'a ProjectModel, schema: &Schema, parts: &[Fragment]) -> Self {
        let model = &model.definition;
        let columns = || schema.fields().iter().map(|field| field.name());
        let part = |(index, part): (usize, &Fragment)| match part
            .as_column()
            .and_then(|name| columns().find(|column| names::same(column, &name)))
        {
            Some(column) => Part {
                label: column.clone(),
                sql: quoted(column),
            },
            None => Part {
                label: part.text.clone(),
                sql: format!("{EXPRESSION}{index}"),
            },
        };
        let validity = model.kind.history().map(|history| &history.validity);
        let is_added = |name: &str| {
            validity
                .into_iter()
                .flat_map(Validity::names)
                .any(|added| names::same(added, name))
        };
        Self {
            table: table_sql(&model.name),
            key: parts.iter().enumerate().map(part).collect(),
            data: columns().filter(|name| !is_added(name)).cloned().collect(),
            validity,
            ingest_column: model.ingest_column.as_ref(),
            dialect: model.dialect,
        }
    }

    /// Plans SQL that has the key in it. An expression tells keys apart as a run does only in the
    /// model's own dialect.
    pub(crate) fn plan(&self, session: &Session, sql: &str) -> Result<Query> {
        let expressions = self
            .key
            .iter()
            .filter(|part| part.sql.starts_with(EXPRESSION));
        let pieces: Vec<_> = expressions
            .map(|part| (part.sql.as_str(), part.label.as_str()))
            .collect();
        if pieces.is_empty() {
            return session.plan_sql(sql);
        }
        session.plan_text(
            &macros::respelt(sql, self.dialect, &pieces).or_bug()?,
            None,
            self.dialect,
        )
    }

    /// The ingest column differs between any two batches, so it says nothing of what changed.
    pub(crate) fn is_ingest(&self, column: &str) -> bool {
        self.ingest_column
            .is_some_and(|ingest| names::same(&ingest.text, column))
    }

    pub(crate) fn is_key(&self, column: &str) -> bool {
        self.key.iter().any(|part| part.label == column)
    }

    /// The key as the list of an `ORDER BY`.
    pub(crate) fn key_list(&self) -> String {
        self.key
            .iter()
            .map(|part| part.sql.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// A `SELECT` list for [`VersionRows`](super::versions::VersionRows): the key, the data, the
    /// start, the end and a flag.
    pub(crate) fn select(&self, flag: &str) -> String {
        let span = match self.validity {
            Some(validity) => {
                [&validity.valid_from_name, &validity.valid_to_name].map(|name| quoted(name))
            }
            None => [(); 2].map(|()| "CAST(NULL AS TIMESTAMP)".to_owned()),
        };
        let items = self
            .key
            .iter()
            .map(|part| part.sql.clone())
            .chain(self.data.iter().map(|name| quoted(name)));
        let items = items.chain(span).chain([flag.to_owned()]);
        items
            .enumerate()
            .map(|(index, item)| format!("{item} AS {}", alias(index)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// The positions of the key and the start in the list of [`Self::select`].
    pub(crate) fn order(&self) -> impl Iterator<Item = usize> {
        (0..self.key.len()).chain([self.key.len() + self.data.len()])
    }

    /// The key and the start, as the list of an `ORDER BY`.
    pub(crate) fn order_list(&self) -> String {
        self.order().map(alias).collect::<Vec<_>>().join(", ")
    }
}

/// The name of an item of [`Keyed::select`]. No table has such a column.
pub(crate) fn alias(index: usize) -> String {
    format!("_everwas_{index}")
}
