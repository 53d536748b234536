//! The kinds of SQL that a model can be written in.

use sqlparser::ast::Query;
use sqlparser::tokenizer::TokenWithSpan;

use crate::sql::{self, SyntaxError};

/// Whose rules a query's SQL follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// DataFusion's, for a model that names no dialect.
    #[default]
    Native,
    /// DuckDB's.
    DuckDb,
    /// Those of Spark and Databricks.
    Spark,
}

impl Dialect {
    /// The names that a model or `config.yaml` can give.
    pub const NAMES: &[(&str, Self)] =
        &[("duckdb", Self::DuckDb), ("spark", Self::Spark), ("databricks", Self::Spark), ("datafusion", Self::Native)];

    /// The tokens of `text`, white space and comments included.
    pub fn tokenize(self, text: &str) -> Result<Vec<TokenWithSpan>, SyntaxError> {
        sql::tokenize(text)
    }

    /// Parses exactly one query, which may end in a semicolon.
    pub fn parse_query(self, text: &str) -> Result<Query, SyntaxError> {
        sql::parse_query(text)
    }
}
