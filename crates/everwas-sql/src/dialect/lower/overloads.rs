//! The known functions, each spelled in DataFusion's SQL. `functions/common.txt` describes the
//! lists.

use std::collections::HashMap;
use std::sync::LazyLock;

use arrow::datatypes::Field;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, internal_datafusion_err, internal_err};
use datafusion::logical_expr::expr::{
    AggregateFunctionParams, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{Expr, ExprSchemable, SortExpr, cast};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use everwas_core::types::sql_name;
use everwas_core::types::timestamp;
use everwas_rules::dialect::Dialect;
use everwas_rules::names;
use everwas_rules::sql;

use super::Lowerer;
use super::Typed;
use crate::dialect::REWRITE;
use crate::dialect::kernels;
use crate::dialect::refusal;
use crate::dialect::types;
use crate::planner::Context;
use crate::syntax::Spellings;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Scalar,
    Aggregate,
    Window,
    /// An aggregate over a frame whose start moves.
    Sliding,
}

struct Overload {
    class: Class,
    parameters: Vec<&'static str>,
    body: &'static str,
}

type Functions = HashMap<&'static str, Vec<Overload>>;

fn read(own: &'static str) -> Functions {
    let mut functions = Functions::new();
    let mut class = Class::Scalar;
    for line in own
        .lines()
        .chain(include_str!("functions/common.txt").lines())
        .filter(|line| !line.starts_with('#'))
    {
        class = match line {
            "[scalar]" => Class::Scalar,
            "[aggregate]" => Class::Aggregate,
            "[window]" => Class::Window,
            "[sliding]" => Class::Sliding,
            _ => class,
        };
        let Some((head, body)) = line.split_once(") = ") else {
            continue;
        };
        let Some((names, parameters)) = head.split_once('(') else {
            continue;
        };
        for name in names.split(", ") {
            let parameters = parameters.split_terminator(", ").collect();
            functions.entry(name).or_default().push(Overload {
                class,
                parameters,
                body,
            });
        }
    }
    functions
}

fn functions(dialect: Dialect) -> &'static Functions {
    static DUCKDB: LazyLock<Functions> =
        LazyLock::new(|| read(include_str!("functions/duckdb.txt")));
    static SPARK: LazyLock<Functions> = LazyLock::new(|| read(include_str!("functions/spark.txt")));
    if dialect == Dialect::Spark {
        &SPARK
    } else {
        &DUCKDB
    }
}

pub(super) fn is_aggregate(dialect: Dialect, name: &str) -> bool {
    functions(dialect).get(name).is_some_and(|all| {
        all.iter()
            .any(|overload| overload.class == Class::Aggregate)
    })
}

pub(super) fn check_name(dialect: Dialect, name: &str) -> Result<()> {
    if functions(dialect).contains_key(name)
        || matches!(name, "mod" | "nullif")
        || (name, dialect) == ("try_divide", Dialect::Spark)
    {
        return Ok(());
    }
    let mut known: Vec<_> = functions(dialect).keys().copied().collect();
    known.sort_unstable();
    let hint = names::nearest(name, known).map_or(REWRITE.into(), |near| {
        format!("did you mean `{near}`? If not, {REWRITE}")
    });
    Err(refusal(
        dialect,
        format_args!("the function `{name}`"),
        hint,
    ))
}

/// What a call has beside its arguments.
#[derive(Default)]
pub(super) struct Clauses {
    distinct: bool,
    filter: Option<Box<Expr>>,
    order_by: Vec<SortExpr>,
    null_treatment: Option<NullTreatment>,
    window: Option<WindowFunctionParams>,
}

impl Clauses {
    /// The arguments of a planned call, and the rest.
    pub(super) fn split(call: Expr) -> Result<(Vec<Expr>, Self)> {
        match call {
            Expr::AggregateFunction(call) => {
                let AggregateFunctionParams {
                    args,
                    distinct,
                    filter,
                    order_by,
                    null_treatment,
                } = call.params;
                Ok((
                    args,
                    Self {
                        distinct,
                        filter,
                        order_by,
                        null_treatment,
                        window: None,
                    },
                ))
            }
            Expr::WindowFunction(call) => {
                let WindowFunctionParams {
                    args,
                    distinct,
                    filter,
                    null_treatment,
                    ..
                } = call.params.clone();
                Ok((
                    args,
                    Self {
                        distinct,
                        filter,
                        order_by: Vec::new(),
                        null_treatment,
                        window: Some(call.params),
                    },
                ))
            }
            _ => internal_err!("a mark is not on a call"),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.distinct
            && self.filter.is_none()
            && self.order_by.is_empty()
            && self.null_treatment.is_none()
            && self.window.is_none()
    }

    fn allow(&self, class: Class) -> bool {
        match class {
            Class::Scalar => self.is_empty(),
            Class::Aggregate => true,
            Class::Sliding => self
                .window
                .as_ref()
                .is_some_and(|window| !window.window_frame.is_ever_expanding()),
            Class::Window => self.window.is_some() && !self.distinct && self.filter.is_none(),
        }
    }

    /// Adds the clauses to an aggregate or a window function of a body. `None` if they would be
    /// ignored.
    fn apply(&self, expr: Expr) -> Option<Expr> {
        let takes_nulls = |name: &str| {
            self.null_treatment.is_none()
                || matches!(
                    name,
                    "first_value" | "last_value" | "nth_value" | "lag" | "lead"
                )
        };
        match (expr, &self.window) {
            (Expr::AggregateFunction(mut call), window) => {
                let params = &mut call.params;
                params.distinct |= self.distinct;
                params.null_treatment = self.null_treatment.or(params.null_treatment);
                params.order_by.extend(self.order_by.iter().cloned());
                let filters = params.filter.take().into_iter().chain(self.filter.clone());
                params.filter = filters
                    .map(|filter| *filter)
                    .reduce(Expr::and)
                    .map(Box::new);
                let Some(window) = window else {
                    return takes_nulls(call.func.name()).then_some(Expr::AggregateFunction(call));
                };
                let AggregateFunctionParams {
                    args,
                    distinct,
                    filter,
                    order_by,
                    null_treatment,
                } = call.params;
                let params = WindowFunctionParams {
                    args,
                    distinct,
                    filter,
                    null_treatment,
                    ..window.clone()
                };
                (order_by.is_empty() && takes_nulls(call.func.name())).then(|| {
                    WindowFunction {
                        fun: call.func.into(),
                        params,
                    }
                    .into()
                })
            }
            (Expr::WindowFunction(mut call), Some(window)) => {
                let null_treatment = self.null_treatment.or(call.params.null_treatment);
                call.params = WindowFunctionParams {
                    args: call.params.args,
                    null_treatment,
                    ..window.clone()
                };
                takes_nulls(call.fun.name()).then_some(Expr::WindowFunction(call))
            }
            (other, _) => Some(other),
        }
    }
}

impl Lowerer {
    /// The first overload that takes the arguments as they are, or else the first that they can be
    /// converted for.
    pub(super) fn overload(
        &self,
        name: &str,
        arguments: &[Typed],
        clauses: &Clauses,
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

    fn instantiate(
        &self,
        name: &str,
        overload: &Overload,
        arguments: &[Typed],
        clauses: &Clauses,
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
        let context = Context::new(&self.state, HashMap::new(), &Spellings::default())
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
