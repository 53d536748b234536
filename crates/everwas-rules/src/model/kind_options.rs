//! The `kind` property and each kind's options.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::properties::{Properties, Value};
use super::{
    Defaults, Delivery, Fragment, History, Key, Kind, KindName, Seed, Tracked, Validity, block,
    seed,
};
use crate::dialect::Dialect;
use crate::guards::Limits;
use crate::history::{ReinsertAt, SnapshotRules};
use crate::intervals::Schedule;
use crate::names;
use crate::renames::Renames;
use crate::sql::{Position, SyntaxError};
use crate::time::{Grain, Time};
use crate::windows::WindowRules;

const UNSUPPORTED_KINDS: [&str; 3] = ["CUSTOM", "DBT_CUSTOM", "MANAGED"];

/// SQLMesh's options on how it plans and lays out tables. No change here is destructive, and every
/// change is forward-only.
const WITHOUT_EFFECT: &[&str] = &[
    "batch_concurrency",
    "dialect",
    "forward_only",
    "on_destructive_change",
    "partition_by_time_column",
];
const UNSUPPORTED: &[&str] = &[
    "auto_restatement_cron",
    "auto_restatement_intervals",
    "merge_filter",
    "when_matched",
];

pub(super) struct Options {
    pub kind: Kind,
    pub kind_name: KindName,
    pub ingest_column: Option<Fragment>,
    pub backfill: bool,
    pub renamed_columns: Renames,
    pub disable_restatement: bool,
    pub limits: Limits,
    pub seed: Option<Seed>,
}

/// Reads the value of the `kind` property. A model with none is a view.
pub(super) fn parse(
    value: Option<Value<'_>>,
    partitioned_by: Option<Vec<Fragment>>,
    schedule: &mut Schedule,
    defaults: &Defaults,
) -> Result<Options, SyntaxError> {
    let mut parsed = Options {
        kind: Kind::View,
        kind_name: KindName::View,
        ingest_column: None,
        backfill: false,
        renamed_columns: Renames::default(),
        disable_restatement: false,
        limits: Limits::default(),
        seed: None,
    };
    let Some(value) = value else {
        return Ok(parsed);
    };
    let (name, tokens) = name_and_options(&value)?;
    let options = &mut Properties::new(name.as_str(), value.at(), tokens, value.dialect)?;
    options.refuse(UNSUPPORTED)?;
    parsed.kind_name = name;
    parsed.limits = limits(name, options)?;

    let mut read_shared = |shared: &[Shared]| read_shared(shared, options, &mut parsed, schedule);
    let kind = match name {
        KindName::View | KindName::Embedded | KindName::External | KindName::Audit => {
            options.flag("materialized")?;
            Kind::View
        }
        KindName::Seed => {
            parsed.renamed_columns = renamed_columns(options)?;
            parsed.seed = Some(seed::parse(options)?);
            Kind::Full
        }
        KindName::Full => {
            read_shared(&[Shared::IngestColumn])?;
            Kind::Full
        }
        KindName::Append => {
            read_shared(&[Shared::IngestColumn])?;
            Kind::Append
        }
        KindName::Upsert => {
            read_shared(&[Shared::IngestColumn, Shared::Lookback])?;
            Kind::Upsert(finish_with_key(options)?)
        }
        KindName::Partition => {
            read_shared(&[Shared::IngestColumn, Shared::Lookback])?;
            options.finish()?;
            let example = "MODEL (..., kind INCREMENTAL_BY_PARTITION, partitioned_by region)";
            Kind::Partition(options.require("partitioned_by", partitioned_by, example)?)
        }
        KindName::Window => {
            read_shared(&[Shared::IngestColumn])?;
            let kind = window(options)?;
            refuse_partitions(&kind, &partitioned_by.unwrap_or_default(), value.dialect)?;
            options.require(
                "ingest_column",
                parsed.ingest_column.as_ref(),
                "ingest_column loaded_at",
            )?;
            kind
        }
        KindName::TimeRange => {
            read_shared(&[Shared::Lookback])?;
            time_range(options, defaults)?
        }
        KindName::ByTime => {
            read_shared(&[Shared::IngestColumn, Shared::OnNewColumn])?;
            by_time(value.at(), options, defaults)?
        }
        KindName::ByColumn => {
            read_shared(&[Shared::IngestColumn, Shared::OnNewColumn])?;
            by_column(value.at(), options, defaults)?
        }
        KindName::ByEvent => {
            read_shared(&[Shared::Lookback])?;
            by_event(value.at(), options)?
        }
    };
    // This refuses any option that no one has read. An arm does so itself before it requires an
    // option, so that a misspelt one is named as such rather than as missing.
    options.finish()?;
    Ok(Options { kind, ..parsed })
}

