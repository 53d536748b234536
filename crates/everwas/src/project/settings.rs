//! `everwas.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::macros::Variables;
use everwas_source::SourceSettings;
use everwas_spark::EngineSetting;
use serde::Deserialize;

use super::byte_size::ByteSize;
use super::files;

/// What `everwas.toml` says.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub warehouse: PathBuf,
    pub engine: Option<EngineSetting>,
    /// The catalog of Spark's that holds the tables whose names have two parts.
    pub catalog: Option<String>,
    pub deletion_vectors: bool,
    pub memory_limit: Option<ByteSize>,
    pub sources: BTreeMap<String, SourceSettings>,
    pub variables: Variables,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            warehouse: "warehouse".into(),
            engine: None,
            catalog: None,
            deletion_vectors: true,
            memory_limit: None,
            sources: BTreeMap::new(),
            variables: Variables::new(),
        }
    }
}

impl Settings {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let path = Path::new("everwas.toml");
        if !root.join(path).exists() {
            return Ok(Self::default());
        }
        let text = files::read_text(root, path)?;
        // The parser's error quotes the line, which may hold a secret. So only its message is used,
        // and it is not kept as the cause.
        toml::from_str(&text).map_err(|error| {
            Error::project(error.message()).at(
                path,
                files::position(&text, error.span().map_or(0, |span| span.start)),
            )
        })
    }
}
