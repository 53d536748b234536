//! The pattern letters of Java's date formats, which Spark uses.

/// What a run of one pattern letter stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatternField {
    /// The field's letter in `strftime`. Beyond those, `q` is the quarter and `X` is an offset that
    /// is `Z` for UTC.
    pub letter: char,
    /// Its least number of digits, or 1 if it is no number.
    pub digits: u8,
}

/// The field that a run of one letter, such as `MM`, stands for. `None` if it is not supported.
pub fn field(letters: &str) -> Option<PatternField> {
    let (letter, digits) = match letters {
        "yyyy" => ('Y', 4),
        "y" => ('Y', 1),
        "yy" => ('y', 2),
        "M" => ('m', 1),
        "MM" => ('m', 2),
        "MMM" => ('b', 1),
        "MMMM" => ('B', 1),
        "d" => ('d', 1),
        "dd" => ('d', 2),
        "D" => ('j', 1),
        "DDD" => ('j', 3),
        "H" => ('H', 1),
        "HH" => ('H', 2),
        "h" => ('I', 1),
        "hh" => ('I', 2),
        "m" => ('M', 1),
        "mm" => ('M', 2),
        "s" => ('S', 1),
        "ss" => ('S', 2),
        "S" => ('f', 1),
        "SS" => ('f', 2),
        "SSS" => ('f', 3),
        "SSSS" => ('f', 4),
        "SSSSS" => ('f', 5),
        "SSSSSS" => ('f', 6),
        "a" => ('p', 1),
        "E" | "EE" | "EEE" => ('a', 1),
        "EEEE" => ('A', 1),
        "Q" | "q" => ('q', 1),
        "XXX" => ('X', 1),
        _ => return None,
    };
    Some(PatternField { letter, digits })
}

/// Writes the fields that sort as text, from `yyyy` to `ss`, as `strftime` does: `yyyy-MM` gives
/// `%Y-%m`. All other text stays, so a format that is already `strftime`'s passes through.
pub fn sortable_fields_to_strftime(format: &str) -> String {
    let mut format = format.to_owned();
    for letters in ["yyyy", "MM", "dd", "HH", "mm", "ss"] {
        if let Some(PatternField { letter, .. }) = field(letters) {
            format = format.replace(letters, &format!("%{letter}"));
        }
    }
    format
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_letters_picks_the_field() {
        let found = |letters| field(letters).map(|field| (field.letter, field.digits));
        assert_eq!(found("MM"), Some(('m', 2)));
        assert_eq!(found("MMM"), Some(('b', 1)));
        assert_eq!(found("SSS"), Some(('f', 3)));
        assert_eq!(found("yyy"), None);
    }

    #[test]
    fn only_the_fields_that_sort_are_translated() {
        for (format, translated) in [
            ("yyyy-MM-dd HH:mm:ss", "%Y-%m-%d %H:%M:%S"),
            ("%Y%m%d", "%Y%m%d"),
            ("yy/M hh", "yy/M hh"),
        ] {
            assert_eq!(sortable_fields_to_strftime(format), translated);
        }
    }
}
