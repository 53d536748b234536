//! Picks the overload of a function that fits a call, and fills in its body.

use std::collections::HashMap;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use everwas_core::types::{sql_name, timestamp};
use everwas_rules::sql;

use super::clauses::CallClauses;
use super::{Lowerer, Typed};
use crate::dialect::functions::{Overload, functions};
use crate::dialect::{REWRITE, kernels, types};
use crate::planner::PlanningContext;
use crate::syntax::Spellings;

impl Lowerer {
    /// Lowers a call by the first overload that takes the arguments as they are, or else by the
    /// first that they can be converted for.
    pub(super) fn overload(
        &self,
        name: &str,
        arguments: &[Typed],
        clauses: &CallClauses,
    ) -> Result<Expr> {
        let all = functions(self.dialect)
            .get(name)
            .map_or(&[][..], Vec::as_slice);
        let allowed = || all.iter().filter(|overload| clauses.allow(overload.class));
        let given = arguments
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
            .join(", ");
        for converts in [false, true] {
            for overload in allowed() {
                if let Some(bound) = self.bind(&overload.parameters, arguments, converts)? {
                    let Some(hint) = overload.body.strip_prefix("refused: ") else {
                        return self.instantiate(name, overload, &bound, clauses);
                    };
                    return Err(self.refusal(format_args!("`{name}` of ({given})"), hint));
                }
            }
        }
        let forms: Vec<_> = all
            .iter()
            .map(|overload| format!("({})", overload.parameters.join(", ")))
            .collect();
        Err(match allowed().next() {
            _ if all.is_empty() => self.refusal(format_args!("`{name}` of ({given})"), REWRITE),
            None => self.misused(name),
            Some(_) => self.refusal(
                format_args!("`{name}` of ({given})"),
                &format!(
                    "cast the arguments or write constants; it takes {}",
                    forms.join(" or ")
                ),
            ),
        })
    }

    fn misused(&self, name: &str) -> datafusion::common::DataFusionError {
        self.refusal(
            format_args!("`{name}` with these clauses"),
            "check its `OVER`, `FILTER`, `DISTINCT` and `IGNORE NULLS`",
        )
    }

    /// The overload's body for these arguments. The body is planned over columns named `a`, `b` and
    /// so on, and then each of those is replaced with its argument.
    fn instantiate(
        &self,
        name: &str,
        overload: &Overload,
        arguments: &[Typed],
        clauses: &CallClauses,
    ) -> Result<Expr> {
        let label = |index: usize| {
            ["a", "b", "c", "d", "e", "f"]
                .get(index)
                .map_or(format!("v{index}"), ToString::to_string)
        };
        let rest: Vec<_> = (overload.parameters.len().saturating_sub(1)..arguments.len())
            .map(label)
            .collect();
        let body = sql::parse_expr(&overload.body.replace("...", &rest.join(", ")));
        let body =
            body.map_err(|error| internal_datafusion_err!("the body of `{name}`: {error}"))?;
        let fields = arguments
            .iter()
            .enumerate()
            .map(|(index, value)| Field::new(label(index), value.data_type.clone(), true));
        let schema = DFSchema::from_unqualified_fields(fields.collect(), HashMap::new())?;
        let context = PlanningContext::new(&self.state, HashMap::new(), &Spellings::default())
            .with_functions(kernels::find);
        let body =
            SqlToRel::new(&context).sql_to_expr(body, &schema, &mut PlannerContext::new())?;
        let is_zoned = arguments
            .iter()
            .any(|value| value.data_type == types::zoned())
            && body.get_type(&schema)? == timestamp();
        let expr = body.transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => arguments[schema.index_of_column(&column)?].expr.clone(),
                Expr::Alias(alias) => *alias.expr,
                other => clauses.apply(other).ok_or_else(|| self.misused(name))?,
            }))
        })?;
        Ok(if is_zoned {
            cast(expr.data, types::zoned())
        } else {
            expr.data
        })
    }
}

fn describe(value: &Typed) -> String {
    match value
        .expr
        .as_literal()
        .and_then(|literal| literal.try_as_str().flatten())
    {
        Some(text) => format!("'{text}'"),
        None => sql_name(&value.data_type),
    }
}
