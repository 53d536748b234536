//! Model files: one `MODEL (...)` block, then one query.

mod block;
mod kind;
mod properties;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sqlparser::ast::Expr;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::properties::Properties;
use crate::dialect::Dialect;
use crate::history::SnapshotRules;
use crate::names::TableName;
use crate::sql::{self, Position, SyntaxError};
use crate::time::{Grain, Time};
use crate::windows::WindowRules;

/// A parsed model file.
#[derive(Clone, Debug)]
pub struct Model {
    /// The table that the model keeps.
    pub name: TableName,
    /// What a run does with the query's rows.
    pub kind: Kind,
    /// The SQL of its query and of the expressions in its options.
    pub dialect: Dialect,
    /// The column whose values split the rows into batches.
    pub ingest_column: Option<Fragment>,
    /// Whether a column that is new to the query is filled into open versions, rather than opening new ones.
    pub backfill: bool,
    /// Whether `restate` is forbidden.
    pub disable_restatement: bool,
    /// Whether the model takes part in runs.
    pub enabled: bool,
    /// The query. Blanks stand in for the `MODEL` block, so positions in it are positions in the file.
    pub query: String,
    /// The models and sources that must be up to date first.
    pub reads: BTreeSet<TableName>,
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
        sql::tokenize(&self.text).map_or_else(|_| self.text.clone(), |tokens| tokens.into_iter().map(plain).collect())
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
            Self::History(history) => match &history.feed {
                Feed::Snapshots(rules) if rules.by_time => kind::BY_TIME,
                Feed::Snapshots(_) => kind::BY_COLUMN,
                Feed::Events { .. } => kind::BY_EVENT,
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
    pub feed: Feed,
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
        !matches!(&self.feed, Feed::Snapshots(rules) if !rules.by_time)
    }
}

/// What the rows of a history's query mean.
#[derive(Clone, Debug)]
pub enum Feed {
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
        let optional = [&self.current_flag_name, &self.version_key_name, &self.close_reason_name];
        [&self.valid_from_name, &self.valid_to_name].into_iter().chain(optional.into_iter().flatten())
    }
}

/// SQLMesh's properties that describe, schedule or deploy a model, and leave its rows alone.
const WITHOUT_EFFECT: &[&str] = &[
    "allow_partials",
    "clustered_by",
    "column_descriptions",
    "cron",
    "cron_tz",
    "description",
    "formatting",
    "gateway",
    "grain",
    "grains",
    "grants",
    "grants_target_layer",
    "ignored_rules",
    "interval_unit",
    "optimize_query",
    "owner",
    "physical_properties",
    "project",
    "references",
    "retention",
    "session_properties",
    "stamp",
    "start",
    "storage_format",
    "table_format",
    "table_properties",
    "tags",
    "virtual_properties",
];

/// SQLMesh's properties that would change the result, so ignoring them would be wrong.
const UNSUPPORTED: &[&str] = &["audits", "blueprints", "columns", "end", "signals"];

/// What a project sets for all its models.
#[derive(Clone, Copy, Debug, Default)]
pub struct Defaults {
    /// The project is SQLMesh's, so a key that returns opens at its `updated_at`, as it does there.
    pub sqlmesh: bool,
}

impl Model {
    /// The SQL of each item of the query that is named like the ingest column, other than the bare column.
    pub fn ingest_sql(&self) -> Vec<String> {
        let (Some(column), Ok(query)) = (&self.ingest_column, sql::parse_query(&self.query)) else { return Vec::new() };
        sql::items_named(&query, &column.text)
    }

    /// The columns that must hold a date or a timestamp, each with the option that names it.
    pub fn time_columns(&self) -> impl Iterator<Item = (&'static str, &Fragment)> {
        let own = match &self.kind {
            Kind::Window { time_column, .. } => Some(("time_column", time_column)),
            Kind::History(history) => history.updated_at.as_ref().map(|column| ("updated_at_name", column)),
            _ => None,
        };
        own.into_iter().chain(self.ingest_column.as_ref().map(|column| ("ingest_column", column)))
    }

    /// A view that stands in for a model file with a mistake, if the file's `name` can be read. So the mistake can
    /// stop that model and its readers, and no other.
    pub fn stand_in(text: &str) -> Option<Self> {
        let file = block::split(text.strip_prefix('\u{feff}').unwrap_or(text)).ok()?;
        let named = |item| Properties::new("MODEL", file.at, item).ok()?.take("name")?.model_name().ok();
        Some(Self {
            name: block::items(&file.block).ok()?.into_iter().find_map(named)?,
            kind: Kind::View,
            dialect: Dialect::Native,
            ingest_column: None,
            backfill: false,
            disable_restatement: false,
            enabled: true,
            query: String::new(),
            reads: BTreeSet::new(),
        })
    }

    /// Parses the text of a model file.
    pub fn parse(text: &str, defaults: Defaults) -> Result<Self, SyntaxError> {
        let file = block::split(text.strip_prefix('\u{feff}').unwrap_or(text))?;
        let mut properties = Properties::new("MODEL", file.at, &file.block)?;
        properties.refuse(UNSUPPORTED)?;
        properties.ignore(WITHOUT_EFFECT);
        let name = properties.take("name");
        let kind = properties.take("kind");
        let dialect = properties.read("dialect", |value| value.choice(Dialect::NAMES))?.unwrap_or_default();
        let partitioned_by = properties.take("partitioned_by").map(|value| value.expressions()).transpose()?;
        let depends_on = properties.take("depends_on").map(|value| value.table_names()).transpose()?;
        let enabled = properties.take("enabled").map(|value| value.flag()).transpose()?;
        properties.finish()?;

        let name = properties.require("name", name, "name db.customers")?.model_name()?;
        let options = kind::parse(kind, partitioned_by, defaults)?;
        refuse_macros(&file.query)?;
        let mut reads = sql::tables_read(&dialect.parse_query(&file.query)?);
        reads.extend(depends_on.into_iter().flatten());
        Ok(Self {
            name,
            kind: options.kind,
            dialect,
            ingest_column: options.ingest_column,
            backfill: options.backfill,
            disable_restatement: options.disable_restatement,
            enabled: enabled.unwrap_or(true),
            query: file.query,
            reads,
        })
    }
}

fn refuse_macros(query: &str) -> Result<(), SyntaxError> {
    let is_macro =
        |token: &Token| matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.starts_with('@'));
    match sql::tokenize(query)?.into_iter().find(|token| is_macro(&token.token)) {
        Some(found) => Err(SyntaxError::new(
            found.span.start,
            format!("everwas does not support macros, such as `{}`", found.token),
        )
        .hint("write its SQL out; `now()` gives the execution time")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests;
