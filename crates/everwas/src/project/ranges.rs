//! Which models read a range of time.

use everwas_core::error::{Error, Result};
use everwas_rules::model::Ranges;
use everwas_rules::time::Time;

use super::{Project, ProjectModel};

impl Project {
    /// Whether a run of the model reads the intervals that are due, rather than its whole query.
    pub(crate) fn reads_intervals(&self, model: &ProjectModel) -> Result<bool> {
        let definition = &model.definition;
        let ranges = definition.kind.traits().ranges;
        let Some(user) = self.interval_user(model) else {
            return Ok(ranges == Ranges::Always);
        };
        let hint = match ranges {
            _ if definition.is_embedded() => return Ok(false),
            Ranges::Never => {
                "use `@execution_ds` and its like, or a kind such as INCREMENTAL_BY_TIME_RANGE"
            }
            _ if definition.ingest_column.is_some() => {
                "remove the filter: with an `ingest_column`, only new batches are read"
            }
            Ranges::OnceInOrder if definition.schedule.allow_partials => {
                "remove `allow_partials`, which would append rows twice"
            }
            Ranges::OnceInOrder | Ranges::InOrder | Ranges::AnyOrder | Ranges::Always => {
                return Ok(true);
            }
        };
        let kind = definition.kind_name;
        let error = Error::project(format!(
            "`@start_` and `@end_` macros have no value in this {kind} model"
        ))
        .with_hint(hint);
        Err(match user.definition.uses.interval {
            Some(at) => error.at(&user.path, at),
            None => error,
        })
    }

    /// The model itself or one that it embeds, whichever first reads `@start_*` or `@end_*`.
    fn interval_user<'a>(&'a self, model: &'a ProjectModel) -> Option<&'a ProjectModel> {
        if model.definition.uses.interval.is_some() {
            return Some(model);
        }
        self.parents(model)
            .filter(|parent| parent.definition.is_embedded())
            .find_map(|parent| self.interval_user(parent))
    }

    /// The earliest `start` among the nearest models above this one that have any.
    pub(crate) fn parents_start(&self, model: &ProjectModel, now: Time) -> Option<Time> {
        let mut starts = std::collections::BTreeMap::new();
        let inherited = |model, starts: &std::collections::BTreeMap<_, Option<Time>>| {
            self.parents(model)
                .filter_map(|parent| *starts.get(&parent.definition.name)?)
                .min()
        };
        for earlier in self.in_order() {
            let start = earlier
                .definition
                .schedule
                .start(now)
                .or(inherited(earlier, &starts));
            starts.insert(&earlier.definition.name, start);
        }
        inherited(model, &starts)
    }
}
