//! Model files: one `MODEL (...)` block, then one query.

mod block;
mod file;
mod kind;
mod parse;
mod properties;
mod query;
mod seed;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use sqlparser::ast::{Expr, Query, TableFactor, Visit, Visitor};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::query::Template;
pub(crate) use self::query::table_nodes;
pub use self::seed::Seed;
use crate::audits::{Audit, Call};
use crate::dialect::Dialect;
use crate::history::SnapshotRules;
use crate::intervals::Schedule;
use crate::macros::{Uses, Variables};
use crate::names::TableName;
use crate::sql::{self, Position};
use crate::time::{Grain, Time};
use crate::windows::WindowRules;

/// A parsed model file.
#[derive(Clone, Debug)]
pub struct Model {
    /// The table that the model keeps.
    pub name: TableName,
    /// What a run does with the query's rows.
    pub kind: Kind,
    /// The kind as the file names it. A `SEED` runs as `FULL`, and `EMBEDDED` and `EXTERNAL` as
    /// views.
    pub kind_name: &'static str,
    /// The SQL of its query and of the expressions in its options.
    pub dialect: Dialect,
    /// The column whose values split the rows into batches.
    pub ingest_column: Option<Fragment>,
    /// Whether a column that is new to the query is filled into open versions, rather than opening
    /// new ones.
    pub backfill: bool,
    /// Whether `restate` is forbidden.
    pub disable_restatement: bool,
    /// Whether the model takes part in runs.
    pub enabled: bool,
    /// The file of a `SEED`.
    pub seed: Option<Seed>,
    /// When its intervals fall due, if it reads a range of time.
    pub schedule: Schedule,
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

/// A piece of a `MODEL` block and its place: a column's unquoted name, or an expression's SQL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// The name or the SQL.
    pub text: String,
    /// Where it starts.
    pub at: Position,
}

impl Fragment {
    /// The column's name, if the expression is no more than a column.
    pub fn as_column(&self) -> Option<String> {
        match sql::parse_expr(&self.text) {
            Ok(Expr::Identifier(name)) => Some(name.value),
            _ => None,
        }
    }

    /// The expression without the letter case, quotes and spacing that do not change what it means.
    pub fn normalized(&self) -> String {
        let plain = |token: TokenWithSpan| match token.token {
            Token::Word(word) => word.value.to_lowercase(),
            other => other.to_string(),
        };
        sql::tokenize(&self.text).map_or_else(
            |_| self.text.clone(),
            |tokens| tokens.into_iter().map(plain).collect(),
        )
    }
}

/// What a run does with the query's rows.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Stores nothing. Queries that name it run its query.
    View,
    /// A batch replaces the table.
    Full,
    /// A batch is appended.
    Append,
    /// A batch inserts or replaces its keys.
    Upsert(Key),
    /// A batch replaces the rows that share these expressions' values with one of its rows.
    Partition(Vec<Fragment>),
    /// A batch replaces everything from its start on.
    Window {
        /// The column that places a row in time.
        time_column: Fragment,
        /// Where batches start.
        rules: WindowRules,
    },
    /// The rows of a range of time replace those that it had.
    TimeRange {
        /// The column that places a row in time.
        time_column: Fragment,
        /// How times are written in it, if it is text or a number.
        format: String,
    },
    /// An SCD Type 2 history.
    History(Box<History>),
}

impl Kind {
    /// The name that model files use.
    pub fn name(&self) -> &'static str {
        match self {
            Self::View => kind::VIEW,
            Self::Full => kind::FULL,
            Self::Append => kind::APPEND,
            Self::Upsert(_) => kind::UPSERT,
            Self::Partition(_) => kind::PARTITION,
            Self::Window { .. } => kind::WINDOW,
            Self::TimeRange { .. } => kind::TIME_RANGE,
            Self::History(history) => match &history.delivery {
                Delivery::Snapshots(rules) if rules.by_time => kind::BY_TIME,
                Delivery::Snapshots(_) => kind::BY_COLUMN,
                Delivery::Events { .. } => kind::BY_EVENT,
            },
        }
    }

    /// What identifies a row, for the kinds that have a `unique_key`.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Upsert(key) => Some(key),
            Self::History(history) => Some(&history.key),
            _ => None,
        }
    }

    /// The options of a history, if this is one.
    pub fn history(&self) -> Option<&History> {
        match self {
            Self::History(history) => Some(history),
            _ => None,
        }
    }
}

/// What identifies a row, and what settles two rows with one key.
#[derive(Clone, Debug)]
pub struct Key {
    /// The expressions of `unique_key`.
    pub parts: Vec<Fragment>,
    /// The expression whose greatest value wins.
    pub dedupe_by: Option<Fragment>,
}

