//! A model's SQL as one run sees it, with its macros worked out.

use everwas_rules::sql::SyntaxError;

use super::Session;
use crate::error::{Error, Result};
use crate::project::ProjectModel;

impl Session {
    /// The model's query.
    #[expect(clippy::unused_self, clippy::unnecessary_wraps, reason = "no macros yet")]
    pub(super) fn render(&self, model: &ProjectModel) -> Result<String> {
        Ok(model.definition.query.clone())
    }
}

/// Points an error in the rendered query at the place in the file that it came from.
pub(super) fn _locate(model: &ProjectModel, error: SyntaxError) -> Error {
    Error::syntax(&model.path, error)
}

#[derive(Clone, Copy)]
pub(crate) struct Times;

impl Times {
    pub(super) fn at(_: everwas_rules::time::Time) -> Self {
        Self
    }
}
