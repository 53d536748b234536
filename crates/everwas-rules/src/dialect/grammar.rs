//! The syntax of DuckDB and of Spark.
//!
//! The parser's own dialects for them bind `||`, `^`, `->>`, `div` and `IS DISTINCT FROM` otherwise
//! than the engines do.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use sqlparser::dialect::{DatabricksDialect, Dialect, DuckDbDialect, GenericDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// The precedence of DuckDB's `||`, `->`, `->>`, `&` and `|`: above comparisons and below `+`.
const OTHER_OPERATOR: u8 = 25;
/// The precedence of DuckDB's `^`: above `*`.
const POWER: u8 = 43;
/// The precedence of a leading `-`: above `^` and below `::`.
const SIGN: u8 = 45;

#[derive(Debug)]
pub(super) struct Grammar {
    pub is_spark: bool,
}

/// Whether the token is the operator `ISNULL`, which the parser would take for an alias.
fn is_isnull(token: &Token) -> bool {
    let Token::Word(word) = token else {
        return false;
    };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull")
}

/// Turns on the parser's features: each method is true for the values of `is_spark` before its
/// list.
macro_rules! features {
    ($($is_spark:tt => [$($method:ident),+ $(,)?])+) => {
        $($(fn $method(&self) -> bool { $is_spark.contains(&self.is_spark) })+)+
    };
}

impl Dialect for Grammar {
    features! {
        [true, false] => [
            allow_extract_custom,
            allow_extract_single_quotes,
            supports_filter_during_aggregation,
            supports_group_by_expr,
            supports_group_by_with_modifier,
            supports_nested_comments,
            supports_order_by_all,
            supports_parens_around_table_factor,
            supports_values_as_table_factor,
            supports_window_clause_named_window_reference,
        ]
        [false] => [
            supports_array_typedef_with_brackets,
            supports_comma_separated_trim,
            supports_dictionary_syntax,
            supports_from_first_select,
            supports_named_fn_args_with_assignment_operator,
            supports_notnull_operator,
            supports_numeric_literal_underscores,
            supports_select_wildcard_exclude,
            supports_select_wildcard_rename,
            supports_select_wildcard_replace,
            supports_string_escape_constant,
            supports_trailing_commas,
            supports_window_function_null_treatment_arg,
        ]
        [true] => [
            supports_bang_not_operator,
            supports_cte_without_as,
            supports_select_wildcard_except,
            supports_string_literal_backslash_escape,
            supports_string_literal_concatenation,
        ]
    }

    fn dialect(&self) -> TypeId {
        if self.is_spark {
            TypeId::of::<DatabricksDialect>()
        } else {
            TypeId::of::<DuckDbDialect>()
        }
    }

    fn is_delimited_identifier_start(&self, ch: char) -> bool {
        ch == if self.is_spark { '`' } else { '"' }
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        GenericDialect.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        GenericDialect.is_identifier_part(ch)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            // Between `IS` and `LIKE`.
            Precedence::Eq if !self.is_spark => GenericDialect.prec_value(Precedence::Is) + 1,
            other => GenericDialect.prec_value(other),
        }
    }

    fn get_next_precedence(&self, parser: &Parser<'_>) -> Option<Result<u8, ParserError>> {
        Some(Ok(match (&parser.peek_token_ref().token, self.is_spark) {
            (Token::StringConcat, true) => self.prec_value(Precedence::PlusMinus),
            (
                Token::StringConcat
                | Token::Arrow
                | Token::LongArrow
                | Token::Ampersand
                | Token::Pipe,
                false,
            ) => OTHER_OPERATOR,
            (Token::Caret, false) => POWER,
            (token, false) if is_isnull(token) => self.prec_value(Precedence::Is),
            _ => return None,
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser<'_>) -> Option<Result<Expr, ParserError>> {
        let negative = |expr| Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr: Box::new(expr),
        };
        parser
            .consume_token(&Token::Minus)
            .then(|| parser.parse_subexpr(SIGN).map(negative))
    }

    fn parse_infix(
        &self,
        parser: &mut Parser<'_>,
        left: &Expr,
        precedence: u8,
    ) -> Option<Result<Expr, ParserError>> {
        use Keyword::{DISTINCT, DIV, FROM, IS, NOT};
        if is_isnull(&parser.peek_token_ref().token) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        let join: fn(Box<Expr>, Box<Expr>) -> Expr = if self.is_spark && parser.parse_keyword(DIV) {
            |left, right| Expr::BinaryOp {
                left,
                op: BinaryOperator::MyIntegerDivide,
                right,
            }
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(
            parser
                .parse_subexpr(precedence)
                .map(|right| join(Box::new(left.clone()), Box::new(right))),
        )
    }
}
