//! Regular expressions in Java's syntax.

/// What Java reads otherwise, or not at all: named classes and set operations in brackets, and some
/// flags and groups.
const REFUSED: [&str; 8] = ["[:", "--", "~~", "(?-u", "(?P", "(?R", r"\<", r"\>"];

/// A pattern that matches the same texts in Java as `pattern` does in DataFusion, if there is a
/// sure one.
pub(super) fn for_java(pattern: &str) -> Option<String> {
    let flags = || {
        pattern
            .split("(?")
            .skip(1)
            .flat_map(|group| group.chars().take_while(char::is_ascii_alphabetic))
    };
    if REFUSED.iter().any(|part| pattern.contains(part)) || flags().any(|flag| !"is".contains(flag))
    {
        return None;
    }
    // Classes take in all of Unicode, and only `\n` ends a line.
    let mut java = String::from("(?Ud)");
    let mut chars = pattern.chars();
    let mut depth = 0;
    while let Some(c) = chars.next() {
        match c {
            '\\' => java.extend([Some(c), chars.next()].into_iter().flatten()),
            // Java's would match before a last line break too.
            '$' if depth == 0 => java.push_str(r"\z"),
            _ => {
                let is_first = java.ends_with('[') || java.ends_with("[^");
                depth += i32::from(c == '[') - i32::from(c == ']' && depth > 0 && !is_first);
                java.push(c);
            }
        }
    }
    Some(java)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_dollar_that_means_the_end_changes() {
        assert_eq!(for_java(r"^(?i)[]$a]\$$").unwrap(), r"(?Ud)^(?i)[]$a]\$\z");
        assert_eq!([for_java("[[:alpha:]]"), for_java("(?m)a$")], [None, None]);
    }
}
