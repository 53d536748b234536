//! All that keeps an archive of exports from being tracked, and the lines and flags that would let
//! it.
//!
//! One fault hides those behind it. So each way on is tried as soon as it is found, and the archive
//! is looked at again.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use everwas_core::error::{Error, Result};
use everwas_rules::names::{quoted, shell_word};
use everwas_rules::renames::Renames;
use everwas_source::{FILE_TIME, Source, Surveyed, Usage};
use everwas_sql::{Reading, Seen, Session};

use super::entry::ExportSource;
use super::{EXPORT, Export, keys, with_export};
use crate::words::counted;

/// The most problems that one error lists.
const LISTED: usize = 20;

/// What has been found so far, and the source as it would be with that mended.
struct Survey<'a> {
    session: &'a Session,
    source: ExportSource,
    problems: Vec<Error>,
    /// Whether files have been added to its `exclude`.
    excludes: bool,
    flags: Vec<String>,
}

/// `error`, which has stopped `track`, together with all else that would.
pub(super) fn all(
    session: &Session,
    source: &ExportSource,
    (export, force): (&Export, bool),
    error: Error,
) -> Error {
    let mut survey = Survey {
        session,
        source: source.clone(),
        problems: Vec::new(),
        excludes: false,
        flags: Vec::new(),
    };
    if let Err(last) = survey
        .files(export)
        .and_then(|()| survey.series(&export.renames, force))
    {
        survey.problems.push(last);
    }
    let is_listed = |problem: &Error| {
        let own = problem.message();
        error.message().contains(own) || own.contains(error.message())
    };
    // The run words a lacked column otherwise.
    let is_lack = (survey.excludes || survey.flags.iter().any(|it| !it.starts_with("--encoding")))
        && error
            .hint()
            .is_some_and(|hint| hint.contains("renamed_columns"));
    if !is_lack && !survey.problems.iter().any(is_listed) {
        survey.problems.insert(0, error.clone());
    }
    survey.into_error().unwrap_or(error)
}

