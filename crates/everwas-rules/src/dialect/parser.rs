//! Runs the tokenizer and the parser within our limits, and gives their errors a position.

use sqlparser::dialect::Dialect as Grammar;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::limits;
use crate::limits::MAX_NESTING;
use crate::syntax_error::SyntaxError;

pub(super) fn tokenize_as(
    grammar: &dyn Grammar,
    text: &str,
    unescape: bool,
) -> Result<Vec<TokenWithSpan>, SyntaxError> {
    limits::check_length(text)?;
    let tokens = Tokenizer::new(grammar, text)
        .with_unescape(unescape)
        .tokenize_with_location();
    tokens.map_err(|error| SyntaxError::new(error.location, error.message))
}

/// Runs `parse` on the tokens, and fails if it leaves any. `what` names the thing parsed, for that
/// error.
pub(crate) fn parse_all<T>(
    grammar: &'static dyn Grammar,
    tokens: Vec<TokenWithSpan>,
    what: &str,
    parse: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
) -> Result<T, SyntaxError> {
    limits::check_depth(&tokens)?;
    let last = tokens
        .iter()
        .rfind(|token| !matches!(token.token, Token::Whitespace(_)));
    let end = last.map_or(Location::new(1, 1), |token| token.span.end);
    let mut parser = Parser::new(grammar)
        .with_recursion_limit(MAX_NESTING * 4)
        .with_tokens_with_locations(tokens);
    let parsed = parse(&mut parser).map_err(|error| locate(error, end))?;
    match parser.peek_token() {
        next if next.token == Token::EOF => Ok(parsed),
        next => Err(SyntaxError::new(
            next.span.start,
            format!("expected the end of the {what}, found `{}`", next.token),
        )
        .hint("look for a missing comma before it, or a second statement")),
    }
}

/// Our error for one of the parser's. The parser puts the position at the end of its message, and
/// gives none at the `end` of the text.
fn locate(error: ParserError, end: Location) -> SyntaxError {
    let text = match error {
        ParserError::ParserError(text) | ParserError::TokenizerError(text) => text,
        ParserError::RecursionLimitExceeded => {
            return SyntaxError::new(end, "the SQL is nested too deeply")
                .hint("move inner queries into CTEs or views");
        }
    };
    let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((
            message,
            Location::new(line.parse().ok()?, column.trim().parse().ok()?),
        ))
    });
    let (message, at) = located.unwrap_or((&text, end));
    SyntaxError::new(
        at,
        message
            .replace("Expected: ", "expected ")
            .replace("found: EOF", "found the end")
            .replace("found: ", "found "),
    )
}
