//! Which uncast columns of text files decide the type of an expression.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion, TreeNodeVisitor};
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use everwas_core::types::{is_text, timestamp};

use crate::cast::Cast;

/// Functions that give one of their arguments, or a list of them.
const CHOOSERS: &str = "array_agg coalesce greatest ifnull lag lead least make_array nvl";
/// Functions that give their first argument or an item of it, perhaps tidied.
const TIDIERS: &str = "_duckdb_lower _duckdb_upper _replace any_value array_distinct array_element \
                       btrim first_value last_value lower ltrim nth_value nullif regexp_replace \
                       replace rtrim trim upper";

/// How a value depends on the cells of a column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependence {
    /// It is one of the column's values, in the type that fits them all.
    Typed,
    /// It is worked out from them, and its type would widen with theirs.
    Computed,
    /// It is one of the column's values, which are text although most are numbers.
    MostlyNumbers,
}

/// An uncast column of a text file that a value comes from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub source: String,
    pub column: String,
    pub dependence: Dependence,
    /// If the query has put it into a struct, the fields that lead to it, innermost first.
    pub path: Vec<String>,
}

impl Origin {
    fn is_mostly_numbers(&self) -> bool {
        self.dependence == Dependence::MostlyNumbers
    }
}

pub(crate) type Origins = BTreeSet<Origin>;

/// The origins of the columns of a subquery that stands in a scope.
pub(super) type SubqueryOrigins = fn(&LogicalPlan, &Scope<'_>) -> Result<Vec<Origins>>;

/// The columns that an expression can read, and their origins.
pub(crate) struct Scope<'a> {
    pub(super) schema: DFSchema,
    pub(super) columns: Vec<Origins>,
    /// The scope in which the subquery stands, if this is of one.
    pub(super) outer: Option<&'a Scope<'a>>,
    pub(super) of_subquery: SubqueryOrigins,
}

impl Scope<'_> {
    /// The origins of the value of `expr`.
    pub(super) fn origins(&self, expr: &Expr) -> Result<Origins> {
        let mut tracer = Tracer {
            scope: self,
            stack: Vec::new(),
        };
        expr.visit(&mut tracer)?;
        Ok(tracer.stack.pop().unwrap_or_default())
    }

    /// The first origin of `expr` on which it depends in this way.
    pub(super) fn find(&self, expr: &Expr, dependence: Dependence) -> Result<Option<Origin>> {
        let mut origins = self.origins(expr)?.into_iter();
        Ok(origins.find(|origin| origin.dependence == dependence))
    }

    /// Whether `expr` has a type that passes `test`. One that has none is left to the analyzer.
    pub(super) fn has_type(&self, expr: &Expr, test: impl Fn(&DataType) -> bool) -> bool {
        expr.get_type(&self.schema).is_ok_and(|it| test(&it))
    }

    pub(super) fn column(&self, column: &Column) -> Option<(&FieldRef, &Origins)> {
        let at = self.schema.maybe_index_of_column(column)?;
        self.schema.fields().get(at).zip(self.columns.get(at))
    }

    /// A column of the nearest outer query that has it.
    pub(super) fn outer_column(&self, column: &Column) -> Option<(&FieldRef, &Origins)> {
        std::iter::successors(self.outer, |scope| scope.outer)
            .find_map(|scope| scope.column(column))
    }

    /// The origins of `expr`, given those of its operands.
    fn step(&self, expr: &Expr, operands: &Operands<'_>) -> Result<Origins> {
        let of_column = |found: Option<(_, &Origins)>| found.map(|(_, origins)| origins.clone());
        Ok(match expr {
            Expr::Column(column) => of_column(self.column(column)).unwrap_or_default(),
            Expr::OuterReferenceColumn(_, column) => {
                of_column(self.outer_column(column)).unwrap_or_default()
            }
            Expr::ScalarSubquery(subquery) => {
                let columns = (self.of_subquery)(&subquery.subquery, self)?;
                columns.into_iter().next().unwrap_or_default()
            }
            _ if operands.0.iter().all(|(_, origins)| origins.is_empty()) => Origins::new(),
            Expr::Alias(alias) => operands.of([&*alias.expr]),
            Expr::Cast(_) | Expr::TryCast(_) => Origins::new(),
            _ => self.computed(expr, operands),
        })
    }

    /// The origins of a `CASE`, a call or an operator.
    fn computed(&self, expr: &Expr, operands: &Operands<'_>) -> Origins {
        let Ok(data_type) = expr.get_type(&self.schema) else {
            return Origins::new();
        };
        let passed = match (expr, call(expr)) {
            (Expr::Case(case), _) => {
                let results = case.when_then_expr.iter().map(|(_, then)| then);
                operands.of(results.chain(&case.else_expr).map(AsRef::as_ref))
            }
            (_, Some((name @ ("struct" | "named_struct"), arguments))) => {
                return in_struct(name, arguments, &data_type, operands);
            }
            (_, Some(("get_field", [record, names @ ..]))) => {
                names.iter().fold(operands.of([record]), in_field)
            }
            (_, Some(("nvl2", [_, results @ ..]))) => operands.of(results),
            (_, Some((_, arguments))) if Cast::called(expr).is_some() => {
                let is_implied = Cast::called(expr).is_some_and(|(_, cast)| cast.is_implied());
                operands.of(arguments.iter().filter(|_| is_implied))
            }
            (_, Some((name, arguments))) if is_among(name, CHOOSERS) => operands.of(arguments),
            (_, Some((name, arguments))) if is_among(name, TIDIERS) => {
                operands.of(arguments.first())
            }
            _ if self.widens(expr, &data_type, operands) => {
                let all = operands.0.iter().flat_map(|(_, origins)| origins);
                let computed = |origin: &Origin| Origin {
                    dependence: Dependence::Computed,
                    ..origin.clone()
                };
                all.filter(|origin| !origin.is_mostly_numbers())
                    .map(computed)
                    .collect()
            }
            _ => Origins::new(),
        };
        let is_open = data_type.is_nested() || data_type.is_null();
        // Until the plan is analyzed, a `CASE` or a union has the type of its first branch,
        // although any branch of text makes it text.
        let is_mistyped = |(operand, origins): &(&Expr, Origins)| {
            origins.iter().any(Origin::is_mostly_numbers)
                && self.has_type(operand, DataType::is_numeric)
        };
        let stays_text = is_text(&data_type)
            || matches!(expr, Expr::Case(_))
            || operands.0.iter().any(is_mistyped);
        let still_holds = |origin: &Origin| match origin.dependence {
            Dependence::MostlyNumbers => is_open || stays_text,
            _ => is_open || can_widen(&data_type),
        };
        passed.into_iter().filter(still_holds).collect()
    }

    /// Whether the type of `expr` would widen with those of its operands, as that of `sum(x)` does
    /// and that of `count(x)` does not. It is tried out, so that no list of functions is needed.
    fn widens(&self, expr: &Expr, data_type: &DataType, operands: &Operands<'_>) -> bool {
        let mut origins = operands.0.iter().map(|(_, origins)| origins);
        let trial = expr.clone().map_children(|operand| {
            if origins.next().is_none_or(Origins::is_empty) {
                return Ok(Transformed::no(operand));
            }
            let wider = widened(&operand.get_type(&self.schema)?);
            Ok(Transformed::yes(lit(ScalarValue::try_from(&wider)?)))
        });
        // The days between two dates become an interval, which is no wider number.
        let is_wider =
            |new: &DataType| new != data_type && (new.is_floating() || !data_type.is_integer());
        trial.is_ok_and(|trial| self.has_type(&trial.data, is_wider))
    }
}