impl Survey<'_> {
    /// Finds the files that cannot be read by themselves, or that are no exports.
    fn files(&mut self, export: &Export) -> Result<()> {
        let usage = reading_all();
        loop {
            let opener = self.session.opener(&usage, None);
            let mut files = opener.survey(&self.source.name, &self.source.settings)?;
            for columns in files.iter_mut().flat_map(|file| &mut file.columns) {
                export.renames.apply(columns);
            }
            let mut faults = strangers(&files, &export.key);
            let fault = |file: &Surveyed| Some((file.name.clone(), file.columns.clone().err()?));
            faults.extend(files.iter().filter_map(fault));
            if faults.is_empty() {
                return Ok(());
            }
            let needing = |line| faults.iter().filter(move |it| it.1.setting() == Some(line));
            let lines = faults.iter().filter_map(|(_, error)| error.setting());
            let lines: BTreeSet<_> = lines.filter(|line| self.is_untried(line)).collect();
            let safe = lines
                .into_iter()
                .filter(|line| is_safe(line, needing(*line).count(), &files));
            if let Some(line) = safe.min_by_key(|line| (drops_rows(line), needing(*line).count())) {
                let first = needing(line).next().map(|(_, error)| error.clone());
                let count = needing(line).count();
                self.problems
                    .extend(first.map(|error| among(error, count, files.len())));
                self.set(line);
                continue;
            }
            // With the hopeless files gone, a setting may suit all that are left.
            if faults.iter().any(|(_, error)| error.setting().is_none()) {
                faults.retain(|(_, error)| error.setting().is_none());
            }
            if faults.len() == files.len() {
                self.problems
                    .extend(faults.into_iter().map(|(_, error)| error));
                return Ok(());
            }
            for (file, error) in faults {
                self.exclude(file, error);
            }
        }
    }

    /// Finds what is wrong with the files taken together.
    fn series(&mut self, renames: &Renames, force: bool) -> Result<()> {
        let usage = reading_all();
        let seen = Seen {
            columns: &serde_json::Value::Null,
            is_known: &|_| false,
            reading: Reading {
                renames: renames.clone(),
                force,
                ..Reading::default()
            },
        };
        let mut has_looked = false;
        let mut leans_to_commas = false;
        loop {
            let opener = self.session.opener(&usage, Some(&seen));
            let opened = opener.source(&self.source.name, Some(&self.source.settings));
            let result = opened.and_then(|source| match source {
                Some(source) if self.exclude_undated(&source) => Ok(false),
                Some(source) => {
                    leans_to_commas = source.leans_to_commas();
                    if !std::mem::replace(&mut has_looked, true) && !force {
                        self.note_lacked(&source);
                    }
                    self.read(source).map(|()| true)
                }
                None => Ok(true),
            });
            match result {
                Ok(true) => return Ok(()),
                Ok(false) => {}
                Err(error)
                    if self
                        .problems
                        .iter()
                        .any(|it| it.message() == error.message()) =>
                {
                    return Ok(());
                }
                Err(error) => {
                    let line = error.setting().filter(|line| self.is_untried(line));
                    match line.ok_or_else(|| error.clone())? {
                        line if line.starts_with("decimal_mark") && leans_to_commas => {
                            self.set(r#"decimal_mark = ","  # or ".""#);
                        }
                        line => self.set(line),
                    }
                    self.problems.push(error);
                }
            }
        }
    }

    /// Leaves out the files that have no date where others do. Returns whether there were any.
    fn exclude_undated(&mut self, source: &Source) -> bool {
        let files = source.file_times().unwrap_or_default();
        let undated: Vec<_> = files.iter().filter(|(_, time)| time.is_none()).collect();
        if undated.is_empty() || undated.len() == files.len() {
            return false;
        }
        for (file, _) in undated {
            self.exclude((*file).to_owned(), undated_file(file));
        }
        true
    }

    fn note_lacked(&mut self, source: &Source) {
        for lacked in source.lacked.iter().filter(|lacked| lacked.is_first) {
            let old = &lacked.column;
            let file = lacked.file.as_deref().unwrap_or(&source.name);
            let error = Error::refused(format!("`{file}` lacks `{old}`, which has had values"));
            let (hint, flag) = match &lacked.new_name {
                Some(new) => (
                    format!("if it is now `{new}`, pass `--rename`; else `--force` makes it NULL"),
                    format!("--rename {}", shell_word(format_args!("{old}={new}"))),
                ),
                None => (
                    "if it has a new name, pass `--rename OLD=NEW`; else `--force` makes it NULL"
                        .to_owned(),
                    "--force".to_owned(),
                ),
            };
            self.problems.push(error.with_hint(hint));
            if !self.flags.contains(&flag) {
                self.flags.push(flag);
            }
        }
    }

    /// Parses every cell.
    fn read(&self, source: Source) -> Result<()> {
        if source.columns.is_empty() {
            return Ok(());
        }
        let columns: Vec<_> = source.columns.iter().map(|it| quoted(&it.name)).collect();
        let session = with_export(self.session, source);
        let query = session.plan_sql(&format!("SELECT {} FROM {EXPORT}", columns.join(", ")))?;
        query.read_in_order(&mut |_| session.stop.check())
    }

    fn is_untried(&self, line: &str) -> bool {
        let mut tried = self.source.settings.clone();
        tried.fill_from(line)
    }

    fn set(&mut self, line: &str) {
        self.source.settings.fill_from(line);
        match line.strip_prefix("encoding = ") {
            Some(label) => self
                .flags
                .push(format!("--encoding {}", label.trim_matches('"'))),
            None => self.source.added.push(line.to_owned()),
        }
    }

    fn exclude(&mut self, file: String, error: Error) {
        self.source.settings.exclude.push(file.into());
        self.excludes = true;
        self.problems.push(error);
    }

    fn into_error(mut self) -> Option<Error> {
        let mut hint = String::new();
        let error = match &self.problems[..] {
            [] => return None,
            [only] => {
                hint.extend(only.hint());
                only.clone()
            }
            all => {
                let mut message =
                    format!("the export has {}:", counted(all.len() as u64, "problem"));
                for problem in all.iter().take(LISTED) {
                    let _ = write!(message, "\n- {problem}");
                    if let Some(hint) = problem.hint() {
                        let _ = write!(message, "\n  {hint}");
                    }
                }
                if all.len() > LISTED {
                    message.push_str("\n- ...");
                }
                hint.push_str("see to each of them");
                Error::new(all[0].kind(), message)
            }
        };
        if self.excludes {
            let all = self.source.settings.exclude.iter();
            let files = toml::Value::from(all.map(|it| it.text.as_str()).collect::<Vec<_>>());
            self.source.added.push(format!("exclude = {files}"));
        }
        if !self.flags.is_empty() {
            let _ = write!(
                hint,
                "\nIf they are right, add these flags: {}",
                self.flags.join(" ")
            );
        }
        if self.flags.iter().any(|flag| flag == "--force") {
            hint.push_str("\n`--force` also lets an export through that has lost many rows.");
        }
        if !self.source.added.is_empty() {
            let _ = write!(
                hint,
                "\nIf they are right, put these lines into `everwas.toml`{}:\n{}",
                if self.source.has_entry {
                    ", in the entry that is there"
                } else {
                    ""
                },
                self.source.text().ok()?
            );
        } else if !self.source.has_entry && self.flags.is_empty() && hint.contains("the source's") {
            let _ = write!(
                hint,
                "\nSettings go into `everwas.toml`, under these lines:\n{}",
                self.source.text().ok()?
            );
        }
        Some(if hint.is_empty() {
            error
        } else {
            error.with_hint(hint.trim_end())
        })
    }
}

