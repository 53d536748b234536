//! Cast pushdown: the scan of a text file does the casts of its own columns.
//!
//! `x::STRING` must give `1.10` where the file says so, even though `x` is a number to the rest of
//! the query, and `x::DATE` must know the file's date order. So the scan does the cast, as an extra
//! column that is carried up through projections, filters, joins, sorts and unions to where the
//! cast was written. That column is a packed [`CastOutcome`](everwas_source::CastOutcome), so a bad value
//! fails only when it is unpacked.
//!
//! For `SELECT x::INT FROM t WHERE y > 0`:
//!
//! ```text
//! before                          after
//! Projection: CAST(x AS INT)      Projection: unpack("Cast 1")
//!   Filter: y > 0                   Filter: y > 0
//!     Scan: x, y                      Scan: x, y, "Cast 1"
//! ```
//!
//! A cast cannot be pushed through `GROUP BY` or `DISTINCT`, where one row stands for many cells.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, Union, when};
use everwas_core::types::is_text;

use super::{Cast, CastStep, filter_order};
use crate::source_table::SourceTable;

/// A cast on its way down. A node must pass it up as an extra column, cast and packed.
#[derive(Clone)]
struct PushedCast {
    /// The operand's index among the node's columns.
    index: usize,
    cast: Cast,
    /// The name of the extra column.
    name: String,
}

/// Rewrites the casts of a plan.
#[derive(Default)]
pub(crate) struct CastPushdown {
    /// How many extra columns have been named.
    count: usize,
    /// Whether the casts are those that DataFusion added, as in `id || '-'`. Of these only the ones
    /// to text matter.
    are_implied: bool,
}

impl CastPushdown {
    /// Rewrites the casts that the query spells out. It is called before the plan is analyzed.
    pub(crate) fn written_casts(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.are_implied = false;
        self.rewrite(plan, &[])
    }

    /// Rewrites the casts that the analyzer has added.
    pub(crate) fn implied_casts(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.are_implied = true;
        self.rewrite(plan, &[])
    }

