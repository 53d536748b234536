//! A hash of a query that changes only when its meaning may. Tables store it, so it must not change
//! between releases.

use datafusion::sql::sqlparser::tokenizer::Token;
use everwas_rules::dialect::Dialect;
use everwas_rules::names::TableName;
use everwas_rules::sql::SyntaxError;
use sha2::{Digest, Sha256};

/// The tokens of `sql`, each after its length, with no comments or layout and with unquoted words
/// in lower case.
///
/// The dialect's name comes first, because equal tokens mean something else in another dialect.
pub(crate) fn canonical(sql: &str, dialect: Dialect) -> Result<String, SyntaxError> {
    let name = match dialect {
        Dialect::Native => "",
        Dialect::DuckDb => "duckdb ",
        Dialect::Spark => "spark ",
    };
    let texts = dialect
        .tokenize(sql)?
        .into_iter()
        .filter_map(|token| match token.token {
            Token::Whitespace(_) | Token::SemiColon => None,
            Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
            other => Some(other.to_string()),
        });
    Ok([name.to_owned()]
        .into_iter()
        .chain(texts.map(|text| format!("{}:{text}", text.len())))
        .collect())
}

/// The fingerprint of a canonical query and of the views under it, in order of their names.
pub(crate) fn of<'a>(query: &str, views: impl Iterator<Item = (&'a TableName, &'a str)>) -> String {
    let mut hash = Sha256::new_with_prefix(query);
    for (name, view) in views {
        hash.update(format!("\n{name}\n{view}"));
    }
    let start = hash
        .finalize()
        .iter()
        .take(16)
        .fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    format!("{start:032x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(sql: &str) -> String {
        of(
            &canonical(sql, Dialect::Native).unwrap(),
            std::iter::empty(),
        )
    }

    #[test]
    fn only_the_tokens_count() {
        let plain = fingerprint("SELECT a::INT FROM t WHERE b = 'X'");
        assert_eq!(
            plain,
            fingerprint("select\n  a :: int -- why\nfrom t /* c */ where b='X';")
        );
        assert_ne!(plain, fingerprint("SELECT a::INT FROM t WHERE b = 'x'"));
        assert_ne!(
            canonical("SELECT 1 / 2", Dialect::Native),
            canonical("SELECT 1 / 2", Dialect::DuckDb)
        );
    }

    #[test]
    fn is_the_same_in_every_release() {
        assert_eq!(
            canonical("SELECT \"A\"::INT, 'b' <> 1.50", Dialect::Native).unwrap(),
            "6:select3:\"A\"2:::3:int1:,3:'b'2:<>4:1.50"
        );
        // The first half of the SHA-256 of `6:select1:1`.
        assert_eq!(fingerprint("SELECT 1"), "85f36b1850ff1c9f8afe3999f6e1694f");
    }
}
