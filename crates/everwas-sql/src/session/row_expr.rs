//! Expressions of a `MODEL` block, over one row of the query's result.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, DataFusionError};
use datafusion::logical_expr::{Expr, ExprSchemable};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{convert, sql_name, stored_type};
use everwas_rules::dialect::Dialect;
use everwas_rules::names;
use everwas_spark::text;

use super::Session;
use crate::cast::{Cast, CastStep, filter_order};
use crate::dialect::DialectPlanner;
use crate::exec::row_by_row::CompiledExpr;
use crate::planner::{PlanningContext, has_subquery};
use crate::rewrite::{normalize, overflow, timestamps};
use crate::simplify::Simplifier;
use crate::to_spark::{ColumnScope, SparkWriter};
use crate::{errors, planner, to_spark};

/// A compiled scalar expression, such as a part of a `unique_key`.
#[derive(Clone, Debug)]
pub struct RowExpr {
    /// The indexes of the columns that it reads.
    columns: Vec<usize>,
    /// The schema of those columns.
    input: SchemaRef,
    /// `None` for a plain column.
    compiled: Option<CompiledExpr>,
    data_type: DataType,
    /// The expression in Spark SQL, if the session has a cluster.
    on_spark: Option<String>,
}

impl Session {
    /// Compiles a scalar expression over the columns of `schema`. It must give the same value for
    /// the same row in every run.
    pub fn compile(&self, sql: &str, dialect: Dialect, schema: &SchemaRef) -> Result<RowExpr> {
        let mut syntax = dialect
            .parse_expr(sql)
            .map_err(|error| Error::project(error.message).within(format_args!("`{sql}`")))?;
        let mut spellings = normalize::expr(&mut syntax)?;
        schema
            .fields()
            .iter()
            .for_each(|field| spellings.suggest(field.name()));
        let failed = |error: DataFusionError| errors::planning(error, None, &spellings);
        let context = PlanningContext::new(&self.state, HashMap::new(), &spellings);
        let all = in_lower_case(schema).map_err(failed)?;
        let expr = DialectPlanner {
            state: &self.state,
            context,
            dialect,
            cast: Cast::in_dialect,
        }
        .expr(syntax.clone(), &all)
        .map_err(failed)?;
        if !is_per_row(&expr).map_err(failed)? {
            return Err(Error::project(format!(
                "`{sql}` depends on more than the values of one row"
            ))
            .with_hint("compute it as a column of the query, and name that column here"));
        }

        let columns = expr
            .column_refs()
            .into_iter()
            .map(|column| all.index_of_column(column));
        let mut columns = columns.collect::<Result<Vec<_>, _>>().map_err(failed)?;
        columns.sort_unstable();
        let input = Arc::new(schema.project(&columns).or_bug()?);
        let schema = Arc::new(in_lower_case(&input).map_err(failed)?);
        let (compiled, expr) = if let Expr::Column(_) = expr {
            (None, expr)
        } else {
            let expr = self.prepare(expr, &schema).map_err(failed)?;
            let compiled = CompiledExpr::new(&self.state, &expr, &schema, |expr| expr);
            (Some(compiled.map_err(failed)?), expr)
        };
        let data_type = expr.get_type(&schema).map_err(failed)?;
        let data_type = stored_type(&data_type).ok_or_else(|| {
            Error::project(format!(
                "`{sql}` is of type {}, which cannot be compared",
                sql_name(&data_type)
            ))
            .with_hint("cast it to STRING or to a number")
        })?;
        let on_spark = self.cluster.as_ref().map(|cluster| {
            if dialect == Dialect::Spark && compiled.is_some() {
                return text::cast(&to_spark::verbatim_expression(syntax, self.now), &data_type);
            }
            let columns = input
                .fields()
                .iter()
                .map(|field| text::name(field.name()))
                .collect();
            SparkWriter::new(&self.state, cluster).expr(
                &expr,
                &ColumnScope {
                    schema,
                    columns,
                    outer: None,
                },
            )
        });
        Ok(RowExpr {
            on_spark: on_spark.transpose()?,
            columns,
            input,
            compiled,
            data_type,
        })
    }

    /// Gives an expression the casts, types and overflow checks that a query's plan gets.
    fn prepare(&self, expr: Expr, schema: &DFSchemaRef) -> Result<Expr, DataFusionError> {
        let expr = expr.transform_up(|expr| {
            Ok(match Cast::of(&expr) {
                Some((operand, cast)) => {
                    Transformed::yes(cast.call(CastStep::Whole, operand.clone()))
                }
                None => filter_order::keep_case(expr),
            })
        })?;
        let coercer = Simplifier::new(&*self.state, schema);
        let expr = coercer.coerce(expr.data)?;
        let expr = timestamps::in_microseconds(expr)?.data;
        // Changing a timestamp's unit can leave operands of two types again.
        let expr = coercer.coerce(expr)?;
        Ok(overflow::check(expr, schema)?.data)
    }
}

/// Whether the value of `expr` depends on nothing but the values of one row.
fn is_per_row(expr: &Expr) -> Result<bool, DataFusionError> {
    let spans_rows = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
        ))
    };
    Ok(planner::is_repeatable(expr) && !has_subquery(expr) && !expr.exists(spans_rows)?)
}

/// The schema with its names in lower case, as those of an expression are.
fn in_lower_case(schema: &Schema) -> Result<DFSchema, DataFusionError> {
    let fields = schema
        .fields()
        .iter()
        .map(|field| Field::new(field.name().to_lowercase(), field.data_type().clone(), true));
    Schema::new(fields.collect::<Vec<_>>()).try_into()
}

impl RowExpr {
    /// The columns that it reads, ascending, as indexes into the schema that it was compiled for.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The stored type of its values.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The expression in Spark SQL, over columns that have their own names.
    pub fn on_spark(&self) -> Result<&str> {
        self.on_spark
            .as_deref()
            .ok_or("an expression was not compiled for Spark")
            .or_bug()
    }

    /// Its value for each row. `chunk` may have any columns in any order, as long as it has those
    /// that are read.
    pub fn evaluate(&self, chunk: &RecordBatch) -> Result<ArrayRef> {
        let given = chunk.schema_ref().fields();
        let columns = self.input.fields().iter().map(|field| {
            let exact = given.iter().position(|other| other.name() == field.name());
            let at = exact.or_else(|| {
                given
                    .iter()
                    .position(|other| names::same(other.name(), field.name()))
            });
            let at = at
                .ok_or_else(|| Error::internal(format_args!("a batch lacks `{}`", field.name())))?;
            convert(chunk.column(at), field.data_type()).or_bug()
        });
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
        let values = match &self.compiled {
            None => Arc::clone(&columns[0]),
            Some(compiled) => {
                let options = RecordBatchOptions::new().with_row_count(Some(chunk.num_rows()));
                let input =
                    RecordBatch::try_new_with_options(Arc::clone(&self.input), columns, &options)
                        .or_bug()?;
                compiled.evaluate(&input).map_err(errors::running)?
            }
        };
        convert(&values, &self.data_type)
            .map_err(|error| Error::input(error.to_string()).with_source(error))
    }
}
