//! The second pass: lowers each placeholder to DataFusion's expressions, now that its operands have
//! types. The [parent module](super) explains placeholders.
//!
//! [`arithmetic`] lowers the operators on numbers. [`overloads`] looks any other call up, with
//! [`parameters`] and [`clauses`]. [`unify`] and [`relations`] give one type to values that meet.

mod arithmetic;
mod clauses;
mod overloads;
mod parameters;
mod relations;
mod unify;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion::sql::sqlparser::tokenizer::Span;
use everwas_core::types::sql_name;
use everwas_rules::dialect::Dialect;

use self::clauses::CallClauses;
pub(super) use self::relations::{RelationSettler, settle};
use super::placeholders::Placeholder;
use super::types::TypeKind;
use super::{CastBuilder, CastRules, REWRITE, locate, refusal, types};
use crate::planner::field_named;
use crate::simplify::Simplifier;

/// The planner extension that lowers placeholders.
#[derive(Debug)]
pub(super) struct Lowerer {
    pub state: Arc<SessionState>,
    pub dialect: Dialect,
    pub cast: CastBuilder,
    pub placeholders: Vec<(Placeholder, Span)>,
}

/// An expression and its type.
#[derive(Clone)]
struct Typed {
    expr: Expr,
    data_type: DataType,
}

impl Typed {
    fn new(expr: Expr, schema: &DFSchema) -> Result<Self> {
        let data_type = expr.get_type(schema).map_err(|error| {
            let missing = expr
                .column_refs()
                .into_iter()
                .find(|column| !schema.has_column(column));
            match missing.and_then(|column| column.spans().first()) {
                Some(span) => {
                    error.with_diagnostic(datafusion::common::Diagnostic::new_error("", Some(span)))
                }
                None => error,
            }
        })?;
        Ok(Self { expr, data_type })
    }

    fn all(exprs: Vec<Expr>, schema: &DFSchema) -> Result<Vec<Self>> {
        exprs
            .into_iter()
            .map(|expr| Self::new(expr, schema))
            .collect()
    }

    fn kind(&self) -> TypeKind {
        TypeKind::of(&self.data_type)
    }
}

impl ExprPlanner for Lowerer {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let BinaryOperator::Custom(index) = &raw.op else {
            return Ok(PlannerResult::Original(raw));
        };
        let Some((placeholder, at)) = index
            .parse()
            .ok()
            .and_then(|index: usize| self.placeholders.get(index))
        else {
            return internal_err!("an operator has no placeholder");
        };
        self.lower(placeholder, raw.left, raw.right, schema)
            .map(PlannerResult::Planned)
            .map_err(|error| locate(error, *at))
    }
}

impl Lowerer {
    fn refusal(&self, what: impl std::fmt::Display, hint: &str) -> DataFusionError {
        refusal(self.dialect, what, hint)
    }

    fn lower(
        &self,
        placeholder: &Placeholder,
        left: Expr,
        right: Expr,
        schema: &DFSchema,
    ) -> Result<Expr> {
        let typed = |exprs| Typed::all(exprs, schema);
        match placeholder {
            Placeholder::Number(written) => types::number(self.dialect, written)
                .map(lit)
                .ok_or_else(|| {
                    self.refusal(
                        format_args!("the number `{written}`"),
                        "write it as a string, and cast that",
                    )
                }),
            Placeholder::Operator(name) => {
                self.call(name, typed(vec![left, right])?, &CallClauses::default())
            }
            Placeholder::Call(name) => {
                let (arguments, clauses) = CallClauses::split(left)?;
                self.call(name, typed(arguments)?, &clauses)
            }
            Placeholder::Cast {
                to,
                is_try,
                is_local,
            } => {
                let rules = CastRules {
                    dialect: self.dialect,
                    is_local: *is_local,
                    is_implied: false,
                };
                self.cast(Typed::new(left, schema)?, to, *is_try, rules)
            }
            Placeholder::Unify => self.unify_parts(left, schema),
            Placeholder::Alias => Ok(right),
            Placeholder::ColumnOrAlias => self.column_or_alias(left, right, schema),
            Placeholder::ColumnFirst => Ok(column_first(left, schema)),
        }
    }

    /// The column that `name` names, or else the expression that has it as an alias.
    fn column_or_alias(&self, name: Expr, aliased: Expr, schema: &DFSchema) -> Result<Expr> {
        let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = &name else {
            return Ok(name);
        };
        let columns = schema.qualified_fields_with_unqualified_name(&column.name);
        if !columns.is_empty() {
            return Ok(name);
        }
        // A second copy of the expression would give another value.
        if aliased.is_volatile() {
            let what = format!(
                "using the random value `{}` again in its own `SELECT`",
                column.name
            );
            return Err(self.refusal(what, "work it out in a CTE"));
        }
        Ok(aliased)
    }