fn drops_rows(line: &str) -> bool {
    line.starts_with("footer_rows") || line.starts_with("skip_rows")
}

/// Whether the setting in `line`, which `count` of the `files` need, does the others no harm.
fn is_safe(line: &str, count: usize, files: &[Surveyed]) -> bool {
    let mut sound = files.iter().filter(|file| file.columns.is_ok());
    if line.starts_with("encoding") {
        return !sound.any(Surveyed::depends_on_encoding);
    }
    // A file that lacks the total or the units then fails, so they must be the usual thing.
    !drops_rows(line) || count > sound.count()
}

/// The files that have no column in common with those that have the `key`, as the page of an error
/// has none.
fn strangers(files: &[Surveyed], key: &[String]) -> Vec<(String, Error)> {
    let sound = || {
        files
            .iter()
            .filter_map(|file| Some((&file.name, file.columns.as_ref().ok()?)))
    };
    let has_key = |columns: &&Vec<String>| keys::is_among(key, columns);
    let keyed = sound().map(|(_, columns)| columns).filter(has_key);
    let known: HashSet<_> = keyed.flatten().map(|name| name.to_lowercase()).collect();
    let is_strange = |columns: &[String]| {
        !columns.is_empty()
            && !columns
                .iter()
                .any(|name| known.contains(&name.to_lowercase()))
    };
    let fault = |(file, _): (&String, _)| {
        let error = Error::input(format!("`{file}` has none of the export's columns"));
        let hint = "leave it out; if they all have new names, pass `--rename OLD=NEW` for each";
        (file.clone(), error.with_hint(hint))
    };
    let strange = sound().filter(|(_, columns)| !known.is_empty() && is_strange(columns));
    strange.map(fault).collect()
}

/// How the model that `track` writes uses the columns.
fn reading_all() -> Usage {
    Usage {
        all: true,
        named: [FILE_TIME.to_owned()].into(),
        ..Usage::default()
    }
}

/// Says in the hint of the first of `count` like errors how many of the `total` files have one.
fn among(error: Error, count: usize, total: usize) -> Error {
    if total == 1 {
        return error;
    }
    let hint = error.hint().unwrap_or_default();
    let hint =
        format!("{hint}. The setting holds for every file; this error is in {count} of {total}");
    error.with_hint(hint)
}

pub(super) fn undated_file(file: &str) -> Error {
    Error::input(format!(
        "`{file}` has no date in its name, unlike other files of the export"
    ))
    .with_hint(
        "put the date of the export in its name, as in `2024-03-01.csv`, set the source's \
         `file_time_format`, or leave it out",
    )
}
