//! What a query's text says of how it uses columns, before any source is opened.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Join,
    JoinConstraint, Query, Select, SelectItem, TableFactor, Value, VisitMut, VisitorMut,
};
use everwas_source::Usage;

use crate::syntax::{as_name, join_constraint, table_alias};

/// Functions whose first argument must be text.
const TEXT_FUNCTIONS: &str = "btrim char_length character_length ends_with initcap left length \
                              lower lpad ltrim md5 regexp_like regexp_match regexp_replace \
                              replace right rpad rtrim sha256 split_part starts_with \
                              string_to_array strpos substr translate upper";
/// Functions that parse their first argument by a format.
const PARSERS: &str =
    "strptime to_date to_timestamp try_strptime try_to_date try_to_timestamp unix_timestamp";

/// Adds to `usage` how `query` uses its columns. The query's names must be in lower case.
pub(crate) fn gather(query: &Query, usage: &mut Usage) {
    // It visits a copy, because the helpers that reach into joins and aliases need a mutable tree.
    let _ = query.clone().visit(&mut UsageCollector {
        usage,
        is_under_cast: false,
    });
}

struct UsageCollector<'a> {
    usage: &'a mut Usage,
    /// Whether the next name is the whole operand of a cast.
    is_under_cast: bool,
}

impl UsageCollector<'_> {
    /// Notes that a column is compared with a string literal, if it is.
    fn compared(&mut self, column: &Expr, other: &Expr) {
        if let (Some(name), Expr::Value(literal)) = (as_name(column), other)
            && let Value::SingleQuotedString(text) = &literal.value
        {
            self.usage
                .literals
                .insert((name.value.clone(), text.clone()));
        }
    }

    fn used_as_text(&mut self, column: &Expr) {
        if let Some(name) = as_name(column) {
            self.usage
                .literals
                .insert((name.value.clone(), String::new()));
        }
    }

    fn call(&mut self, function: &str, arguments: &[FunctionArg]) {
        let mut arguments = arguments.iter().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let Some(first) = arguments.next() else {
            return;
        };
        match function {
            "nullif" | "coalesce" | "ifnull" | "nvl" => {
                for other in arguments {
                    self.compared(first, other);
                }
            }
            "sum" | "avg" => {
                if let Some(name) = as_name(first) {
                    self.usage.summed.insert(name.value.clone());
                }
            }
            _ if PARSERS.split(' ').any(|known| known == function)
                && arguments.next().is_some() =>
            {
                self.used_as_text(first);
            }
            _ if TEXT_FUNCTIONS.split(' ').any(|known| known == function) => {
                self.used_as_text(first);
            }
            _ => {}
        }
    }

    fn joins(&mut self, joins: &mut [Join]) {
        for constraint in joins
            .iter_mut()
            .filter_map(|join| join_constraint(&mut join.join_operator))
        {
            self.usage.all |= matches!(constraint, JoinConstraint::Natural);
            if let JoinConstraint::Using(names) = constraint {
                let parts = names
                    .iter()
                    .flat_map(|name| &name.0)
                    .filter_map(|part| part.as_ident());
                self.usage.bare.extend(parts.map(|part| part.value.clone()));
            }
        }
    }
}

impl VisitorMut for UsageCollector<'_> {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let is_star = |item: &SelectItem| {
            matches!(
                item,
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
            )
        };
        self.usage.all |= select.projection.iter().any(is_star);
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.usage.aliases.insert(alias.value.to_lowercase());
            }
        }
        select
            .from
            .iter_mut()
            .for_each(|table| self.joins(&mut table.joins));
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        self.usage.all |= !query.pipe_operators.is_empty();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::NestedJoin {
            table_with_joins, ..
        } = factor
        {
            self.joins(&mut table_with_joins.joins);
        }
        let is_table = matches!(
            factor,
            TableFactor::Table { .. } | TableFactor::NestedJoin { .. }
        );
        self.usage.all |=
            is_table && table_alias(factor).is_some_and(|alias| !alias.columns.is_empty());
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        let names = match &*expr {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(parts) => parts,
            _ => &[],
        };
        if let Some((_, outer)) = names.split_last() {
            self.usage
                .named
                .extend(names.iter().map(|name| name.value.clone()));
            let bare = if std::mem::take(&mut self.is_under_cast) {
                outer
            } else {
                names
            };
            self.usage
                .bare
                .extend(bare.iter().map(|name| name.value.clone()));
        }
        match &*expr {
            Expr::Cast {
                expr, data_type, ..
            } => {
                let is_nested = matches!(
                    data_type,
                    DataType::Array(_) | DataType::Struct(..) | DataType::Map(..)
                );
                self.is_under_cast = !is_nested && as_name(expr).is_some();
            }
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq | BinaryOperator::NotEq,
                right,
            }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right) => {
                self.compared(left, right);
                self.compared(right, left);
            }
            Expr::InList { expr, list, .. } => {
                for other in list {
                    self.compared(expr, other);
                }
            }
            Expr::Case {
                operand: Some(operand),
                conditions,
                ..
            } => {
                for when in conditions {
                    self.compared(operand, &when.condition);
                }
            }
            Expr::Like { expr, .. }
            | Expr::ILike { expr, .. }
            | Expr::SimilarTo { expr, .. }
            | Expr::Trim { expr, .. }
            | Expr::Substring { expr, .. }
            | Expr::BinaryOp {
                left: expr,
                op: BinaryOperator::PGRegexMatch | BinaryOperator::PGRegexNotMatch,
                ..
            } => {
                self.used_as_text(expr);
            }
            Expr::Function(function) => {
                if let FunctionArguments::List(list) = &function.args {
                    self.call(&function.name.to_string().to_lowercase(), &list.args);
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