fn renamed_columns(options: &mut Properties<'_>) -> Result<Renames, SyntaxError> {
    let renames = options.read("renamed_columns", Value::renames)?;
    Ok(renames.unwrap_or_default())
}

/// An option that several kinds take, but not all.
#[derive(Clone, Copy)]
enum Shared {
    IngestColumn,
    OnNewColumn,
    Lookback,
}

/// Reads the `shared` options, and then those that every kind with a table takes.
fn read_shared(
    shared: &[Shared],
    options: &mut Properties<'_>,
    parsed: &mut Options,
    schedule: &mut Schedule,
) -> Result<(), SyntaxError> {
    for option in shared {
        match option {
            Shared::IngestColumn => {
                parsed.ingest_column = options.read("ingest_column", Value::column)?;
            }
            Shared::OnNewColumn => {
                let choices = [("new_version", false), ("backfill", true)];
                let backfill = options.read("on_new_column", |value| value.choice(&choices))?;
                parsed.backfill = backfill.unwrap_or(false);
            }
            Shared::Lookback => {
                let whole = |value: &Value<'_>| value.parsed("a whole number", |_| true);
                schedule.lookback = options.read("lookback", whole)?.unwrap_or(0);
            }
        }
    }
    schedule.batch_size = options.read("batch_size", |value| {
        value.parsed("a whole number above 0", |_| true)
    })?;
    parsed.disable_restatement = options.flag("disable_restatement")?;
    parsed.renamed_columns = renamed_columns(options)?;
    options.read("on_additive_change", |value| {
        value.choice(&[("allow", ()), ("warn", ())])
    })?;
    options.read("insert_overwrite", |value| value.choice(&[("false", ())]))?;
    options.ignore(WITHOUT_EFFECT);
    Ok(())
}

/// Reads the shares of the guards that this kind has.
fn limits(kind: KindName, options: &mut Properties<'_>) -> Result<Limits, SyntaxError> {
    let share = |value: &Value<'_>| {
        value.parsed("a number from 0 to 1", |share| (0.0..=1.0).contains(share))
    };
    let mut limits = Limits::default();
    let has_no_table = matches!(
        kind,
        KindName::View | KindName::Embedded | KindName::External | KindName::Audit
    );
    if !has_no_table {
        limits.max_delete_fraction = options.read("max_delete_fraction", share)?;
    }
    if matches!(kind, KindName::ByTime | KindName::ByColumn) {
        limits.max_change_fraction = options.read("max_change_fraction", share)?;
    }
    Ok(limits)
}

fn time_range(options: &mut Properties<'_>, defaults: &Defaults) -> Result<Kind, SyntaxError> {
    let time_column = options.take("time_column");
    options.finish()?;
    let value = options.require("time_column", time_column, "time_column sold_on")?;
    let (time_column, format) = match value.list()?.as_slice() {
        [column] => (
            column.column()?,
            defaults.time_column_format.as_deref().unwrap_or("%Y-%m-%d"),
        ),
        [column, format] => (column.column()?, format.text("a format in quotes")?),
        _ => {
            return Err(
                value.expected("a column, or a column and a format such as `(day, '%Y%m%d')`")
            );
        }
    };
    // Spark's models write the format as Java does.
    let written = format;
    let with_year_and_day = written.replace("YYYY", "%Y").replace("DD", "%d");
    let format = crate::time::java::sortable_fields_to_strftime(&with_year_and_day);
    // Rows are picked by comparing their text, which needs the largest unit first.
    let units: String = format
        .split('%')
        .skip(1)
        .filter_map(|part| part.chars().next())
        .collect();
    if units.is_empty()
        || !"YmdHMS".starts_with(&units)
        || format.ends_with('%')
        || format.contains("%%")
    {
        return Err(SyntaxError::new(
            value.at(),
            format!("times written as `{written}` do not sort in order"),
        )
        .hint(
            "use %Y, %m, %d, %H, %M and %S in that order, or make the column a DATE in the query",
        ));
    }
    Ok(Kind::TimeRange {
        time_column,
        format,
    })
}

