//! Opens a history's table to answer a question.

use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_rules::model::Validity;
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use everwas_sql::validity::{known_name, table_sql, validity_of};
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

/// Does `work` on the model of this name, which must be a history that has run. With `known_at`, its
/// `keyed` table is the history as it stood then.
pub(crate) fn with_history<T: Send>(
    project: &Project,
    model: &str,
    known_at: Option<Time>,
    work: impl FnOnce(StoredHistory<'_>) -> Result<T> + Send,
) -> Result<T> {
    let model = project.find_model(model)?.sound()?;
    let validity = validity_of(model)?;
    engine::with(project, &RunOptions::of(project), &|_| {}, |engine| {
        let table = &engine.described_table(model)?;
        let name = known_at.map(|time| table_sql(&known_name(&model.definition.name, time)));
        let schema = &match &name {
            Some(name) => engine
                .session
                .plan_sql(&format!("SELECT * FROM {name}"))?
                .schema(),
            None => table.schema.clone(),
        };
        let mut keyed = Keyed::new(model, schema);
        keyed.table = name.unwrap_or(keyed.table);
        let _span = info_span!("answer").entered();
        work(StoredHistory {
            engine,
            model,
            table,
            keyed,
            validity,
            schema,
        })
    })
}
