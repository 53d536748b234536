//! Limits on SQL text, checked on its tokens, before there is a tree.
//!
//! The parser bounds its own recursion, but it builds `a + b + c + ...` in a loop, as a tree of any
//! depth. Copying, planning or even dropping such a tree overflows the stack.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::syntax_error::{Position, SyntaxError};

/// The greatest length of a model file or a query.
pub const MAX_TEXT_BYTES: usize = 4 << 20;
/// The most brackets and `CASE` expressions inside each other.
pub(crate) const MAX_NESTING: usize = 64;
/// The most operators and keywords in one expression, with those of the deepest bracket in it.
const MAX_OPERATORS: usize = 1000;
/// The most `SELECT`s and joins in one query.
const MAX_RELATIONS: usize = 1000;

pub(crate) fn check_length(text: &str) -> Result<(), SyntaxError> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("the SQL is over {} MiB long", MAX_TEXT_BYTES >> 20);
        return Err(SyntaxError::new(Position { line: 1, column: 1 }, message)
            .hint("keep data in a file under `sources/`, and read it from there"));
    }
    Ok(())
}

/// The inside of a bracket or a `CASE`. Its counts bound the depth of the tree, since a level takes
/// an operator.
#[derive(Default)]
struct NestingLevel {
    is_case: bool,
    /// The operators in the current item of a list.
    operators: usize,
    /// The depth of the deepest bracket in that item.
    inner: usize,
    /// The depth of the deepest item before it.
    earlier: usize,
}

impl NestingLevel {
    fn depth(&self) -> usize {
        self.earlier.max(self.operators + self.inner)
    }

    fn next_item(&mut self) {
        *self = Self {
            is_case: self.is_case,
            earlier: self.depth(),
            ..Self::default()
        };
    }
}

/// Refuses tokens that could give a syntax tree too deep for the stack.
pub(crate) fn check_depth(tokens: &[TokenWithSpan]) -> Result<(), SyntaxError> {
    let mut level = NestingLevel::default();
    let mut outer = Vec::new();
    let mut relations = 0;
    for TokenWithSpan { token, span } in tokens {
        let keyword = if let Token::Word(word) = token {
            word.keyword
        } else {
            Keyword::NoKeyword
        };
        let mut close = |level: &mut NestingLevel| {
            let depth = level.depth();
            if let Some(parent) = outer.pop() {
                *level = parent;
                level.inner = level.inner.max(depth);
            }
        };
        match (token, keyword) {
            (Token::RParen | Token::RBracket | Token::RBrace, _) => close(&mut level),
            (_, Keyword::END) if level.is_case => close(&mut level),
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.operators += 1;
                outer.push(level);
                level = NestingLevel {
                    is_case: keyword == Keyword::CASE,
                    ..NestingLevel::default()
                };
            }
            (Token::Comma, _) => level.next_item(),
            (_, Keyword::WHEN) if level.is_case => level.next_item(),
            (_, Keyword::SELECT | Keyword::VALUES | Keyword::JOIN) => {
                relations += 1;
                level.next_item();
            }
            (
                Token::Whitespace(_)
                | Token::Period
                | Token::Number(..)
                | Token::SingleQuotedString(_),
                _,
            )
            | (Token::Word(_), Keyword::NoKeyword) => {}
            _ => level.operators += 1,
        }
        let (message, hint) = if outer.len() > MAX_NESTING {
            (
                format!("the SQL is nested over {MAX_NESTING} levels deep"),
                "move the inner parts into CTEs or views",
            )
        } else if level.depth() > MAX_OPERATORS {
            (
                format!("this expression has over {MAX_OPERATORS} operators and keywords"),
                "write a chain of `OR` as `IN (...)`, or work out parts of it in a CTE",
            )
        } else if relations > MAX_RELATIONS {
            (
                format!("the query has over {MAX_RELATIONS} SELECTs and joins"),
                "split it into several models",
            )
        } else {
            continue;
        };
        return Err(SyntaxError::new(span.start, message).hint(hint));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::sql::parse_query;

    fn refusal(sql: &str) -> String {
        parse_query(sql).unwrap_err().message
    }

    #[test]
    fn a_deep_tree_is_refused_before_it_is_built() {
        for link in [
            " + a",
            " OR a",
            "::INT",
            " IS NULL",
            "[1]",
            " || f(a, b)",
            " + CASE WHEN a THEN 1 END",
        ] {
            assert!(
                refusal(&format!("SELECT a{}", link.repeat(20_000))).contains("1000 operators"),
                "{link}"
            );
        }
        let stacked = format!(
            "SELECT {}a{}",
            "(".repeat(60),
            format!("{})", " + a".repeat(900)).repeat(60)
        );
        assert!(refusal(&stacked).contains("1000 operators"));
        assert!(refusal(&format!("SELECT {}", "(".repeat(20_000))).contains("64 levels"));
        assert!(
            refusal(&format!("SELECT 1, 2{}", " UNION SELECT 1, 2".repeat(2000)))
                .contains("1000 SELECTs")
        );
        assert!(refusal(&" ".repeat(5 << 20)).contains("4 MiB"));
    }

    #[test]
    fn long_lists_are_not_deep() {
        parse_query(&format!("SELECT 1{}", ", a + 1 AS b".repeat(5000))).unwrap();
        parse_query(&format!("SELECT a IN (1{})", ", -2".repeat(5000))).unwrap();
        parse_query(&format!(
            "SELECT CASE{} END",
            " WHEN a = 1 THEN 'x'".repeat(5000)
        ))
        .unwrap();
    }
}
