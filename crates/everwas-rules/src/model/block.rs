//! Splits the tokens of a `MODEL` block into items.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::sql::SyntaxError;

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
    Err(SyntaxError::new(
        unclosed.span.start,
        format!("this `{}` is never closed", unclosed.token),
    ))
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
            return Err(SyntaxError::new(
                first.span.start,
                "there is nothing before this comma",
            ));
        }
        items.push(&tokens[..end]);
        tokens = tokens.get(end + 1..).unwrap_or_default();
    }
    Ok(items)
}
