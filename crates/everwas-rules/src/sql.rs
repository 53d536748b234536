//! SQL text as syntax trees, with errors that carry a position.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, Select, SelectItem, TableFactor, Visit, Visitor};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::TokenWithSpan;

use crate::dialect::{Dialect, parse_all};
pub use crate::limits::MAX_TEXT_BYTES;
use crate::names;
use crate::names::TableName;
pub use crate::syntax_error::{Position, SyntaxError};

/// The tokens of `text`, white space and comments included.
pub fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>, SyntaxError> {
    Dialect::Native.tokenize(text)
}

/// Parses exactly one query, which may end in a semicolon.
pub fn parse_query(text: &str) -> Result<Query, SyntaxError> {
    Dialect::Native.parse_query(text)
}

/// Parses exactly one expression.
pub fn parse_expr(text: &str) -> Result<Expr, SyntaxError> {
    Dialect::Native.parse_expr(text)
}

pub(crate) fn expr_from_tokens(tokens: Vec<TokenWithSpan>) -> Result<Expr, SyntaxError> {
    parse_all(&GenericDialect, tokens, "expression", Parser::parse_expr)
}

/// The models and sources that a query names. Its own CTEs are left out.
pub fn tables_read(query: &Query) -> BTreeSet<TableName> {
    let mut reads = Reads::default();
    let _ = query.visit(&mut reads);
    reads.tables
}

/// The SQL of every alias and cast in the query that gives a column this name.
pub(crate) fn items_named(query: &Query, name: &str) -> Vec<String> {
    struct Items<'a>(&'a str, Vec<String>);

    impl Visitor for Items<'_> {
        type Break = Infallible;

        fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
            for item in &select.projection {
                let (expr, name) = match item {
                    SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
                    SelectItem::UnnamedExpr(expr @ Expr::Cast { expr: column, .. }) => {
                        (expr, column.to_string())
                    }
                    _ => continue,
                };
                let name = name
                    .rsplit('.')
                    .next()
                    .unwrap_or_default()
                    .trim_matches(['"', '`']);
                if names::same(name, self.0) {
                    self.1.push(expr.to_string());
                }
            }
            ControlFlow::Continue(())
        }
    }

    let mut items = Items(name, Vec::new());
    let _ = query.visit(&mut items);
    items.1
}

#[derive(Default)]
struct Reads {
    tables: BTreeSet<TableName>,
    /// The CTEs of each query that encloses the current place.
    scopes: Vec<Vec<TableName>>,
}

impl Visitor for Reads {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Infallible> {
        let ctes = query.with.iter().flat_map(|with| &with.cte_tables);
        self.scopes.push(
            ctes.map(|cte| TableName::new([&cte.alias.name.value]))
                .collect(),
        );
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Infallible> {
        self.scopes.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Table {
            name, args: None, ..
        } = factor
        {
            let name = TableName::new(
                name.0
                    .iter()
                    .filter_map(|part| Some(&part.as_ident()?.value)),
            );
            if !self.scopes.iter().flatten().any(|cte| *cte == name) {
                self.tables.insert(name);
            }
        }
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_tables_in_joins_and_subqueries_but_not_ctes() {
        let query = parse_query(
            "WITH c AS (SELECT * FROM A.b) SELECT (SELECT 1 FROM d.e) FROM c JOIN \"F\".g ON true;",
        );
        let names: Vec<_> = tables_read(&query.unwrap())
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(names, ["a.b", "d.e", "f.g"]);
    }

    #[test]
    fn errors_have_a_position() {
        assert_eq!(
            parse_query("SELECT a\nFROM t WHERE )").unwrap_err().at,
            Position {
                line: 2,
                column: 14
            }
        );
        assert_eq!(
            parse_query("SELECT 1; SELECT 2").unwrap_err().at,
            Position {
                line: 1,
                column: 11
            }
        );
        assert_eq!(
            parse_query("SELECT a +\n").unwrap_err().at,
            Position {
                line: 1,
                column: 11
            }
        );
    }
}
