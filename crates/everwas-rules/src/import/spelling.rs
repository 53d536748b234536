//! How dlt spells the columns of its tables.

/// Whether dlt may have made the column `stored` of one named `given`, as it makes `unit_price` of
/// `unitPrice`.
///
/// Its naming conventions differ in where they put underscores, so those are not compared.
pub fn same_to_dlt(stored: &str, given: &str) -> bool {
    let letters = |name: &str| -> String {
        let letter = |c: char| match c {
            '+' | '*' => Some('x'),
            '@' => Some('a'),
            '|' => Some('l'),
            _ => c.is_ascii_alphanumeric().then(|| c.to_ascii_lowercase()),
        };
        name.chars().filter_map(letter).collect()
    };
    let stored = letters(stored);
    let plain = letters(given);
    // What would be an underscore at the end becomes an `x`.
    let is_padded = !given
        .trim()
        .ends_with(|c: char| c.is_ascii_alphanumeric() || "+*@|".contains(c));
    !plain.is_empty()
        && stored
            .strip_prefix(&plain)
            .is_some_and(|rest| rest.bytes().all(|byte| is_padded && byte == b'x'))
}

/// The column whose values of another type dlt keeps in this one: `price` for `price__v_text`.
pub fn dlt_variant_of(name: &str) -> Option<&str> {
    const TYPES: [&str; 11] = [
        "bigint",
        "binary",
        "bool",
        "complex",
        "date",
        "decimal",
        "double",
        "json",
        "text",
        "time",
        "timestamp",
    ];
    let at = name.to_ascii_lowercase().rfind("__v_")?;
    TYPES
        .iter()
        .any(|known| name[at + 4..].eq_ignore_ascii_case(known))
        .then(|| &name[..at])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_known_after_dlt_has_normalised_it() {
        for (stored, given) in [
            ("unit_price", "unitPrice"),
            ("unit_price", "Unit Price"),
            ("address__city", "address_city"),
            ("_2nd_line", "2nd-line"),
            ("price_eurx", "Price (EUR)"),
            ("e_mailawork", "e-mail@work"),
        ] {
            assert!(same_to_dlt(stored, given), "{stored}");
        }
        for (stored, given) in [("tax", "ta"), ("price", "prices"), ("x", "价格")] {
            assert!(!same_to_dlt(stored, given), "{stored}");
        }
    }

    #[test]
    fn only_a_type_makes_a_variant() {
        assert_eq!(dlt_variant_of("a__b__V_TEXT"), Some("a__b"));
        assert_eq!(dlt_variant_of("engine__v_max"), None);
    }
}
