//! Finding the files of a source, on [disk](local) or in an [object store](remote), and the rules
//! that both share for what counts as a data file.

pub(crate) mod local;
pub(crate) mod remote;

use std::path::Path;

use everwas_core::error::Error;
use everwas_core::warning::{Warning, WarningCode};

use crate::input::Input;
use crate::settings::Format;

/// A file of a source.
pub(crate) struct ListedFile {
    /// Relative to the source, with `/` between folders.
    pub name: String,
    pub input: Input,
    pub format: Format,
}

/// The data files at a source's path.
pub(crate) struct FileListing {
    pub files: Vec<ListedFile>,
    /// Whether the path names a folder rather than one file.
    pub is_folder: bool,
}

fn skipped_warning(skipped: &[String]) -> Option<Warning> {
    let first = skipped.first()?;
    let more = if skipped.len() > 1 {
        format!(" and {} more", skipped.len() - 1)
    } else {
        String::new()
    };
    Some(Warning::new(
        WarningCode::FilesSkipped,
        format!(
            "skipped `{first}`{more}: a data file has a known extension and no `_` before its name"
        ),
    ))
}

fn inner_log(shown: &str) -> Error {
    Error::project(format!(
        "`{shown}` is a Delta log inside the folder of a source"
    ))
    .with_hint("name each Delta table as a source of its own")
}

fn unknown_kind(shown: &str) -> Error {
    Error::project(format!("cannot tell what kind of file `{shown}` is"))
        .with_hint("name a plain file, and give it a known extension or set the source's `format`")
}

/// Whether a part of the path starts with `_`, as do the markers and unfinished output of Spark.
fn is_marker(name: &str) -> bool {
    name.split('/')
        .any(|part| part.starts_with('_') && !part.contains('='))
}

/// Hidden files, the lock files of office programs, and what Windows leaves in folders.
fn is_clutter(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    name.starts_with('.')
        || name.starts_with("~$")
        || matches!(name.as_str(), "thumbs.db" | "desktop.ini" | "__macosx")
}
