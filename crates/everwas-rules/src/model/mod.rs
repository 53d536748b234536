//! Model files: one `MODEL (...)` block, then one query.

mod block;
mod file;
mod fragment;
mod history;
mod history_options;
mod kind;
mod kind_name;
mod kind_options;
mod parse;
mod properties;
mod query;
mod seed;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use sqlparser::ast::{Query, TableFactor, Visit, Visitor};

pub use self::fragment::Fragment;
pub use self::history::{Delivery, Feed, History, Key, Tracked, Validity};
pub use self::kind::{
    Comparison, Growth, Kind, KindTraits, Ranges, Restatement, RunRecord, Stores,
};
pub use self::kind_name::KindName;
use self::query::Template;
pub use self::seed::Seed;
use crate::audits::{Audit, Call};
use crate::dialect::Dialect;
pub use crate::dialect::dialect_named;
use crate::guards::Limits;
use crate::intervals::Schedule;
use crate::macros::{Scope, Times, Uses, Variables};
use crate::names::TableName;
use crate::renames::Renames;
use crate::sql;
use crate::sql::Position;
use crate::table_properties::TableProperties;

/// A parsed model file.
#[derive(Clone, Debug)]
pub struct Model {
    /// The table that the model keeps.
    pub name: TableName,
    /// What a run does with the query's rows.
    pub kind: Kind,
    /// The kind as the file names it.
    pub kind_name: KindName,
    /// The dialect of its query and of the expressions in its options.
    pub dialect: Dialect,
    /// The column whose values split the rows into batches.
    pub ingest_column: Option<Fragment>,
    /// The expressions whose values are a row's scope. A batch speaks only for the scopes that it
    /// has rows for.
    pub scope_by: Vec<Fragment>,
    /// Whether a column that is new to the query is filled into open versions, rather than opening
    /// new ones.
    pub backfill: bool,
    /// The columns of its table and its sources that have other names now.
    pub renamed_columns: Renames,
    /// Whether `restate` is forbidden.
    pub disable_restatement: bool,
    /// The shares that its guards allow, where it sets them.
    pub limits: Limits,
    /// The Delta properties of its table.
    pub properties: TableProperties,
    /// Whether the model takes part in runs.
    pub enabled: bool,
    /// The file of a `SEED`.
    pub seed: Option<Seed>,
    /// When its intervals fall due, if it reads a range of time.
    pub schedule: Schedule,
    /// Where its file gives a `start`, rather than taking the project's.
    pub own_start: Option<Position>,
    /// The project's variables, as its gateway has them.
    pub variables: Arc<Variables>,
    /// The audits that it calls.
    pub audits: Vec<Call>,
    /// The audits that its file defines.
    pub own_audits: Vec<Audit>,
    /// The query as it is on every day: placeholders stand in for the date macros and for `@STAR`.
    /// See [`Self::render`].
    pub query: String,
    /// Which date macros the query reads.
    pub uses: Uses,
    /// The models and sources that must be up to date first.
    pub reads: BTreeSet<TableName>,
    template: Template,
}

/// SQLMesh's properties that describe or deploy a model, and leave its rows alone. The entries of
/// `session_properties` that would not are refused apart.
const WITHOUT_EFFECT: &[&str] = &[
    "clustered_by",
    "column_descriptions",
    "description",
    "formatting",
    "grain",
    "grains",
    "grants",
    "grants_target_layer",
    "ignored_rules",
    "optimize_query",
    "owner",
    "physical_schema_override",
    "physical_version",
    "project",
    "references",
    "retention",
    "session_properties",
    "stamp",
    "storage_format",
    "table_format",
    "tags",
    "virtual_environment_mode",
    "virtual_properties",
];

/// SQLMesh's properties that would change the result, so ignoring them would be wrong.
const UNSUPPORTED: &[&str] = &["blueprints", "signals"];

