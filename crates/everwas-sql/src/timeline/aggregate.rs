//! `GROUP BY` for all times at once.
//!
//! A row adds its terms to its group when its span starts, and takes them away when that ends. So the
//! running totals of a group, in order of time, are its counts and sums until its next change.
//!
//! Taking a float away again leaves a rounding error, which would add up and make versions. So a float
//! is split into two whole numbers, its nearest integer and the rest in units of 2^-90, and those are
//! added exactly.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::functions::math::{abs, round};
use datafusion::functions_aggregate::sum::{sum, sum_udaf};
use datafusion::functions_window::lead_lag::lead_udwf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, WindowFrame, cast, lit, when,
};

use super::{Timeline, WHAT_WORKS, instant, refusal, span};

/// 2^90.
const UNITS_IN_ONE: f64 = 1_237_940_039_285_380_274_899_124_224.0;

/// It holds any integer, and either part of a float below 10^28. Its sum has room for 10^10 of them.
const WHOLE: DataType = DataType::Decimal128(28, 0);

/// A column of ours. No query's has a capital letter.
fn named(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// What each row adds to its group.
struct Terms<'a> {
    input: &'a DFSchema,
    /// The first counts the rows.
    all: Vec<Expr>,
}

impl Terms<'_> {
    /// Adds a term, and returns the column of its running total.
    fn add(&mut self, value: Expr, condition: Option<&Expr>) -> Result<Expr> {
        self.all.push(match condition {
            Some(condition) => when(condition.clone(), value).end()?,
            None => value,
        });
        Ok(named(format!("Total {}", self.all.len() - 1)))
    }

    /// Adds the terms of a call, and returns its value as their totals give it.
    fn add_call(&mut self, call: &Expr) -> Result<Expr> {
        let call = call.clone().unalias_nested().data;
        let Expr::AggregateFunction(AggregateFunction { func, params }) = &call else {
            return Err(refusal(
                format_args!("`{}`", call.human_display()),
                WHAT_WORKS,
            ));
        };
        let name = func.name();
        if params.distinct || !["count", "sum"].contains(&name) {
            let distinct = if params.distinct {
                "(DISTINCT ...)"
            } else {
                ""
            };
            let hint = match name {
                "avg" => "divide a `sum` by a `count`",
                "count" => "group by that column too in a subquery, and count the rows of that",
                _ => WHAT_WORKS,
            };
            return Err(refusal(format_args!("`{name}{distinct}`"), hint));
        }
        let condition = params.filter.as_deref();
        let has_value = params.args.iter().cloned().map(Expr::is_not_null);
        let counts = has_value.chain(condition.cloned()).reduce(Expr::and);
        let one = when(counts.unwrap_or(lit(true)), lit(1_i64)).otherwise(lit(0_i64))?;
        let count = self.add(one, None)?;
        let ("sum", [value]) = (name, &params.args[..]) else {
            return Ok(count);
        };
        let total = match value.get_type(self.input)? {
            DataType::Decimal128(..) => self.add(value.clone(), condition)?,
            exact if exact.is_integer() => self.add(cast(value.clone(), WHOLE), condition)?,
            float if float.is_floating() => {
                self.add_floats(cast(value.clone(), DataType::Float64), condition)?
            }
            other => {
                return Err(refusal(
                    format_args!("a `sum` of {other}"),
                    "cast it to a number",
                ));
            }
        };
        when(count.gt(lit(0_i64)), total).end()
    }

    /// Adds the terms of a sum of floats. Infinities are counted, and NaN counts as one of each sign.
    fn add_floats(&mut self, value: Expr, condition: Option<&Expr>) -> Result<Expr> {
        let is_finite = abs().call(vec![value.clone()]).lt(lit(f64::INFINITY));
        let mut has_other_than = |infinity: f64| -> Result<Expr> {
            let counts = (!is_finite.clone()).and(value.clone().not_eq(lit(infinity)));
            let one = when(counts, lit(1_i64)).otherwise(lit(0_i64))?;
            Ok(self.add(one, condition)?.gt(lit(0_i64)))
        };
        let (rises, falls) = (
            has_other_than(f64::NEG_INFINITY)?,
            has_other_than(f64::INFINITY)?,
        );
        let value = when(is_finite, value).otherwise(lit(0.0))?;
        let whole = round().call(vec![value.clone()]);
        let rest = (value - whole.clone()) * lit(UNITS_IN_ONE);
        let whole = self.add(cast(whole, WHOLE), condition)?;
        let rest = self.add(cast(rest, WHOLE), condition)?;
        when(rises.clone().and(falls.clone()), lit(f64::NAN))
            .when(rises, lit(f64::INFINITY))
            .when(falls, lit(f64::NEG_INFINITY))
            .otherwise(
                cast(whole, DataType::Float64) + cast(rest, DataType::Float64) / lit(UNITS_IN_ONE),
            )
    }
}

