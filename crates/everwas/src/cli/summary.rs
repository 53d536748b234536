//! Reports in words.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use everwas::{BatchReport, Counts, LogEntry, ModelReport, RunReport, ScopeReport, Status};
use indicatif::HumanBytes;

/// Beyond this many, a line for each batch would bury the rest.
const LISTED_BATCHES: usize = 12;
const LISTED_SCOPES: usize = 8;
const LISTED_FAILURES: usize = 10;

/// One argument, as a shell must be given it.
pub(super) fn argument(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

fn project_flag(folder: &Path) -> String {
    if folder.as_os_str() == "." {
        String::new()
    } else {
        format!(" -p {}", argument(&folder.to_string_lossy()))
    }
}

pub(super) fn tracked(folder: &Path, model: &str, written: &[PathBuf]) -> String {
    let files: Vec<_> = written
        .iter()
        .map(|file| format!("`{}`", file.display()))
        .collect();
    let files = files.join(" and ");
    let flag = project_flag(folder);
    // A name that starts with a dash would be taken for a flag.
    let model = if model.starts_with('-') {
        format!("-- {}", argument(model))
    } else {
        argument(model)
    };
    format!(
        "Wrote {files}. After each new export, `everwas run{flag}`. To see the history:\n  \
         everwas history{flag} {model} KEY\n  everwas report{flag} -o report.html"
    )
}

pub(super) fn tracked_tables(folder: &Path, written: &[PathBuf]) -> String {
    let folder_of = |name: &str| folder.strip_prefix(".").unwrap_or(folder).join(name);
    let models = written.iter().filter(|it| it.starts_with("models")).count();
    let noun = if models == 1 { "model" } else { "models" };
    let mut text = format!(
        "Wrote {models} {noun} to `{}`",
        folder_of("models").display()
    );
    if written.len() > models {
        let _ = write!(
            text,
            ", and added to `{}`",
            folder_of("everwas.toml").display()
        );
    }
    format!(
        "{text}. To take in later changes, `everwas run{}`.",
        project_flag(folder)
    )
}

/// The line that ends a run.
pub(super) fn total(run: &RunReport) -> String {
    let having = |status| run.models.iter().filter(move |it| it.status == status);
    let mut parts = Vec::new();
    for (status, word) in [
        (Status::Changed, "changed"),
        (Status::Unchanged, "unchanged"),
        (Status::Skipped, "skipped"),
        (Status::Failed, "failed"),
    ] {
        match having(status).count() {
            0 => {}
            count => parts.push(format!("{count} {word}")),
        }
    }
    let count = run.models.len();
    let noun = if count == 1 { "model" } else { "models" };
    let mut text = format!("Ran {count} {noun}: {}", parts.join(", "));

    let mut failed: Vec<_> = having(Status::Failed).map(|it| it.model.as_str()).collect();
    if failed.len() > LISTED_FAILURES {
        failed.splice(LISTED_FAILURES.., ["..."]);
    }
    if !failed.is_empty() {
        let _ = write!(text, " ({})", failed.join(", "));
    }
    let _ = write!(text, ". It took {:.2} s", run.duration.as_secs_f64());
    if let Some(slowest) = run
        .models
        .iter()
        .max_by_key(|it| it.duration)
        .filter(|_| count > 1)
    {
        let _ = write!(
            text,
            "; the slowest was {}, at {:.2} s",
            slowest.model,
            slowest.duration.as_secs_f64()
        );
    }
    text + "."
}

pub(super) fn started(folder: &Path) -> String {
    let shown = folder.display();
    let flag = project_flag(folder);
    format!(
        "Wrote a project to `{shown}`. Next:\n  everwas run{flag}\n  everwas query{flag} \"SELECT \
         * FROM shop.menu\""
    )
}

pub(super) fn run(report: &ModelReport) -> String {
    let mut text = format!("{}: ", report.model);
    match report.status {
        Status::Failed => return text + "failed",
        Status::Skipped => return text + "skipped, because a model that it reads failed",
        _ if let Some(what) = tableless(report) => return text + what + ", with nothing to store",
        _ if report.batches.is_empty()
            && report.intervals.is_empty()
            && report.counts == Counts::default()
            && report.status == Status::Unchanged =>
        {
            return text + "nothing new";
        }
        _ => text += &counts(report, report.counts),
    }
    for range in &report.intervals {
        let _ = write!(text, "\n  read {range}");
    }
    match report.batches.as_slice() {
        [first, .., last]
            if report.batches.len() > LISTED_BATCHES
                && report
                    .batches
                    .iter()
                    .all(|batch| batch.supplied.is_none() && batch.scopes.is_empty()) =>
        {
            let _ = write!(
                text,
                "\n  {} batches, from {} to {}",
                report.batches.len(),
                first.time,
                last.time
            );
        }
        batches => {
            for batch in batches {
                let done = self::batch(report, batch);
                let _ = write!(text, "\n  batch {}: {done}", batch.time);
            }
        }
    }
    text + &stale(report)
}

/// Whether the model keeps a history. A report has only the name of its kind to tell by.
fn is_history(report: &ModelReport) -> bool {
    report.kind.starts_with("SCD")
}

/// What the model is, if it has no table.
fn tableless(report: &ModelReport) -> Option<&'static str> {
    match report.kind.as_str() {
        "VIEW" | "EMBEDDED" => Some("a view"),
        "EXTERNAL" => Some("a source"),
        "AUDIT" => Some("an audit"),
        _ => None,
    }
}

