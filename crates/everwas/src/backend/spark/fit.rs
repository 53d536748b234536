//! Fits the query's columns to the table's types on the cluster.

use everwas_core::error::{OrBug, Result};
use everwas_core::types::{convert, sql_name, timestamp};
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text::{joined, list, name};
use everwas_spark::{cast, text, unsupported};
use everwas_sql::Query;

use super::steps::SparkSteps;
use crate::attempt::context::RunContext;
use crate::attempt::restart::AttemptResult;

/// The column that holds the number, from 1, of a column whose value does not fit its stored type.
pub(super) const MISFIT: &str = "_everwas_misfit";

/// One of the data's columns, as SQL over the query's columns.
struct FittedColumn {
    value: String,
    /// The condition that nothing was lost, unless the types are the same.
    is_whole: Option<String>,
    /// The value before it was fitted.
    given: String,
}

impl SparkSteps<'_> {
    fn fit(self, context: &RunContext<'_>, column: usize) -> Result<FittedColumn> {
        let field = self.bound.data.field(column);
        let Some(source) = context.columns.source(column) else {
            return Ok(FittedColumn {
                value: text::null(field.data_type())?,
                is_whole: None,
                given: "NULL".into(),
            });
        };
        let mut given = Query::column_on_spark(source);
        let mut from = context.query.schema().field(source).data_type().clone();
        if from.is_string() && context.columns.is_time(field.name()) {
            given = Attempt::new(&given, &from, &timestamp(), Style::default(), "''")?.check(
                field.name(),
                &timestamp(),
                false,
            );
            from = timestamp();
        }
        let (value, is_whole) = cast::without_loss(&given, &from, field.data_type())?;
        Ok(FittedColumn {
            value,
            is_whole: Some(is_whole).filter(|condition| condition != "true"),
            given,
        })
    }

    /// A `SELECT` list of these columns of the data, and [`MISFIT`].
    pub(super) fn fitted(
        self,
        context: &RunContext<'_>,
        columns: impl Iterator<Item = usize>,
    ) -> Result<String> {
        let mut items = Vec::new();
        let mut misfits = Vec::new();
        for column in columns {
            let FittedColumn {
                value, is_whole, ..
            } = self.fit(context, column)?;
            items.push(format!(
                "{value} AS {}",
                name(self.bound.data.field(column).name())
            ));
            if let Some(is_whole) = is_whole {
                misfits.push(format!("WHEN NOT ({is_whole}) THEN {}", column + 1));
            }
        }
        let misfit = if misfits.is_empty() {
            "0".into()
        } else {
            format!("CASE {} ELSE 0 END", joined(misfits, " "))
        };
        Ok(format!("{}, {misfit} AS {MISFIT}", list(items)))
    }

    /// Fails or restarts the run if `misfit` names a column. The embedded engine judges a sample of
    /// its values, so that both engines widen the column alike, or give the same error.
    pub(super) fn check_fit(
        self,
        context: &RunContext<'_>,
        query: &str,
        misfit: i64,
    ) -> AttemptResult<()> {
        let Ok(column) = usize::try_from(misfit - 1) else {
            return Ok(());
        };
        let FittedColumn {
            given, is_whole, ..
        } = self.fit(context, column)?;
        let values = format!("SELECT {given} FROM {query}");
        let is_whole = is_whole.unwrap_or_default();
        let sample =
            format!("({values} WHERE NOT ({is_whole}) LIMIT 100) UNION ALL ({values} LIMIT 1000)");
        let sample = self
            .cluster
            .collect(&sample)?
            .columns()
            .first()
            .cloned()
            .ok_or("no sample")
            .or_bug()?;
        let from = everwas_core::types::stored_type(sample.data_type())
            .ok_or("a sample's type")
            .or_bug()?;
        context
            .columns
            .conform_column(column, &convert(&sample, &from).or_bug()?)?;
        let field = self.bound.data.field(column);
        let name = field.name();
        let to = sql_name(field.data_type());
        Err(unsupported(format_args!(
            "storing the {} values of `{name}` as {to}",
            sql_name(&from)
        ))
        .with_hint(format!("cast the column to {to} in the query"))
        .into())
    }
}
