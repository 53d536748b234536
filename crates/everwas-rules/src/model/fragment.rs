//! A piece of a `MODEL` block.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, visit_expressions};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::dialect::Dialect;
use crate::names;
use crate::renames::Renames;
use crate::sql::{self, Position};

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

    /// Whether the expression reads no column but this one.
    pub(super) fn reads_only(&self, column: &str, dialect: Dialect) -> bool {
        let find_other = |expr: &Expr| match expr {
            Expr::Identifier(name) if !names::same(&name.value, column) => ControlFlow::Break(()),
            Expr::CompoundIdentifier(_) => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        };
        let expr = dialect.parse_expr(&self.text);
        expr.is_ok_and(|expr| visit_expressions(&expr, find_other).is_continue())
    }

    /// Whether the expression has a division that drops the remainder of integers, and keeps that
    /// of other numbers.
    pub fn divides_by_type(&self, dialect: Dialect) -> bool {
        let sign = match dialect {
            Dialect::Native => Token::Div,
            Dialect::DuckDb => Token::DuckIntDiv,
            Dialect::Spark => return false,
        };
        let tokens = sql::tokenize(&self.text).unwrap_or_default();
        tokens.iter().any(|token| token.token == sign)
    }

    /// The expression without the letter case, quotes and spacing that do not change what it means.
    pub fn normalized(&self) -> String {
        self.normalized_after(&Renames::default())
    }

    /// The [normalized](Self::normalized) expression, with its columns renamed.
    pub fn normalized_after(&self, renames: &Renames) -> String {
        let plain = |token: TokenWithSpan| match token.token {
            Token::Word(word) => renames.current(&word.value).to_lowercase(),
            other => other.to_string(),
        };
        sql::tokenize(&self.text).map_or_else(
            |_| self.text.clone(),
            |tokens| tokens.into_iter().map(plain).collect(),
        )
    }
}