/// The operands of an expression, each with its origins.
struct Operands<'a>(Vec<(&'a Expr, Origins)>);

impl Operands<'_> {
    /// All the origins of the `chosen` operands.
    fn of<'a>(&self, chosen: impl IntoIterator<Item = &'a Expr>) -> Origins {
        let find = |one| self.0.iter().find(|(other, _)| std::ptr::eq(*other, one));
        let found = chosen.into_iter().map(std::ptr::from_ref).filter_map(find);
        found.flat_map(|(_, origins)| origins).cloned().collect()
    }
}

/// Works out origins from the leaves of an expression up.
struct Tracer<'a> {
    scope: &'a Scope<'a>,
    /// The origins of the expressions whose parent is yet to come.
    stack: Vec<Origins>,
}

impl<'n> TreeNodeVisitor<'n> for Tracer<'_> {
    type Node = Expr;

    fn f_up(&mut self, expr: &'n Expr) -> Result<TreeNodeRecursion> {
        let mut children = Vec::new();
        expr.apply_children(|child| {
            children.push(child);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let first = self.stack.len().saturating_sub(children.len());
        let operands = Operands(
            children
                .into_iter()
                .zip(self.stack.drain(first..))
                .collect(),
        );
        self.stack.push(self.scope.step(expr, &operands)?);
        Ok(TreeNodeRecursion::Continue)
    }
}

/// The origins of a struct that the function `name` builds, each under its field.
fn in_struct(name: &str, arguments: &[Expr], built: &DataType, operands: &Operands<'_>) -> Origins {
    let mut all = Origins::new();
    let DataType::Struct(fields) = built else {
        return all;
    };
    let names = usize::from(name == "named_struct");
    for (field, value) in fields
        .iter()
        .zip(arguments.iter().skip(names).step_by(names + 1))
    {
        for mut origin in operands.of([value]) {
            origin.path.push(field.name().clone());
            all.insert(origin);
        }
    }
    all
}

/// Those origins of a struct that the field with this `name` has.
fn in_field(origins: Origins, name: &Expr) -> Origins {
    let name = name.as_literal().and_then(|name| name.try_as_str()?);
    let inside = |mut origin: Origin| {
        let field = origin.path.pop();
        (field.is_none() || field.as_deref() == name).then_some(origin)
    };
    origins.into_iter().filter_map(inside).collect()
}

/// The name and the arguments of a scalar, aggregate or window function.
pub(super) fn call(expr: &Expr) -> Option<(&str, &[Expr])> {
    match expr {
        Expr::ScalarFunction(call) => Some((call.name(), &call.args)),
        Expr::AggregateFunction(call) => Some((call.func.name(), &call.params.args)),
        Expr::WindowFunction(call) => Some((call.fun.name(), &call.params.args)),
        _ => None,
    }
}

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// Whether one more cell could change this type to another that computes differently.
pub(super) fn can_widen(data_type: &DataType) -> bool {
    data_type.is_integer() || *data_type == DataType::Date32
}

/// The type that such a cell would give.
fn widened(data_type: &DataType) -> DataType {
    let field = |it: &FieldRef| Arc::new(Field::clone(it).with_data_type(widened(it.data_type())));
    match data_type {
        DataType::Date32 => timestamp(),
        DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(field(entries), *is_sorted),
        _ if data_type.is_integer() || data_type.is_null() => DataType::Float64,
        _ => data_type.clone(),
    }
}
