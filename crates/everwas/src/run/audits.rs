//! Runs a model's audits on the table as it would be, before the commit.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::audits::{Audit, Call};
use everwas_rules::model::{Ranges, histories_read};
use everwas_rules::names::TableName;
use everwas_rules::sql;
use everwas_source::Source;
use everwas_sql::{Query, Session};
use everwas_table::{DataFile, Draft};
use tracing::info_span;

use crate::backend::files::files_since;
use crate::output::{Format, RowWriter};
use crate::project::{Project, ProjectModel};
use crate::words::counted;

/// How many of the rows that an audit finds are shown in its message.
const SAMPLE_ROWS: usize = 5;

/// The bad rows that an audit found.
struct AuditFinding {
    is_blocking: bool,
    message: String,
}

/// Fails if a blocking audit finds rows, and returns a warning for each other audit that does.
///
/// `draft` is `None` for a view. It comes with the files that it had before the run loaded any
/// rows, and the new files must not have been merged with those yet.
pub(super) fn run(
    project: &Project,
    model: &ProjectModel,
    session: &Session,
    draft: Option<(&Draft<'_>, &[DataFile])>,
) -> Result<Vec<Warning>> {
    let _span = info_span!("audits").entered();
    let definition = &model.definition;
    let mut session = session.clone();
    let mut this_model = definition.name.clone();
    if let Some((draft, stored)) = draft
        && !definition.audits.is_empty()
    {
        let mut give = |name: &TableName, files: Vec<&DataFile>| {
            let source = Source::of_draft(name.to_string(), draft.store(), &draft.schema, &files)?;
            Ok::<_, Error>(session.given.insert(name.clone(), Arc::new(source)))
        };
        give(&this_model, draft.files.iter().collect())?;
        // A kind that always reads ranges is audited only on the ranges just read, whose rows are
        // those in the new files.
        if definition.kind.traits().ranges == Ranges::Always {
            this_model = TableName::new(
                ["new/rows"]
                    .into_iter()
                    .chain(this_model.parts().last().map(String::as_str)),
            );
            give(&this_model, files_since(stored, draft))?;
        }
    }
    let mut failures = Vec::new();
    let mut warnings = Vec::new();
    for call in &definition.audits {
        let (path, audit) = project.find_audit(model, call)?;
        if audit.skip {
            continue;
        }
        let found = bad_rows(model, &session, &this_model, call, path, audit);
        match found.map_err(|error| error.within(format_args!("in the audit `{}`", call.name)))? {
            Some(finding) if finding.is_blocking => failures.push((call, finding.message)),
            Some(finding) => warnings.push(Warning::new(WarningCode::AuditFailed, finding.message)),
            None => {}
        }
    }
    let Some((first, _)) = failures.first() else {
        return Ok(warnings);
    };
    let findings: Vec<_> = failures
        .iter()
        .map(|(_, finding)| finding.as_str())
        .collect();
    Err(Error::refused(findings.join("\n"))
        .with_hint(
            "nothing was written; fix the data, or add `blocking := false` to the audit to get a \
             warning instead",
        )
        .at(&model.path, first.at))
}

/// The tables that a model's own audits name. An audit that has a mistake names none, and fails when it runs.
pub(crate) fn tables_read(
    project: &Project,
    model: &ProjectModel,
    session: &Session,
) -> BTreeSet<TableName> {
    let definition = &model.definition;
    let read = |call| {
        let found = project.find_audit(model, call).ok();
        let (path, audit) = found.filter(|(_, audit)| !audit.is_built_in && !audit.skip)?;
        let own = definition.dialect;
        let bound = session
            .with_macros(model, path, own, |scope| audit.bind(call, scope))
            .ok()?;
        let sql = session.with_macros(model, path, audit.dialect, |scope| {
            audit.render(&bound, &definition.name, scope)
        });
        let query = audit.dialect.parse_query(&sql.ok()?).ok()?;
        Some(
            sql::tables_read(&query)
                .into_iter()
                .chain(histories_read(&query)),
        )
    };
    definition
        .audits
        .iter()
        .filter_map(read)
        .flatten()
        .collect()
}

/// Runs one audit. Returns `None` if it finds no rows.
fn bad_rows(
    model: &ProjectModel,
    session: &Session,
    this_model: &TableName,
    call: &Call,
    path: &Path,
    audit: &Audit,
) -> Result<Option<AuditFinding>> {
    let own = model.definition.dialect;
    let bound = session.with_macros(model, &model.path, own, |scope| audit.bind(call, scope))?;
    let query = if audit.is_built_in {
        // A built-in audit has no file of its own, so its errors point at the call.
        let sql = session.with_macros(model, path, own, |scope| {
            audit.render(&bound, this_model, scope)
        });
        sql.and_then(|sql| session.plan_text(&sql, None, own))
            .map_err(|error| error.at(&model.path, call.at))?
    } else {
        let sql = session.with_macros(model, path, audit.dialect, |scope| {
            audit.render(&bound, this_model, scope)
        })?;
        let hinted = |error: Error| {
            if error.is_no_table() {
                error.with_hint("name it in this model's `depends_on`")
            } else {
                error
            }
        };
        session
            .plan_text(&sql, Some(path), audit.dialect)
            .map_err(hinted)?
    };
    let (rows, sample) = sample(&query)?;
    if rows == 0 {
        return Ok(None);
    }
    let shown = if rows > SAMPLE_ROWS as u64 {
        format!(", such as these {SAMPLE_ROWS}")
    } else {
        String::new()
    };
    let message = format!(
        "the audit `{}` found {}{shown}:\n{sample}",
        call.text,
        counted(rows, "bad row")
    );
    Ok(Some(AuditFinding {
        is_blocking: bound.is_blocking,
        message,
    }))
}

/// Counts the query's rows, and formats the first few as a table.
fn sample(query: &Query) -> Result<(u64, String)> {
    let (rows, first) = query.count_and_first(SAMPLE_ROWS)?;
    let mut text = Vec::new();
    let mut writer = RowWriter::new(Format::Table, &query.schema(), &mut text)?;
    first.iter().try_for_each(|chunk| writer.write(chunk))?;
    writer.finish()?;
    Ok((rows, String::from_utf8_lossy(&text).trim_end().to_owned()))
}