fn name_and_options<'a>(value: &Value<'a>) -> Result<(KindName, &'a [TokenWithSpan]), SyntaxError> {
    let shape = || value.expected("a kind and its options in brackets");
    let written = match &value.tokens[0].token {
        Token::Word(word) => word.value.to_uppercase(),
        Token::SingleQuotedString(text) => text.to_uppercase(),
        _ => return Err(shape()),
    };
    let written = if written == "SCD_TYPE_2" {
        KindName::ByTime.as_str()
    } else {
        &written
    };
    let kinds = || KindName::IN_MODEL_FILES.iter().copied();
    let Some(name) = kinds().find(|kind| kind.as_str() == written) else {
        return Err(if UNSUPPORTED_KINDS.contains(&written) {
            SyntaxError::new(
                value.at(),
                format!("everwas does not support the kind `{written}`"),
            )
            .hint(names::suggestion(
                "",
                "kinds",
                kinds().map(KindName::as_str),
            ))
        } else {
            SyntaxError::new(value.at(), format!("`{written}` is not a kind")).hint(
                names::suggestion(written, "kinds", kinds().map(KindName::as_str)),
            )
        });
    };
    match &value.tokens[1..] {
        [] => Ok((name, &[])),
        rest if rest[0].token == Token::LParen && block::closing(rest)? == rest.len() - 1 => {
            Ok((name, &rest[1..rest.len() - 1]))
        }
        _ => Err(shape()),
    }
}

/// Takes the key, which must be the last of a kind's options to be read.
fn finish_with_key(options: &mut Properties<'_>) -> Result<Key, SyntaxError> {
    let parts = options.read("unique_key", Value::expressions)?;
    let dedupe_by = options.read("dedupe_by", Value::expression)?;
    options.finish()?;
    Ok(Key {
        parts: options.require("unique_key", parts, "unique_key id")?,
        dedupe_by,
    })
}

fn window(options: &mut Properties<'_>) -> Result<Kind, SyntaxError> {
    let time_column = options.read("time_column", Value::column)?;
    let period_days = options.read("period_days", |value| {
        value.parsed("a whole number of days", |_| true)
    })?;
    let time_zone = options.read("time_zone", |value| {
        value.parsed("a time zone such as 'Asia/Tokyo'", |_| true)
    })?;
    let first_batch_is_full = options.flag("first_batch_is_full")?;
    let start_at_first_row = options.flag("start_at_first_row")?;
    options.finish()?;
    Ok(Kind::Window {
        time_column: options.require("time_column", time_column, "time_column sold_on")?,
        rules: WindowRules {
            period_days: options.require("period_days", period_days, "period_days 7")?,
            time_zone: time_zone.unwrap_or(chrono_tz::UTC),
            first_batch_is_full,
            start_at_first_row,
        },
    })
}

/// A window replaces all rows of its times. Someone who partitions it by store expects each store's
/// delivery to leave the others alone, and would lose their rows.
fn refuse_partitions(
    window: &Kind,
    parts: &[Fragment],
    dialect: Dialect,
) -> Result<(), SyntaxError> {
    let Some((_, time_column)) = window.row_time() else {
        return Ok(());
    };
    let Some(part) = parts
        .iter()
        .find(|part| !part.reads_only(&time_column.text, dialect))
    else {
        return Ok(());
    };
    let message = format!(
        "`partitioned_by` names `{}`, but each batch replaces all rows of its window, whatever \
         their partition",
        part.text
    );
    Err(SyntaxError::new(part.at, message).hint(
        "remove it if each batch has every partition; otherwise give each its own model, or use \
         INCREMENTAL_BY_PARTITION with the day among its `partitioned_by`",
    ))
}

fn by_time(
    at: Position,
    options: &mut Properties<'_>,
    defaults: &Defaults,
) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = Some(required_updated_at(at, options)?);
    let delivery = snapshots(true, options, &validity, defaults)?;
    let key = finish_with_key(options)?;
    let tracked = Tracked::Listed(Vec::new());
    Ok(Kind::History(Box::new(History {
        key,
        delivery,
        updated_at,
        tracked,
        validity,
    })))
}

fn by_column(
    at: Position,
    options: &mut Properties<'_>,
    defaults: &Defaults,
) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = options.read("updated_at_name", Value::column)?;
    let delivery = snapshots(false, options, &validity, defaults)?;
    let tracked = options.read("columns", tracked_columns)?;
    let key = finish_with_key(options)?;
    let tracked = options.require("columns", tracked, "columns [name, price]` or `columns *")?;
    Ok(Kind::History(Box::new(History {
        key,
        delivery,
        updated_at,
        tracked,
        validity,
    })))
}

fn by_event(at: Position, options: &mut Properties<'_>) -> Result<Kind, SyntaxError> {
    let validity = validity(at, options)?;
    let updated_at = Some(required_updated_at(at, options)?);
    let delivery = Delivery::Events {
        delete_when: options.read("delete_when", Value::expression)?,
    };
    let tracked = options
        .read("columns", tracked_columns)?
        .unwrap_or(Tracked::State);
    let key = finish_with_key(options)?;
    Ok(Kind::History(Box::new(History {
        key,
        delivery,
        updated_at,
        tracked,
        validity,
    })))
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

fn tracked_columns(value: &Value<'_>) -> Result<Tracked, SyntaxError> {
    if value.is_star() {
        Ok(Tracked::All)
    } else {
        value.expressions().map(Tracked::Listed)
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
