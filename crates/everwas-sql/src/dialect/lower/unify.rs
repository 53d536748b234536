//! Gives one type to values that are compared or chosen between.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use everwas_core::types::sql_name;

use super::clauses::CallClauses;
use super::{Lowerer, Typed, relations};
use crate::dialect::types;
use crate::dialect::types::TypeKind;

impl Lowerer {
    /// The common type of all these. Text is considered last, since it takes the type of the
    /// others.
    pub(super) fn common<'a>(
        &self,
        all: impl IntoIterator<Item = &'a DataType>,
    ) -> Result<DataType> {
        let (texts, others): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|one| TypeKind::of(one) == TypeKind::Text);
        others
            .into_iter()
            .chain(texts)
            .try_fold(DataType::Null, |so_far, next| {
                types::common(self.dialect, &so_far, next).ok_or_else(|| {
                    let what = format!("mixing {} and {}", sql_name(&so_far), sql_name(next));
                    self.refusal(what, "cast one of them to the type of the other")
                })
            })
    }

    /// The values, converted to their common type.
    pub(super) fn unify(&self, values: Vec<Typed>) -> Result<Vec<Expr>> {
        let to = self.common(values.iter().map(|value| &value.data_type))?;
        values
            .into_iter()
            .map(|value| self.coerce(value, &to))
            .collect()
    }

    /// The values in types that DataFusion compares as the dialect does.
    pub(super) fn comparable(&self, values: Vec<Typed>) -> Result<Vec<Expr>> {
        let all_are = |kinds: &[TypeKind]| {
            values
                .iter()
                .all(|value| value.kind() == TypeKind::Null || kinds.contains(&value.kind()))
        };
        if all_are(&[TypeKind::Int, TypeKind::Decimal]) || all_are(&[TypeKind::Binary]) {
            return Ok(values.into_iter().map(|value| value.expr).collect());
        }
        if all_are(&[TypeKind::Interval]) {
            return values
                .into_iter()
                .map(|value| self.call("::length", vec![value], &CallClauses::default()))
                .collect();
        }
        if let Some(value) = values.iter().find(|value| !value.kind().is_plain()) {
            let what = format!("comparing values of type {}", sql_name(&value.data_type));
            return Err(self.refusal(what, "compare their parts"));
        }
        self.unify(values)
    }

    /// Gives one type to the parts of a `CASE`, an `IN` or a `BETWEEN`.
    pub(super) fn unify_parts(&self, mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let replace = |parts: Vec<&mut Expr>, by: fn(&Self, Vec<Typed>) -> Result<Vec<Expr>>| {
            let typed = parts
                .iter()
                .map(|part| Typed::new(Expr::clone(part), schema))
                .collect::<Result<_>>()?;
            by(self, typed).map(|new| {
                parts
                    .into_iter()
                    .zip(new)
                    .for_each(|(part, new)| *part = new);
            })
        };
        match &mut expr {
            Expr::Case(case) => {
                let (whens, thens): (Vec<_>, Vec<_>) = case
                    .when_then_expr
                    .iter_mut()
                    .map(|(when, then)| (&mut **when, &mut **then))
                    .unzip();
                replace(
                    thens
                        .into_iter()
                        .chain(case.else_expr.as_deref_mut())
                        .collect(),
                    Self::unify,
                )?;
                if let Some(operand) = case.expr.as_deref_mut() {
                    replace(
                        whens.into_iter().chain([operand]).collect(),
                        Self::comparable,
                    )?;
                }
            }
            Expr::InList(test) => replace(
                test.list.iter_mut().chain([&mut *test.expr]).collect(),
                Self::comparable,
            )?,
            Expr::Between(test) => replace(
                vec![&mut test.expr, &mut test.low, &mut test.high],
                Self::comparable,
            )?,
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                let plan = relations::settle(self, (*subquery.subquery).clone())?;
                let inner = plan
                    .schema()
                    .columns()
                    .into_iter()
                    .map(|column| Typed::new(column.into(), plan.schema()));
                let both = [Typed::new((**expr).clone(), schema)]
                    .into_iter()
                    .chain(inner)
                    .collect::<Result<_>>()?;
                let mut both = self.comparable(both)?;
                **expr = both.remove(0);
                subquery.subquery = Arc::new(relations::project(plan, both)?);
            }
            _ => {}
        }
        Ok(expr)
    }
}
