//! The types of the columns that set operations and `VALUES` bring together.
//!
//! DataFusion gives a union the types of its first branch until the whole query is planned. That is
//! too late for an expression over it, so each table of a `FROM` is settled as soon as it has been
//! planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, Union, Values};
use datafusion::sql::sqlparser::ast::TableFactor;
use everwas_rules::dialect::Dialect;

use super::{Lowerer, Typed};
use crate::dialect::types;
use crate::dialect::types::TypeKind;
use crate::planner::forget_uniqueness;

/// The planner extension that calls [`settle`] on each table of a `FROM`. In every dialect it also
/// forgets which columns DataFusion holds to be unique, as `GROUP BY` would rely on that.
#[derive(Debug)]
pub(crate) struct RelationSettler {
    lowerer: Option<Arc<Lowerer>>,
    /// Whether this is the second call for one table: when we ask DataFusion to plan a table, it
    /// first asks us again.
    is_asked_back: AtomicBool,
}

impl RelationSettler {
    pub(crate) fn new(lowerer: Option<Arc<Lowerer>>) -> Self {
        Self {
            lowerer,
            is_asked_back: AtomicBool::new(false),
        }
    }
}

impl RelationPlanner for RelationSettler {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_asked_back.fetch_not(Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(table)));
        }
        let mut plan = context.plan(table)?;
        if let Some(lowerer) = &self.lowerer {
            plan = settle(lowerer, plan)?;
        }
        if !plan.schema().functional_dependencies().is_empty() {
            plan = plan.transform_up(|node| Ok(forget_uniqueness(node)))?.data;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan, None,
        ))))
    }
}

/// Gives the unions and `VALUES` of a plan the dialect's types, and refuses the joins and recursive
/// queries whose types DataFusion would convert by its own rules.
pub(crate) fn settle(lowerer: &Lowerer, plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut is_changed = false;
    let settled = plan.transform_up_with_subqueries(|node| {
        let new = match &node {
            LogicalPlan::Union(union) => settle_union(lowerer, union)?,
            LogicalPlan::Values(values) => settle_values(lowerer, values)?,
            LogicalPlan::Join(join) => check_keys(lowerer, join).map(|()| None)?,
            LogicalPlan::RecursiveQuery(query) => {
                check_step(lowerer, &query.recursive_term).map(|()| None)?
            }
            _ => None,
        };
        is_changed |= new.is_some();
        match new {
            Some(new) => Ok(Transformed::yes(new)),
            None if is_changed => node.recompute_schema().map(Transformed::yes),
            None => Ok(Transformed::no(node)),
        }
    });
    Ok(settled?.data)
}

/// `plan` with these expressions in the place of its columns.
pub(super) fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    if exprs.iter().all(|expr| matches!(expr, Expr::Column(_))) {
        return Ok(plan);
    }
    let named =
        exprs
            .into_iter()
            .zip(plan.schema().iter())
            .map(|(expr, (table, field))| match expr {
                Expr::Column(_) => expr,
                other => other.alias_qualified(table.cloned(), field.name()),
            });
    Projection::try_new(named.collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn settle_union(lowerer: &Lowerer, union: &Union) -> Result<Option<LogicalPlan>> {
    let mut types = Vec::new();
    let mut is_settled = true;
    for (index, field) in union.schema.fields().iter().enumerate() {
        let all = || {
            union
                .inputs
                .iter()
                .map(|branch| branch.schema().field(index).data_type())
        };
        is_settled &= all().all(|one| {
            one == field.data_type()
                || [one, field.data_type()].map(TypeKind::of) == [TypeKind::Text; 2]
        });
        let is_text = lowerer.dialect == Dialect::DuckDb
            && all().any(|one| TypeKind::of(one) == TypeKind::Text);
        types.push(if is_text {
            DataType::Utf8View
        } else {
            lowerer.common(all())?
        });
    }
    if is_settled {
        return Ok(None);
    }
    let branches = union.inputs.iter().map(|branch| {
        let columns = branch.schema().columns().into_iter().zip(&types);
        let columns = columns
            .map(|(column, to)| lowerer.coerce(Typed::new(column.into(), branch.schema())?, to));
        project(LogicalPlan::clone(branch), columns.collect::<Result<_>>()?).map(Arc::new)
    });
    Ok(Some(LogicalPlan::Union(Union::try_new_with_loose_types(
        branches.collect::<Result<_>>()?,
    )?)))
}

/// DataFusion has cast each value to a type of its own choice, which for a decimal and a float is
/// the decimal.
fn settle_values(lowerer: &Lowerer, values: &Values) -> Result<Option<LogicalPlan>> {
    let written = |expr: &Expr| match expr {
        Expr::Cast(cast) => Expr::clone(&cast.expr),
        other => other.clone(),
    };
    if !values
        .values
        .iter()
        .flatten()
        .any(|expr| matches!(expr, Expr::Cast(_)))
    {
        return Ok(None);
    }
    let mut rows = vec![Vec::new(); values.values.len()];
    let mut fields = Vec::new();
    let nothing = DFSchema::empty();
    for (index, field) in values.schema.fields().iter().enumerate() {
        let column = values
            .values
            .iter()
            .map(|row| Typed::new(written(&row[index]), &nothing));
        let column: Vec<_> = column.collect::<Result<_>>()?;
        let to = lowerer.common(column.iter().map(|value| &value.data_type))?;
        for (row, value) in rows.iter_mut().zip(column) {
            let is_text = value.kind() == TypeKind::Text && TypeKind::of(&to) == TypeKind::Text;
            row.push(if is_text {
                datafusion::logical_expr::cast(value.expr, to.clone())
            } else {
                lowerer.coerce(value, &to)?
            });
        }
        fields.push(Field::new(field.name(), to, true));
    }
    let schema =
        DFSchema::from_unqualified_fields(fields.into(), std::collections::HashMap::new())?;
    Ok(Some(LogicalPlan::Values(Values {
        schema: Arc::new(schema),
        values: rows,
    })))
}

/// DataFusion has cast the step of a recursive query to the types of its start, by its own rules.
fn check_step(lowerer: &Lowerer, step: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = step else {
        return Ok(());
    };
    for column in expr {
        let Expr::Cast(cast) = column.clone().unalias_nested().data else {
            continue;
        };
        if !types::widens(
            &Typed::new(*cast.expr, input.schema())?.data_type,
            cast.field.data_type(),
        ) {
            let hint = "cast the column to one type in both parts";
            return Err(lowerer.refusal("a recursive query whose parts have different types", hint));
        }
    }
    Ok(())
}

/// The keys of `INTERSECT` and `EXCEPT` are compared by DataFusion's rules, so they must
/// need none.
fn check_keys(lowerer: &Lowerer, join: &Join) -> Result<()> {
    for (left, right) in &join.on {
        let left = Typed::new(left.clone(), join.left.schema())?;
        let kinds = [
            left.kind(),
            Typed::new(right.clone(), join.right.schema())?.kind(),
        ];
        let is_exact = kinds
            .iter()
            .all(|kind| matches!(kind, TypeKind::Int | TypeKind::Decimal));
        let is_time = kinds
            .iter()
            .all(|kind| matches!(kind, TypeKind::Date | TypeKind::Timestamp));
        if !(kinds[0] == kinds[1] || is_exact || is_time || kinds.contains(&TypeKind::Null)) {
            let what = format!(
                "matching `{}` with a column of another type by place",
                left.expr
            );
            return Err(lowerer.refusal(what, "cast one of them"));
        }
    }
    Ok(())
}
