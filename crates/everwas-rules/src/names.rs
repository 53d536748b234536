//! Names of tables and columns: how they compare, and what to suggest for a misspelt one.

use std::fmt;

use sqlparser::keywords::ALL_KEYWORDS;

/// Whether two names are the same, whatever their letter case.
pub fn same(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.to_lowercase() == b.to_lowercase()
}

/// Finds many names in one list, whatever their letter case.
#[derive(Debug, Default)]
pub struct Index(std::collections::HashMap<String, usize>);

impl Index {
    /// The index of these names.
    pub fn of(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut index = Self::default();
        for (place, name) in names.into_iter().enumerate() {
            index.0.entry(name.as_ref().to_lowercase()).or_insert(place);
        }
        index
    }

    /// The place of the first name that is the [`same`].
    pub fn find(&self, name: &str) -> Option<usize> {
        self.0.get(&name.to_lowercase()).copied()
    }
}

/// A name as SQL that can only be read as that name.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as SQL, in quotes unless it is plainly a name.
pub fn identifier(name: &str) -> String {
    let is_bare = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && (matches!(name, "id" | "history")
            || !ALL_KEYWORDS.contains(&name.to_uppercase().as_str()));
    if is_bare {
        name.to_owned()
    } else {
        quoted(name)
    }
}

/// `text` as one word of a command that can be pasted into a shell.
pub fn shell_word(text: impl fmt::Display) -> String {
    let mut text = text.to_string();
    // A model named `-a.b` would be taken for a flag. Its name is found with a space before it too.
    if text.starts_with('-') {
        text.insert(0, ' ');
    }
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:,=".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The known name that `wrong` most likely stands for, if any is close.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let score = |name: &str| {
        let name = name.to_lowercase();
        let similarity = strsim::normalized_damerau_levenshtein(&wrong, &name);
        let is_part =
            wrong.len().min(name.len()) >= 3 && (name.contains(&wrong) || wrong.contains(&name));
        if is_part {
            similarity.max(0.6)
        } else {
            similarity
        }
    };
    let scored = known
        .into_iter()
        .map(|name| (score(name), name))
        .filter(|(score, _)| *score >= 0.6);
    scored
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, name)| name)
}

/// A hint for an unknown name: the nearest known one, or else a list of them under `what`, such as
/// "columns".
pub fn suggestion<'a>(wrong: &str, what: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let known: Vec<_> = known.into_iter().collect();
    if let Some(name) = nearest(wrong, known.iter().copied()) {
        return format!("did you mean `{name}`?");
    }
    if known.is_empty() {
        return format!("there are no {what}");
    }
    let listed: Vec<_> = known
        .iter()
        .take(LISTED)
        .map(|name| format!("`{name}`"))
        .collect();
    format!(
        "the {what} are {}{}",
        listed.join(", "),
        if known.len() > LISTED { ", ..." } else { "" }
    )
}

/// The dotted name of a model or a source, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName(Vec<String>);

impl TableName {
    /// A name from its unquoted parts.
    pub fn new<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> Self {
        Self(
            parts
                .into_iter()
                .map(|part| part.as_ref().to_lowercase())
                .collect(),
        )
    }

    /// A name as typed on a command line or in the settings: parts joined by dots.
    pub fn from_dotted(text: &str) -> Self {
        Self::new(text.split('.'))
    }

    /// The parts, outermost first.
    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// Whether each part is a plain folder name, so that the name cannot lead out of the folder it
    /// is put under.
    pub fn is_plain(&self) -> bool {
        let plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | ' ');
        self.0.iter().all(|part| {
            (1..=200).contains(&part.len()) && part.trim() == part && part.chars().all(plain)
        })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_close() {
        assert_eq!(nearest("itemid", ["price", "item_id"]), Some("item_id"));
        assert_eq!(
            nearest("updated_at", ["updated_at_name", "unique_key"]),
            Some("updated_at_name")
        );
        assert_eq!(nearest("colour", ["price", "item_id"]), None);
        assert_eq!(
            suggestion("colour", "columns", ["a", "b"]),
            "the columns are `a`, `b`"
        );
    }

    #[test]
    fn a_plain_name_stays_in_its_folder() {
        assert!(TableName::new(["销售", "menu items"]).is_plain());
        for part in ["..", "", "a/b", "a\\b", "c:", " a", "a\0"] {
            assert!(!TableName::new(["db", part]).is_plain(), "{part:?}");
        }
    }
}
