//! SQLMesh's unit tests, which everwas does not run. They are only found, so that a run can say so.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::Result;
use everwas_rules::model::Defaults;
use everwas_rules::names::TableName;

use super::files;

/// A file of `tests/` for each model that has tests.
pub(super) fn find(root: &Path, defaults: &Defaults) -> Result<BTreeMap<TableName, PathBuf>> {
    let mut found = BTreeMap::new();
    if !defaults.sqlmesh {
        return Ok(found);
    }
    for path in files::list(root, "tests", &["yaml", "yml"])? {
        // The file may be a Jinja template, so it is not parsed.
        for line in files::read_loosely(root, &path).lines() {
            if let Some(name) = line.trim_start().strip_prefix("model:") {
                let name = name.split('#').next().unwrap_or_default();
                let name = TableName::from_dotted(&name.trim().replace(['"', '\'', '`'], ""));
                found
                    .entry(defaults.shortened(name))
                    .or_insert(path.clone());
            }
        }
    }
    Ok(found)
}