    /// Rewrites a node and all below it. The result has the columns of `plan`, and then one for
    /// each of `pushed_casts`.
    fn rewrite(&mut self, plan: LogicalPlan, pushed_casts: &[PushedCast]) -> Result<LogicalPlan> {
        let schema = Arc::clone(plan.schema());
        match plan {
            LogicalPlan::TableScan(scan) if !pushed_casts.is_empty() => {
                let table = SourceTable::of(&scan)
                    .ok_or_else(|| internal_datafusion_err!("not a source"))?;
                let types: Vec<_> = pushed_casts
                    .iter()
                    .map(|pushed| pushed.cast.scanned_type())
                    .collect();
                let table = table.with_casts(
                    pushed_casts
                        .iter()
                        .zip(&types)
                        .map(|(pushed, to)| (pushed.index, to, pushed.name.as_str())),
                );
                return LogicalPlanBuilder::scan(
                    scan.table_name,
                    provider_as_source(Arc::new(table)),
                    None,
                )?
                .build();
            }
            LogicalPlan::Union(union) if !pushed_casts.is_empty() => {
                return self.union(union, pushed_casts);
            }
            _ => {}
        }
        let inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
        let mut below = vec![Vec::new(); inputs.len()];
        for pushed in pushed_casts {
            let (input, index) = origin(&plan, pushed.index)
                .ok_or_else(|| internal_datafusion_err!("lost a column"))?;
            below[input].push(PushedCast {
                index,
                ..pushed.clone()
            });
        }
        let names = NamePreserver::new(&plan);
        let plan = plan
            .map_subqueries(|subquery| self.rewrite(subquery, &[]).map(Transformed::yes))?
            .data;
        let plan = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = self.replace_all(expr, &inputs, &mut below)?;
            Ok(expr.update_data(|expr| name.restore(expr)))
        })?;
        drop(inputs);
        let is_changed = plan.transformed || !pushed_casts.is_empty();
        let mut below = below.into_iter();
        let plan = plan.data.map_children(|input| {
            self.rewrite(input, &below.next().unwrap_or_default())
                .map(Transformed::yes)
        })?;
        let plan = match plan.data {
            plan if !is_changed => return Ok(plan),
            LogicalPlan::Projection(Projection {
                mut expr, input, ..
            }) => {
                expr.extend(
                    pushed_casts
                        .iter()
                        .map(|pushed| extra(input.schema(), &pushed.name)),
                );
                LogicalPlan::Projection(Projection::try_new(expr, input)?)
            }
            other => other.recompute_schema()?,
        };
        arrange(plan, &schema, pushed_casts)
    }

    /// Rewrites the casts in `expr`. `below` collects, for each input, the casts that are pushed
    /// into it.
    fn replace_all(
        &mut self,
        expr: Expr,
        inputs: &[LogicalPlan],
        below: &mut [Vec<PushedCast>],
    ) -> Result<Transformed<Expr>> {
        expr.transform_up(|expr| Ok(self.replace(expr, inputs, below)))
    }

    fn replace(
        &mut self,
        expr: Expr,
        inputs: &[LogicalPlan],
        below: &mut [Vec<PushedCast>],
    ) -> Transformed<Expr> {
        let Some((operand, cast)) = Cast::of(&expr) else {
            return filter_order::keep_case(expr);
        };
        let (operand, guards) = if is_text(&cast.to) {
            (operand, Vec::new())
        } else {
            peel(operand)
        };
        let Some((input, index, source_name)) = self.cells_to_cast(operand, &cast, inputs) else {
            return match Cast::of(&expr) {
                Some((operand, cast)) if !self.are_implied => {
                    Transformed::yes(cast.call(CastStep::Whole, operand.clone()))
                }
                _ => Transformed::no(expr),
            };
        };
        // Equal casts must stay equal expressions, or `GROUP BY x::INT` could no longer be
        // matched up.
        let earlier = below[input]
            .iter()
            .find(|pushed| pushed.index == index && pushed.cast.to == cast.to);
        let name = if let Some(pushed) = earlier {
            pushed.name.clone()
        } else {
            self.count += 1;
            // Every column of a query is in lower case by now, so this name is free.
            let name = format!("Cast {}", self.count);
            below[input].push(PushedCast {
                index,
                cast: cast.clone(),
                name: name.clone(),
            });
            name
        };
        let value = cast.named(source_name).call(
            CastStep::Unpack,
            Expr::Column(Column::new_unqualified(name)),
        );
        let unless = |value: Expr, is_null: Expr| {
            let choice =
                when(is_null, Expr::Literal(ScalarValue::Null, None)).otherwise(value.clone());
            choice.map_or(value, |choice| filter_order::keep_case(choice).data)
        };
        Transformed::yes(guards.into_iter().fold(value, unless))
    }

    /// The input and the column that `operand` is, and the source's name for that column, if it
    /// holds text cells and the scan should cast them.
    fn cells_to_cast(
        &self,
        operand: &Expr,
        cast: &Cast,
        inputs: &[LogicalPlan],
    ) -> Option<(usize, usize, String)> {
        let (input, index) = find(inputs.iter(), operand.try_as_col()?)?;
        let from_text = is_text(inputs[input].schema().field(index).data_type());
        let to_text = is_text(&cast.to);
        // A cast that DataFusion added needs the cell only to turn a typed value back into its
        // text.
        if self.are_implied && (from_text || !to_text) {
            return None;
        }
        // A cast that a dialect added needs the cell only between text and another type.
        if cast.is_implied() && from_text == to_text {
            return None;
        }
        Some((input, index, cells_under(&inputs[input], index)?))
    }

    /// Pushes the casts into each branch of a union. A branch that reads no text file casts its own
    /// values.
    fn union(&mut self, union: Union, pushed_casts: &[PushedCast]) -> Result<LogicalPlan> {
        let mut branches = Vec::new();
        for branch in union.inputs {
            let schema = Arc::clone(branch.schema());
            let branch = Arc::unwrap_or_clone(branch);
            let from_cells: Vec<_> = pushed_casts
                .iter()
                .filter(|pushed| cells_under(&branch, pushed.index).is_some())
                .cloned()
                .collect();
            let branch = self.rewrite(branch, &from_cells)?;
            let extras = pushed_casts.iter().map(|pushed| {
                if from_cells.iter().any(|other| other.name == pushed.name) {
                    return extra(branch.schema(), &pushed.name);
                }
                pushed
                    .cast
                    .call(
                        CastStep::Pack,
                        Expr::from(schema.qualified_field(pushed.index)),
                    )
                    .alias(&pushed.name)
            });
            let columns = schema.iter().map(Expr::from).chain(extras).collect();
            branches.push(Arc::new(LogicalPlan::Projection(Projection::try_new(
                columns,
                Arc::new(branch),
            )?)));
        }
        Union::try_new_with_loose_types(branches).map(LogicalPlan::Union)
    }
}

