//! `everwas.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_database::DatabaseSettings;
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
    pub databases: BTreeMap<String, DatabaseSettings>,
    /// By a name, or by a pattern such as `crm.*`.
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
            databases: BTreeMap::new(),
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
        let settings: Self = toml::from_str(&text).map_err(|error| {
            Error::project(without_value(error.message())).at(
                path,
                files::position(&text, error.span().map_or(0, |span| span.start)),
            )
        })?;
        for (name, source) in &settings.sources {
            if let Some(error) = mistake_in_pattern(name, source) {
                return Err(error.at(path, files::place_of(&text, name)));
            }
        }
        Ok(settings)
    }
}

/// A parser's message, without the text that it found in place of a table. That may be a URL.
fn without_value(message: &str) -> String {
    let found = message.strip_prefix("invalid type: string ");
    match found.and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, "struct DatabaseSettings")) => {
            "a database is a table with a `url_env` or a `path`, not text".to_owned()
        }
        Some((_, expected)) => format!("invalid type: text, expected {expected}"),
        None => message.to_owned(),
    }
}

fn mistake_in_pattern(name: &str, source: &SourceSettings) -> Option<Error> {
    let (before, after) = name.split_once('*')?;
    let (message, hint) = if !before.contains('.') || after.contains('.') {
        (
            "has a `*` before its last part",
            "write it as `crm.*` or `crm.order_*`",
        )
    } else if source.path.is_some() || source.table.is_some() || source.query.is_some() {
        (
            "would have one `path`, `table` or `query` for all its names",
            "give each of those a source of its own; a pattern takes `database`, `schema` and the \
             settings that say how to read files",
        )
    } else {
        return None;
    };
    Some(Error::project(format!("the source `{name}` {message}")).with_hint(hint))
}