    /// Lowers a call of a function or an operator.
    fn call(&self, name: &str, arguments: Vec<Typed>, clauses: &CallClauses) -> Result<Expr> {
        if clauses.is_empty() {
            if let Some(expr) = self.arithmetic(name, &arguments)? {
                return Ok(expr);
            }
            if let Some(operator) = comparison(name) {
                let [left, right] = <[Expr; 2]>::try_from(self.comparable(arguments)?)
                    .or_else(|_| internal_err!("{name}"))?;
                return Ok(binary_expr(left, operator, right));
            }
            if let ("nullif", [value, _]) = (name, &arguments[..]) {
                return self.null_if(value.clone(), arguments);
            }
            if name == "[]"
                && let [value, key] = &arguments[..]
                && let Expr::Literal(key, _) = &key.expr
                && let Some(field) = key
                    .try_as_str()
                    .flatten()
                    .and_then(|key| field_named(&value.data_type, key))
            {
                return Ok(datafusion::functions::core::expr_fn::get_field(
                    value.expr.clone(),
                    field.name().as_str(),
                ));
            }
        }
        self.overload(name, &arguments, clauses)
    }

    /// Lowers `nullif`, which keeps the type of its first argument. DataFusion's own `nullif` is
    /// used where it can be, because cast pushdown sees through it.
    fn null_if(&self, value: Typed, both: Vec<Typed>) -> Result<Expr> {
        let keeps_type = self.common(both.iter().map(|one| &one.data_type))? == value.data_type;
        let is_text = both.iter().all(|one| one.kind() == TypeKind::Text);
        let Ok([left, right]) = <[Expr; 2]>::try_from(self.unify(both)?) else {
            return internal_err!("nullif");
        };
        if keeps_type || is_text {
            return Ok(datafusion::functions::core::expr_fn::nullif(left, right));
        }
        let null = lit(ScalarValue::try_from(&value.data_type)?);
        datafusion::logical_expr::when(left.eq(right), null).otherwise(value.expr)
    }

    /// Lowers a cast, or refuses one whose rules we do not know.
    fn cast(&self, value: Typed, to: &DataType, is_try: bool, rules: CastRules) -> Result<Expr> {
        let from = &value.data_type;
        let kind = TypeKind::of(to);
        if rules.converts(from, to) {
            return Ok((self.cast)(value.expr, to.clone(), is_try, rules));
        }
        let is_alike = match (from, to) {
            (DataType::List(from), DataType::List(to)) => {
                types::widens(from.data_type(), to.data_type())
            }
            _ => {
                types::widens(from, to)
                    || (self.dialect == Dialect::Spark
                        && (value.kind(), kind) == (TypeKind::Text, TypeKind::Binary))
            }
        };
        if !is_alike || is_try {
            return Err(self.refusal(
                format_args!("a cast of {} to {}", sql_name(from), sql_name(to)),
                REWRITE,
            ));
        }
        Ok(cast(value.expr, to.clone()))
    }

    /// The value as the dialect would convert it with no cast written.
    fn coerce(&self, value: Typed, to: &DataType) -> Result<Expr> {
        if value.data_type == *to
            || (value.kind(), TypeKind::of(to)) == (TypeKind::Text, TypeKind::Text)
        {
            return Ok(value.expr);
        }
        if let Expr::Literal(ScalarValue::Null, _) = value.expr {
            return ScalarValue::try_from(to).map(lit);
        }
        let is_literal = matches!(value.expr, Expr::Literal(..));
        let is_local = self.dialect == Dialect::DuckDb && *to != types::zoned();
        let rules = CastRules {
            dialect: self.dialect,
            is_local,
            is_implied: true,
        };
        let expr = self.cast(value, to, false, rules)?;
        Ok(match self.constant(&expr) {
            Some(constant) if is_literal => lit(constant),
            _ => expr,
        })
    }

    /// The value of an expression that reads no row.
    fn constant(&self, expr: &Expr) -> Option<ScalarValue> {
        let simplifier = Simplifier::new(&*self.state, &Arc::new(DFSchema::empty()));
        match expr {
            Expr::Literal(value, _) => Some(value.clone()),
            _ if expr.any_column_refs() || !crate::planner::is_repeatable(expr) => None,
            _ => simplifier
                .simplify(simplifier.coerce(expr.clone()).ok()?)
                .ok()?
                .as_literal()
                .cloned(),
        }
    }
}

fn comparison(name: &str) -> Option<Operator> {
    Some(match name {
        "=" => Operator::Eq,
        "<>" => Operator::NotEq,
        "<" => Operator::Lt,
        "<=" => Operator::LtEq,
        ">" => Operator::Gt,
        ">=" => Operator::GtEq,
        "<=>" => Operator::IsNotDistinctFrom,
        "is distinct from" => Operator::IsDistinctFrom,
        _ => return None,
    })
}

/// The first column of a table that `name` names, or else `name` itself.
fn column_first(name: Expr, schema: &DFSchema) -> Expr {
    let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = &name else {
        return name;
    };
    let columns = schema.qualified_fields_with_unqualified_name(&column.name);
    match columns.into_iter().find(|(table, _)| table.is_some()) {
        Some(column) => Expr::Column(Column::from(column)),
        None => name,
    }
}
