//! Carries the origins of columns up a plan, and applies a rule to each node on the way.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};

use super::origins::{Dependence, Origin, Origins, Scope};
use crate::planner::Places;
use crate::source_table::SourceTable;
use crate::to_spark::Verbatim;

/// Changes or refuses one node, whose expressions read the columns of the scope.
pub(super) type Rule<'a> = &'a dyn Fn(LogicalPlan, &Scope<'_>) -> Result<Transformed<LogicalPlan>>;

/// Applies `rule` to each node of `plan` and of its subqueries, from the scans up.
pub(super) fn rewrite(plan: LogicalPlan, rule: Rule<'_>) -> Result<LogicalPlan> {
    Ok(walk(plan, None, rule)?.0.data)
}

/// Has `check` look at each node of `plan` and of its subqueries.
pub(super) fn inspect(
    plan: &LogicalPlan,
    check: impl Fn(&LogicalPlan, &Scope<'_>) -> Result<()>,
) -> Result<()> {
    let checked = walk(plan.clone(), None, &|node, scope| {
        check(&node, scope).map(|()| Transformed::no(node))
    });
    checked.map(drop)
}

/// Has `check` look at `expr` and at each of its parts.
pub(super) fn each_part(
    expr: &Expr,
    check: impl Fn(&Expr) -> Result<()>,
) -> Result<TreeNodeRecursion> {
    expr.apply(|part| check(part).map(|()| TreeNodeRecursion::Continue))
}

/// The origins of each column of `plan`.
pub(crate) fn origins(plan: &LogicalPlan, outer: Option<&Scope<'_>>) -> Result<Vec<Origins>> {
    Ok(walk(plan.clone(), outer, &|node, _| Ok(Transformed::no(node)))?.1)
}

/// The scope of the columns of `schema`, which have these origins.
pub(crate) fn scope<'a>(
    schema: DFSchema,
    columns: Vec<Origins>,
    outer: Option<&'a Scope<'a>>,
) -> Scope<'a> {
    Scope {
        schema,
        columns,
        outer,
        of_subquery: |plan, outer| origins(plan, Some(outer)),
    }
}

fn walk(
    plan: LogicalPlan,
    outer: Option<&Scope<'_>>,
    rule: Rule<'_>,
) -> Result<(Transformed<LogicalPlan>, Vec<Origins>)> {
    let mut inputs = Vec::new();
    let plan = plan.map_children(|input| {
        let (input, columns) = walk(input, outer, rule)?;
        inputs.push(columns);
        Ok(input)
    })?;
    let scope = scope_of(&plan.data, &inputs, outer);
    let mut plan = plan
        .transform_data(|node| node.map_subqueries(|it| Ok(walk(it, Some(&scope), rule)?.0)))?
        .transform_data(|node| rule(node, &scope))?;
    if plan.transformed {
        plan = plan.map_data(LogicalPlan::recompute_schema)?;
    }
    let columns = match &plan.data {
        LogicalPlan::TableScan(scan) => scanned(scan, rule)?,
        node => given(node, &inputs, &scope)?,
    };
    Ok((plan, columns))
}

/// The scope of the expressions of `node`. `inputs` has the origins of each of its inputs.
fn scope_of<'a>(
    node: &LogicalPlan,
    inputs: &[Vec<Origins>],
    outer: Option<&'a Scope<'a>>,
) -> Scope<'a> {
    let sides = node.inputs();
    let schema = merge_schema(&sides);
    if let [only] = inputs {
        return scope(schema, only.clone(), outer);
    }
    // Merging leaves out a column whose name is taken, so the places have moved.
    let find = |column: &Column| {
        let mut sides = sides.iter().zip(inputs);
        let found =
            sides.find_map(|(side, all)| all.get(side.schema().maybe_index_of_column(column)?));
        found.cloned().unwrap_or_default()
    };
    let columns = schema.columns().iter().map(find).collect();
    scope(schema, columns, outer)
}

/// The origins of the columns that `node` gives. `inputs` has those of each of its inputs.
fn given(node: &LogicalPlan, inputs: &[Vec<Origins>], scope: &Scope<'_>) -> Result<Vec<Origins>> {
    let of_all = |exprs: &[Expr]| -> Result<Vec<_>> {
        let places = Places::new(&scope.schema);
        let origins = |expr: &Expr| match expr.try_as_col().and_then(|it| places.of(it)) {
            Some(at) => Ok(scope.columns.get(at).cloned().unwrap_or_default()),
            None => scope.origins(expr),
        };
        exprs.iter().map(origins).collect()
    };
    let places = 0..node.schema().fields().len();
    let at = |place: usize| scope.columns.get(place).cloned().unwrap_or_default();
    Ok(match node {
        LogicalPlan::Projection(projection) => of_all(&projection.expr)?,
        LogicalPlan::Distinct(Distinct::On(distinct)) => of_all(&distinct.select_expr)?,
        LogicalPlan::Window(window) => [inputs.concat(), of_all(&window.window_expr)?].concat(),
        LogicalPlan::Aggregate(aggregate) => {
            let keys = grouping_set_to_exprlist(&aggregate.group_expr)?.into_iter();
            let mut columns = keys
                .map(|key| scope.origins(key))
                .collect::<Result<Vec<_>>>()?;
            // Grouping sets have one more column, for their number.
            columns.resize(places.len() - aggregate.aggr_expr.len(), Origins::new());
            [columns, of_all(&aggregate.aggr_expr)?].concat()
        }
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            let merged = |place: usize| {
                let branches = inputs.iter().filter_map(|branch| branch.get(place));
                branches.flatten().cloned().collect()
            };
            places.map(merged).collect()
        }
        LogicalPlan::Unnest(unnest) => unnest.dependency_indices.iter().copied().map(at).collect(),
        LogicalPlan::Join(_) => {
            let passed = |column: Column| Some(scope.column(&column)?.1.clone());
            let columns = node.schema().columns().into_iter().map(passed);
            columns.map(Option::unwrap_or_default).collect()
        }
        _ => places.map(at).collect(),
    })
}

/// The origins of the columns of a scan.
fn scanned(scan: &TableScan, rule: Rule<'_>) -> Result<Vec<Origins>> {
    // A query that goes to Spark verbatim is judged by its plan for this machine, if it has one.
    if let Some(written) = Verbatim::of(scan).and_then(|query| query.written.clone()) {
        return Ok(walk(written, None, rule)?.1);
    }
    let Some(table) = SourceTable::of(scan).filter(|table| table.source.has_cells) else {
        return Ok(vec![Origins::new(); scan.projected_schema.fields().len()]);
    };
    let source = &table.source;
    let origin = |place| {
        let name = table
            .cells_at(place)
            .filter(|name| source.is_inferred(name))?;
        let column = source.column(&name)?;
        let dependence = if column.is_mostly_numbers() {
            Dependence::MostlyNumbers
        } else if column.held_as().is_string() {
            return None;
        } else {
            Dependence::Typed
        };
        Some(Origin {
            source: source.name.clone(),
            column: name,
            dependence,
            path: Vec::new(),
        })
    };
    let places = 0..scan.projected_schema.fields().len();
    Ok(places.map(|it| origin(it).into_iter().collect()).collect())
}
