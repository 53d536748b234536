//! What can be told of a file that does not parse, so that it stops the models that depend on it
//! and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use everwas_core::error::Error;
use everwas_rules::model::{Defaults, Model};
use everwas_rules::names::{self, TableName};

/// The mistakes that are not those of a model whose name is known.
#[derive(Debug, Default)]
pub(super) struct Mistakes {
    /// The first that hides a model's name.
    pub unnamed: Option<Error>,
    /// By the name of each audit that cannot be used.
    pub audits: BTreeMap<String, Error>,
}

/// The name under which reports show a file that defines no model. No query can read it.
pub(super) fn name_of_file(path: &Path) -> TableName {
    TableName::new([path.to_string_lossy()])
}

/// The names that the model in a broken file may have.
///
/// They are those that follow the word `name`. Failing that, they are those among `read` that end
/// as the file is called, unless the file reads them itself.
pub(super) fn model_names<'a>(
    path: &Path,
    text: &str,
    defaults: &Defaults,
    read: impl Iterator<Item = &'a TableName>,
) -> BTreeSet<TableName> {
    let parse = |word| Model::name_in(&format!("MODEL (name {word});"), defaults);
    let written: BTreeSet<_> = words_after("name", text).filter_map(parse).collect();
    if !written.is_empty() {
        return written;
    }
    let own_reads = words_after("from", text).chain(words_after("join", text));
    let own_reads: BTreeSet<_> = own_reads.filter_map(parse).collect();
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    read.filter(|name| {
        name.parts()
            .last()
            .is_some_and(|last| names::same(last, &stem))
    })
    .filter(|name| !own_reads.contains(name))
    .cloned()
    .collect()
}

/// The names that the audits in a broken file may have.
pub(super) fn audit_names(text: &str) -> impl Iterator<Item = String> {
    words_after("name", text).map(|word| word.trim_matches(QUOTES).to_lowercase())
}

const QUOTES: [char; 3] = ['\'', '"', '`'];

/// Each word that follows `keyword`, with its dots and quotes.
fn words_after<'a>(keyword: &'static str, text: &'a str) -> impl Iterator<Item = &'a str> {
    let is_gap = |c: char| c.is_whitespace() || c == '=';
    let starts: Vec<_> = text
        .to_ascii_lowercase()
        .match_indices(keyword)
        .map(|(start, _)| start)
        .collect();
    starts.into_iter().filter_map(move |start| {
        let is_part_of_a_word = text[..start].ends_with(|c: char| c.is_alphanumeric() || c == '_');
        let rest = text[start + keyword.len()..]
            .strip_prefix(is_gap)?
            .trim_start_matches(is_gap);
        let mut is_quoted = false;
        let mut ends = |c: char| {
            is_quoted ^= QUOTES.contains(&c);
            c == '\n' || (!is_quoted && (c.is_whitespace() || ",;()[]".contains(c)))
        };
        let word = rest.split(&mut ends).next()?;
        (!is_part_of_a_word).then_some(word)
    })
}
