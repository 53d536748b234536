//! Columns that have had other names.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::names;

/// One entry of `renamed_columns`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rename {
    /// The name that the column had.
    pub old: String,
    /// The name that it got.
    pub new: String,
}

/// Renames, oldest first. With `a AS b, b AS c`, both `a` and `b` are now `c`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Renames(pub Vec<Rename>);

impl Renames {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this very rename is among them.
    pub fn contains(&self, rename: &Rename) -> bool {
        let is_it =
            |own: &Rename| names::same(&own.old, &rename.old) && names::same(&own.new, &rename.new);
        self.0.iter().any(is_it)
    }

    /// These renames, and then those of `later` that are not among them, or were taken back.
    #[must_use]
    pub fn followed_by(&self, later: &Self) -> Self {
        let added = later.0.iter().filter(|rename| !self.contains(rename));
        let mut all = Self(self.0.iter().chain(added).cloned().collect());
        for rename in &later.0 {
            let is_kept = |renames: &Self| names::same(renames.current(&rename.old), &rename.old);
            if is_kept(&all) && !is_kept(later) {
                all.0.push(rename.clone());
            }
        }
        all
    }

    /// The first rename that gives a column the earlier name of another. In an old file, nothing
    /// would say which of the two that name means.
    pub fn reused_name(&self) -> Option<&Rename> {
        let is_reuse = |(at, rename): &(usize, &Rename)| {
            let before = Self(self.0[..*at].to_vec());
            let holder = before.current(&rename.new);
            !names::same(holder, &rename.new) && !names::same(holder, &rename.old)
        };
        Some(self.0.iter().enumerate().find(is_reuse)?.1)
    }

    /// The renames that take these back.
    #[must_use]
    pub fn reversed(&self) -> Self {
        let back = |Rename { old, new }: &Rename| Rename {
            old: new.clone(),
            new: old.clone(),
        };
        Self(self.0.iter().rev().map(back).collect())
    }

    /// What a column of this name is called now.
    pub fn current<'a>(&'a self, mut name: &'a str) -> &'a str {
        for rename in &self.0 {
            if names::same(&rename.old, name) {
                name = &rename.new;
            }
        }
        name
    }

    /// The earlier names of the column that is now called `name`.
    pub fn former<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let olds = self.0.iter().map(|rename| rename.old.as_str());
        olds.filter(move |old| !names::same(old, name) && names::same(self.current(old), name))
    }

    /// Renames the `columns` of one file or table. Where it has both names of a rename, they are
    /// two columns and stay as they are; those renames are returned.
    pub fn apply<'a>(&self, columns: impl IntoIterator<Item = &'a mut String>) -> Vec<&Rename> {
        let mut columns: Vec<_> = columns.into_iter().collect();
        let mut clashes = Vec::new();
        for rename in &self.0 {
            let place = |name: &str| columns.iter().position(|own| names::same(own, name));
            match (place(&rename.old), place(&rename.new)) {
                (Some(old), Some(new)) if old != new => clashes.push(rename),
                (Some(old), _) => columns[old].clone_from(&rename.new),
                (None, _) => {}
            }
        }
        clashes
    }

    /// The place of each of a file's `own` columns, by its current name in lower case.
    pub fn places<'a>(&self, own: impl IntoIterator<Item = &'a String>) -> HashMap<String, usize> {
        let mut renamed: Vec<_> = own.into_iter().cloned().collect();
        self.apply(&mut renamed);
        let names = renamed.iter().map(|name| name.to_lowercase());
        names
            .enumerate()
            .rev()
            .map(|(at, name)| (name, at))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renames(pairs: &[(&str, &str)]) -> Renames {
        let rename = |(old, new): &(&str, &str)| Rename {
            old: (*old).into(),
            new: (*new).into(),
        };
        Renames(pairs.iter().map(rename).collect())
    }

    #[test]
    fn a_column_is_found_under_each_of_its_names() {
        let twice = renames(&[("a", "b"), ("b", "c")]);
        for own in ["A", "b", "c"] {
            assert_eq!(twice.places(&["id".into(), own.into()])["c"], 1);
        }
        assert_eq!(twice.former("c").collect::<Vec<_>>(), ["a", "b"]);
    }

    #[test]
    fn a_rename_can_be_taken_back() {
        let back = renames(&[("a", "b")]).followed_by(&renames(&[("a", "b"), ("b", "a")]));
        assert_eq!((back.current("a"), back.current("b")), ("a", "a"));
        let again = back.followed_by(&renames(&[("a", "b")]));
        assert_eq!((again.current("a"), again.current("b")), ("b", "b"));
    }

    #[test]
    fn both_names_in_one_file_are_two_columns() {
        let once = renames(&[("a", "b")]);
        let mut own = ["a".to_owned(), "b".to_owned()];
        assert_eq!(once.apply(&mut own).len(), 1);
        let places = once.places(&own);
        assert_eq!((places["a"], places["b"]), (0, 1));
    }

    #[test]
    fn a_name_is_not_passed_from_one_column_to_another() {
        let shifted = renames(&[("b", "c"), ("a", "b")]);
        assert_eq!(shifted.reused_name(), shifted.0.last());
        let back = renames(&[("a", "b"), ("b", "a"), ("a", "b")]);
        assert_eq!(back.reused_name(), None);
    }
}
