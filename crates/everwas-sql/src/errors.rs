//! Turns DataFusion's errors into ours, and carries ours through DataFusion.

use std::path::Path;

use datafusion::common::{DataFusionError, SchemaError};
use everwas_core::error::Error;
use everwas_rules::names;
use everwas_rules::sql::{Position, SyntaxError};

use crate::syntax::Spellings;

/// Wraps our error so that it can pass through DataFusion. [`planning`] and [`running`] unwrap it.
pub(crate) fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The error that [`carry`] wrapped, if it is among the causes.
fn carried(error: &DataFusionError) -> Option<Error> {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| {
        cause.source()
    });
    causes
        .find_map(|cause| cause.downcast_ref::<Error>())
        .cloned()
}

/// The error for SQL that does not parse. `path` is `None` for a query that was typed.
pub(crate) fn syntax(error: SyntaxError, path: Option<&Path>) -> Error {
    if let Some(path) = path {
        return Error::syntax(path, error);
    }
    let located = Error::project(error.message).within(format_args!(
        "line {}, column {}",
        error.at.line, error.at.column
    ));
    located.with_hint(
        error
            .hint
            .unwrap_or_else(|| "only a query can be run, such as `SELECT * FROM a.b`".into()),
    )
}

/// Names the model's file, for an error that has no position.
pub(crate) fn in_file(error: Error, path: Option<&Path>) -> Error {
    match path {
        Some(path) => error.within(format_args!("`{}`", path.display())),
        None => error,
    }
}

/// The error for a query that cannot be planned, at its position in the file if DataFusion knows
/// it.
pub(crate) fn planning(
    error: DataFusionError,
    path: Option<&Path>,
    spellings: &Spellings,
) -> Error {
    let first = error.iter().next().unwrap_or(&error);
    let mut span = first.diagnostic().and_then(|diagnostic| diagnostic.span);
    let ours = if let Some(ours) = carried(first) {
        ours
    } else {
        let ours = match first.find_root() {
            DataFusionError::SchemaError(problem, _) => {
                if let SchemaError::FieldNotFound { field, .. }
                | SchemaError::AmbiguousReference { field } = problem.as_ref()
                {
                    span = span.or(field.spans().first());
                }
                column_mistake(problem, span.is_some(), spellings)
            }
            root => other_mistake(root),
        };
        ours.with_source(error)
    };
    match (path, span) {
        (Some(path), Some(span)) => {
            let position = Position {
                line: span.start.line,
                column: span.start.column,
            };
            ours.at(path, position)
        }
        _ => in_file(ours, path),
    }
}

/// The error for a column that is unknown, ambiguous or repeated.
fn column_mistake(problem: &SchemaError, has_position: bool, spellings: &Spellings) -> Error {
    match problem {
        SchemaError::FieldNotFound {
            field,
            valid_fields,
        } => {
            let mut known: Vec<_> = valid_fields
                .iter()
                .map(|column| spellings.column(&column.name))
                .collect();
            let mut listed = std::collections::HashSet::new();
            known.retain(|name| listed.insert(*name));
            let hint = if known.iter().any(|name| names::same(name, &field.name)) {
                "check the name of the table before it".into()
            } else {
                names::suggestion(&field.name, "columns", known)
            };
            Error::project(format!("there is no column `{}`", field.flat_name())).with_hint(hint)
        }
        // With no position, no reference is at fault: two columns of a result have one name.
        SchemaError::AmbiguousReference { field } if !has_position => {
            let name = &field.name;
            repeated_column(name).with_hint(format!(
                "rename one with `AS`; in `ORDER BY` write `{name}` without its table, and beside \
                 `unnest` cast it in an outer SELECT"
            ))
        }
        SchemaError::AmbiguousReference { field } => {
            Error::project(format!("more than one column is named `{}`", field.name))
                .with_hint("put its table's name before it, or rename one with `AS`")
        }
        SchemaError::DuplicateQualifiedField { name, .. }
        | SchemaError::DuplicateUnqualifiedField { name } => repeated_column(name),
    }
}

