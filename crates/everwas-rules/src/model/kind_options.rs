//! The `kind` property and each kind's options.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::history_options::{by_column, by_event, by_query, by_time, upsert};
use super::properties::{Properties, Value};
use super::{Defaults, Fragment, Kind, KindName, Seed, block, seed};
use crate::dialect::Dialect;
use crate::guards::Limits;
use crate::intervals::Schedule;
use crate::names;
use crate::renames::Renames;
use crate::sql::SyntaxError;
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
    pub scope_by: Vec<Fragment>,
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
        scope_by: Vec::new(),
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
            upsert(options)?
        }
        KindName::Partition => {
            read_shared(&[Shared::IngestColumn, Shared::Lookback])?;
            options.finish()?;
            let example = "MODEL (..., kind INCREMENTAL_BY_PARTITION, partitioned_by region)";
            Kind::Partition(options.require("partitioned_by", partitioned_by, example)?)
        }
        KindName::Window => {
            read_shared(&[Shared::IngestColumn, Shared::ScopeBy])?;
            let kind = window(options)?;
            let mut parts = partitioned_by.unwrap_or_default();
            let scope: Vec<_> = parsed.scope_by.iter().map(Fragment::normalized).collect();
            parts.retain(|part| !scope.contains(&part.normalized()));
            refuse_partitions(&kind, &parts, value.dialect)?;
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
            read_shared(&[Shared::IngestColumn, Shared::ScopeBy, Shared::OnNewColumn])?;
            by_time(value.at(), options, defaults)?
        }
        KindName::ByColumn => {
            read_shared(&[Shared::IngestColumn, Shared::ScopeBy, Shared::OnNewColumn])?;
            by_column(value.at(), options, defaults)?
        }
        KindName::ByEvent => {
            read_shared(&[Shared::Lookback])?;
            by_event(value.at(), options)?
        }
        KindName::ByQuery => {
            read_shared(&[])?;
            by_query(value.at(), options)?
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
    ScopeBy,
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
            Shared::ScopeBy => {
                let parts = options.read("scope_by", Value::expressions)?;
                parsed.scope_by = parts.unwrap_or_default();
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
    // The history of a query has no deliveries of its own to doubt.
    if !has_no_table && kind != KindName::ByQuery {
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
        "remove it if each batch has every partition; otherwise name it in the kind's `scope_by`",
    ))
}
