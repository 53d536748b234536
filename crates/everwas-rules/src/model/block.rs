//! Splits a model file into its `MODEL` block and its query, and a block into items.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::{self, Position, SyntaxError};

pub(super) struct ModelFile {
    /// Where the word `MODEL` stands.
    pub at: Position,
    /// The tokens between the block's brackets, without white space and comments.
    pub block: Vec<TokenWithSpan>,
    pub query: String,
}

const SHAPE: &str = "a model file holds `MODEL (name db.table, kind ...);` and then one query";

pub(super) fn split(text: &str) -> Result<ModelFile, SyntaxError> {
    let mut tokens = sql::tokenize(text)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let at = tokens.first().map_or(Position { line: 1, column: 1 }, |token| token.span.start.into());
    let opens = tokens.get(1).is_some_and(|token| token.token == Token::LParen);
    if !opens || !matches!(&tokens[0].token, Token::Word(word) if word.value.eq_ignore_ascii_case("model")) {
        return Err(SyntaxError::new(at, "expected `MODEL (`").hint(SHAPE));
    }
    let close = 1 + closing(&tokens[1..])?;
    let end = match tokens.get(close + 1) {
        Some(token) if token.token == Token::SemiColon => token.span.end,
        _ => return Err(SyntaxError::new(tokens[close].span.end, "expected `;` after the MODEL block").hint(SHAPE)),
    };
    if tokens.len() == close + 2 {
        return Err(SyntaxError::new(end, "the model has no query").hint(SHAPE));
    }
    Ok(ModelFile { at, block: tokens[2..close].to_vec(), query: blank_before(text, end.into()) })
}

fn blank_before(text: &str, end: Position) -> String {
    let mut at = (1, 1);
    let blank = |c: char| {
        let before = at < (end.line, end.column);
        at = if c == '\n' { (at.0 + 1, 1) } else { (at.0, at.1 + 1) };
        if before && c != '\n' { ' ' } else { c }
    };
    text.chars().map(blank).collect()
}

/// The index of the bracket that closes the one at `tokens[0]`.
pub(super) fn closing(tokens: &[TokenWithSpan]) -> Result<usize, SyntaxError> {
    let mut open: Vec<&TokenWithSpan> = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        let opener = match token.token {
            Token::LParen | Token::LBracket => {
                open.push(token);
                continue;
            }
            Token::RParen => Token::LParen,
            Token::RBracket => Token::LBracket,
            Token::SemiColon => break,
            _ => continue,
        };
        if open.pop_if(|last| last.token == opener).is_none() {
            break;
        }
        if open.is_empty() {
            return Ok(index);
        }
    }
    let unclosed = open.last().copied().unwrap_or(&tokens[0]);
    Err(SyntaxError::new(unclosed.span.start, format!("this `{}` is never closed", unclosed.token)))
}

/// Splits at the commas outside brackets. A trailing comma is allowed.
pub(super) fn items(mut tokens: &[TokenWithSpan]) -> Result<Vec<&[TokenWithSpan]>, SyntaxError> {
    let mut items = Vec::new();
    while let Some(first) = tokens.first() {
        let mut end = 0;
        while let Some(token) = tokens.get(end).filter(|token| token.token != Token::Comma) {
            if matches!(token.token, Token::LParen | Token::LBracket) {
                end += closing(&tokens[end..])?;
            }
            end += 1;
        }
        if end == 0 {
            return Err(SyntaxError::new(first.span.start, "there is nothing before this comma"));
        }
        items.push(&tokens[..end]);
        tokens = tokens.get(end + 1..).unwrap_or_default();
    }
    Ok(items)
}
