//! The columns that `track` is told to treat in another way than the rest.

use everwas_core::error::{Error, Result};
use everwas_rules::model::{Fragment, History, Tracked};
use everwas_rules::names::{self, identifier};
use everwas_rules::renames::Renames;

use super::current;
use crate::project::ProjectModel;

/// The columns of `--except`, `--overwrite` and `--scope`.
#[derive(Clone, Debug, Default)]
pub(super) struct Roles {
    pub except: Vec<String>,
    pub overwrite: Vec<String>,
    pub scope: Vec<String>,
}

fn list(columns: &[String]) -> String {
    let names: Vec<_> = columns.iter().map(|it| identifier(it)).collect();
    names.join(", ")
}

impl Roles {
    /// These, as `columns` spell them after `renames`.
    pub(super) fn spelt(&self, renames: &Renames, columns: &[String]) -> Self {
        Self {
            except: current(&self.except, renames, columns),
            overwrite: current(&self.overwrite, renames, columns),
            scope: current(&self.scope, renames, columns),
        }
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = &String> {
        self.except.iter().chain(&self.overwrite).chain(&self.scope)
    }

    /// The model's options, from `columns` on.
    pub(super) fn options(&self) -> Vec<String> {
        let mut options = vec!["columns *".to_owned()];
        if !self.except.is_empty() {
            options[0] = format!("columns * EXCEPT ({})", list(&self.except));
        }
        for (option, columns) in [
            ("overwrite_columns", &self.overwrite),
            ("scope_by", &self.scope),
        ] {
            if !columns.is_empty() {
                options.push(format!("{option} [{}]", list(columns)));
            }
        }
        options
    }

    /// Fails unless a model that is there already gives these columns their roles.
    pub(super) fn check_same(&self, model: &ProjectModel, history: &History) -> Result<()> {
        let except = match &history.tracked {
            Tracked::Except(columns) => columns.as_slice(),
            Tracked::All | Tracked::Listed(_) => &[],
        };
        let has = |given: &[String], own: &[Fragment]| {
            let name = |it: &Fragment| it.as_column().unwrap_or_else(|| it.text.clone());
            let own: Vec<_> = own.iter().map(name).collect();
            let given = current(given, &Renames::default(), &own);
            given
                .iter()
                .all(|column| own.iter().any(|it| names::same(it, column)))
        };
        if has(&self.except, except)
            && has(&self.overwrite, &history.overwritten)
            && has(&self.scope, &model.definition.scope_by)
        {
            return Ok(());
        }
        let options = self.spelt(&Renames::default(), &[]).options();
        let options = &options[usize::from(self.except.is_empty())..];
        Err(Error::project(format!(
            "`{}` tracks this export already, with other options",
            model.definition.name
        ))
        .with_hint(format!(
            "write `{}` into `{}`, or start another history with `--name`",
            options.join(", "),
            model.path.display()
        )))
    }
}
