//! Refuses a `dedupe_by` or `sequence_by` that would rank numbers as text.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use everwas_core::error::{OrBug, Result};
use everwas_rules::dialect::Dialect;
use everwas_rules::model::Fragment;
use everwas_rules::names;

use super::{Query, Session};
use crate::cast::Cast;
use crate::catalog::ProjectModel;
use crate::dialect::DialectPlanner;
use crate::errors;
use crate::inferred::origins::{Dependence, Origin, Origins};
use crate::inferred::{order, walk};
use crate::planner::PlanningContext;
use crate::rewrite::normalize;

impl Session {
    /// Fails if an option that ranks rows goes by the order of uncast text that is mostly numbers.
    /// That includes the query's numbers in a column that the table stores as text, so this must
    /// come before [`Query::keep_as_text`].
    pub fn check_ranking(
        &self,
        model: &ProjectModel,
        query: &Query,
        is_stored_as_text: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let kind = &model.definition.kind;
        let dedupe_by = kind.key().and_then(|key| key.dedupe_by.as_ref());
        let sequence_by = kind.sequence_by().iter().map(|by| ("sequence_by", by));
        let mut all = sequence_by.chain(dedupe_by.map(|by| ("dedupe_by", by)));
        all.try_for_each(|(option, by)| {
            self.check_rank(model, query, option, by, &is_stored_as_text)
        })
    }

    fn check_rank(
        &self,
        model: &ProjectModel,
        query: &Query,
        option: &str,
        by: &Fragment,
        is_stored_as_text: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        let definition = &model.definition;
        let given = query.schema();
        let mut columns = walk::origins(query.resolved_plan(), None).or_bug()?;
        let mut fields = Vec::new();
        for (field, origins) in given.fields().iter().zip(&mut columns) {
            let mut data_type = field.data_type().clone();
            if data_type.is_numeric() && is_stored_as_text(field.name()) {
                data_type = DataType::Utf8View;
                *origins = Origins::from([Origin {
                    source: definition.name.to_string(),
                    column: field.name().clone(),
                    dependence: Dependence::MostlyNumbers,
                    path: Vec::new(),
                }]);
            }
            fields.push(Field::new(field.name().to_lowercase(), data_type, true));
        }
        let schema = DFSchema::try_from(Schema::new(fields)).or_bug()?;
        // A mistake in the expression is reported when it is compiled.
        let Some(expr) = self.plan_expr(&by.text, definition.dialect, &schema) else {
            return Ok(());
        };
        let scope = walk::scope(schema, columns.clone(), None);
        let Some(origin) = order::ranked_by(&expr, &scope).or_bug()? else {
            return Ok(());
        };

        // The query may have given the column another name.
        let read = expr.column_refs();
        let is_meant = |(field, origins): &(&FieldRef, &Origins)| {
            read.iter().any(|it| names::same(&it.name, field.name()))
                && origins.iter().any(|it| it.column == origin.column)
        };
        let meant = given.fields().iter().zip(&columns).find(is_meant);
        let name = meant.map_or(&origin.column, |(field, _)| field.name());
        // Once the table stores text, numbers from the source become text again.
        let or_nulls = if is_stored_as_text(name) {
            ""
        } else {
            ", or list its other cells in the source's `null_values`"
        };
        let name = names::identifier(name);
        let error = order::refusal(&format!("`{option}`"), &origin).with_hint(format!(
            "write `TRY_CAST({name} AS DOUBLE)` in `{option}`{or_nulls}; for the order of text, \
             write `{name}::STRING`"
        ));
        Err(errors::in_file(error, Some(&model.path)))
    }

    fn plan_expr(&self, sql: &str, dialect: Dialect, schema: &DFSchema) -> Option<Expr> {
        let mut syntax = dialect.parse_expr(sql).ok()?;
        let spellings = normalize::expr(&mut syntax).ok()?;
        let planner = DialectPlanner {
            state: &self.state,
            context: PlanningContext::new(&self.state, HashMap::new(), &spellings),
            dialect,
            cast: Cast::in_dialect,
        };
        planner.expr(syntax, schema).ok()
    }
}
