//! Finding a source under `sources/`, and the files in it.

use std::fs;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_core::warning::{Warning, WarningCode};
use everwas_rules::names;
use everwas_rules::names::TableName;
use walkdir::WalkDir;

use crate::file_name::split_format;
use crate::input::Input;
use crate::settings::Format;

/// A file of a source.
pub(crate) struct ListedFile {
    /// Relative to the source, with `/` between folders.
    pub name: String,
    pub input: Input,
    pub format: Format,
}

/// The file or folder under `sources/` that has this name in any letter case.
pub(crate) fn find(root: &Path, name: &TableName) -> Result<Option<PathBuf>> {
    let mut path = root.join("sources");
    for (depth, part) in name.parts().iter().enumerate() {
        let is_last = depth + 1 == name.parts().len();
        let mut found = Vec::new();
        for (entry, is_folder) in entries(root, &path)? {
            let stem = if is_folder { Some(&*entry) } else { None };
            let data_stem = split_format(&entry)
                .filter(|_| is_last)
                .map(|(stem, _)| stem);
            if [stem, data_stem]
                .into_iter()
                .flatten()
                .any(|stem| names::same(stem, part))
            {
                found.push(path.join(entry));
            }
        }
        if let [first, second, ..] = &found[..] {
            let first = label(root, first);
            let second = label(root, second);
            return Err(
                Error::project(format!("`{name}` could be `{first}` or `{second}`")).with_hint(
                    format!(
                        "remove one, or set `path` under `[sources.\"{name}\"]` in `everwas.toml`"
                    ),
                ),
            );
        }
        let Some(next) = found.pop() else {
            return Ok(None);
        };
        path = next;
    }
    Ok(Some(path))
}

/// The `a.b` names under `sources/`, to suggest in place of a wrong one.
pub fn known_names(root: &Path) -> Vec<String> {
    let list = |folder: &Path| entries(root, folder).unwrap_or_default().into_iter();
    let stem = |(entry, is_folder): (String, bool)| {
        split_format(&entry)
            .map(|(stem, _)| stem.to_owned())
            .or(is_folder.then_some(entry))
    };
    let mut found = Vec::new();
    for (entry, is_folder) in list(&root.join("sources")) {
        if is_folder {
            found.extend(
                list(&root.join("sources").join(&entry))
                    .filter_map(stem)
                    .map(|name| format!("{entry}.{name}")),
            );
        } else {
            found.extend(stem((entry, false)));
        }
    }
    found
}

fn entries(root: &Path, folder: &Path) -> Result<Vec<(String, bool)>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let unreadable = |error| Error::storage(format_args!("list `{}`", label(root, folder)), error);
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        found.push((
            entry.file_name().to_string_lossy().into_owned(),
            entry.path().is_dir(),
        ));
    }
    found.retain(|(name, _)| !name.starts_with('.'));
    found.sort();
    Ok(found)
}

/// The file at `path`, or the data files anywhere under it, by name.
pub(crate) fn list(
    root: &Path,
    path: &Path,
    format: Option<Format>,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    let mut skipped = Vec::new();
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    // Emacs marks an open file with a link to nowhere, which the walk reports as an error.
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_clutter(entry.path())) {
        let entry = match entry {
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_clutter) => continue,
            other => other.map_err(|error| {
                Error::storage(format_args!("list `{}`", label(root, path)), error)
            })?,
        };
        let shown = label(root, entry.path());
        if entry.depth() > 0 && entry.file_name() == "_delta_log" {
            return Err(inner_log(&shown));
        }
        if entry.file_type().is_dir() {
            continue;
        }
        let file_name = entry.file_name().to_string_lossy();
        let name = if entry.depth() == 0 {
            file_name.to_string()
        } else {
            label(path, entry.path())
        };
        let is_marked = entry.depth() > 0 && is_marked(&name);
        let named_format = split_format(&file_name).map(|(_, format)| format);
        match format.or(named_format) {
            Some(format) if !is_marked && entry.file_type().is_file() => {
                let metadata = entry
                    .metadata()
                    .map_err(|error| Error::storage(format_args!("read `{shown}`"), error))?;
                files.push(ListedFile {
                    name,
                    format,
                    input: Input::listed(shown, entry.into_path(), &metadata),
                });
            }
            _ if entry.depth() == 0 => return Err(unknown_kind(&shown)),
            _ if is_marked && named_format.is_none() => {}
            _ => skipped.push(shown),
        }
    }
    warnings.extend(skipped_warning(&skipped));
    Ok(files)
}

pub(crate) fn skipped_warning(skipped: &[String]) -> Option<Warning> {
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

pub(crate) fn inner_log(shown: &str) -> Error {
    Error::project(format!(
        "`{shown}` is a Delta log inside the folder of a source"
    ))
    .with_hint("name each Delta table as a source of its own")
}

pub(crate) fn unknown_kind(shown: &str) -> Error {
    Error::project(format!("cannot tell what kind of file `{shown}` is"))
        .with_hint("name a plain file, and give it a known extension or set the source's `format`")
}

/// Spark keeps its markers and its unfinished output under such names.
pub(crate) fn is_marked(name: &str) -> bool {
    name.split('/')
        .any(|part| part.starts_with('_') && !part.contains('='))
}

/// Hidden files, the lock files of office programs, and what Windows leaves in folders.
pub(crate) fn is_clutter(path: &Path) -> bool {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    name.starts_with('.')
        || name.starts_with("~$")
        || matches!(name.as_str(), "thumbs.db" | "desktop.ini" | "__macosx")
}

/// `path` relative to `root` where it is under it, spelt the same on every system.
pub(crate) fn label(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(inside) => inside
            .iter()
            .map(|part| part.to_string_lossy())
            .collect::<Vec<_>>()
            .join("/"),
        Err(_) => path.display().to_string(),
    }
}
