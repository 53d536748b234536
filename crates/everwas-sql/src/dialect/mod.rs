//! Planning DuckDB's and Spark's SQL so that it gives their answers, or is refused.
//!
//! What `a / b` or `round(x)` means depends on the types, which only DataFusion's planner knows. So
//! [`marks`] turns each call, operator, cast and number of the syntax tree into a custom operator,
//! and refuses what it does not know. The planner hands those to [`lower`] with their operands
//! planned and typed. Most of them are then looked up in the lists of [`overloads`], which spell
//! each function in DataFusion's SQL and our [`kernels`].

mod aliases;
mod arithmetic;
mod calls;
mod clauses;
mod convert;
mod formats;
mod joins;
mod kernels;
mod lower;
mod marks;
mod overloads;
mod parameters;
mod parse;
mod regex;
mod relations;
mod types;

use std::sync::Arc;

use datafusion::common::{DFSchema, DataFusionError, Diagnostic, Result, Span};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{NullOrdering, ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, VisitMut};
use datafusion::sql::sqlparser::tokenizer;
use everwas_core::error::Error;
use everwas_rules::dialect::Dialect;

pub(crate) use self::convert::Rules;
pub(crate) use self::kernels::Kernel;
use self::lower::Lowerer;
use self::placeholders::Marker;
use self::lower::relations::Relations;
use crate::errors::carry;
use crate::planner::Context;

/// Plans the SQL of one dialect.
pub(crate) struct Planner<'a> {
    pub state: &'a Arc<SessionState>,
    pub context: Context<'a>,
    pub dialect: Dialect,
}

impl Planner<'_> {
    pub(crate) fn query(mut self, mut query: ast::Query) -> Result<LogicalPlan> {
        let lowerer = self.translate(&mut query)?;
        let plan = self
            .sql()
            .sql_statement_to_plan(ast::Statement::Query(Box::new(query)))?;
        match lowerer {
            Some(lowerer) => relations::settle(&lowerer, plan),
            None => Ok(plan),
        }
    }

    pub(crate) fn expr(mut self, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.translate(&mut expr)?;
        self.sql()
            .sql_to_expr(expr, schema, &mut PlannerContext::new())
    }

    fn translate(&mut self, syntax: &mut impl VisitMut) -> Result<Option<Arc<Lowerer>>> {
        if self.dialect == Dialect::Native {
            return syntax
                .visit(&mut joins::OuterKeys(Marker::new(self.dialect)))
                .break_value()
                .map_or(Ok(None), Err);
        }
        let marks = Marker::mark(self.dialect, syntax)?;
        let lowerer = Arc::new(Lowerer {
            state: Arc::clone(self.state),
            dialect: self.dialect,
            marks,
        });
        self.context.extend(
            lowerer.clone(),
            Arc::new(Relations::new(Arc::clone(&lowerer))),
        );
        Ok(Some(lowerer))
    }

    fn sql(&self) -> SqlToRel<'_, Context<'_>> {
        let options = ParserOptions::from(&self.state.config_options().sql_parser);
        let options = match self.dialect {
            Dialect::Native => options,
            Dialect::DuckDb => options.with_default_null_ordering(NullOrdering::NullsLast),
            Dialect::Spark => options.with_default_null_ordering(NullOrdering::NullsMin),
        };
        SqlToRel::new_with_options(&self.context, options)
    }
}

fn title(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Native => "DataFusion",
        Dialect::DuckDb => "DuckDB",
        Dialect::Spark => "Spark",
    }
}

/// The next step where there is no better one.
const REWRITE: &str = "write it another way, or move it into a view with `dialect datafusion`";

fn refusal(
    dialect: Dialect,
    what: impl std::fmt::Display,
    hint: impl Into<String>,
) -> DataFusionError {
    carry(
        Error::project(format!(
            "{what} is not supported in {}'s SQL",
            title(dialect)
        ))
        .with_hint(hint.into()),
    )
}

/// Gives the error a place in the text, unless it has one.
fn locate(error: DataFusionError, at: tokenizer::Span) -> DataFusionError {
    if error
        .diagnostic()
        .is_some_and(|diagnostic| diagnostic.span.is_some())
    {
        return error;
    }
    error.with_diagnostic(Diagnostic::new_error("", Span::try_from_sqlparser_span(at)))
}
