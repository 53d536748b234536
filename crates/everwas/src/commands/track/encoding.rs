//! `track --encoding`.

use everwas_core::error::{Error, Result};
use everwas_rules::names::TableName;
use everwas_source::Charset;
use everwas_sql::Catalog;

use super::{Export, ExportSource};
use crate::project::Project;

/// Gives the source of `model` the export's encoding, and returns the line for its new entry in
/// `everwas.toml`, if any. What the project already has is never rewritten.
pub(super) fn set(
    project: &Project,
    model: &TableName,
    source: &mut ExportSource,
    export: &Export,
) -> Result<String> {
    let Some(label) = &export.encoding else {
        return Ok(String::new());
    };
    let charset = Charset::try_from(label.clone()).map_err(|hint| {
        Error::project(format!("`{label}` is no known encoding")).with_hint(hint)
    })?;
    if source.settings.encoding == Some(charset) {
        return Ok(String::new());
    }
    let line = format!("encoding = {}\n", toml::Value::from(label.as_str()));
    let name = &source.name;
    if project.source_settings(name).is_some() || project.model(model).is_some() {
        return Err(
            Error::project(format!("the project already reads this export as `{name}`")).with_hint(
                format!(
                    "put `{}` under `[sources.\"{name}\"]` in `everwas.toml`",
                    line.trim_end()
                ),
            ),
        );
    }
    source.settings.encoding = Some(charset);
    source.is_new = true;
    Ok(line)
}
