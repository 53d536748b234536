//! Writes a draft's files again on the cluster.

use arrow::datatypes::{DataType, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::types::timestamp;
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{list, name, string};
use everwas_spark::{cast, raise, text, unsupported, with_file_values};
use everwas_table::{DataFile, Deletions, Draft, JournalFile, Role, Written, journal};

use super::periods::day;
use super::steps::SparkSteps;
use super::stored::{WRITE_PARTITION, store_entries, write_partition};
use crate::schema::widen::Conversion;
use crate::schema::{renamed, spelling};

impl SparkSteps<'_> {
    /// Writes the live rows of these files again, with those of each day of the column `days` by
    /// themselves.
    pub(super) fn merge_days(
        self,
        draft: &Draft<'_>,
        files: &[DataFile],
        days: Option<&str>,
    ) -> Result<Written> {
        if files.is_empty() {
            return Ok(Written::default());
        }
        self.verify(draft.store(), files)?;
        let rows = self.live_rows(
            draft.store(),
            &self.bound.table,
            &files.iter().collect::<Vec<_>>(),
        )?;
        let group =
            days.map(|column| format!("coalesce({}, 0L)", day(&text::micros(&name(column)))));
        let columns = text::columns(&self.bound.table);
        let partition_sql = write_partition(Role::Rows, group.as_deref());
        self.store_partitioned(
            draft,
            &format!("SELECT {columns}, {partition_sql} AS {WRITE_PARTITION} FROM ({rows})"),
        )
    }

    pub(super) fn widen(self, conversion: Conversion<'_>, draft: &mut Draft<'_>) -> Result<()> {
        let files = std::mem::take(&mut draft.files);
        let entries = std::mem::take(&mut draft.state.contents.journal);
        let mut written = self.rewrite(draft, &files, &draft.base.schema, conversion)?;
        for file in entries {
            written += self.rewrite_entries(draft, &[file], &draft.base.schema, conversion)?;
        }
        draft.apply(Deletions::default(), written)
    }

    /// Writes the live rows of these files again. They are read as `stored`, and then widened.
    pub(super) fn rewrite(
        self,
        draft: &Draft<'_>,
        files: &[DataFile],
        stored: &Schema,
        conversion: Conversion<'_>,
    ) -> Result<Written> {
        if files.is_empty() {
            return Ok(Written::default());
        }
        let bound = self.bound;
        let store = draft.store();
        self.verify(store, files)?;
        let own_partition = |(number, file): (usize, &DataFile)| {
            let write_partition = match (&bound.versions, file.role()) {
                (None, _) if bound.has_unique_key => write_partition(Role::Rows, None),
                // The file stands for a period, a partition or a batch, so its rows stay by
                // themselves.
                (None, _) => write_partition(Role::Rows, Some(&number.to_string())),
                (Some(_), Some(role)) => write_partition(role, None),
                (Some(_), None) => "CAST(NULL AS STRING)".to_owned(),
            };
            (
                store.location.url_to_read(file.path()),
                vec![write_partition],
            )
        };
        let rows = self.live_rows(store, stored, &files.iter().collect::<Vec<_>>())?;
        let rows = with_file_values(
            &rows,
            &[WRITE_PARTITION],
            &files
                .iter()
                .enumerate()
                .map(own_partition)
                .collect::<Vec<_>>(),
        );
        let partition_sql = match bound.versions {
            Some(_) => format!(
                "coalesce({WRITE_PARTITION}, IF({}, {}, {}))",
                self.is_open()?,
                write_partition(Role::Open, None),
                write_partition(Role::Ended, None)
            ),
            None => WRITE_PARTITION.to_owned(),
        };
        self.store_partitioned(
            draft,
            &format!(
                "SELECT {}, {partition_sql} AS {WRITE_PARTITION} FROM ({rows})",
                widened(stored, &bound.table, conversion)?
            ),
        )
    }

    /// Merges journal files that have the same columns. They are read as `stored`, and then
    /// widened. Entries that a rewind has taken back are left out.
    pub(super) fn rewrite_entries(
        self,
        draft: &Draft<'_>,
        files: &[JournalFile],
        stored: &Schema,
        conversion: Conversion<'_>,
    ) -> Result<Written> {
        let Some(&JournalFile {
            whole_rows,
            mut first,
            mut last,
            mut run,
            ..
        }) = files.first()
        else {
            return Ok(Written::default());
        };
        for file in files {
            first = first.min(file.first);
            last = last.max(file.last);
            run = run.max(file.run);
        }
        let stored = journal::schema(&self.bound.with_masks(&stored.clone().into()));
        let wider = journal::schema(&self.bound.journal_columns(whole_rows));
        let entries = self.entries(draft.store(), &stored, &files.iter().collect::<Vec<_>>())?;
        let entries = format!(
            "SELECT {}, _everwas_run FROM ({entries})",
            widened(&stored, &wider, conversion)?
        );
        store_entries(
            self.cluster,
            draft,
            &entries,
            whole_rows,
            (first, last),
            Some(run),
        )
    }
}