/// The operand without any `TRIM(x)`, which a cast does anyway, or `NULLIF(x, y)` around it. For
/// each `NULLIF` it also gives the condition `x = y`, under which the result must be NULL.
fn peel(mut operand: &Expr) -> (&Expr, Vec<Expr>) {
    let mut guards = Vec::new();
    while let Expr::ScalarFunction(call) = operand {
        operand = match (call.name(), &call.args[..]) {
            ("btrim", [inner]) => inner,
            ("btrim", [inner, Expr::ScalarFunction(what)]) if what.name() == "_spaces" => inner,
            ("nullif", [inner, other]) => {
                guards.push(inner.clone().eq(other.clone()));
                inner
            }
            _ => break,
        };
    }
    (operand, guards)
}

/// The source's name for the column at `index`, if that comes unchanged from the cells of a text
/// file.
pub(crate) fn cells_under(plan: &LogicalPlan, index: usize) -> Option<String> {
    match plan {
        LogicalPlan::TableScan(scan) => SourceTable::of(scan)?.cells_at(index),
        LogicalPlan::Union(union) => union
            .inputs
            .iter()
            .find_map(|branch| cells_under(branch, index)),
        _ => {
            origin(plan, index).and_then(|(input, index)| cells_under(plan.inputs()[input], index))
        }
    }
}

/// The input, and the column of it, that a column of `plan` passes on unchanged.
pub(crate) fn origin(plan: &LogicalPlan, index: usize) -> Option<(usize, usize)> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let mut expr = &projection.expr[index];
            while let Expr::Alias(alias) = expr {
                expr = &alias.expr;
            }
            find(
                plan.inputs().into_iter(),
                Cast::under_implied(expr).try_as_col()?,
            )
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_) => Some((0, index)),
        LogicalPlan::Window(window) => {
            (index < window.input.schema().fields().len()).then_some((0, index))
        }
        LogicalPlan::Join(_) => find(
            plan.inputs().into_iter(),
            &plan.schema().qualified_field(index).into(),
        ),
        _ => None,
    }
}

/// The input that has `column`, and the column's index there.
fn find<'a>(
    inputs: impl Iterator<Item = &'a LogicalPlan>,
    column: &Column,
) -> Option<(usize, usize)> {
    inputs
        .enumerate()
        .find_map(|(input, plan)| Some((input, plan.schema().maybe_index_of_column(column)?)))
}

/// A reference to the extra column with this name.
fn extra(schema: &DFSchemaRef, name: &str) -> Expr {
    let found = schema.iter().find(|(_, field)| field.name() == name);
    found.map_or_else(|| Expr::Column(Column::new_unqualified(name)), Expr::from)
}

/// Drops the extra columns that only `plan` itself needed, and puts those of `pushed_casts` last.
fn arrange(
    plan: LogicalPlan,
    original: &DFSchemaRef,
    pushed_casts: &[PushedCast],
) -> Result<LogicalPlan> {
    let schema = Arc::clone(plan.schema());
    let names = original
        .fields()
        .iter()
        .map(|field| field.name())
        .chain(pushed_casts.iter().map(|pushed| &pushed.name));
    if schema.fields().iter().map(|field| field.name()).eq(names) {
        return Ok(plan);
    }
    let columns = original.iter().map(Expr::from).chain(
        pushed_casts
            .iter()
            .map(|pushed| extra(&schema, &pushed.name)),
    );
    Projection::try_new(columns.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}