/// The options of the `SCD_TYPE_2` kinds.
#[derive(Clone, Debug)]
pub struct History {
    /// What a version is a version of.
    pub key: Key,
    /// What the query's rows mean.
    pub delivery: Delivery,
    /// The column that holds a row's own time.
    pub updated_at: Option<Fragment>,
    /// What is compared to find a change. `SCD_TYPE_2_BY_TIME` compares `updated_at` instead.
    pub tracked: Tracked,
    /// The columns that the history adds.
    pub validity: Validity,
}

impl History {
    /// Whether the stored values of `updated_at` decide what later rows do.
    pub fn compares_times(&self) -> bool {
        !matches!(&self.delivery, Delivery::Snapshots(rules) if !rules.by_time)
    }
}

/// What the rows of a history's query mean.
#[derive(Clone, Debug)]
pub enum Delivery {
    /// All keys as they are at one time.
    Snapshots(SnapshotRules),
    /// One key's state from its own time on.
    Events {
        /// The condition that marks a delete.
        delete_when: Option<Fragment>,
    },
}

/// What a history compares to find a change.
#[derive(Clone, Debug)]
pub enum Tracked {
    /// Every column of the query but the ingest column.
    All,
    /// Every column but `updated_at` and those that `delete_when` reads.
    State,
    /// These expressions.
    Listed(Vec<Fragment>),
}

/// The columns that a history adds to the query's. They are fixed when the table is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validity {
    /// The column that holds a version's start.
    pub valid_from_name: String,
    /// The column that holds its end.
    pub valid_to_name: String,
    /// The type of both.
    pub time_data_type: Grain,
    /// The end of open versions, if it is not NULL.
    pub valid_to_current: Option<Time>,
    /// A column that is true on open versions.
    pub current_flag_name: Option<String>,
    /// A column that holds a hash of the key and the start.
    pub version_key_name: Option<String>,
    /// A column that says why a version closed.
    pub close_reason_name: Option<String>,
}

impl Validity {
    /// The names of the added columns, in the table's order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let optional = [
            &self.current_flag_name,
            &self.version_key_name,
            &self.close_reason_name,
        ];
        [&self.valid_from_name, &self.valid_to_name]
            .into_iter()
            .chain(optional.into_iter().flatten())
    }
}

/// SQLMesh's properties that describe or deploy a model, and leave its rows alone.
const WITHOUT_EFFECT: &[&str] = &[
    "clustered_by",
    "column_descriptions",
    "description",
    "formatting",
    "gateway",
    "grain",
    "grains",
    "grants",
    "grants_target_layer",
    "ignored_rules",
    "optimize_query",
    "owner",
    "physical_properties",
    "physical_schema_override",
    "physical_version",
    "project",
    "references",
    "retention",
    "session_properties",
    "stamp",
    "storage_format",
    "table_format",
    "table_properties",
    "tags",
    "virtual_environment_mode",
    "virtual_properties",
];

/// SQLMesh's properties that would change the result, so ignoring them would be wrong.
const UNSUPPORTED: &[&str] = &["blueprints", "signals"];

/// What a project sets for all its models.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    /// The project is SQLMesh's, so a key that returns opens at its `updated_at`, as it does there.
    pub sqlmesh: bool,
    /// The SQL of the models that name no dialect.
    pub dialect: Dialect,
    /// Whether models take part in runs, unless they say.
    pub enabled: Option<bool>,
    /// The `start`, `cron` and so on of the models that give none.
    pub schedule: Schedule,
    /// How times are written in a `time_column` of text.
    pub time_column_format: Option<String>,
    /// The catalog that a name of two parts is in. Names leave it out.
    pub catalog: Option<String>,
    /// The project's variables.
    pub variables: Variables,
}

impl Defaults {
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
        let own = match &self.kind {
            Kind::Window { time_column, .. } => Some(("time_column", time_column)),
            Kind::History(history) => history
                .updated_at
                .as_ref()
                .map(|column| ("updated_at_name", column)),
            _ => None,
        };
        own.into_iter().chain(
            self.ingest_column
                .as_ref()
                .map(|column| ("ingest_column", column)),
        )
    }

    /// Whether it is a view of the source that has its own name.
    pub fn is_external(&self) -> bool {
        self.kind_name == kind::EXTERNAL
    }

    /// Whether it is a view that takes the date macros of the model that reads it.
    pub fn is_embedded(&self) -> bool {
        self.kind_name == kind::EMBEDDED
    }
}

/// The dialect with this name. SQLMesh's settings for it, after a comma, are left out.
pub fn dialect_named(name: &str) -> Option<Dialect> {
    let name = name.split(',').next()?.trim();
    Dialect::NAMES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, dialect)| *dialect)
}

/// The models that a query's calls of `as_of` name.
fn histories_read(query: &Query) -> Vec<TableName> {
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
