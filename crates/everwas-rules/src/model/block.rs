//! Splits the tokens of a `MODEL` block into items.

use sqlparser::ast::Value;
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

/// The tokens between the brackets, if the first token opens one and the last closes it.
pub(super) fn inside(tokens: &[TokenWithSpan]) -> Result<Option<&[TokenWithSpan]>, SyntaxError> {
    let [first, inside @ .., _] = tokens else {
        return Ok(None);
    };
    let opens = matches!(first.token, Token::LParen | Token::LBracket);
    Ok((opens && closing(tokens)? == tokens.len() - 1).then_some(inside))
}

/// Whether the token is the bare word `ARRAY`.
pub(super) fn is_array(token: &TokenWithSpan) -> bool {
    let Token::Word(word) = &token.token else {
        return false;
    };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("array")
}

/// The SQL of the tokens, with one space wherever the file has any between them.
pub(super) fn text(tokens: &[TokenWithSpan]) -> String {
    let mut text = String::new();
    let mut end = None;
    for TokenWithSpan { token, span } in tokens {
        if end.is_some_and(|end| end != span.start) {
            text.push(' ');
        }
        // Unlike a token, a node of the syntax tree escapes its quotes.
        text += &match token {
            Token::SingleQuotedString(value) => {
                Value::SingleQuotedString(value.clone()).to_string()
            }
            Token::Word(word) => word.clone().into_ident(*span).to_string(),
            other => other.to_string(),
        };
        end = Some(span.end);
    }
    text
}
