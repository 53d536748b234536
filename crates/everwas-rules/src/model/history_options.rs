//! The options of the kinds that have a `unique_key`.

use super::properties::{Properties, Value};
use super::{Defaults, Delivery, Feed, Fragment, History, Key, Kind, Tracked, Validity};
use crate::history::{ReinsertAt, SnapshotRules};
use crate::names;
use crate::sql::{Position, SyntaxError};
use crate::time::{Grain, Time};

pub(super) fn upsert(options: &mut Properties<'_>) -> Result<Kind, SyntaxError> {
    let sequence_by = sequence_by(options)?;
    finish_with_key(options, sequence_by).map(Kind::Upsert)
}

pub(super) fn by_time(
    at: Position,
    options: &mut Properties<'_>,
    defaults: &Defaults,
) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = Some(required_updated_at(at, options)?);
    let delivery = snapshots(true, options, &validity, defaults)?;
    Ok(Kind::History(Box::new(History {
        key: finish_with_key(options, Vec::new())?,
        delivery,
        updated_at,
        tracked: Tracked::Listed(Vec::new()),
        overwritten: Vec::new(),
        validity,
    })))
}

pub(super) fn by_column(
    at: Position,
    options: &mut Properties<'_>,
    defaults: &Defaults,
) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = options.read("updated_at_name", Value::column)?;
    let delivery = snapshots(false, options, &validity, defaults)?;
    let tracked = options.read("columns", tracked_columns)?;
    let overwritten = overwritten(options, tracked.as_ref())?;
    let key = finish_with_key(options, Vec::new())?;
    let tracked = options.require("columns", tracked, "columns [name, price]` or `columns *")?;
    Ok(Kind::History(Box::new(History {
        key,
        delivery,
        updated_at,
        tracked,
        overwritten,
        validity,
    })))
}

pub(super) fn by_event(at: Position, options: &mut Properties<'_>) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = Some(required_updated_at(at, options)?);
    let text = |value: &Value<'_>| value.parsed("a text in quotes", |_| true);
    let delivery = Delivery::Events(Feed {
        truncate_when: options.read("truncate_when", Value::expression)?,
        ignore_null_updates: options.read("ignore_null_updates", tracked_columns)?,
        unchanged_value: options.read("unchanged_value", text)?,
    });
    let tracked = options.read("columns", tracked_columns)?;
    let overwritten = overwritten(options, tracked.as_ref())?;
    let sequence_by = sequence_by(options)?;
    Ok(Kind::History(Box::new(History {
        key: finish_with_key(options, sequence_by)?,
        delivery,
        updated_at,
        tracked: tracked.unwrap_or(Tracked::Except(Vec::new())),
        overwritten,
        validity,
    })))
}

pub(super) fn by_query(at: Position, options: &mut Properties<'_>) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let parts = options.read("unique_key", Value::expressions)?;
    options.finish()?;
    Ok(Kind::History(Box::new(History {
        key: Key {
            parts: options.require("unique_key", parts, "unique_key id")?,
            dedupe_by: None,
            delete_when: None,
            sequence_by: Vec::new(),
        },
        delivery: Delivery::Timeline,
        updated_at: None,
        tracked: Tracked::All,
        overwritten: Vec::new(),
        validity,
    })))
}

fn sequence_by(options: &mut Properties<'_>) -> Result<Vec<Fragment>, SyntaxError> {
    let parts = options.read("sequence_by", Value::expressions)?;
    Ok(parts.unwrap_or_default())
}

/// Takes the key, which must be the last of a kind's options to be read.
fn finish_with_key(
    options: &mut Properties<'_>,
    sequence_by: Vec<Fragment>,
) -> Result<Key, SyntaxError> {
    let parts = options.read("unique_key", Value::expressions)?;
    let dedupe_by = options.read("dedupe_by", Value::expression)?;
    let delete_when = options.read("delete_when", Value::expression)?;
    options.finish()?;
    Ok(Key {
        parts: options.require("unique_key", parts, "unique_key id")?,
        dedupe_by,
        delete_when,
        sequence_by,
    })
}

/// The `updated_at_name` of a kind that cannot do without one.
fn required_updated_at(
    at: Position,
    options: &mut Properties<'_>,
) -> Result<Fragment, SyntaxError> {
    let named = options.read("updated_at_name", Value::column)?;
    Ok(named.unwrap_or(Fragment {
        text: "updated_at".into(),
        at,
    }))
}

