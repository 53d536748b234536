//! Planned expressions as Spark SQL.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::expr::{
    AggregateFunction, Case, NullTreatment, ScalarFunction, Sort, WindowFunction,
};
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
use crate::errors;
use crate::planner::has_subquery;
use crate::range_join::overlap;
use crate::rewrite::overflow;
use crate::simplify::Simplifier;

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
        Simplifier::new(self.state, &scope.schema)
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
        if !is_constant {
            return None;
        }
        let simplified = self.simplified(expr, scope).ok()?;
        simplified.unalias().as_literal().cloned()
    }

    /// The expression in Spark SQL, or an error if Spark might give another result.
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
        if let Some([[start, end], [other_start, other_end]]) = overlap::spans(expr) {
            let is_before = |start, end| -> Result<_> {
                Ok(format!("({} < {}) IS NOT FALSE", sql(start)?, sql(end)?))
            };
            let parts = [is_before(start, other_end)?, is_before(other_start, end)?];
            return Ok(format!("({})", parts.join(" AND ")));
        }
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
            E::Between(between) => {
                let low = sql(&between.low)?;
                let high = sql(&between.high)?;
                let not = not(between.negated);
                test(&between.expr, &format!("{not}BETWEEN {low} AND {high}"))
            }
            E::InList(in_list) => {
                let items = list(self.exprs(&in_list.list, scope)?);
                let not = not(in_list.negated);
                test(&in_list.expr, &format!("{not}IN ({items})"))
            }
            E::Like(like) if matches!(like.escape_char, None | Some('\\')) => {
                let word = if like.case_insensitive {
                    "ILIKE"
                } else {
                    "LIKE"
                };
                let pattern = sql(&like.pattern)?;
                let not = not(like.negated);
                test(&like.expr, &format!("{not}{word} {pattern}"))
            }
            E::Case(case) => self.case(case, scope),
            E::Cast(cast) => plain(&cast.expr, cast.field.data_type(), false),
            E::TryCast(cast) => plain(&cast.expr, cast.field.data_type(), true),
            E::ScalarFunction(call) => self.scalar(call, &scope.type_of(expr)?, scope),
            E::AggregateFunction(call) => {
                text::cast(&self.aggregate_call(call, scope)?, &scope.type_of(expr)?)
            }
            E::WindowFunction(call) => {
                text::cast(&self.window(call, scope)?, &scope.type_of(expr)?)
            }
            E::Exists(exists) => {
                let query = self.subquery(&exists.subquery, scope)?;
                Ok(format!("({}EXISTS {query})", not(exists.negated)))
            }
            E::InSubquery(in_query) => {
                let query = self.subquery(&in_query.subquery, scope)?;
                test(
                    &in_query.expr,
                    &format!("{}IN {query}", not(in_query.negated)),
                )
            }
            E::ScalarSubquery(subquery) => self.subquery(subquery, scope),
            E::GroupingSet(_) => Err(untranslated("`ROLLUP`, `CUBE` or `GROUPING SETS`")),
            other => Err(untranslated(format_args!("`{}`", other.human_display()))),
        }
    }

    /// A call of a scalar function whose result has the type `to`.
    fn scalar(
        &self,
        call: &ScalarFunction,
        to: &DataType,
        scope: &ColumnScope<'_>,
    ) -> Result<String> {
        // Checked arithmetic and the dialects' kernels are operators to Spark.
        let operator = overflow::operator(call).or_else(|| functions::operator(call.name()));
        if let Some(operator) = operator
            && let [left, right] = &call.args[..]
        {
            return self.binary(left, operator, right, to, scope);
        }
        let arguments = self.arguments(&call.args, scope)?;
        text::cast(&functions::scalar(call.name(), &arguments)?, to)
    }

    fn aggregate_call(&self, call: &AggregateFunction, scope: &ColumnScope<'_>) -> Result<String> {
        let name = call.func.name();
        let params = &call.params;
        if !params.order_by.is_empty() {
            return Err(untranslated(format_args!("`{name}` with `ORDER BY`")));
        }
        let arguments = self.arguments(&params.args, scope)?;
        let function = functions::aggregate(name, params.distinct, &arguments)?;
        Ok(function + &self.filter(params.filter.as_deref(), scope)?)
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
        let mut parts = vec![match &case.expr {
            Some(operand) => after("CASE", operand)?,
            None => "CASE".into(),
        }];
        for (when, then) in &case.when_then_expr {
            parts.extend([after("WHEN", when)?, after("THEN", then)?]);
        }
        if let Some(otherwise) = &case.else_expr {
            parts.push(after("ELSE", otherwise)?);
        }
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

    /// The `ORDER BY` clause for these keys. It is empty if there are none.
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
        let params = &call.params;
        let arguments = self.arguments(&params.args, scope)?;
        let has_frame = functions::has_frame(name);
        let function = functions::window(name, params.distinct, &arguments)?;
        let nulls = if params.null_treatment == Some(NullTreatment::IgnoreNulls) {
            " IGNORE NULLS"
        } else {
            ""
        };
        let mut clauses = Vec::new();
        if !params.partition_by.is_empty() {
            clauses.push(format!(
                "PARTITION BY {}",
                list(self.exprs(&params.partition_by, scope)?)
            ));
        }
        clauses.push(if params.order_by.is_empty() {
            "ORDER BY true".into()
        } else {
            self.order(&params.order_by, scope)?
        });
        let frame = &params.window_frame;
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
            self.filter(params.filter.as_deref(), scope)?,
            clauses.join(" ")
        ))
    }
}
