//! Enters models' tables in a catalog of Spark's.

use everwas_core::error::Result;
use everwas_rules::names::TableName;

use crate::engine::Engine;
use crate::project::ProjectModel;
use crate::report::ModelReport;

impl Engine<'_> {
    /// Does `run`, and then gives the model's table its name in the catalog if it should have one
    /// and has not.
    ///
    /// A run that finds the name taken by another table does not start. One that is cut off before
    /// it has entered the table leaves that to the next.
    pub(crate) fn with_catalog_entry(
        &self,
        model: &ProjectModel,
        run: impl FnOnce() -> Result<ModelReport>,
    ) -> Result<ModelReport> {
        let Some((cluster, name)) = self.session.cluster.as_ref().zip(self.catalog_name(model)?)
        else {
            return run();
        };
        let place = self.store(model)?.location;
        let url = place.url_to_read("");
        let is_due = !cluster.is_registered(&name, &url)? && !place.is_overlaid();
        let mut report = run()?;
        if let Some(Err(error)) = is_due.then(|| cluster.register(&name, &url)) {
            report.warnings.push(format!(
                "the table is up to date, but is not in the catalog as `{name}`: {error}"
            ));
        }
        Ok(report)
    }

    fn catalog_name(&self, model: &ProjectModel) -> Result<Option<TableName>> {
        let (Some(cluster), name) = (&self.session.cluster, &model.definition.name) else {
            return Ok(None);
        };
        Ok(match (name.parts(), &self.project.settings().catalog) {
            ([schema, table], Some(catalog)) => Some(TableName::new([catalog, schema, table])),
            ([catalog, _, _], _) if cluster.has_catalog(catalog)? => Some(name.clone()),
            _ => None,
        })
    }
}
