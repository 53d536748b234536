//! Follows a column of a plan down to the scans that its values come from.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use everwas_source::FILE_NAME;

use crate::cast::Cast;
use crate::planner::{has_subquery, is_repeatable};
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// A scan that a column's values come from.
#[derive(Clone)]
pub(super) struct Origin {
    pub scan: TableScan,
    pub table: Arc<SourceTable>,
    pub trail: Trail,
}

/// What was met on the way down from the top of the plan to a node.
#[derive(Clone)]
pub(super) struct Trail {
    /// The column, as an expression over the node's columns.
    pub expr: Expr,
    /// Those of the conditions above the node that read only its columns.
    pub filters: Vec<Expr>,
    /// Which input was taken at each node.
    pub path: Vec<usize>,
    /// Whether what becomes of a row of the node does not depend on its other rows.
    pub is_row_wise: bool,
    /// Whether each row of the node gives a row at the top.
    pub keeps_rows: bool,
}

/// The scans that give the column at `index`: one, or one for each branch of a union. `None` unless
/// each value comes from one row of a scan, and from nothing else.
pub(super) fn trace(plan: &LogicalPlan, index: usize) -> Option<Vec<Origin>> {
    let trail = Trail {
        expr: column(plan, index),
        filters: Vec::new(),
        path: Vec::new(),
        is_row_wise: true,
        keeps_rows: true,
    };
    descend(plan, trail)
}

fn descend(plan: &LogicalPlan, mut trail: Trail) -> Option<Vec<Origin>> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            if let Some(verbatim) = Verbatim::of(scan) {
                let written = verbatim.written.as_ref()?;
                return descend(written, trail.by_position(plan, written, 0)?);
            }
            let table = SourceTable::of(scan)?;
            let is_plain = is_repeatable(&trail.expr) && !has_subquery(&trail.expr);
            return is_plain.then(|| {
                vec![Origin {
                    scan: scan.clone(),
                    table,
                    trail,
                }]
            });
        }
        LogicalPlan::Union(union) => {
            let mut origins = Vec::new();
            for (input, branch) in union.inputs.iter().enumerate() {
                origins.extend(descend(branch, trail.by_position(plan, branch, input)?)?);
            }
            return Some(origins);
        }
        LogicalPlan::Filter(filter) => {
            let conditions = split_conjunction(&filter.predicate).into_iter();
            trail.filters.extend(
                conditions
                    .filter(|condition| !has_subquery(condition))
                    .cloned(),
            );
        }
        _ => {}
    }
    let (input, expr) = lower(plan, &trail.expr)?;
    let filters = trail
        .filters
        .iter()
        .filter_map(|filter| lower(plan, filter));
    trail.filters = filters
        .filter(|(from, _)| *from == input)
        .map(|(_, filter)| filter)
        .collect();
    trail.expr = expr;
    trail.path.push(input);
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {}
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {}
        LogicalPlan::Filter(_) | LogicalPlan::Unnest(_) => trail.keeps_rows = false,
        LogicalPlan::Join(join) => match (join.join_type, input) {
            (JoinType::Left, 0) | (JoinType::Right, 1) => {}
            // The other side can give rows that come from no row of this one.
            (JoinType::Left | JoinType::Right | JoinType::Full, _) => return None,
            _ => trail.keeps_rows = false,
        },
        _ => {
            trail.is_row_wise = false;
            trail.keeps_rows = false;
        }
    }
    descend(plan.inputs()[input], trail)
}

impl Trail {
    /// This trail, one step further into an input that has the columns of `plan` in the same order.
    fn by_position(&self, plan: &LogicalPlan, below: &LogicalPlan, input: usize) -> Option<Self> {
        let lower = |expr| {
            substitute(expr, plan.schema(), |index| {
                Some((input, column(below, index)))
            })
            .map(|(_, expr)| expr)
        };
        Some(Self {
            expr: lower(&self.expr)?,
            filters: self.filters.iter().filter_map(lower).collect(),
            path: [&self.path[..], &[input]].concat(),
            ..*self
        })
    }
}

fn column(plan: &LogicalPlan, index: usize) -> Expr {
    Expr::from(plan.schema().qualified_field(index))
}

/// An expression over the columns of `plan`, as one over those of one of its inputs.
fn lower(plan: &LogicalPlan, expr: &Expr) -> Option<(usize, Expr)> {
    substitute(expr, plan.schema(), |index| below(plan, index))
}