/// A value of the type `from`, widened to the text of `to`.
fn as_text(value: &str, from: &DataType, to: &DataType) -> Result<String> {
    if !to.is_string() {
        Err(unsupported(
            "widening a field of a struct, an array or a map to text",
        ))
    } else if from.is_nested() {
        Ok(format!("to_json({value})"))
    } else if from.is_floating() {
        // Spark writes `1.0E7` where the embedded engine writes `10000000.0`.
        let own = format!("CAST({value} AS STRING)");
        let digits = format!("CAST(CAST({own} AS DECIMAL(38, 22)) AS STRING)");
        Ok(format!(
            "IF(abs({value}) >= 1e-5 AND abs({value}) < 1e16, regexp_replace({digits}, \
             '([.][0-9]+?)0*$', '$1'), replace(regexp_replace({own}, '([.]0)?E', 'e'), \
             'Infinity', 'inf'))"
        ))
    } else {
        Ok(Attempt::new(value, from, to, Style::default(), "''")?.value)
    }
}

/// The text that a `cell` of the type `now` would have become, had it been stored as the type
/// `was`. One that is no such value stays as it is.
pub(super) fn as_if_widened(
    cell: &str,
    now: &DataType,
    was: &DataType,
    style: Style,
) -> Result<String> {
    let read = |to| Ok::<_, Error>(Attempt::new(cell, now, to, style, "''")?.value);
    let exact = |wider| {
        let (value, whole) = (read(was)?, read(wider)?);
        let widened = text::cast(&value, wider)?;
        Ok::<_, Error>(format!("IF({widened} = {whole}, {value}, NULL)"))
    };
    let midnight = timestamp();
    let value = match was {
        DataType::Decimal128(..) => exact(&DataType::Float64)?,
        DataType::Date32 if style.zone.is_none() => exact(&midnight)?,
        _ if was.is_nested() => format!("from_json({cell}, {})", string(&text::data_type(was)?)),
        _ => read(was)?,
    };
    Ok(format!("coalesce({}, {cell})", as_text(&value, was, now)?))
}

/// A `SELECT` list of the columns of `wider`, from those of `stored`.
fn widened(stored: &Schema, wider: &Schema, conversion: Conversion<'_>) -> Result<String> {
    let renamed = renamed::schema(&stored.clone().into(), conversion.renames);
    let item = |field: &arrow::datatypes::FieldRef| {
        let column = name(field.name());
        let Ok(old) = renamed.index_of(field.name()).map(|at| stored.field(at)) else {
            return Ok(format!("{} AS {column}", text::null(field.data_type())?));
        };
        let mut value = name(old.name());
        let mut from = old.data_type();
        for widening in conversion
            .widenings
            .iter()
            .filter(|widening| widening.column == *field.name())
        {
            value = if spelling::becomes_text(from, &widening.to) {
                as_text(&value, from, &widening.to)?
            } else if widening.through_text && *from == DataType::Float32 {
                text::cast(&format!("CAST({value} AS STRING)"), &widening.to)?
            } else {
                let (converted, is_whole) = cast::without_loss(&value, from, &widening.to)?;
                let error = widening.loses(from);
                format!(
                    "IF({is_whole}, {converted}, {})",
                    raise(&string(error.message()), error.hint().unwrap_or_default())
                )
            };
            from = &widening.to;
        }
        Ok(format!("{value} AS {column}"))
    };
    Ok(list(
        wider
            .fields()
            .iter()
            .map(item)
            .collect::<Result<Vec<_>>>()?,
    ))
}
