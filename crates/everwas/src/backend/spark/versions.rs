//! The columns that a history adds to its rows, as Spark SQL.

use arrow::datatypes::{DataType, Schema};
use everwas_core::error::Result;
use everwas_core::types::sql_name;
use everwas_rules::history::Ending;
use everwas_spark::text::{list, name, string};
use everwas_spark::{text, unsupported};
use everwas_sql::RowExpr;
use everwas_table::journal::Action;
use everwas_table::{Draft, Role, Written};

use super::steps::SparkSteps;
use super::stored::{WRITE_PARTITION, write_partition};
use crate::schema::versions::reason;

/// What a version's added columns are made from, each as SQL. Times are microseconds.
#[derive(Clone, Copy)]
pub(super) struct VersionSpan<'a> {
    pub start: &'a str,
    /// NULL while it is open.
    pub end: &'a str,
    pub is_deleted: &'a str,
    /// Whether it has a version key already, which it keeps.
    pub is_stored: &'a str,
}

impl<'a> VersionSpan<'a> {
    /// The span of a stored version that is open again.
    pub(super) fn reopened(start: &'a str) -> Self {
        Self {
            start,
            end: "NULL",
            is_deleted: "false",
            is_stored: "true",
        }
    }
}

impl SparkSteps<'_> {
    /// SQL for a stored version's start.
    pub(super) fn start(self) -> Result<String> {
        Ok(text::micros(&name(self.bound.history()?.from.name())))
    }

    /// The condition that a stored version is open. It compares in the column's own type, so that
    /// statistics apply.
    pub(super) fn is_open(self) -> Result<String> {
        let versions = self.bound.history()?;
        let to = name(versions.to.name());
        let grain = versions.grain;
        Ok(match versions.open_end {
            Some(end) => format!(
                "({to} IS NULL OR {to} = {})",
                text::from_micros(&text::time(end), grain)
            ),
            None => format!("({to} IS NULL)"),
        })
    }

    /// A `SELECT` list of the columns of `schema`, for versions with this span.
    pub(super) fn version(self, schema: &Schema, span: VersionSpan<'_>) -> Result<String> {
        let versions = self.bound.history()?;
        let VersionSpan {
            start,
            end,
            is_deleted,
            is_stored,
        } = span;
        let is = |field: &Option<arrow::datatypes::FieldRef>, column: &str| {
            field.as_ref().is_some_and(|it| it.name() == column)
        };
        let item = |column: &str| {
            let value = if column == versions.from.name() {
                text::from_micros(start, versions.grain)
            } else if column == versions.to.name() {
                let open_end = versions
                    .open_end
                    .map_or_else(|| "CAST(NULL AS BIGINT)".into(), text::time);
                text::from_micros(&format!("coalesce({end}, {open_end})"), versions.grain)
            } else if is(&versions.flag, column) {
                format!("{end} IS NULL")
            } else if is(&versions.reason, column) {
                let deleted = string(reason(Ending::Deleted));
                let changed = string(reason(Ending::Changed));
                format!(
                    "CASE WHEN {end} IS NULL THEN NULL WHEN {is_deleted} THEN {deleted} ELSE \
                     {changed} END"
                )
            } else if is(&versions.version_key, column) && is_stored == "false" {
                self.digest("", Some(start))?
            } else if is(&versions.version_key, column) && is_stored != "true" {
                format!(
                    "IF({is_stored}, {}, {})",
                    name(column),
                    self.digest("", Some(start))?
                )
            } else {
                return Ok(name(column));
            };
            Ok(format!("{value} AS {}", name(column)))
        };
        Ok(list(
            schema
                .fields()
                .iter()
                .map(|field| item(field.name()))
                .collect::<Result<Vec<_>>>()?,
        ))
    }

    /// Writes new versions. `rows` has the data's columns, `_everwas_start`, `_everwas_end` and
    /// `_everwas_is_deleted`.
    pub(super) fn store_versions(self, rows: &str, draft: &Draft<'_>) -> Result<Written> {
        let span = VersionSpan {
            start: "_everwas_start",
            end: "_everwas_end",
            is_deleted: "_everwas_is_deleted",
            is_stored: "false",
        };
        let [open, superseded, ended] =
            [Role::Open, Role::Superseded, Role::Ended].map(|role| write_partition(role, None));
        let rows = format!(
            "SELECT {}, CASE WHEN _everwas_end IS NULL THEN {open} WHEN _everwas_is_deleted THEN \
             {ended} ELSE {superseded} END AS {WRITE_PARTITION}
FROM ({rows})",
            self.version(&self.bound.table, span)?
        );
        self.store_partitioned(draft, &rows)
    }

    /// A `SELECT` list for journal entries: the columns of [`Self::version`], and then the
    /// journal's own.
    pub(super) fn entry(
        self,
        whole_rows: bool,
        span: VersionSpan<'_>,
        time: &str,
        action: Action,
    ) -> Result<String> {
        let version = self.version(&self.bound.journal_columns(whole_rows), span)?;
        Ok(format!(
            "{version}, timestamp_micros({time}) AS _everwas_time, {}Y AS _everwas_action",
            action as i8
        ))
    }

    /// The SHA-256 of `prefix`, the key and perhaps a start, as `docs/format.md` defines it.
    pub(super) fn digest(self, prefix: &str, start: Option<&str>) -> Result<String> {
        Self::digest_of(&self.bound.key, prefix, start)
    }

    /// [`Self::digest`], for these parts of a key.
    pub(super) fn digest_of(key: &[RowExpr], prefix: &str, start: Option<&str>) -> Result<String> {
        let parts = key
            .iter()
            .map(RowExpr::on_spark)
            .collect::<Result<Vec<_>>>()?;
        let parts = parts
            .into_iter()
            .zip(key.iter().map(RowExpr::data_type))
            .chain(start.map(|it| (it, &DataType::Int64)));
        let piece = |(value, data_type): (&str, &DataType)| {
            let plain = format!("CAST({value} AS STRING)");
            let text = match data_type {
                DataType::Date32 | DataType::Timestamp(..) => {
                    format!("CAST({} AS STRING)", text::micros(value))
                }
                DataType::Decimal128(_, 1..) => format!("regexp_replace({plain}, '[.]?0+$', '')"),
                DataType::BinaryView => format!("lower(hex({value}))"),
                _ if data_type.is_floating() || data_type.is_nested() => {
                    return Err(unsupported(format_args!(
                        "the digest of a key of type {}",
                        sql_name(data_type)
                    )));
                }
                _ => plain,
            };
            Ok(format!(
                "coalesce(concat(octet_length({text}), ':', {text}, ';'), '-;')"
            ))
        };
        Ok(format!(
            "sha2(concat({}, {}), 256)",
            string(prefix),
            list(parts.map(piece).collect::<Result<Vec<_>>>()?)
        ))
    }
}