/// Reads `*`, `* EXCEPT (a, b)`, or a list.
fn tracked_columns(value: &Value<'_>) -> Result<Tracked, SyntaxError> {
    if value.is_star() {
        return Ok(Tracked::All);
    }
    match value.after_star_except()? {
        Some(left_out) => left_out.columns().map(Tracked::Except),
        None => value.expressions().map(Tracked::Listed),
    }
}

/// Reads `overwrite_columns`, which `tracked` must not read.
fn overwritten(
    options: &mut Properties<'_>,
    tracked: Option<&Tracked>,
) -> Result<Vec<Fragment>, SyntaxError> {
    let columns = options.read("overwrite_columns", Value::columns)?;
    let columns = columns.unwrap_or_default();
    let Some(Tracked::Listed(listed)) = tracked else {
        return Ok(columns);
    };
    let is_listed = |column: &&Fragment| {
        let mut names = listed.iter().filter_map(Fragment::as_column);
        names.any(|name| names::same(&name, &column.text))
    };
    match columns.iter().find(is_listed) {
        Some(both) => Err(SyntaxError::new(
            both.at,
            format!(
                "`{}` is in both `columns` and `overwrite_columns`",
                both.text
            ),
        )
        .hint("keep it in `columns` if a change makes a version, or else in `overwrite_columns`")),
        None => Ok(columns),
    }
}

fn snapshots(
    by_time: bool,
    options: &mut Properties<'_>,
    validity: &Validity,
    defaults: &Defaults,
) -> Result<Delivery, SyntaxError> {
    let choices = [
        ("execution_time", ReinsertAt::ExecutionTime),
        ("updated_at", ReinsertAt::UpdatedAt),
    ];
    let default = if defaults.sqlmesh {
        ReinsertAt::UpdatedAt
    } else {
        ReinsertAt::ExecutionTime
    };

    Ok(Delivery::Snapshots(SnapshotRules {
        by_time,
        grain: validity.time_data_type,
        never_from_epoch: options.flag(if by_time {
            "updated_at_as_valid_from"
        } else {
            "execution_time_as_valid_from"
        })?,
        invalidate_hard_deletes: options.flag("invalidate_hard_deletes")?,
        reinsert_at: options
            .read("reinsert_at", |value| value.choice(&choices))?
            .unwrap_or(default),
    }))
}

fn validity(at: Position, options: &mut Properties<'_>) -> Result<Validity, SyntaxError> {
    let time_data_type = options.read("time_data_type", grain)?.unwrap_or_default();
    let valid_to_current = options
        .read("valid_to_current", far_end)?
        .flatten()
        .map(|end| time_data_type.cut(end));
    let mut column = |option| {
        Ok::<_, SyntaxError>(
            options
                .read(option, Value::column)?
                .map(|column| column.text),
        )
    };
    let validity = Validity {
        valid_from_name: column("valid_from_name")?.unwrap_or_else(|| "valid_from".into()),
        valid_to_name: column("valid_to_name")?.unwrap_or_else(|| "valid_to".into()),
        time_data_type,
        valid_to_current,
        current_flag_name: column("current_flag_name")?,
        version_key_name: column("version_key_name")?,
        close_reason_name: column("close_reason_name")?,
    };
    let repeated = validity.names().find(|name| {
        validity
            .names()
            .filter(|other| names::same(name, other))
            .count()
            > 1
    });
    match repeated {
        Some(name) => Err(SyntaxError::new(
            at,
            format!("two of the added columns are named `{name}`"),
        )
        .hint("rename one")),
        None => Ok(validity),
    }
}

fn grain(value: &Value<'_>) -> Result<Grain, SyntaxError> {
    let written: String = value
        .tokens
        .iter()
        .map(|token| token.token.to_string().to_uppercase())
        .collect();
    match written.trim_matches('\'').replace("(6)", "").as_str() {
        "DATE" => Ok(Grain::Date),
        "TIMESTAMP"
        | "TIMESTAMPTZ"
        | "DATETIME"
        | "TIMESTAMPWITHTIMEZONE"
        | "TIMESTAMPWITHOUTTIMEZONE" => Ok(Grain::Timestamp),
        _ => Err(value.expected("`TIMESTAMP`, `TIMESTAMPTZ` or `DATE`")),
    }
}

fn far_end(value: &Value<'_>) -> Result<Option<Time>, SyntaxError> {
    let what = "a time such as '9999-12-31'";
    if value.text(what)?.eq_ignore_ascii_case("null") {
        return Ok(None);
    }
    value.parsed(what, |end| *end > Time::EPOCH).map(Some)
}
