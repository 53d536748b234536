//! `everwas ls`.

use everwas_core::error::{Error, Result};
use everwas_rules::time::Time;
use serde::Serialize;

use crate::engine::{self, Engine};
use crate::options::RunOptions;
use crate::project::{Project, ProjectModel};
use crate::report::LogEntry;
use crate::run::on_table::staleness;

/// One model, as [`Project::ls`] lists it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its name.
    pub model: String,
    /// Its kind, such as `SCD_TYPE_2_BY_TIME`. Empty if its file has a mistake.
    pub kind: String,
    /// The models that it reads.
    pub parents: Vec<String>,
    /// The sources that it reads by name.
    pub sources: Vec<String>,
    /// The last entry of its table's log. A run that finds nothing new makes none.
    pub last_run: Option<LogEntry>,
    /// Whether its rows lack a repair of a model that it reads, and a run will not mend that.
    pub stale: bool,
    /// The time from which they do.
    pub stale_from: Option<Time>,
    /// The mistake in its file, or why its table cannot be read.
    pub error: Option<Error>,
}

impl Project {
    /// Lists the models that `options` choose, in run order. It writes nothing.
    ///
    /// ```
    /// # use everwas::{Project, RunOptions};
    /// # let folder = tempfile::tempdir()?;
    /// let listed = Project::init(folder.path())?.ls(&RunOptions::default().models(["shop.menu+"]))?;
    /// assert_eq!(listed[1].parents, ["shop.menu"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn ls(&self, options: &RunOptions) -> Result<Vec<ModelInfo>> {
        let models = self.select(&options.models)?;
        self.require_models()?;
        engine::with(self, options, &|_| {}, |engine| {
            let info = |model: &&ProjectModel| {
                options.stop.check()?;
                Ok(info(engine, model))
            };
            models.iter().map(info).collect()
        })
    }
}

fn info(engine: &Engine<'_>, model: &ProjectModel) -> ModelInfo {
    let parents = engine.project.parents(model);
    let parents: Vec<_> = parents.map(|it| it.definition.name.to_string()).collect();
    let reads = model.definition.reads.iter().map(ToString::to_string);
    let mut info = ModelInfo {
        model: model.definition.name.to_string(),
        kind: model.kind_name().to_owned(),
        sources: reads.filter(|it| !parents.contains(it)).collect(),
        parents,
        last_run: None,
        stale: false,
        stale_from: None,
        error: None,
    };
    info.error = add_table(engine, model, &mut info).err();
    info
}

fn add_table(engine: &Engine<'_>, model: &ProjectModel, info: &mut ModelInfo) -> Result<()> {
    if !model.sound()?.definition.kind.has_table() {
        return Ok(());
    }
    let table = engine.table(model)?;
    info.last_run = table.state.log.last().cloned();
    info.stale_from = staleness(engine, model, &table)?;
    info.stale = info.stale_from.is_some();
    Ok(())
}
