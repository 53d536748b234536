//! Compiles the expressions and finds the columns that a model's options name.

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use everwas_core::error::{Error, Result};
use everwas_core::rows::hash;
use everwas_rules::model::Fragment;
use everwas_rules::names;
use everwas_sql::{RowExpr, Session};

use super::change::{ChangeDetector, TrackedExpression};
use super::lookup::{position, schema_of};
use crate::project::ProjectModel;

/// Compiles the expressions in a model's options. Its errors point at the option.
pub(super) struct OptionCompiler<'a> {
    pub session: &'a Session,
    pub model: &'a ProjectModel,
    pub schema: &'a SchemaRef,
}

impl OptionCompiler<'_> {
    pub(super) fn one(&self, option: &str, fragment: &Fragment) -> Result<RowExpr> {
        let compiled = self
            .session
            .compile(&fragment.text, self.model.definition.dialect, self.schema)
            .and_then(|compiled| {
                if compiled.columns().is_empty() {
                    return Err(
                        Error::project(format!("`{}` reads no column", fragment.text))
                            .with_hint("name a column of the query"),
                    );
                }
                Ok(compiled)
            });
        compiled.map_err(|error| {
            error
                .within(format_args!("in `{option}`"))
                .at(&self.model.path, fragment.at)
        })
    }

    pub(super) fn all(&self, option: &str, fragments: &[Fragment]) -> Result<Vec<RowExpr>> {
        fragments
            .iter()
            .map(|fragment| self.one(option, fragment))
            .collect()
    }

    pub(super) fn condition(&self, option: &str, fragment: &Fragment) -> Result<RowExpr> {
        let compiled = self.one(option, fragment)?;
        if *compiled.data_type() != DataType::Boolean {
            return Err(Error::project(format!(
                "`{option}` must be true or false, and `{}` is not",
                fragment.text
            ))
            .with_hint("write a condition, such as `op = 'D'`")
            .at(&self.model.path, fragment.at));
        }
        Ok(compiled)
    }

    pub(super) fn reads(&self, expression: &RowExpr) -> Vec<FieldRef> {
        expression
            .columns()
            .iter()
            .map(|index| self.schema.fields()[*index].clone())
            .collect()
    }

    /// The column that an option names.
    pub(super) fn column(&self, option: &str, name: &Fragment) -> Result<FieldRef> {
        let Some(at) = position(self.schema, &name.text) else {
            let known = self.schema.fields().iter().map(|it| it.name().as_str());
            let message = format!("in `{option}`: there is no column `{}`", name.text);
            return Err(Error::project(message)
                .with_hint(names::suggestion(&name.text, "columns", known))
                .at(&self.model.path, name.at));
        };
        Ok(self.schema.fields()[at].clone())
    }

    /// The names of the columns that an option lists, as the table spells them.
    pub(super) fn names(&self, option: &str, listed: &[Fragment]) -> Result<Vec<String>> {
        let name = |name| Ok(self.column(option, name)?.name().clone());
        listed.iter().map(name).collect()
    }

    pub(super) fn detector(&self, listed: &[Fragment], gone: &[String]) -> Result<ChangeDetector> {
        let mut columns = Vec::new();
        let mut expressions = Vec::new();
        for fragment in listed {
            if let Some(index) = fragment
                .as_column()
                .and_then(|name| position(self.schema, &name))
            {
                columns.push(self.schema.fields()[index].clone());
            } else {
                let expression = self.one("columns", fragment)?;
                let (lost, kept): (Vec<_>, Vec<_>) = self
                    .reads(&expression)
                    .into_iter()
                    .partition(|field| gone.contains(field.name()));
                // A column that is gone is no longer compared. Leaving out the expression likewise
                // would hide changes in its other columns.
                if let Some(lost) = lost.first()
                    && !kept.is_empty()
                {
                    return Err(Error::project(format!(
                        "`{}` in `columns` reads `{}`, which the query no longer gives",
                        fragment.text,
                        lost.name()
                    ))
                    .with_hint("take that column out of the expression")
                    .at(&self.model.path, fragment.at));
                }
                expressions.push(TrackedExpression {
                    salt: hash::salt(&fragment.text),
                    reads: self.reads(&expression),
                    expression,
                });
            }
        }
        Ok(ChangeDetector::Values {
            columns: schema_of(columns).fields().to_vec(),
            expressions,
        })
    }
}