impl Timeline<'_> {
    pub(super) fn aggregate(&self, aggregate: &Aggregate) -> Result<LogicalPlan> {
        if let [Expr::GroupingSet(_)] = aggregate.group_expr[..] {
            return Err(refusal("`ROLLUP`, `CUBE` or `GROUPING SETS`", WHAT_WORKS));
        }
        let mut terms = Terms {
            input: aggregate.input.schema(),
            all: vec![lit(1_i64)],
        };
        let groups = (0..aggregate.group_expr.len()).map(|at| named(format!("Group {at}")));
        let groups: Vec<_> = groups.collect();
        let mut values = groups.clone();
        for call in &aggregate.aggr_expr {
            values.push(terms.add_call(call)?);
        }
        let changes = changes(
            self.node(&aggregate.input)?,
            &aggregate.group_expr,
            &terms.all,
        )?;

        let numbers = || 0..terms.all.len();
        let steps =
            numbers().map(|at| sum(named(format!("Term {at}"))).alias(format!("Step {at}")));
        let over_time = |mut call: WindowFunction| {
            call.params.partition_by.clone_from(&groups);
            call.params.order_by = vec![named("Time").sort(true, true)];
            call.params.window_frame = WindowFrame::new(Some(true));
            Expr::from(call)
        };
        let total = |at| {
            let call = WindowFunction::new(sum_udaf(), vec![named(format!("Step {at}"))]);
            over_time(call).alias(format!("Total {at}"))
        };
        let next = over_time(WindowFunction::new(lead_udwf(), vec![named("Time")])).alias("Next");
        let mut totals = changes
            .aggregate(groups.iter().cloned().chain([named("Time")]), steps)?
            .window(numbers().map(total).chain([next]))?;
        // Without `GROUP BY`, there is a row even for no rows.
        if !groups.is_empty() {
            totals = totals.filter(named("Total 0").gt(lit(0_i64)))?;
        }
        let totals = totals.build()?;
        let exprs = values.into_iter().zip(aggregate.schema.iter());
        let exprs = exprs.map(|(value, (table, field))| {
            let value = value.cast_to(field.data_type(), totals.schema())?;
            Ok(value.alias_qualified(table.cloned(), field.name()))
        });
        let exprs = exprs.collect::<Result<_>>()?;
        self.project(
            totals,
            &aggregate.schema,
            exprs,
            [named("Time"), named("Next")],
        )
    }
}

/// A row for each start and each end of the rows of `input`, with its group, its time, and the terms
/// that it adds. The time of a span that has no start is NULL.
fn changes(input: LogicalPlan, groups: &[Expr], terms: &[Expr]) -> Result<LogicalPlanBuilder> {
    let numbered = |exprs: &[Expr], name: &str| -> Vec<_> {
        let exprs = exprs.iter().cloned().map(Expr::unalias).zip(0..);
        exprs
            .map(|(it, at)| it.alias(format!("{name} {at}")))
            .collect()
    };
    let [start, end] = span(&input);
    let own = [start.alias("Start"), end.alias("End")];
    let rows = [
        numbered(groups, "Group"),
        numbered(terms, "Value"),
        own.into(),
    ]
    .concat();
    let rows = LogicalPlanBuilder::from(input).project(rows)?.build()?;
    let opens = || named("Opens");
    let mut columns: Vec<_> = (0..groups.len())
        .map(|at| named(format!("Group {at}")))
        .collect();
    columns.push(
        when(opens(), named("Start"))
            .otherwise(named("End"))?
            .alias("Time"),
    );
    let mut nothing = vec![instant(None).alias("Time")];
    for at in 0..terms.len() {
        let (value, name) = (named(format!("Value {at}")), format!("Term {at}"));
        nothing.push(lit(ScalarValue::new_zero(&value.get_type(rows.schema())?)?).alias(&name));
        columns.push(when(opens(), value.clone()).otherwise(-value)?.alias(name));
    }
    let changes = LogicalPlanBuilder::values(vec![vec![lit(true)], vec![lit(false)]])?
        .project([named("column1").alias("Opens")])?
        .cross_join(rows)?
        .filter(opens().or(named("End").is_not_null()))?
        .project(columns)?;
    if groups.is_empty() {
        changes.union(LogicalPlanBuilder::empty(true).project(nothing)?.build()?)
    } else {
        Ok(changes)
    }
}
