//! A piece of a `MODEL` block.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::{Token, TokenWithSpan};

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
