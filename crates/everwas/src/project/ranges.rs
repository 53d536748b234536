//! Which models read a range of time.

use everwas_core::error::{Error, Result};
use everwas_rules::model::Kind;
use everwas_rules::time::Time;

use super::{Project, ProjectModel};

impl Project {
    /// Whether a run of the model reads the intervals that are due, rather than its whole query.
    pub(crate) fn reads_intervals(&self, model: &ProjectModel) -> Result<bool> {
        let definition = &model.definition;
        let Some(user) = self.interval_user(model) else {
            return Ok(matches!(definition.kind, Kind::TimeRange { .. }));
        };
        let hint = match definition.kind {
            _ if definition.is_embedded() => return Ok(false),
            Kind::View | Kind::Full => {
                "use `@execution_ds` and its like, or a kind such as INCREMENTAL_BY_TIME_RANGE"
            }
            _ if definition.ingest_column.is_some() => {
                "remove the filter: with an `ingest_column`, only new batches are read"
            }
            Kind::Append if definition.schedule.allow_partials => {
                "remove `allow_partials`, which would append rows twice"
            }
            _ => return Ok(true),
        };
        let error = Error::project(format!(
            "`@start_` and `@end_` macros have no value in this {} model",
            definition.kind_name
        ));
        Err(user
            .definition
            .uses
            .interval
            .into_iter()
            .fold(error.with_hint(hint), |error, at| error.at(&user.path, at)))
    }

    /// The model itself or one that it embeds, whichever first reads `@start_*` or `@end_*`.
    fn interval_user<'a>(&'a self, model: &'a ProjectModel) -> Option<&'a ProjectModel> {
        let mut embedded = self
            .parents(model)
            .filter(|parent| parent.definition.is_embedded());
        model
            .definition
            .uses
            .interval
            .map(|_| model)
            .or_else(|| embedded.find_map(|parent| self.interval_user(parent)))
    }

    /// The earliest `start` among the nearest models above this one that have any.
    pub(crate) fn parents_start(&self, model: &ProjectModel, now: Time) -> Result<Option<Time>> {
        let mut starts = std::collections::BTreeMap::new();
        let inherited = |model, starts: &std::collections::BTreeMap<_, Option<Time>>| {
            self.parents(model)
                .filter_map(|parent| *starts.get(&parent.definition.name)?)
                .min()
        };
        for earlier in self.in_order(&[])? {
            let start = earlier
                .definition
                .schedule
                .start(now)
                .or(inherited(earlier, &starts));
            starts.insert(&earlier.definition.name, start);
        }
        Ok(inherited(model, &starts))
    }
}
