//! Sources: the files and tables that queries read.

use std::path::PathBuf;

use serde::Deserialize;

/// One `[sources."a.b"]` table of `everwas.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SourceSettings {
    /// A file, a folder or a Delta table, relative to the project.
    pub path: Option<PathBuf>,
}
