//! Takes a subquery apart into its [`Rows`].

use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use super::outer::Outer;
use super::rows::{Heeds, Rows};
use super::{outer_columns, substitute};

impl Outer<'_> {
    /// Takes the projections and filters that read this query off the top of a subquery.
    pub(super) fn rows(&mut self, plan: &LogicalPlan, heeds: Heeds) -> Result<Rows> {
        use LogicalPlan as P;
        let is_correlated = !self.read_by(plan)?.is_empty();
        match plan {
            _ if !is_correlated => {}
            P::Subquery(_) | P::SubqueryAlias(_) | P::Sort(_) => {
                return self.rows(plan.inputs()[0], heeds);
            }
            P::Distinct(Distinct::All(input)) if heeds <= Heeds::Values => {
                return self.rows(input, heeds);
            }
            P::Limit(limit)
                if heeds == Heeds::Presence
                    && limit.skip.is_none()
                    && limit.fetch.as_deref().is_some_and(is_positive) =>
            {
                return self.rows(&limit.input, heeds);
            }
            P::Projection(projection) => {
                let mut rows = self.rows(&projection.input, heeds)?;
                rows.columns = self.inline(&projection.expr, projection.input.schema(), &rows)?;
                return Ok(rows);
            }
            P::Filter(filter) => {
                let mut rows = self.rows(&filter.input, heeds.max(Heeds::Values))?;
                let conditions = split_conjunction_owned(filter.predicate.clone());
                let conditions = self.inline(&conditions, filter.input.schema(), &rows)?;
                rows.conditions.extend(conditions);
                return Ok(rows);
            }
            P::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let rows = self.plain_rows(&aggregate.input)?;
                let calls = self.inline(&aggregate.aggr_expr, aggregate.input.schema(), &rows)?;
                return Ok(Rows {
                    plan: None,
                    conditions: Vec::new(),
                    columns: self.aggregate(rows, calls)?,
                });
            }
            _ => {}
        }
        self.whole(plan)
    }

    /// Like [`Self::rows`], but always with a plan.
    fn plain_rows(&mut self, plan: &LogicalPlan) -> Result<Rows> {
        let before = self.plan.clone();
        let rows = self.rows(plan, Heeds::All)?;
        if rows.plan.is_some() {
            return Ok(rows);
        }
        self.plan = before;
        self.whole(plan)
    }

    fn whole(&self, plan: &LogicalPlan) -> Result<Rows> {
        let (plan, columns) = self.names.rename(plan.clone())?;
        Ok(Rows {
            plan: Some(plan),
            conditions: Vec::new(),
            columns,
        })
    }

    /// Rewrites expressions over `schema`, for which `rows` stand.
    fn inline(&self, exprs: &[Expr], schema: &DFSchema, rows: &Rows) -> Result<Vec<Expr>> {
        let by = |part: &Expr| match part {
            Expr::Column(column) => {
                Some(rows.columns[schema.maybe_index_of_column(column)?].clone())
            }
            Expr::OuterReferenceColumn(_, column) if self.plan.schema().has_column(column) => {
                Some(Expr::Column(column.clone()))
            }
            _ => None,
        };
        let inline = |expr: &Expr| substitute(expr.clone().unalias_nested().data, by);
        exprs.iter().map(inline).collect()
    }

    /// The columns of this query that a plan reads.
    pub(super) fn read_by(&self, plan: &LogicalPlan) -> Result<Vec<Column>> {
        let columns = outer_columns(plan)?.into_iter();
        Ok(columns
            .filter(|it| self.plan.schema().has_column(it))
            .collect())
    }
}

fn is_positive(count: &Expr) -> bool {
    match count {
        Expr::Cast(cast) => is_positive(&cast.expr),
        Expr::Literal(value, _) => value.to_string().parse().is_ok_and(|count: u64| count > 0),
        _ => false,
    }
}
