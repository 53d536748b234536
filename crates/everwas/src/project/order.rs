//! Which models read which.

use std::collections::BTreeSet;

use everwas_core::error::Error;
use everwas_rules::model::Kind;
use everwas_rules::names::TableName;
use everwas_sql::Catalog;

use super::{Project, ProjectModel};

impl Project {
    /// All models, each after those that it reads.
    pub(crate) fn in_order(&self) -> Vec<&ProjectModel> {
        self.sorted().0
    }

    pub(crate) fn parents<'a>(
        &'a self,
        model: &'a ProjectModel,
    ) -> impl Iterator<Item = &'a ProjectModel> {
        model
            .definition
            .reads
            .iter()
            .filter_map(|name| self.model(name))
    }

    /// The models with a table that a model reads, through views too.
    pub(crate) fn stored_parents<'a>(&'a self, model: &'a ProjectModel) -> Vec<&'a ProjectModel> {
        let mut seen = BTreeSet::new();
        let mut stored = Vec::new();
        let mut waiting = vec![model];
        while let Some(reader) = waiting.pop() {
            for parent in self
                .parents(reader)
                .filter(|it| seen.insert(&it.definition.name))
            {
                if parent.definition.kind.has_table() {
                    stored.push(parent);
                } else {
                    waiting.push(parent);
                }
            }
        }
        stored
    }

    /// The models that can be put after all that they read, in that order, and the others.
    fn sorted(&self) -> (Vec<&ProjectModel>, Vec<&ProjectModel>) {
        let mut ordered = Vec::new();
        let mut waiting = self.models().collect::<Vec<_>>();
        let mut done = BTreeSet::new();
        loop {
            let is_ready = |model: &mut &ProjectModel| {
                self.parents(model)
                    .all(|parent| done.contains(&parent.definition.name))
            };
            let ready: Vec<_> = waiting.extract_if(.., is_ready).collect();
            if ready.is_empty() {
                return (ordered, waiting);
            }
            done.extend(ready.iter().map(|model| &model.definition.name));
            ordered.extend(ready);
        }
    }

    /// Makes each circle of models a mistake of one of them, which then stops the others as any
    /// mistake does.
    pub(super) fn break_circles(&mut self) {
        while let Some(circle) = self.find_circle() {
            let steps: Vec<_> = circle
                .iter()
                .chain(circle.first())
                .map(|name| format!("`{name}`"))
                .collect();
            let error = Error::project(format!(
                "models read each other in a circle: {}",
                steps.join(" reads ")
            ))
            .with_hint(
                "a model cannot read itself; if a source has the same name as a model, rename one \
                 of them",
            );
            std::sync::Arc::make_mut(&mut self.models)
                .entry(circle[0].clone())
                .and_modify(|model| {
                    model.definition.kind = Kind::View;
                    model.definition.reads = BTreeSet::new();
                    model.mistake = Some(error);
                });
        }
    }

    /// Finds one circle. Every model that cannot be ordered reads another such model, so following
    /// them must come round.
    fn find_circle(&self) -> Option<Vec<TableName>> {
        let (_, stuck) = self.sorted();
        let mut trail = Vec::new();
        let mut model = *stuck.first()?;
        loop {
            if let Some(start) = trail.iter().position(|name| *name == model.definition.name) {
                return Some(trail.split_off(start));
            }
            trail.push(model.definition.name.clone());
            model = self
                .parents(model)
                .find(|parent| stuck.iter().any(|other| other.path == parent.path))?;
        }
    }
}
