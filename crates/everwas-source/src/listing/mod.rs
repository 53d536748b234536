//! Finding the files of a source, on [disk](local) or in an [object store](remote), and the rules
//! that both share for what counts as a data file.

pub(crate) mod local;
pub(crate) mod remote;

use std::collections::HashSet;
use std::path::Path;

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};

use crate::formats;
use crate::input::Input;
use crate::settings::{Format, SourceSettings};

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

/// The extensions of tables in formats that cannot be read.
const OTHER_TABLES: [&str; 5] = ["xlsb", "avro", "orc", "arrow", "feather"];
/// The extensions of files that may hold a table, or anything else.
const CONTAINERS: [&str; 11] = [
    "zip", "7z", "rar", "tar", "tgz", "gz", "zst", "bz2", "xz", "txt", "dat",
];

/// A file in a source's folder that is not read.
struct SkippedFile {
    /// Relative to the source.
    name: String,
    /// What messages call it.
    label: String,
}

impl SkippedFile {
    /// Whether its name says that it is an export, rather than a note or an unfinished copy.
    fn is_export(&self, settings: &SourceSettings) -> bool {
        let Some((stem, extension)) = self.name.rsplit_once('.') else {
            return false;
        };
        let extension = extension.to_ascii_lowercase();
        let holds_export =
            formats::by_extension(stem).is_some() || settings.file_time(self.file_name()).is_some();
        let is_table = OTHER_TABLES.contains(&extension.as_str())
            || (CONTAINERS.contains(&extension.as_str()) && holds_export);
        is_table && !is_marker(&self.name)
    }

    fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// Whether one of the data files with these `stems` was unpacked or converted from it.
    fn has_twin(&self, stems: &HashSet<String>) -> bool {
        self.name
            .match_indices('.')
            .any(|(at, _)| stems.contains(&self.name[..at]))
    }
}

/// The names of these files without their extensions.
fn stems<'a>(files: impl Iterator<Item = &'a ListedFile>) -> HashSet<String> {
    let stem = |file: &ListedFile| Some(formats::split_format(&file.name)?.0.to_owned());
    files.filter_map(stem).collect()
}

/// Takes out the old workbooks that have a converted copy beside them, and says so.
fn drop_converted(files: &mut Vec<ListedFile>) -> Option<Warning> {
    let is_old = |file: &ListedFile| formats::is_often_converted(&file.name);
    let copies = stems(files.iter().filter(|file| !is_old(file)));
    let has_copy =
        |file: &mut ListedFile| is_old(file) && copies.contains(formats::file_stem(&file.name));
    let last = files.extract_if(.., has_copy).last()?.input.label;
    let message = format!("skipped `{last}`, as another data file has the same name");
    Some(Warning::new(WarningCode::FilesSkipped, message))
}

/// Fails if an export is among the `skipped` files, as its rows would be missed. Warns of others.
fn check_skipped(
    skipped: &[SkippedFile],
    files: &[ListedFile],
    settings: &SourceSettings,
) -> Result<Option<Warning>> {
    let Some(first) = skipped.first() else {
        return Ok(None);
    };
    let stems = stems(files.iter());
    if let Some(export) = skipped
        .iter()
        .find(|file| file.is_export(settings) && !file.has_twin(&stems))
    {
        return Err(Error::input(format!(
            "`{}` looks like an export, but is of no known format",
            export.label
        ))
        .with_hint(
            "unpack or convert it, or set the source's `format`; if it is no export, list it in \
             the source's `exclude`",
        ));
    }
    let more = if skipped.len() > 1 {
        format!(" and {} more", skipped.len() - 1)
    } else {
        String::new()
    };
    let message = format!(
        "skipped `{}`{more}: a data file has a known extension and no `_` before its name",
        first.label
    );
    Ok(Some(Warning::new(WarningCode::FilesSkipped, message)))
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
