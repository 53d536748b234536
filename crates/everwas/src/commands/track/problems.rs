//! All that keeps an archive of exports from being tracked, and the lines and flags that would let
//! it.
//!
//! One fault hides those behind it. So each way on is tried as soon as it is found, and the archive
//! is looked at again.

use std::fmt::Write;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_rules::names::{TableName, quoted, shell_word};
use everwas_rules::renames::Renames;
use everwas_source::{FILE_TIME, Source, Usage};
use everwas_sql::{Reading, Seen, Session};

use super::entry::ExportSource;
use crate::words::counted;

/// The most problems that one error lists.
const LISTED: usize = 20;

/// What has been found so far, and the source as it would be with that mended.
struct Survey<'a> {
    session: &'a Session,
    source: ExportSource,
    problems: Vec<Error>,
    excluded: Vec<String>,
    flags: Vec<String>,
}

/// `error`, which has stopped `track`, together with all else that would.
pub(super) fn all(
    session: &Session,
    source: &ExportSource,
    (renames, force): (&Renames, bool),
    error: Error,
) -> Error {
    let mut survey = Survey {
        session,
        source: source.clone(),
        problems: Vec::new(),
        excluded: Vec::new(),
        flags: Vec::new(),
    };
    if let Err(last) = survey.files().and_then(|()| survey.series(renames, force)) {
        survey.problems.push(last);
    }
    let is_listed = |problem: &Error| {
        let own = problem.message();
        error.message().contains(own) || own.contains(error.message())
    };
    // The run words a lacked column otherwise.
    let is_lack = survey.flags.iter().any(|it| !it.starts_with("--encoding"))
        && error
            .hint()
            .is_some_and(|hint| hint.contains("renamed_columns"));
    if !is_lack && !survey.problems.iter().any(is_listed) {
        survey.problems.insert(0, error.clone());
    }
    survey.into_error().unwrap_or(error)
}

impl Survey<'_> {
    /// Finds the files that cannot be read by themselves.
    fn files(&mut self) -> Result<()> {
        let usage = reading_all();
        loop {
            let opener = self.session.opener(&usage, None);
            let files = opener.survey(&self.source.name, &self.source.settings)?;
            let total = files.len();
            let faults = files.into_iter().filter_map(|(file, it)| Some((file, it?)));
            let mut faults: Vec<_> = faults.collect();
            // A setting that leaves rows out would take data from a file that does not need it.
            let mends = |error: &Error| {
                let line = error.setting().filter(|line| self.is_untried(line))?;
                let count = faults
                    .iter()
                    .filter(|it| it.1.setting() == Some(line))
                    .count();
                let drops_rows = line.starts_with("footer_rows") || line.starts_with("skip_rows");
                Some((drops_rows, count, line))
            };
            let all = || faults.iter().map(|(_, error)| mends(error));
            let chosen = match all()
                .flatten()
                .min_by_key(|(drops_rows, count, _)| (*drops_rows, *count))
            {
                Some((false, count, line)) => Some((count, line)),
                _ if all().any(|it| it.is_none()) => {
                    let is_hopeless: Vec<_> = all().map(|it| it.is_none()).collect();
                    let mut is_hopeless = is_hopeless.into_iter();
                    faults.retain(|_| is_hopeless.next() == Some(true));
                    None
                }
                Some((true, count, line)) if count == total => Some((count, line)),
                Some((true, _, line)) => {
                    faults.retain(|(_, error)| error.setting() == Some(line));
                    None
                }
                None => return Ok(()),
            };
            if let Some((count, line)) = chosen {
                let first = faults.into_iter().find(|it| it.1.setting() == Some(line));
                self.problems
                    .extend(first.map(|(_, error)| among(error, count, total)));
                self.set(line);
            } else if faults.len() == total {
                // With no file left there would be nothing to track.
                self.problems
                    .extend(faults.into_iter().map(|(_, error)| error));
                return Ok(());
            } else {
                for (file, error) in faults {
                    self.exclude(file, error);
                }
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
        loop {
            let opener = self.session.opener(&usage, Some(&seen));
            let opened = opener.source(&self.source.name, Some(&self.source.settings));
            let result = opened.and_then(|source| match source {
                Some(source) if self.exclude_undated(&source) => Ok(false),
                Some(source) => {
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
                    self.set(line.ok_or_else(|| error.clone())?);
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
        const EXPORT: &str = "_everwas_export";
        if source.columns.is_empty() {
            return Ok(());
        }
        let columns: Vec<_> = source.columns.iter().map(|it| quoted(&it.name)).collect();
        let mut session = self.session.clone();
        session
            .given
            .insert(TableName::new([EXPORT]), Arc::new(source));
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
        self.source.settings.exclude.push(file.clone().into());
        self.excluded.push(file);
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
        if !self.excluded.is_empty() {
            let files = toml::Value::from(self.excluded);
            self.source.added.push(format!("exclude = {files}"));
        }
        if !self.flags.is_empty() {
            let _ = write!(
                hint,
                "\nIf they are right, add these flags: {}",
                self.flags.join(" ")
            );
        }
        if !self.source.added.is_empty() {
            let _ = write!(
                hint,
                "\nIf they are right, put these lines into `everwas.toml`:\n{}",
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
        format!("{hint}. The setting holds for all {total} files, and {count} of them need it");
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
