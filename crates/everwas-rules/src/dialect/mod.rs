//! The dialects of SQL that a model can be written in.

mod grammar;
mod parser;
mod precedence;
mod tokens;

use sqlparser::ast::{Expr, Query};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::grammar::Grammar;
pub(crate) use self::parser::parse_all;
use self::parser::tokenize_as;
use crate::syntax_error::SyntaxError;

/// Whose rules a query's SQL follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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
    pub const NAMES: &[(&str, Self)] = &[
        ("duckdb", Self::DuckDb),
        ("spark", Self::Spark),
        ("databricks", Self::Spark),
        ("datafusion", Self::Native),
    ];

    /// The tokens of `text`, white space and comments included. `@name` is one word.
    ///
    /// Every string of Spark's is a single-quoted token that holds its value, with the escapes
    /// worked out.
    pub fn tokenize(self, text: &str) -> Result<Vec<TokenWithSpan>, SyntaxError> {
        let tokens = tokenize_as(self.grammar(), text, self != Self::Spark)?;
        Ok(match self {
            Self::Native => tokens,
            Self::DuckDb => tokens::duckdb(tokens),
            Self::Spark => tokens::spark(tokens),
        })
    }

    /// Parses exactly one query, which may end in a semicolon.
    pub fn parse_query(self, text: &str) -> Result<Query, SyntaxError> {
        parse_all(self.grammar(), self.tokenize(text)?, "query", |parser| {
            let query = parser.parse_query()?;
            while parser.consume_token(&Token::SemiColon) {}
            Ok(precedence::regrouped(*query))
        })
    }

    /// Parses exactly one expression.
    pub fn parse_expr(self, text: &str) -> Result<Expr, SyntaxError> {
        parse_all(
            self.grammar(),
            self.tokenize(text)?,
            "expression",
            Parser::parse_expr,
        )
        .map(precedence::regrouped)
    }

    fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::Native => &GenericDialect,
            Self::DuckDb => &Grammar { is_spark: false },
            Self::Spark => &Grammar { is_spark: true },
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The expression with brackets around each operation.
    fn grouped(dialect: Dialect, sql: &str) -> String {
        fn show(expr: &Expr) -> String {
            match expr {
                Expr::BinaryOp { left, op, right } => {
                    format!("({} {op} {})", show(left), show(right))
                }
                Expr::IsDistinctFrom(left, right) => {
                    format!("({} <!> {})", show(left), show(right))
                }
                Expr::UnaryOp { op, expr } => format!("({op}{})", show(expr)),
                other => other.to_string(),
            }
        }
        show(&dialect.parse_expr(sql).unwrap())
    }

    #[test]
    fn operators_bind_as_in_the_engine() {
        assert_eq!(
            grouped(Dialect::DuckDb, "-a ^ b * c ** d"),
            "(((-a) ^ b) * (c ^ d))"
        );
        assert_eq!(
            grouped(Dialect::DuckDb, "a || b + c = d ->> e"),
            "((a || (b + c)) = (d ->> e))"
        );
        assert_eq!(
            grouped(Dialect::DuckDb, "a IS DISTINCT FROM b OR c"),
            "((a <!> b) OR c)"
        );
        let tangled = "x AND NOT a IS DISTINCT FROM b AND c IS DISTINCT FROM d OR e";
        assert_eq!(
            grouped(Dialect::Native, tangled),
            "((x AND ((NOT(a <!> b)) AND (c <!> d))) OR e)"
        );
        assert_eq!(
            grouped(Dialect::Spark, "a div b + c || d"),
            "(((a DIV b) + c) || d)"
        );
    }

    #[test]
    fn a_macro_is_one_word_at_its_place_in_every_dialect() {
        for (_, dialect) in Dialect::NAMES {
            let tokens = dialect.tokenize("'a\\\\b' ||\n @start_ds").unwrap();
            let last = tokens.last().unwrap();
            assert_eq!(last.token.to_string(), "@start_ds");
            assert_eq!(
                (
                    last.span.start.line,
                    last.span.start.column,
                    last.span.end.column
                ),
                (2, 2, 11)
            );
        }
    }
}
