//! Plans DuckDB's and Spark's SQL so that it gives their answers, or is refused.
//!
//! # Placeholders
//!
//! What `a / b` or `round(x)` means depends on the types, and only DataFusion's planner knows
//! those. So the work is done in two passes:
//!
//! 1. [`placeholders`] replaces each call, operator, cast and number of the syntax tree with a
//!    *placeholder*, and refuses what it does not know. A placeholder is a custom binary operator,
//!    whose text is an index into a list that says what stood there.
//! 2. DataFusion plans the tree from its leaves up. It hands each custom operator to [`lower`] with
//!    the operands planned and typed, and takes back the expression that the dialect means.
//!
//! For DuckDB's `price / 2`, where `price` is an integer:
//!
//! ```text
//! syntax tree   price <1> (NULL <0> NULL)      0: Number("2"), 1: Operator("/")
//! lowering <0>  2, an INT
//! lowering <1>  cast(price AS DOUBLE) / 2.0    DuckDB's `/` gives no integer
//! ```
//!
//! # The other modules
//!
//! Most placeholders are lowered by looking them up in the lists of [`functions`], which spell each
//! function in DataFusion's SQL and our [`kernels`]. [`types`] has the dialects' types, and
//! [`convert`] their casts, with [`parse`] and [`float_text`]. [`formats`] and [`regex`] translate
//! time formats and regular expressions. [`native`] checks DataFusion's own SQL.

mod convert;
mod float_text;
mod formats;
mod functions;
mod kernels;
mod lower;
mod native;
mod parse;
mod placeholders;
mod regex;
mod star;
mod types;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DataFusionError, Diagnostic, Result, Span};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{NullOrdering, ParserOptions, PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::VisitMut;
use datafusion::sql::sqlparser::{ast, tokenizer};
use everwas_core::error::Error;
use everwas_rules::dialect::Dialect;

pub(crate) use self::convert::CastRules;
pub(crate) use self::kernels::times::{shift_micros, time_step};
pub(crate) use self::kernels::{Kernel, kernel};
use self::lower::{Lowerer, RelationSettler};
use self::placeholders::PlaceholderInserter;
use crate::errors::carry;
use crate::planner::PlanningContext;

/// Builds the expression that casts an operand to a type by a dialect's rules. The flag is true for
/// `TRY_CAST`. It is passed in because our cast function is itself built on this module.
pub(crate) type CastBuilder = fn(Expr, DataType, bool, CastRules) -> Expr;

/// Plans the SQL of one dialect.
pub(crate) struct DialectPlanner<'a> {
    pub state: &'a Arc<SessionState>,
    pub context: PlanningContext<'a>,
    pub dialect: Dialect,
    pub cast: CastBuilder,
}

impl DialectPlanner<'_> {
    pub(crate) fn query(mut self, mut query: ast::Query) -> Result<LogicalPlan> {
        let lowerer = self.translate(&mut query)?;
        let plan = star::plan(query, |query| {
            self.sql()
                .sql_statement_to_plan(ast::Statement::Query(Box::new(query)))
        })?;
        match lowerer {
            Some(lowerer) => lower::settle(&lowerer, plan),
            None => Ok(plan),
        }
    }

    pub(crate) fn expr(mut self, mut expr: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        self.translate(&mut expr)?;
        self.sql()
            .sql_to_expr(expr, schema, &mut PlannerContext::new())
    }

    /// Inserts the placeholders, and has the planner lower them. DataFusion's own SQL needs none,
    /// and gets no [`Lowerer`].
    fn translate(&mut self, syntax: &mut impl VisitMut) -> Result<Option<Arc<Lowerer>>> {
        if self.dialect == Dialect::Native {
            self.context
                .add_relations(Arc::new(RelationSettler::new(None)));
            let spelled = syntax.visit(&mut native::NativeChecker);
            return spelled.break_value().map_or(Ok(None), Err);
        }
        let placeholders = PlaceholderInserter::insert_all(self.dialect, syntax)?;
        let lowerer = Arc::new(Lowerer {
            state: Arc::clone(self.state),
            dialect: self.dialect,
            cast: self.cast,
            placeholders,
        });
        self.context.add_exprs(lowerer.clone());
        let settler = RelationSettler::new(Some(Arc::clone(&lowerer)));
        self.context.add_relations(Arc::new(settler));
        Ok(Some(lowerer))
    }

    fn sql(&self) -> SqlToRel<'_, PlanningContext<'_>> {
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

/// The hint for a refusal that has no better one.
const REWRITE: &str = "write it another way, or move it into a view with `dialect datafusion`";

/// The error for something that the emulation does not support.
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

/// Gives the error a position in the SQL, unless it has one.
fn locate(error: DataFusionError, at: tokenizer::Span) -> DataFusionError {
    if error
        .diagnostic()
        .is_some_and(|diagnostic| diagnostic.span.is_some())
    {
        return error;
    }
    error.with_diagnostic(Diagnostic::new_error("", Span::try_from_sqlparser_span(at)))
}
