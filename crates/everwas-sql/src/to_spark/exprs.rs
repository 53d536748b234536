//! Planned expressions as Spark SQL.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::{Case, Like, NullTreatment, Sort, WindowFunction};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Operator, Subquery, WindowFrameBound, WindowFrameUnits,
};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{is_text, sql_name};
use everwas_spark::cast::{Attempt, Style};
use everwas_spark::text;
use everwas_spark::text::{joined, list};

use super::{ColumnScope, SparkWriter, functions, untranslated};
use crate::cast::{Cast, CastStep};
use crate::planner::has_subquery;
use crate::rewrite::overflow;
use crate::{errors, planner};

impl ColumnScope<'_> {
    fn find(&self, column: &Column) -> Option<String> {
        self.schema
            .maybe_index_of_column(column)
            .map(|index| self.columns[index].clone())
    }

    fn type_of(&self, expr: &Expr) -> Result<DataType> {
        expr.get_type(&self.schema).or_bug()
    }
}

impl SparkWriter<'_> {
    pub(super) fn exprs(&self, exprs: &[Expr], scope: &ColumnScope<'_>) -> Result<Vec<String>> {
        exprs.iter().map(|expr| self.expr(expr, scope)).collect()
    }

    pub(super) fn simplified(&self, expr: &Expr, scope: &ColumnScope<'_>) -> Result<Expr> {
        planner::simplifier(self.state, &scope.schema)
            .simplify(expr.clone())
            .map_err(errors::running)
    }

    /// The value of an expression that reads no row. It is worked out here, so `now()` is the
    /// execution time.
    fn constant(&self, expr: &Expr, scope: &ColumnScope<'_>) -> Option<ScalarValue> {
        let reads = |expr: &Expr| {
            use Expr as E;
            Ok(matches!(
                expr,
                E::Column(_)
                    | E::OuterReferenceColumn(..)
                    | E::AggregateFunction(_)
                    | E::WindowFunction(_)
            ))
        };
        let is_constant = !expr.exists(reads).ok()? && !has_subquery(expr) && !expr.is_volatile();
        is_constant.then(|| {
            self.simplified(expr, scope)
                .ok()?
                .unalias()
                .as_literal()
                .cloned()
        })?
    }

    pub(crate) fn expr(&self, expr: &Expr, scope: &ColumnScope<'_>) -> Result<String> {
        use Expr as E;
        if let Some(literal) = self
            .constant(expr, scope)
            .and_then(|value| text::literal(&value).ok())
        {
            return Ok(literal);
        }
        if let Some((operand, cast)) = Cast::called(expr) {
            return self.cast(operand, cast, scope);
        }
        let sql = |expr: &Expr| self.expr(expr, scope);
        let test = |operand: &Expr, what: &str| Ok(format!("({} {what})", sql(operand)?));
        let not = |is_negated: bool| if is_negated { "NOT " } else { "" };
        let plain = |operand: &Expr, to: &DataType, is_try| {
            Ok(Attempt::new(
                &sql(operand)?,
                &scope.type_of(operand)?,
                to,
                Style::default(),
                "''",
            )?
            .check("", to, is_try))
        };
        let lost = || Error::internal(format!("a plan lacks the column `{expr}`"));
        match expr {
            E::Alias(alias) => sql(&alias.expr),
            E::Column(column) => scope.find(column).ok_or_else(lost),
            E::OuterReferenceColumn(_, column) => {
                std::iter::successors(scope.outer, |scope| scope.outer)
                    .find_map(|scope| scope.find(column))
                    .ok_or_else(lost)
            }
            E::Literal(value, _) => text::literal(value),
            E::BinaryExpr(BinaryExpr { left, op, right }) => {
                self.binary(left, *op, right, &scope.type_of(expr)?, scope)
            }
            E::Not(operand) => Ok(format!("(NOT {})", sql(operand)?)),
            E::Negative(operand) => Ok(format!("(- {})", sql(operand)?)),
            E::IsNull(operand) | E::IsUnknown(operand) => test(operand, "IS NULL"),
            E::IsNotNull(operand) | E::IsNotUnknown(operand) => test(operand, "IS NOT NULL"),
            E::IsTrue(operand) => test(operand, "IS TRUE"),
            E::IsFalse(operand) => test(operand, "IS FALSE"),
            E::IsNotTrue(operand) => test(operand, "IS NOT TRUE"),
            E::IsNotFalse(operand) => test(operand, "IS NOT FALSE"),
            E::Between(it) => test(
                &it.expr,
                &format!(
                    "{}BETWEEN {} AND {}",
                    not(it.negated),
                    sql(&it.low)?,
                    sql(&it.high)?
                ),
            ),
            E::InList(it) => test(
                &it.expr,
                &format!(
                    "{}IN ({})",
                    not(it.negated),
                    list(self.exprs(&it.list, scope)?)
                ),
            ),
            E::Like(Like {
                negated,
                expr,
                pattern,
                escape_char: None | Some('\\'),
                case_insensitive,
            }) => test(
                expr,
                &format!(
                    "{}{} {}",
                    not(*negated),
                    if *case_insensitive { "ILIKE" } else { "LIKE" },
                    sql(pattern)?
                ),
            ),
            E::Case(case) => self.case(case, scope),
            E::Cast(cast) => plain(&cast.expr, cast.field.data_type(), false),
            E::TryCast(cast) => plain(&cast.expr, cast.field.data_type(), true),
            E::ScalarFunction(call) => {
                let to = scope.type_of(expr)?;
                match (
                    overflow::operator(call).or_else(|| functions::operator(call.name())),
                    &call.args[..],
                ) {
                    (Some(operator), [left, right]) => {
                        self.binary(left, operator, right, &to, scope)
                    }
                    _ => text::cast(
                        &functions::scalar(call.name(), &self.arguments(&call.args, scope)?)?,
                        &to,
                    ),
                }
            }
            E::AggregateFunction(call) => {
                let name = call.func.name();
                let it = &call.params;
                if !it.order_by.is_empty() {
                    return Err(untranslated(format_args!("`{name}` with `ORDER BY`")));
                }
                let call =
                    functions::aggregate(name, it.distinct, &self.arguments(&it.args, scope)?)?;
                text::cast(
                    &(call + &self.filter(it.filter.as_deref(), scope)?),
                    &scope.type_of(expr)?,
                )
            }
            E::WindowFunction(call) => {
                text::cast(&self.window(call, scope)?, &scope.type_of(expr)?)
            }
            E::Exists(it) => Ok(format!(
                "({}EXISTS {})",
                not(it.negated),
                self.subquery(&it.subquery, scope)?
            )),
            E::InSubquery(it) => test(
                &it.expr,
                &format!(
                    "{}IN {}",
                    not(it.negated),
                    self.subquery(&it.subquery, scope)?
                ),
            ),
            E::ScalarSubquery(subquery) => self.subquery(subquery, scope),
            E::GroupingSet(_) => Err(untranslated("`ROLLUP`, `CUBE` or `GROUPING SETS`")),
            other => Err(untranslated(format_args!("`{}`", other.human_display()))),
        }
    }

    fn arguments(
        &self,
        exprs: &[Expr],
        scope: &ColumnScope<'_>,
    ) -> Result<Vec<functions::Argument>> {
        let argument = |expr: &Expr| {
            let constant = self
                .constant(expr, scope)
                .and_then(|value| Some(value.try_as_str()??.to_owned()));
            Ok(functions::Argument {
                sql: self.expr(expr, scope)?,
                data_type: scope.type_of(expr)?,
                constant,
            })
        };
        exprs.iter().map(argument).collect()
    }

    fn subquery(&self, subquery: &Subquery, scope: &ColumnScope<'_>) -> Result<String> {
        Ok(format!(
            "({})",
            self.relation(&subquery.subquery, Some(scope))?.sql
        ))
    }

    fn cast(&self, operand: &Expr, cast: &Cast, scope: &ColumnScope<'_>) -> Result<String> {
        let value = self.expr(operand, scope)?;
        let style = Style {
            dialect: cast.dialect(),
            ..Style::default()
        };
        let attempt =
            |to: &DataType| Attempt::new(&value, &scope.type_of(operand)?, to, style, "''");
        Ok(match cast.step {
            CastStep::Whole => attempt(&cast.to)?.check(&cast.column, &cast.to, cast.is_try),
            CastStep::Pack => attempt(&cast.scanned_type())?.pack(),
            CastStep::Unpack => Attempt::unpack(&value).check(&cast.column, &cast.to, cast.is_try),
        })
    }

    fn case(&self, case: &Case, scope: &ColumnScope<'_>) -> Result<String> {
        let after =
            |word: &str, expr: &Expr| Ok::<_, Error>(format!("{word} {}", self.expr(expr, scope)?));
        let mut parts = vec![
            case.expr
                .as_ref()
                .map_or_else(|| Ok("CASE".into()), |operand| after("CASE", operand))?,
        ];
        for (when, then) in &case.when_then_expr {
            parts.extend([after("WHEN", when)?, after("THEN", then)?]);
        }
        parts.extend(
            case.else_expr
                .as_ref()
                .map(|otherwise| after("ELSE", otherwise))
                .transpose()?,
        );
        Ok(format!("{} END", parts.join(" ")))
    }

    fn binary(
        &self,
        left: &Expr,
        operator: Operator,
        right: &Expr,
        to: &DataType,
        scope: &ColumnScope<'_>,
    ) -> Result<String> {
        use Operator as O;
        let a = self.expr(left, scope)?;
        let b = self.expr(right, scope)?;
        let types = [scope.type_of(left)?, scope.type_of(right)?];
        let is_exact = to.is_numeric() && !matches!(to, DataType::Decimal128(38, 7..));
        let is_interval = |data_type: &DataType| matches!(data_type, DataType::Interval(_));
        Ok(match operator {
            O::Eq | O::NotEq | O::Lt | O::LtEq | O::Gt | O::GtEq | O::And | O::Or => {
                format!("({a} {operator} {b})")
            }
            O::IsNotDistinctFrom => format!("({a} <=> {b})"),
            O::IsDistinctFrom => format!("(NOT {a} <=> {b})"),
            O::StringConcat if is_text(to) => format!("({a} || {b})"),
            O::RegexMatch | O::RegexNotMatch => {
                let matches = functions::scalar(
                    "regexp_like",
                    &self.arguments(&[left.clone(), right.clone()], scope)?,
                )?;
                format!("({matches} = {})", operator == O::RegexMatch)
            }
            O::Minus if types == [DataType::Date32, DataType::Date32] => {
                text::cast(&format!("datediff({a}, {b})"), to)?
            }
            O::Plus | O::Minus if is_interval(&types[1]) && !is_interval(to) => {
                // A date would refuse an interval with hours.
                text::cast(&format!("CAST({a} AS TIMESTAMP) {operator} {b}"), to)?
            }
            O::Divide if to.is_integer() => text::cast(&format!("{a} div {b}"), to)?,
            O::Divide if to.is_floating() => text::cast(&format!("{a} / {b}"), to)?,
            O::Plus | O::Minus | O::Multiply | O::Modulo
                if is_exact && types.iter().all(DataType::is_numeric) =>
            {
                text::cast(&format!("{a} {operator} {b}"), to)?
            }
            O::BitwiseAnd | O::BitwiseOr => text::cast(&format!("{a} {operator} {b}"), to)?,
            _ => {
                return Err(untranslated(format_args!(
                    "`{}`",
                    joined(types.iter().map(sql_name), &format!(" {operator} "))
                )));
            }
        })
    }

    /// `ORDER BY` and these, or nothing.
    pub(super) fn order(&self, sorts: &[Sort], scope: &ColumnScope<'_>) -> Result<String> {
        let item = |sort: &Sort| {
            let direction = if sort.asc { "ASC" } else { "DESC" };
            let nulls = if sort.nulls_first { "FIRST" } else { "LAST" };
            Ok(format!(
                "{} {direction} NULLS {nulls}",
                self.expr(&sort.expr, scope)?
            ))
        };
        let items = sorts.iter().map(item).collect::<Result<Vec<_>>>()?;
        Ok(if items.is_empty() {
            String::new()
        } else {
            format!("ORDER BY {}", list(items))
        })
    }

    fn filter(&self, condition: Option<&Expr>, scope: &ColumnScope<'_>) -> Result<String> {
        condition.map_or(Ok(String::new()), |condition| {
            Ok(format!(" FILTER (WHERE {})", self.expr(condition, scope)?))
        })
    }

    fn window(&self, call: &WindowFunction, scope: &ColumnScope<'_>) -> Result<String> {
        let name = call.fun.name();
        let it = &call.params;
        let arguments = self.arguments(&it.args, scope)?;
        let has_frame = functions::has_frame(name);
        let function = functions::window(name, it.distinct, &arguments)?;
        let nulls = if it.null_treatment == Some(NullTreatment::IgnoreNulls) {
            " IGNORE NULLS"
        } else {
            ""
        };
        let mut clauses = Vec::new();
        if !it.partition_by.is_empty() {
            clauses.push(format!(
                "PARTITION BY {}",
                list(self.exprs(&it.partition_by, scope)?)
            ));
        }
        clauses.push(if it.order_by.is_empty() {
            "ORDER BY true".into()
        } else {
            self.order(&it.order_by, scope)?
        });
        let frame = &it.window_frame;
        let bound = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(rows) | WindowFrameBound::Following(rows)
                if frame.units == WindowFrameUnits::Groups
                    || !(rows.is_null() || rows.data_type().is_integer()) =>
            {
                Err(untranslated(format_args!("the frame `{frame}`")))
            }
            _ => Ok(bound.to_string()),
        };
        if has_frame {
            clauses.push(format!(
                "{} BETWEEN {} AND {}",
                frame.units,
                bound(&frame.start_bound)?,
                bound(&frame.end_bound)?
            ));
        }
        Ok(format!(
            "{function}{}{nulls} OVER ({})",
            self.filter(it.filter.as_deref(), scope)?,
            clauses.join(" ")
        ))
    }
}
