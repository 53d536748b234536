//! Which models read which.

use std::collections::BTreeSet;

use everwas_rules::names::TableName;

use super::{Project, ProjectModel};
use crate::error::{Error, Result};

impl Project {
    /// The named models, or all if none is named, each after those that it reads.
    pub(crate) fn in_order(&self, names: &[String]) -> Result<Vec<&ProjectModel>> {
        let named: Vec<_> =
            names.iter().map(|name| Ok(&self.find_model(name)?.definition.name)).collect::<Result<_>>()?;
        let mut waiting: Vec<_> = self.models().collect();
        let mut ordered = Vec::new();
        let mut done = BTreeSet::new();
        while !waiting.is_empty() {
            let is_ready =
                |model: &&ProjectModel| self.parents(model).all(|parent| done.contains(&parent.definition.name));
            let (ready, rest): (Vec<_>, Vec<_>) = waiting.into_iter().partition(is_ready);
            if ready.is_empty() {
                return Err(self.cycle(&rest));
            }
            done.extend(ready.iter().map(|model| &model.definition.name));
            ordered.extend(ready);
            waiting = rest;
        }
        ordered.retain(|model| named.is_empty() || named.contains(&&model.definition.name));
        Ok(ordered)
    }

    /// The models that read `name`, directly or through others, in run order.
    pub(crate) fn downstream(&self, name: &TableName) -> Result<Vec<&ProjectModel>> {
        let mut reached = BTreeSet::from([name]);
        let mut models = self.in_order(&[])?;
        models.retain(|model| {
            model.definition.reads.iter().any(|read| reached.contains(read)) && reached.insert(&model.definition.name)
        });
        Ok(models)
    }

    fn parents<'a>(&'a self, model: &'a ProjectModel) -> impl Iterator<Item = &'a ProjectModel> {
        model.definition.reads.iter().filter_map(|name| self.model(name))
    }

    /// Every stuck model reads another stuck one, so following them must come round.
    fn cycle(&self, stuck: &[&ProjectModel]) -> Error {
        let is_stuck = |model: &&ProjectModel| stuck.iter().any(|other| other.path == model.path);
        let mut trail: Vec<String> = Vec::new();
        let mut next = stuck.first().copied();
        while let Some(model) = next {
            let step = format!("`{}`", model.definition.name);
            let seen = trail.iter().position(|earlier| *earlier == step);
            trail.push(step);
            trail.drain(..seen.unwrap_or(0));
            next = self.parents(model).find(is_stuck).filter(|_| seen.is_none());
        }
        Error::project(format!("models read each other in a circle: {}", trail.join(" reads ")))
            .with_hint("a model cannot read itself; if a source has the same name as a model, rename one of them")
    }
}
