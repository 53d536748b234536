//! Reads the old table's rows in the types of the new one.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::times;
use everwas_core::warning::Warning;
use everwas_core::{rows, types};
use everwas_rules::names;
use everwas_rules::names::quoted;
use everwas_sql::{Query, RowExpr};

use super::Import;
use super::bookkeeping::Bookkeeping;
use super::matching::Matching;
use super::old::OldTable;
use crate::attempt::restart::{AttemptError, AttemptResult, RestartReason};
use crate::schema::widen;
use crate::schema::widen::{Conversion, Widening};

/// The columns that follow the table's in the rows that are read.
pub(super) const FROM: &str = "_everwas_from";
pub(super) const TO: &str = "_everwas_to";
pub(super) const IS_MARKER: &str = "_everwas_is_marker";
pub(super) const IS_CORRECTED: &str = "_everwas_is_corrected";

/// An old column, as the query over the old table gives it.
struct SelectedColumn {
    place: usize,
    name: String,
    to_time: Option<RowExpr>,
}

/// The query over the old table, and how its columns become the new table's.
pub(super) struct OldRows<'a> {
    pub old: &'a OldTable,
    query: Query,
    /// For each column of the rows that are read, where its values are.
    picks: Vec<Vec<SelectedColumn>>,
    floats: Vec<Widening>,
}

fn own_fields() -> [FieldRef; 4] {
    let time = types::timestamp;
    [
        (FROM, time()),
        (TO, time()),
        (IS_MARKER, DataType::Boolean),
        (IS_CORRECTED, DataType::Boolean),
    ]
    .map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)))
}

impl<'a> OldRows<'a> {
    /// `data` has the columns of `matching`, in the types that a first run would give them.
    pub(super) fn plan(
        import: &'a Import<'a>,
        old: &'a OldTable,
        bookkeeping: &Bookkeeping,
        matching: &Matching,
        data: &Schema,
    ) -> Result<Self> {
        let mut selection = Selection {
            import,
            expressions: Vec::new(),
        };
        let mut picks = Vec::new();
        for (field, origins) in data.fields().iter().zip(&matching.origins) {
            let is_row_time = import
                .history
                .updated_at
                .as_ref()
                .is_some_and(|at| names::same(&at.text, field.name()));
            let pick = |origin: &FieldRef| {
                // dbt and Databricks copy their starts from this column, so it is converted to a
                // time as the starts are.
                let is_sequence = is_row_time
                    && origin.data_type() == bookkeeping.from.data_type()
                    && (!may_be_time(origin.data_type()) || *origin == bookkeeping.from);
                if is_sequence {
                    selection.time(origin)
                } else {
                    Ok(selection.cast(origin, field.data_type()))
                }
            };
            picks.push(origins.iter().map(pick).collect::<Result<_, _>>()?);
        }
        picks.extend([
            vec![selection.time(&bookkeeping.from)?],
            vec![selection.time(&bookkeeping.to)?],
        ]);
        picks.push(
            bookkeeping
                .marker
                .iter()
                .map(|marker| selection.cast(marker, &DataType::Boolean))
                .collect(),
        );
        let is_set =
            |end: &FieldRef| selection.add(end, format!("{} IS NOT NULL", quoted(end.name())));
        picks.push(bookkeeping.corrected_at.iter().map(is_set).collect());
        Ok(Self {
            old,
            query: old.select(&selection.expressions)?,
            picks,
            floats: matching.floats.clone(),
        })
    }

    pub(super) fn estimated_rows(&self) -> u64 {
        self.query.estimated_rows().unwrap_or(0)
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        self.query.warnings()
    }

    /// Calls `each` from many threads with rows that have the columns of `data`, and then [`FROM`]
    /// and the others.
    pub(super) fn read(
        &self,
        data: &SchemaRef,
        each: impl Fn(RecordBatch) -> AttemptResult<()> + Sync,
    ) -> AttemptResult<()> {
        let schema = Arc::new(Schema::new(
            [data.fields().as_ref(), &own_fields()].concat(),
        ));
        self.query.read(None, None, &|_, chunk| {
            let column = |(field, picks): (&FieldRef, &Vec<SelectedColumn>)| {
                let mut merged: Option<ArrayRef> = None;
                for pick in picks {
                    let values = self.fit(pick, &pick.values(&chunk)?, field)?;
                    merged = Some(match merged {
                        Some(earlier) => {
                            zip(&is_not_null(&earlier).or_bug()?, &earlier, &values).or_bug()?
                        }
                        None => values,
                    });
                }
                Ok::<_, AttemptError>(
                    merged.unwrap_or_else(|| new_null_array(field.data_type(), chunk.num_rows())),
                )
            };
            let columns = schema
                .fields()
                .iter()
                .zip(&self.picks)
                .map(column)
                .collect::<Result<_, _>>()?;
            each(rows::batch(&schema, columns, chunk.num_rows())?)
        })
    }

