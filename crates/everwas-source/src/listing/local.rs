//! Finding a source under `sources/`, and the files in it.

use std::fs;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_core::warning::Warning;
use everwas_rules::names;
use everwas_rules::names::TableName;
use walkdir::WalkDir;

use super::{ListedFile, SkippedFile};
use crate::formats;
use crate::formats::split_format;
use crate::input::Input;
use crate::settings::SourceSettings;

/// The file or folder under `sources/` that has this name in any letter case.
pub(crate) fn find(root: &Path, name: &TableName) -> Result<Option<PathBuf>> {
    let mut path = root.join("sources");
    for (depth, part) in name.parts().iter().enumerate() {
        let is_last = depth + 1 == name.parts().len();
        let mut found = Vec::new();
        for (entry, is_folder) in entries(root, &path)? {
            let is_named_folder = is_folder && names::same(&entry, part);
            let is_named_file =
                is_last && split_format(&entry).is_some_and(|(stem, _)| names::same(stem, part));
            if is_named_folder || is_named_file {
                found.push(path.join(entry));
            }
        }
        let is_original = |path: &PathBuf| formats::is_often_converted(&path.to_string_lossy());
        if !found.iter().all(is_original) {
            found.retain(|path| !is_original(path));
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
    let stem = |(entry, is_folder): (String, bool)| match split_format(&entry) {
        Some((stem, _)) => Some(stem.to_owned()),
        None if is_folder => Some(entry),
        None => None,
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

/// The names in a folder that are not hidden, in order, each with whether it is a folder.
fn entries(root: &Path, folder: &Path) -> Result<Vec<(String, bool)>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let unreadable = |error| Error::storage(format_args!("list `{}`", label(root, folder)), error);
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        // The listing has the type of all but a link, which spares a call for each of hundreds of sources.
        let kind = entry.file_type().map_err(unreadable)?;
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        found.push((entry.file_name().to_string_lossy().into_owned(), is_folder));
    }
    found.retain(|(name, _)| !name.starts_with('.'));
    found.sort();
    Ok(found)
}

/// The file at `path`, or the data files anywhere under it, by name.
pub(crate) fn list(
    root: &Path,
    path: &Path,
    settings: &SourceSettings,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    let mut skipped = Vec::new();
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    // Emacs marks an open file with a link to nowhere, which the walk reports as an error.
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !super::is_clutter(entry.path())) {
        let entry = match entry {
            Err(error) if error.depth() > 0 && error.path().is_some_and(super::is_clutter) => {
                continue;
            }
            other => other.map_err(|error| {
                Error::storage(format_args!("list `{}`", label(root, path)), error)
            })?,
        };
        let shown = label(root, entry.path());
        if entry.depth() > 0 && settings.excludes(&label(path, entry.path())) {
            continue;
        }
        if entry.depth() > 0 && entry.file_name() == "_delta_log" {
            return Err(super::inner_log(&shown));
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
        let is_marker = entry.depth() > 0 && super::is_marker(&name);
        let named_format = formats::by_extension(&file_name);
        match settings.format.or(named_format) {
            Some(format) if !is_marker && entry.file_type().is_file() => {
                let metadata = entry
                    .metadata()
                    .map_err(|error| Error::storage(format_args!("read `{shown}`"), error))?;
                files.push(ListedFile {
                    name,
                    format,
                    input: Input::listed(shown, entry.into_path(), &metadata),
                });
            }
            _ if entry.depth() == 0 => return Err(super::unknown_kind(&shown)),
            _ if is_marker && named_format.is_none() => {}
            _ => skipped.push(SkippedFile { name, label: shown }),
        }
    }
    warnings.extend(super::drop_converted(&mut files));
    warnings.extend(super::check_skipped(&skipped, &files, settings)?);
    Ok(files)
}

/// `path` relative to `root` where it is under it, spelt the same on every system.
fn label(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(inside) => inside
            .iter()
            .map(|part| part.to_string_lossy())
            .collect::<Vec<_>>()
            .join("/"),
        Err(_) => path.display().to_string(),
    }
}
