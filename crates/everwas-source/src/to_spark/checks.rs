//! Refusing, early, the settings and files that only the embedded engine can read.

use everwas_core::error::{Error, Result};
use everwas_spark::unsupported;

use crate::formats;
use crate::listing::ListedFile;
use crate::settings::{DecimalMark, SourceSettings};

/// Fails for settings that only the embedded engine can follow.
pub(crate) fn check_settings(name: &str, settings: &SourceSettings) -> Result<()> {
    let refused = [
        ("Postgres", settings.url_env.is_some()),
        ("`database`", settings.database.is_some()),
        (
            "standard input",
            settings
                .path
                .as_ref()
                .is_some_and(|path| path.as_os_str() == "-"),
        ),
        ("`change_feed`", settings.change_feed),
        ("`pad_short_rows`", settings.pad_short_rows),
        ("`quotes = false`", settings.quotes == Some(false)),
        (
            "a decimal comma",
            settings.decimal_mark == Some(DecimalMark::Comma),
        ),
    ];
    match refused.into_iter().find(|(_, is_set)| *is_set) {
        Some((what, _)) => Err(unsupported(format_args!("reading `{name}` with {what}"))),
        None => Ok(()),
    }
}

/// Fails for a file that Spark cannot read, before this machine has read all of it.
pub(crate) fn check_file(file: &ListedFile) -> Result<()> {
    let label = &file.input.label;
    let url = file.input.url_for_spark()?;
    let name = url.rsplit('/').next().unwrap_or_default();
    // Spark takes a name such as `_a`, `.a` or `a._COPYING_` for a marker, and reads no rows of it.
    // Hadoop takes a local name with a `:` for a URL.
    if name.starts_with(['_', '.'])
        || name.ends_with("._COPYING_")
        || (name.contains(':') && url.starts_with("file:"))
    {
        return Err(
            Error::project(format!("Spark cannot read `{label}`, because of its name"))
                .with_hint("rename it, so that it starts with no `_` or `.`, and has no `:`"),
        );
    }
    match formats::support(file.format).refused_on_spark_as {
        Some(format) => Err(unsupported(format_args!(
            "reading {format}, such as `{label}`,"
        ))),
        None => Ok(()),
    }
}