/// Messages of DataFusion's that show its insides, each with ours and a hint.
const REWORDED: [(&str, &str, &str); 4] = [
    (
        "does not support logical expression WindowFunction",
        "a window function cannot stand in this place",
        "to filter by one, use `QUALIFY`",
    ),
    (
        "Unsupported LIMIT expression",
        "`LIMIT` takes a constant",
        "filter by `row_number()` in `QUALIFY` instead",
    ),
    (
        "Unsupported OFFSET expression",
        "`OFFSET` takes a constant",
        "filter by `row_number()` in `QUALIFY` instead",
    ),
    (
        "only support Literal types for field",
        "a window function's offset and default must be constants",
        "put the function inside `coalesce` or `CASE`",
    ),
];

/// The error for a mistake that DataFusion describes only in text.
fn other_mistake(root: &DataFusionError) -> Error {
    let message = message(root);
    if let Some((_, ours, hint)) = REWORDED.iter().find(|it| message.contains(it.0)) {
        return Error::project(*ours).with_hint(*hint);
    }
    if let DataFusionError::NotImplemented(what) = root
        && !what.to_lowercase().contains("support")
    {
        return Error::project(format!("not supported: {what}"));
    }
    match repeated_name_in(&message) {
        Some(name) => repeated_column(name),
        None => Error::project(&message),
    }
}

/// The column's name, if `message` says that a `SELECT` gives two columns one name.
fn repeated_name_in(message: &str) -> Option<&str> {
    let rest = message.strip_prefix("Projections require unique expression names")?;
    let (_, rest) = rest.split_once("the expression \"")?;
    let (shown, _) = rest.split_once("\" at position")?;
    let name = shown.rsplit_once(" AS ").map_or(shown, |(_, alias)| alias);
    name.rsplit('.').next()
}

pub(crate) fn repeated_column(name: &str) -> Error {
    Error::project(format!("two columns are named `{name}`"))
        .with_hint("rename one with `AS`; letter case does not tell columns apart")
}

/// The error for a failure while rows were being computed.
pub(crate) fn running(error: DataFusionError) -> Error {
    if let Some(ours) = carried(&error) {
        return ours;
    }
    let ours = match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => Error::project(format!(
            "{} needs more memory than its limit",
            step_in(cause)
        ))
        .with_hint("raise `memory_limit` in `everwas.toml`, or `--memory-limit` if you gave it")
        .out_of_memory(),
        DataFusionError::IoError(cause) => Error::storage(
            "spill the query's rows to the temporary folder",
            cause.to_string(),
        )
        .with_hint("set `TMPDIR` to a folder with enough free space"),
        DataFusionError::ArrowError(cause, _)
            if matches!(**cause, arrow::error::ArrowError::ArithmeticOverflow(_)) =>
        {
            Error::input(format!("the query failed: {cause}"))
                .with_hint("cast an operand to a wider type, such as `DECIMAL(38, 0)` or `DOUBLE`")
        }
        root => Error::input(format!("the query failed: {}", message(root))).with_hint(
            "correct the source's values, or guard the expression with `CASE` or `WHERE`",
        ),
    };
    ours.with_source(error)
}

/// The step of the query that ran out of memory, in a user's words. DataFusion's message names it.
fn step_in(refusal: &str) -> &'static str {
    let steps = [
        ("Join", "a join in the query"),
        ("TopK", "an `ORDER BY` with `LIMIT` in the query"),
        ("Aggregate", "an aggregate in the query"),
        ("Sort", "a sort in the query"),
    ];
    steps
        .into_iter()
        .find(|(name, _)| refusal.contains(name))
        .map_or("the query", |(_, step)| step)
}

/// DataFusion's message without its appeal to report a bug, which it also makes for a user's
/// mistakes in types.
fn message(error: &DataFusionError) -> String {
    let text = error.message();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("This issue was likely caused"));
    lines
        .collect::<Vec<_>>()
        .join("\n")
        .replace("Internal error: ", "")
}