/// What a project sets for all its models.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    /// Whether the project is SQLMesh's. If so, a key that returns opens at its `updated_at`, as it
    /// does there.
    pub sqlmesh: bool,
    /// The dialect of the models that name no dialect.
    pub dialect: Dialect,
    /// Whether models take part in runs, unless they say.
    pub enabled: Option<bool>,
    /// The `start`, `cron` and so on of the models that give none.
    pub schedule: Schedule,
    /// The Delta properties of all tables. A model's own replace them one by one.
    pub properties: TableProperties,
    /// How times are written in a `time_column` of text.
    pub time_column_format: Option<String>,
    /// The catalog that a name of two parts is in. Names leave it out.
    pub catalog: Option<String>,
    /// The project's variables.
    pub variables: Arc<Variables>,
    /// The variables of the models that run on each of SQLMesh's gateways, by its name in lower
    /// case.
    pub gateways: BTreeMap<String, Arc<Variables>>,
    /// The gateway of the models that name none, if it is not the project's.
    pub model_gateway: Option<String>,
}

impl Defaults {
    /// The scope for macros while a project loads. It shows what a text reads and whether it
    /// parses, before any time or table is known.
    fn loading_scope<'a>(&'a self, dialect: Dialect, variables: &'a Variables) -> Scope<'a> {
        Scope {
            dialect,
            variables,
            catalog: self.catalog.as_deref(),
            times: Times::PLACEHOLDER,
            columns_of: &|_| None,
        }
    }

    /// The name without the default catalog.
    pub fn shortened(&self, name: TableName) -> TableName {
        match (name.parts(), &self.catalog) {
            ([first, rest @ ..], Some(catalog))
                if rest.len() == 2 && crate::names::same(first, catalog) =>
            {
                TableName::new(rest)
            }
            _ => name,
        }
    }
}

impl Model {
    /// The SQL of each item of the query that is named like the ingest column, other than the bare
    /// column.
    pub fn ingest_sql(&self) -> Vec<String> {
        let (Some(column), Ok(query)) =
            (&self.ingest_column, self.dialect.parse_query(&self.query))
        else {
            return Vec::new();
        };
        sql::items_named(&query, &column.text)
    }

    /// The columns that must hold a date or a timestamp, each with the option that names it.
    pub fn time_columns(&self) -> impl Iterator<Item = (&'static str, &Fragment)> {
        self.kind.row_time().into_iter().chain(
            self.ingest_column
                .as_ref()
                .map(|column| ("ingest_column", column)),
        )
    }

    /// The column whose source is the driving source: the ingest column, or the time of an event.
    pub fn driving_column(&self) -> Option<&Fragment> {
        if self.kind.traits().run_record == RunRecord::SourceFiles {
            return self.kind.row_time().map(|(_, column)| column);
        }
        self.ingest_column.as_ref()
    }

    /// Whether its table remembers which of the source's files it has read.
    pub fn remembers_files(&self) -> bool {
        self.driving_column().is_some()
    }

    /// Whether it is a view of the source that has its own name.
    pub fn is_external(&self) -> bool {
        self.kind_name == KindName::External
    }

    /// Whether it is a view that takes the date macros of the model that reads it.
    pub fn is_embedded(&self) -> bool {
        self.kind_name == KindName::Embedded
    }
}

/// The models that a query's calls of `as_of` name.
pub fn histories_read(query: &Query) -> Vec<TableName> {
    struct Calls(Vec<TableName>);

    impl Visitor for Calls {
        type Break = Infallible;

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
            if let TableFactor::Table {
                name,
                args: Some(arguments),
                ..
            } = factor
                && name.to_string().eq_ignore_ascii_case("as_of")
                && let Some(first) = arguments.args.first()
            {
                self.0.push(TableName::from_dotted(
                    &first.to_string().replace(['\'', '"', '`'], ""),
                ));
            }
            ControlFlow::Continue(())
        }
    }

    let mut calls = Calls(Vec::new());
    let _ = query.visit(&mut calls);
    calls.0
}

#[cfg(test)]
mod tests;
