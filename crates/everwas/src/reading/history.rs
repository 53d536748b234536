//! Opens a history's table to answer a question.

use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_rules::model::Validity;
use everwas_sql::Catalog;
use everwas_sql::validity::validity_of;
use tracing::info_span;

use super::keyed::Keyed;
use crate::engine;
use crate::engine::Engine;
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use everwas_table::Table;

/// A history that has a table.
pub(crate) struct StoredHistory<'a> {
    pub engine: &'a Engine<'a>,
    pub model: &'a ProjectModel,
    pub table: &'a Table,
    pub keyed: Keyed<'a>,
    pub validity: &'a Validity,
    pub schema: &'a Schema,
}

/// Does `work` on the model of this name, which must be a history that has run.
pub(crate) fn with_history<T: Send>(
    project: &Project,
    model: &str,
    work: impl FnOnce(StoredHistory<'_>) -> Result<T> + Send,
) -> Result<T> {
    let model = project.find_model(model)?.sound()?;
    let validity = validity_of(model)?;
    engine::with(project, &RunOptions::default(), &|_| {}, |engine| {
        let table = &engine.described_table(model)?;
        let schema = &table.schema;
        let _span = info_span!("answer").entered();
        work(StoredHistory {
            engine,
            model,
            table,
            keyed: Keyed::new(model, schema),
            validity,
            schema,
        })
    })
}
