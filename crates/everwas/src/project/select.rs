//! Choosing models: by name, by a pattern such as `a.*`, and with `+` before or after either.

use std::collections::BTreeSet;

use everwas_core::error::{Error, Result};
use everwas_rules::names::{self, TableName};
use everwas_sql::Catalog;

use super::{Project, ProjectModel};

/// Whether a name fits a pattern, in which `*` stands for any text.
pub(crate) fn fits(pattern: &str, name: &TableName) -> bool {
    let pieces: Vec<_> = pattern.split('*').map(glob::Pattern::escape).collect();
    let mut text = pieces.join("*").to_lowercase();
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    glob::Pattern::new(&text).is_ok_and(|it| it.matches(&name.to_string()))
}

impl Project {
    /// The models that `selectors` choose, or all if there is none, each after those that it reads.
    pub(crate) fn select(&self, selectors: &[String]) -> Result<Vec<&ProjectModel>> {
        let mut models = self.in_order();
        if selectors.is_empty() {
            return Ok(models);
        }
        let mut chosen = BTreeSet::new();
        for selector in selectors {
            let selector = selector.trim();
            let named = self.matching(selector.trim_matches('+'))?;
            if selector.starts_with('+') {
                chosen.extend(self.with_upstream(&models, named.clone()));
            }
            if selector.ends_with('+') {
                chosen.extend(Self::with_downstream(&models, named.clone()));
            }
            chosen.extend(named);
        }
        models.retain(|model| chosen.contains(&model.definition.name));
        Ok(models)
    }

    /// Whether one of `selectors` is just this model's name.
    pub(crate) fn is_named(&self, selectors: &[String], model: &ProjectModel) -> bool {
        let name = |it: &String| self.defaults.shortened(TableName::from_dotted(it.trim()));
        selectors.iter().any(|it| name(it) == model.definition.name)
    }

    fn matching(&self, pattern: &str) -> Result<BTreeSet<&TableName>> {
        // It may hold a password, so it is not shown.
        if pattern.contains("://") {
            return Err(Error::project("a URL stands where a model is expected")
                .with_hint("a database's URL goes into the variable that its `url_env` names"));
        }
        if !pattern.contains('*') {
            return Ok([&self.find_model(pattern)?.definition.name].into());
        }
        let found: BTreeSet<_> = self.models.keys().filter(|it| fits(pattern, it)).collect();
        if found.is_empty() {
            let known: Vec<_> = self.models.keys().map(ToString::to_string).collect();
            let hint = names::suggestion(pattern, "models", known.iter().map(String::as_str));
            return Err(Error::project(format!("no model matches `{pattern}`")).with_hint(hint));
        }
        Ok(found)
    }

    fn with_upstream<'a>(
        &'a self,
        in_order: &[&'a ProjectModel],
        mut reached: BTreeSet<&'a TableName>,
    ) -> BTreeSet<&'a TableName> {
        for model in in_order.iter().rev() {
            if reached.contains(&model.definition.name) {
                reached.extend(self.parents(model).map(|it| &it.definition.name));
            }
        }
        reached
    }

    fn with_downstream<'a>(
        in_order: &[&'a ProjectModel],
        mut reached: BTreeSet<&'a TableName>,
    ) -> BTreeSet<&'a TableName> {
        for model in in_order {
            if model.definition.reads.iter().any(|it| reached.contains(it)) {
                reached.insert(&model.definition.name);
            }
        }
        reached
    }

    /// The models that read `name`, directly or through others, in run order.
    pub(crate) fn downstream(&self, name: &TableName) -> Vec<&ProjectModel> {
        let mut models = self.in_order();
        let mut reached = Self::with_downstream(&models, [name].into());
        reached.remove(name);
        models.retain(|model| reached.contains(&model.definition.name));
        models
    }
}
