//! The tokens of DuckDB and Spark that the tokenizer splits in two, or reads otherwise.

use sqlparser::tokenizer::{Token, TokenWithSpan};

/// Replaces each two adjacent tokens that `join` knows with the one that it gives.
fn joined(
    tokens: Vec<TokenWithSpan>,
    join: fn(&Token, &Token) -> Option<Token>,
) -> Vec<TokenWithSpan> {
    let mut result: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for next in tokens {
        match result
            .last_mut()
            .and_then(|last| Some((join(&last.token, &next.token)?, last)))
        {
            Some((token, last)) => *last = TokenWithSpan::new(token, last.span.union(&next.span)),
            None => result.push(next),
        }
    }
    result
}

/// Makes `E'...'` a plain string, and `**` the operator `^`.
pub(super) fn duckdb(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    for TokenWithSpan { token, .. } in &mut tokens {
        if let Token::EscapedStringLiteral(text) = token {
            *token = Token::SingleQuotedString(std::mem::take(text));
        }
    }
    joined(tokens, |first, second| {
        matches!((first, second), (Token::Mul, Token::Mul)).then_some(Token::Caret)
    })
}

/// Works out the escapes of strings and names, and joins a number with its type suffix. `tokens`
/// must still have their escapes.
pub(super) fn spark(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let mut is_raw = false;
    for TokenWithSpan { token, .. } in &mut tokens {
        match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) if is_raw => {
                *token = Token::SingleQuotedString(std::mem::take(text));
            }
            Token::SingleQuotedString(text) => *text = unescape(text, '\''),
            Token::DoubleQuotedString(text) => {
                *token = Token::SingleQuotedString(unescape(text, '"'));
            }
            Token::Word(word) if word.quote_style.is_some() => {
                word.value = word.value.replace("``", "`");
            }
            Token::Number(digits, true) => *token = Token::Number(format!("{digits}L"), false),
            _ => {}
        }
        is_raw = is_raw_prefix(token);
    }
    joined(tokens, |first, second| match (first, second) {
        (prefix, Token::SingleQuotedString(_)) if is_raw_prefix(prefix) => Some(second.clone()),
        // The `D` of `1D` is its type, and no alias.
        (Token::Number(digits, _), Token::Word(word))
            if word.quote_style.is_none() && !word.value.contains('@') =>
        {
            Some(Token::Number(format!("{digits}{}", word.value), false))
        }
        _ => None,
    })
}

/// Whether the token is the `r` of a raw string, `r'...'`.
fn is_raw_prefix(token: &Token) -> bool {
    let Token::Word(word) = token else {
        return false;
    };
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case("r")
}

fn unescape(mut rest: &str, quote: char) -> String {
    // In UTF-16, since two `\u` escapes can make one character.
    let mut units = Vec::new();
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        let code = |skip: usize, length: usize, radix: u32| {
            let digits = rest
                .get(skip..skip + length)
                .filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
            Some((u32::from_str_radix(digits, radix).ok()?, skip + length))
        };
        let (code, length) = match (first, rest.chars().next()) {
            ('\\', Some(next)) => match next {
                'u' => code(1, 4, 16),
                'U' => code(1, 8, 16),
                '0' | '1' => code(0, 3, 8).or((next == '0').then_some((0, 1))),
                'b' => Some((8, 1)),
                't' => Some((9, 1)),
                'n' => Some((10, 1)),
                'r' => Some((13, 1)),
                'Z' => Some((26, 1)),
                // They keep their backslash, for `LIKE`.
                '%' | '_' => Some((first.into(), 0)),
                _ => None,
            }
            .unwrap_or((next.into(), next.len_utf8())),
            (_, Some(next)) if first == quote && next == quote => (quote.into(), 1),
            _ => (first.into(), 0),
        };
        rest = &rest[length..];
        match u16::try_from(code) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(
                char::from_u32(code)
                    .unwrap_or('?')
                    .encode_utf16(&mut [0; 2]),
            ),
        }
    }
    String::from_utf16_lossy(&units)
}