/// Replaces each column of `expr` with what `source` gives for its index in `schema`. All must be
/// from one input, and there must be one.
fn substitute(
    expr: &Expr,
    schema: &DFSchema,
    source: impl Fn(usize) -> Option<(usize, Expr)>,
) -> Option<(usize, Expr)> {
    let mut inputs = Vec::new();
    let replace = |expr: Expr| {
        let Expr::Column(column) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let found = schema.maybe_index_of_column(column).and_then(&source);
        inputs.push(found.as_ref().map(|(input, _)| *input));
        Ok(Transformed::yes(found.map_or(expr, |(_, below)| below)))
    };
    let replaced = expr.clone().transform_up(replace).ok()?.data;
    let input = (*inputs.first()?)?;
    let is_whole = inputs.iter().all(|other| *other == Some(input)) && replaced.any_column_refs();
    is_whole.then_some((input, replaced))
}

/// The input that gives the column at `index` of `plan`, and the column as an expression over it.
/// `None` if it is worked out from many rows.
fn below(plan: &LogicalPlan, index: usize) -> Option<(usize, Expr)> {
    let unaliased = |expr: &Expr| (0, expr.clone().unalias_nested().data);
    match plan {
        LogicalPlan::Projection(projection) => Some(unaliased(&projection.expr[index])),
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            Some(unaliased(&distinct.select_expr[index]))
        }
        LogicalPlan::Aggregate(aggregate) => {
            let is_set = |expr: &Expr| matches!(expr, Expr::GroupingSet(_));
            if aggregate.group_expr.iter().any(is_set) {
                return None;
            }
            aggregate.group_expr.get(index).map(unaliased)
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            let input = plan.inputs()[0];
            (index < input.schema().fields().len()).then(|| (0, column(input, index)))
        }
        LogicalPlan::Join(_) | LogicalPlan::Unnest(_) => {
            let own = Column::from(plan.schema().qualified_field(index));
            if matches!(plan, LogicalPlan::Unnest(unnest) if unnest.exec_columns.contains(&own)) {
                return None;
            }
            let input = plan
                .inputs()
                .iter()
                .position(|input| input.schema().has_column(&own))?;
            Some((input, Expr::Column(own)))
        }
        _ => None,
    }
}

/// Whether the column at `index` may differ when the same rows are read again: it reads the clock,
/// chance or a file's name.
pub(super) fn varies(plan: &LogicalPlan, index: usize) -> bool {
    depends_on(plan, index, &|expr| !is_repeatable(expr))
}

/// Whether the plan does more with a file's name than pass it on.
pub(super) fn interprets_file_names(plan: &LogicalPlan) -> bool {
    if let LogicalPlan::TableScan(scan) = plan {
        return Verbatim::of(scan)
            .is_some_and(|query| query.written.as_ref().is_some_and(interprets_file_names));
    }
    let inputs = plan.inputs();
    let is_name = |column: &Column| {
        inputs.iter().any(|input| {
            input
                .schema()
                .maybe_index_of_column(column)
                .is_some_and(|index| depends_on(input, index, &|_| false))
        })
    };
    let interprets = |expr: &Expr| {
        let expr = expr.clone().unalias();
        let operand = Cast::of(&expr).map_or(&expr, |(operand, _)| operand);
        operand.try_as_col().is_none() && expr.column_refs().into_iter().any(is_name)
    };
    plan.expressions().iter().any(interprets) || inputs.iter().copied().any(interprets_file_names)
}

/// Whether the column at `index` is worked out from a file's name, or by an expression that passes
/// `test`.
fn depends_on(plan: &LogicalPlan, index: usize, test: &dyn Fn(&Expr) -> bool) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => match Verbatim::of(scan) {
            Some(verbatim) => verbatim
                .written
                .as_ref()
                .is_some_and(|plan| depends_on(plan, index, test)),
            None => plan.schema().field(index).name() == FILE_NAME,
        },
        LogicalPlan::Union(union) => union
            .inputs
            .iter()
            .any(|branch| depends_on(branch, index, test)),
        _ => below(plan, index).is_some_and(|(input, expr)| {
            let input = plan.inputs()[input];
            let mut read = expr
                .column_refs()
                .into_iter()
                .filter_map(|column| input.schema().maybe_index_of_column(column));
            test(&expr) || read.any(|index| depends_on(input, index, test))
        }),
    }
}
