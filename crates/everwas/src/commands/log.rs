//! `everwas log`.

use everwas_core::error::Result;
use everwas_sql::Catalog;

use crate::engine;
use crate::options::RunOptions;
use crate::project::Project;
use crate::report::LogEntry;

impl Project {
    /// The runs and repairs of a model's table, oldest first.
    pub fn log(&self, model: &str) -> Result<Vec<LogEntry>> {
        let model = self.find_model(model)?.sound()?;
        engine::with(self, &RunOptions::of(self), &|_| {}, |engine| {
            Ok(engine.stored_table(model)?.state.log)
        })
    }
}
