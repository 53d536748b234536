//! One `[databases.name]` table of `everwas.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use everwas_core::error::{Error, Result};
use serde::Deserialize;

/// Where a database is, and which driver reads it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseSettings {
    /// The environment variable that holds its URL.
    pub url_env: Option<String>,
    /// Its file, relative to the project.
    pub path: Option<PathBuf>,
    /// The name or the file of an ADBC driver.
    pub driver: Option<String>,
    /// The driver's own options.
    pub options: BTreeMap<String, String>,
}

impl DatabaseSettings {
    /// The driver that is set, or that the file's extension stands for.
    pub(crate) fn driver(&self) -> Option<&str> {
        let by_extension = || {
            let extension = self.path.as_ref()?.extension()?.to_ascii_lowercase();
            match extension.to_str()? {
                "sqlite" | "sqlite3" => Some("sqlite"),
                "duckdb" | "ddb" => Some("duckdb"),
                _ => None,
            }
        };
        self.driver.as_deref().or_else(by_extension)
    }

    /// Fails if these settings make no sense together.
    pub(crate) fn check(&self) -> Result<()> {
        let is_url = |path: &PathBuf| path.to_string_lossy().contains("://");
        let (message, hint) = match (&self.url_env, &self.path, self.driver()) {
            (Some(_), Some(_), _) => ("`url_env` and `path` are both set", "remove one"),
            (_, Some(path), _) if is_url(path) => (
                "`path` is a URL",
                "put it in an environment variable, and name that in `url_env`",
            ),
            (None, Some(_), None) => (
                "the file's extension does not say which driver reads it",
                r#"set `driver = "sqlite"` or `driver = "duckdb"`"#,
            ),
            (None, None, _) if self.options.is_empty() => (
                "it has no `url_env` and no `path`",
                "set one of them in `everwas.toml`",
            ),
            (_, _, None) if !self.options.is_empty() => (
                "`options` are for an ADBC driver, and it has none",
                "set `driver`, or remove them",
            ),
            _ => return Ok(()),
        };
        Err(Error::project(message).with_hint(hint))
    }

    /// The URL in the environment variable that `url_env` names.
    pub(crate) fn url(&self) -> Result<Option<String>> {
        let Some(variable) = &self.url_env else {
            return Ok(None);
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if variable.is_empty() || !variable.chars().all(is_plain) {
            // It may be the URL itself, so it is not shown.
            return Err(
                Error::project("`url_env` is not the name of an environment variable").with_hint(
                    "put the URL in a variable such as `SHOP_DB`, and set `url_env = \"SHOP_DB\"`",
                ),
            );
        }
        // The cause is dropped: for a value that is not Unicode, it holds the URL.
        match std::env::var(variable) {
            // Given no URL, a driver may open an empty database in memory.
            Ok(url) if !url.trim().is_empty() => Ok(Some(url)),
            _ => Err(
                Error::project(format!("the environment variable `{variable}` is not set"))
                    .with_hint("set it to a URL such as `postgres://user:password@host/database`"),
            ),
        }
    }
}