    /// Converts old values to the type of a column of the table. Values that need a wider column
    /// restart the import.
    fn fit(
        &self,
        pick: &SelectedColumn,
        values: &ArrayRef,
        field: &Field,
    ) -> AttemptResult<ArrayRef> {
        if *values.data_type() == DataType::Float32
            && self
                .floats
                .iter()
                .any(|float| float.column == *field.name())
        {
            let narrow = RecordBatch::try_from_iter([(field.name(), values.clone())]).or_bug()?;
            return Ok(widen::stored_rows(
                &narrow,
                &Arc::new(Schema::new(vec![field.clone()])),
                Conversion {
                    widenings: &self.floats,
                    ..Conversion::NONE
                },
            )?
            .column(0)
            .clone());
        }
        let convert = |values: &ArrayRef| {
            widen::without_loss(values, field.data_type())
                .or_else(|| as_short_floats(values, field.data_type()))
        };
        if let Some(fitted) = convert(values) {
            return Ok(fitted);
        }
        if let Some(widening) = Widening::for_values(field, values) {
            return Err(AttemptError::Restart(RestartReason::Outgrown(widening)));
        }
        let example = (0..values.len())
            .find(|row| convert(&values.slice(*row, 1)).is_none())
            .unwrap_or(0);
        let example = rows::text::quoted(values, example);
        let wanted = types::sql_name(field.data_type());
        Err(Error::input(format!(
            "`{}` of `{}` holds {example}, which does not convert to {wanted} without loss",
            pick.name, self.old.label
        ))
        .with_hint(
            "cast the query's column to a type that holds the old values too, or convert them in \
             a view and import that",
        )
        .into())
    }
}

/// Converts values that were `FLOAT`s back to that type. An export in text has a `FLOAT` as the
/// fewest digits that identify it, and those read as another `DOUBLE`.
fn as_short_floats(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    if *to != DataType::Float32 {
        return None;
    }
    let floats = types::convert(values, to).ok()?;
    let read_again = types::convert(
        &types::convert(&floats, &DataType::Utf8).ok()?,
        values.data_type(),
    )
    .ok()?;
    (read_again.as_ref() == values.as_ref()).then_some(floats)
}

fn may_be_time(data_type: &DataType) -> bool {
    times::grain(data_type).is_some() || data_type.is_string() || data_type.is_null()
}

/// What is selected from the old table.
struct Selection<'a> {
    import: &'a Import<'a>,
    expressions: Vec<String>,
}

impl Selection<'_> {
    fn add(&mut self, column: &Field, sql: String) -> SelectedColumn {
        self.expressions.push(sql);
        SelectedColumn {
            place: self.expressions.len() - 1,
            name: column.name().clone(),
            to_time: None,
        }
    }

    /// Selects a column for the type `to`. Text is read as a model's cast would read it. Other
    /// values are left to be converted without loss.
    fn cast(&mut self, column: &Field, to: &DataType) -> SelectedColumn {
        let name = quoted(column.name());
        let from = column.data_type();
        let is_parsed =
            from.is_string() || to.is_string() || (times::grain(to).is_some() && from.is_integer());
        if !is_parsed || from == to || from.is_null() || from.is_nested() || to.is_nested() {
            return self.add(column, name);
        }
        // A cast to DATE would cut off a time of day.
        let to = if times::grain(to).is_some() {
            "TIMESTAMP".to_owned()
        } else {
            types::sql_name(to)
        };
        self.add(column, format!("CAST({name} AS {to})"))
    }

    /// Selects a column that holds a start or an end.
    fn time(&mut self, column: &Field) -> Result<SelectedColumn> {
        let name = column.name();
        let data_type = column.data_type();
        let Some(sql) = self
            .import
            .options
            .to_time
            .as_ref()
            .filter(|_| !data_type.is_null())
        else {
            if may_be_time(data_type) {
                return Ok(self.cast(column, &types::timestamp()));
            }
            let example = match data_type {
                DataType::Struct(fields) => format!(
                    "value.{}",
                    fields.first().map_or("at", |field| field.name())
                ),
                _ => "to_timestamp_millis(value)".to_owned(),
            };
            return Err(Error::input(format!(
                "`{name}` is {}, which is not a time",
                types::sql_name(data_type)
            ))
            .with_hint(format!(
                "say what time each value stands for, as in `--to-time '{example}'`"
            )));
        };
        let input = Arc::new(Schema::new(vec![Field::new(
            "value",
            data_type.clone(),
            true,
        )]));
        let compiled = self
            .import
            .engine
            .session
            .compile(sql, everwas_rules::dialect::Dialect::Native, &input)
            .map_err(|error| error.within("in `--to-time`"))?;
        if times::grain(compiled.data_type()).is_none() || compiled.columns().is_empty() {
            return Err(Error::project(format!(
                "`--to-time` must make a DATE or a TIMESTAMP of `value`, and `{sql}` does not"
            ))
            .with_hint("use a cast, or a function such as `to_timestamp_seconds`"));
        }
        Ok(SelectedColumn {
            to_time: Some(compiled),
            ..self.add(column, quoted(name))
        })
    }
}

impl SelectedColumn {
    fn values(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        let values = chunk.column(self.place);
        let Some(to_time) = &self.to_time else {
            return Ok(values.clone());
        };
        let mapped =
            to_time.evaluate(&RecordBatch::try_from_iter([("value", values.clone())]).or_bug()?)?;
        // Some exporters write the NULL of a struct as a struct of NULLs.
        let is_null = |row: usize| {
            values.is_null(row)
                || values
                    .as_struct_opt()
                    .is_some_and(|parts| parts.columns().iter().all(|part| part.is_null(row)))
        };
        if let Some(row) = (0..values.len()).find(|row| mapped.is_null(*row) && !is_null(*row)) {
            let value = rows::text::quoted(values, row);
            return Err(Error::input(format!(
                "`--to-time` gives no time for the `{}` of {value}",
                self.name
            ))
            .with_hint("make it cover every start and end"));
        }
        // An `ELSE` must not close the open rows.
        arrow::compute::nullif(
            &mapped,
            &(0..values.len()).map(|row| Some(is_null(row))).collect(),
        )
        .or_bug()
    }
}