fn counts(report: &ModelReport, counts: Counts) -> String {
    let Counts {
        opened,
        closed,
        deleted,
        updated,
        unchanged,
        added,
        removed,
        ..
    } = counts;
    let unless_zero = |count: u64, what: &str| {
        if count == 0 {
            String::new()
        } else {
            format!(", {count} {what}")
        }
    };
    if is_history(report) {
        format!(
            "{opened} opened, {closed} closed, {deleted} deleted{}, {unchanged} unchanged{}",
            unless_zero(updated, "updated"),
            unless_zero(removed, "taken back")
        )
    } else {
        format!(
            "{added} added, {removed} removed{}{}",
            unless_zero(deleted, "of them deleted"),
            unless_zero(unchanged, "unchanged")
        )
    }
}

fn batch(report: &ModelReport, batch: &BatchReport) -> String {
    match &batch.supplied {
        _ if is_history(report) => counts(report, batch.counts),
        Some(range) => format!(
            "supplied {range}; rows kept: {} of {}",
            batch.counts.added, batch.rows
        ),
        None if !batch.scopes.is_empty() => format!(
            "rows kept: {} of {}{}",
            batch.counts.added,
            batch.rows,
            scopes(&batch.scopes)
        ),
        None if batch.counts.deleted > 0 => format!(
            "rows kept: {} of {}; keys deleted: {}",
            batch.counts.added, batch.rows, batch.counts.deleted
        ),
        None if batch.counts.added == 0 => "superseded, with no rows kept".to_owned(),
        None => format!("rows kept: {} of {}", batch.counts.added, batch.rows),
    }
}

/// A line for each range of time that a batch supplied, with the scopes that it did so for.
fn scopes(scopes: &[ScopeReport]) -> String {
    let mut by_range = BTreeMap::<_, Vec<_>>::new();
    for scope in scopes {
        let range = scope.supplied.map(|range| format!("supplied {range}"));
        let range = range.unwrap_or_else(|| "supplied nothing".to_owned());
        by_range.entry(range).or_default().push(&*scope.scope);
    }
    let mut text = String::new();
    for (range, mut names) in by_range {
        let more = names.split_off(names.len().min(LISTED_SCOPES)).len();
        let _ = write!(text, "\n    {range} for {}", names.join(", "));
        if more > 0 {
            let _ = write!(text, " and {more} more");
        }
    }
    text
}

pub(super) fn undo(report: &ModelReport) -> String {
    match &report.undone {
        Some(entry) => turned(report, "undid", entry),
        None => format!("{}: that run is undone already", report.model),
    }
}

pub(super) fn redo(report: &ModelReport) -> String {
    match &report.redone {
        Some(entry) => turned(report, "redid", entry),
        None => format!("{}: that run is not undone", report.model),
    }
}

/// Says which run was taken back or brought back.
fn turned(report: &ModelReport, verb: &str, entry: &LogEntry) -> String {
    format!(
        "{}: {verb} {} {} of {} ({}){}",
        report.model,
        entry.operation,
        entry.run,
        entry.execution_time,
        counts(report, entry.counts),
        stale(report)
    )
}

pub(super) fn forget(report: &ModelReport) -> String {
    if report.status == Status::Unchanged {
        return format!("{}: the key is forgotten already", report.model);
    }
    let limits = "Older Delta versions are gone, and `undo` stops here. Sources, other models and \
                  backups may still hold the key.";
    let removed = report.counts.removed;
    let what = if removed == 0 {
        "the newest version had no row of the key, and later runs skip it".to_owned()
    } else {
        format!("erased the key, {removed} removed")
    };
    format!("{}: {what}\n{limits}{}", report.model, readers(report))
}

pub(super) fn check(report: &ModelReport) -> String {
    of_table(report, "ok")
}

pub(super) fn compact(report: &ModelReport) -> String {
    let done = report.compaction.unwrap_or_default();
    let files = |count: u64| format!("{count} file{}", if count == 1 { "" } else { "s" });
    let mut steps = Vec::new();
    if done.merged_files > 0 {
        steps.push(format!(
            "rewrote {} as {}",
            files(done.merged_files),
            done.written_files
        ));
    }
    if done.deleted_files > 0 {
        steps.push(format!(
            "deleted {} past retention ({})",
            files(done.deleted_files),
            HumanBytes(done.deleted_bytes)
        ));
    }
    of_table(
        report,
        &if steps.is_empty() {
            "nothing to merge or delete".to_owned()
        } else {
            steps.join(", ")
        },
    )
}

fn of_table(report: &ModelReport, done: &str) -> String {
    let text = match report.status {
        Status::Failed => "failed",
        Status::Skipped if let Some(what) = tableless(report) => {
            &format!("{what}, with nothing stored")
        }
        Status::Skipped => "no table yet",
        _ => done,
    };
    format!("{}: {text}", report.model)
}

fn readers(report: &ModelReport) -> String {
    if report.stale.is_empty() {
        String::new()
    } else {
        format!("\nNow stale, as they read it: {}", report.stale.join(", "))
    }
}

fn stale(report: &ModelReport) -> String {
    match readers(report) {
        none if none.is_empty() => none,
        readers => readers + "\n`everwas run` updates those that can follow, and names the rest.",
    }
}
