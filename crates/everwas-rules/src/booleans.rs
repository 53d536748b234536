//! The words that a cast from text to `BOOLEAN` knows.

/// Each word for true, with its opposite. SQL's come first.
const WORDS: [(&str, &str); 11] = [
    ("true", "false"),
    ("t", "f"),
    ("yes", "no"),
    ("y", "n"),
    ("1", "0"),
    ("on", "off"),
    // What spreadsheets write in German, French, Spanish, Italian and Dutch.
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
];

/// How many of [`WORDS`] are SQL's.
const SQL_WORDS: usize = 5;

/// Which words a cast accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BooleanWords {
    /// Those that DuckDB and Spark know. A cast in their dialects, or on Spark, can take no more.
    Sql,
    /// Also those that people and spreadsheets write in files.
    All,
}

impl BooleanWords {
    /// Each word for true, with its opposite, in lower case.
    #[inline]
    pub fn pairs(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Sql => &WORDS[..SQL_WORDS],
            Self::All => &WORDS,
        }
    }

    /// What `text` means, in any letter case. White space around it is not skipped.
    #[inline]
    pub fn parse(self, text: &str) -> Option<bool> {
        for (yes, no) in self.pairs() {
            if text.eq_ignore_ascii_case(yes) {
                return Some(true);
            }
            if text.eq_ignore_ascii_case(no) {
                return Some(false);
            }
        }
        None
    }

    /// A regular expression for the words, without anchors.
    pub fn pattern(self) -> String {
        let words: Vec<_> = self
            .pairs()
            .iter()
            .flat_map(|&(yes, no)| [yes, no])
            .collect();
        format!("(?i){}", words.join("|"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sql_knows_fewer_words_than_files_hold() {
        for (text, in_sql, in_all) in [
            ("TRUE", Some(true), Some(true)),
            ("0", Some(false), Some(false)),
            ("on", None, Some(true)),
            ("Falsch", None, Some(false)),
            (" y", None, None),
            ("", None, None),
        ] {
            assert_eq!(BooleanWords::Sql.parse(text), in_sql, "{text}");
            assert_eq!(BooleanWords::All.parse(text), in_all, "{text}");
        }
    }

    #[test]
    fn the_pattern_lists_the_words() {
        assert_eq!(
            BooleanWords::Sql.pattern(),
            "(?i)true|false|t|f|yes|no|y|n|1|0"
        );
    }
}
