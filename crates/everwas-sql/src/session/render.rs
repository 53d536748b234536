//! Expands the macros of a model's SQL for one run.

use std::cell::RefCell;
use std::path::Path;

use everwas_core::error::{Error, Result};
use everwas_core::types;
use everwas_rules::dialect::Dialect;
use everwas_rules::macros::Scope;
use everwas_rules::sql::SyntaxError;

use super::Session;
use crate::catalog::ProjectModel;

impl Session {
    /// The model's query, with its macros expanded.
    pub(crate) fn render(&self, model: &ProjectModel) -> Result<String> {
        let definition = &model.definition;
        let (sql, _) = self.with_macros(model, &model.path, definition.dialect, |scope| {
            definition.render(scope)
        })?;
        Ok(sql)
    }

    /// Calls `work` with the scope that the model's macros see in this run. Its errors point into
    /// the file at `path`.
    pub fn with_macros<T>(
        &self,
        model: &ProjectModel,
        path: &Path,
        dialect: Dialect,
        work: impl FnOnce(Scope<'_>) -> Result<T, SyntaxError>,
    ) -> Result<T> {
        // `columns_of` cannot return an error, so it leaves it here.
        let failure = RefCell::new(None);
        let columns_of = |relation: &str| {
            let query = self.plan_text(&format!("SELECT * FROM {relation}"), None, dialect);
            let schema = query
                .map_err(|error| failure.replace(Some(error)))
                .ok()?
                .schema();
            Some(
                schema
                    .fields()
                    .iter()
                    .map(|field| (field.name().clone(), types::sql_name(field.data_type())))
                    .collect(),
            )
        };
        let variables = &model.definition.variables;
        let catalog = self.catalog.defaults().catalog.as_deref();
        let done = work(Scope {
            dialect,
            variables,
            catalog,
            times: self.times,
            columns_of: &columns_of,
        });
        match failure.into_inner() {
            Some(error) => Err(error.within(format_args!(
                "`{}`: `@STAR` and `@UNION` take models and sources",
                path.display()
            ))),
            None => done.map_err(|error| Error::syntax(path, error)),
        }
    }
}
