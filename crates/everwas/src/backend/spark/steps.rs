//! What the steps share as SQL: the key, the times of rows, and the hashes that compare them.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{joined, list, name};
use everwas_spark::{Cluster, cast, text, unsupported};

use crate::schema::bound::BoundModel;
use crate::schema::change::ChangeDetector;
use crate::schema::lookup::position_now;

/// The column that holds the time of each row's batch, in microseconds.
pub(super) const BATCH: &str = "_everwas_batch";
/// The column that holds a row's [change token](ChangeDetector).
pub(super) const TOKEN: &str = "_everwas_mark";

/// The frame of a window that has all its rows.
pub(super) const WHOLE: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";
/// The frame that ends with the current row.
pub(super) const SO_FAR: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";
/// The frame that ends before the current row.
pub(super) const BEFORE: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING";

/// A cluster and a model. Each step is a method of it, in a file of its own.
#[derive(Clone, Copy)]
pub(super) struct SparkSteps<'a> {
    pub cluster: &'a Arc<Cluster>,
    pub bound: &'a BoundModel,
}

impl SparkSteps<'_> {
    /// Whether to do a step that is needed only if a count is above zero. A script shows every
    /// step.
    pub(super) fn needs(self, count: u64) -> bool {
        count > 0 || self.cluster.is_scripted()
    }

    /// The SQL of each part of the key.
    pub(super) fn key_parts(self) -> Result<Vec<String>> {
        // Spark's `GROUP BY` takes `{a: NULL}` and `{a: 0}` for one key.
        if self.bound.key.iter().any(|it| has_map(it.data_type())) {
            return Err(unsupported("a `unique_key` with a map in it"));
        }
        self.bound
            .key
            .iter()
            .map(|part| part.on_spark().map(str::to_owned))
            .collect()
    }

    /// The names that [`Self::key_items`] gives the parts of the key.
    pub(super) fn key_names(self) -> Vec<String> {
        (1..=self.bound.key.len())
            .map(|number| format!("_everwas_key_{number}"))
            .collect()
    }

    pub(super) fn key_list(self) -> String {
        list(self.key_names())
    }

    /// The key, for a `SELECT` list.
    pub(super) fn key_items(self) -> Result<String> {
        Ok(list(
            self.key_parts()?
                .iter()
                .zip(self.key_names())
                .map(|(part, name)| format!("{part} AS {name}")),
        ))
    }

    /// The condition that two tables with [`Self::key_items`] agree on them. NULL is a key like any
    /// other.
    pub(super) fn same_key(self, left: &str, right: &str) -> String {
        joined(
            self.key_names()
                .iter()
                .map(|key| format!("{left}.{key} <=> {right}.{key}")),
            " AND ",
        )
    }

    /// The first few keys of the rows that meet a condition, as messages show them.
    pub(super) fn sample_keys(self, rows: &str, condition: &str) -> Result<Vec<String>> {
        let items = self.key_items()?;
        let order = self.key_list();
        let keys = self.cluster.collect(&format!(
            "SELECT {items} FROM {rows} WHERE {condition} ORDER BY {order} LIMIT 5"
        ))?;
        Ok((0..keys.num_rows())
            .map(|row| rows::text::key(keys.columns(), row))
            .collect())
    }

    /// SQL for the microseconds of one of the data's columns.
    pub(super) fn micros(self, column: usize) -> String {
        text::micros(&name(self.bound.data.field(column).name()))
    }

    /// SQL for a row's own time, or else its batch's.
    pub(super) fn row_time(self) -> String {
        self.bound
            .row_time
            .map_or_else(|| BATCH.to_owned(), |column| self.micros(column))
    }
}

fn has_map(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map(..) => true,
        DataType::List(item) => has_map(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|it| has_map(it.data_type())),
        _ => false,
    }
}

/// SQL for a row's change token. A hash is Spark's own, so it is never stored in a table.
pub(super) fn token(detector: &ChangeDetector) -> Result<String> {
    let (columns, expressions) = match detector {
        ChangeDetector::Time(field) => return Ok(text::micros(&name(field.name()))),
        ChangeDetector::Values {
            columns,
            expressions,
        } => (columns, expressions),
    };
    let mut values: Vec<_> = columns
        .iter()
        .map(|field| (name(field.name()), field.data_type()))
        .collect();
    for tracked in expressions {
        values.push((
            tracked.expression.on_spark()?.to_owned(),
            tracked.expression.data_type(),
        ));
    }
    // Spark's hash passes over NULL, so words of flags say which values are. That is quicker than
    // `cast::hash`, which hashes a flag beside each value, and cannot change as checksums store it.
    let mut parts = vec!["0".to_owned()];
    for values in values.chunks(32) {
        let flags = values.iter().zip(0..);
        let flags =
            flags.map(|((value, _), bit)| format!("IF({value} IS NULL, {}L, 0L)", 1_u64 << bit));
        parts.push(joined(flags, " | "));
    }
    for (value, data_type) in values {
        parts.push(if data_type.is_nested() {
            cast::hash([(value.as_str(), data_type)])
        } else {
            value
        });
    }
    Ok(format!("xxhash64({})", list(parts)))
}

/// A hash of these columns, whatever their order.
pub(super) fn row_hash<'a>(columns: impl IntoIterator<Item = &'a FieldRef>) -> String {
    let mut values: Vec<_> = columns
        .into_iter()
        .map(|field| (name(field.name()), field.data_type()))
        .collect();
    values.sort_by_key(|(name, _)| name.to_lowercase());
    cast::hash(
        values
            .iter()
            .map(|(value, data_type)| (value.as_str(), *data_type)),
    )
}

/// A hash of `columns` as an earlier run had them, for rows that have the columns of `now`. `sql`
/// names each of those by its position. A column that has since been widened counts as it was, and
/// one that has gone as NULL.
pub(super) fn hash_as(
    columns: &Schema,
    now: &Schema,
    sql: impl Fn(usize) -> String,
) -> Result<String> {
    let mut fields = columns.fields().to_vec();
    fields.sort_by_key(|field| name(field.name()).to_lowercase());
    let mut values = Vec::new();
    for field in &fields {
        let to = field.data_type();
        values.push(match position_now(now, field) {
            None => text::null(to)?,
            Some(column) if now.field(column).data_type() == to => sql(column),
            Some(column) if now.field(column).data_type().is_string() && !to.is_nested() => {
                let from = now.field(column).data_type();
                Attempt::new(&sql(column), from, to, Style::default(), "''")?.value
            }
            Some(column) => {
                let (value, is_whole) =
                    cast::without_loss(&sql(column), now.field(column).data_type(), to)?;
                format!("IF({is_whole}, {value}, NULL)")
            }
        });
    }
    if values.is_empty() {
        return Ok("0L".to_owned());
    }
    let types = fields.iter().map(|field| field.data_type());
    Ok(cast::hash(values.iter().map(String::as_str).zip(types)))
}
