//! Finding and reading a project's own files.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use everwas_core::error::{Error, Result};
use everwas_rules::sql::{MAX_TEXT_BYTES, Position};
use walkdir::WalkDir;

/// The files under `folder` that have one of these extensions, relative to the project and sorted.
pub(super) fn list(root: &Path, folder: &str, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    if !root.join(folder).is_dir() {
        return Ok(found);
    }
    let is_hidden = |path: &Path| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with('.'))
    };
    let is_wanted = |path: &Path| {
        path.extension()
            .is_some_and(|found| extensions.iter().any(|it| found.eq_ignore_ascii_case(it)))
    };
    for entry in WalkDir::new(root.join(folder))
        .follow_links(true)
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry.path()))
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_wanted(entry.path()) => {
                found.extend(entry.path().strip_prefix(root).map(Path::to_owned));
            }
            Ok(_) => {}
            // An editor marks an open file with a hidden link to nowhere.
            Err(error) if error.path().is_some_and(is_hidden) => {}
            // Reading a link to nowhere fails, which is then a mistake of that one file.
            Err(error) if error.path().is_some_and(is_wanted) => {
                let path = error.path().and_then(|path| path.strip_prefix(root).ok());
                found.extend(path.map(Path::to_owned));
            }
            Err(error) => return Err(Error::storage(format_args!("list `{folder}`"), error)),
        }
    }
    found.sort();
    Ok(found)
}

/// The file's bytes, up to one more than a text may have.
fn read_bytes(root: &Path, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(root.join(path))
        .and_then(|file| file.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::storage(format_args!("read `{}`", path.display()), error))?;
    Ok(bytes)
}

/// What can be made out of a file that may be no text. Without its NULs, UTF-16 shows its ASCII.
pub(super) fn read_loosely(root: &Path, path: &Path) -> String {
    let bytes = read_bytes(root, path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).replace('\0', "")
}

pub(super) fn read_text(root: &Path, path: &Path) -> Result<String> {
    let bytes = read_bytes(root, path)?;
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Error::project(format!(
            "`{}` is over {} MiB long",
            path.display(),
            MAX_TEXT_BYTES >> 20
        ))
        .with_hint("keep data in a file under `sources/`, and read it from there"));
    }
    // The cause holds the file's bytes, which may be settings with a secret, so it is not kept.
    String::from_utf8(bytes).map_err(|_| {
        Error::project(format!("`{}` is not UTF-8 text", path.display()))
            .with_hint("save it as UTF-8")
    })
}

/// The position of the byte at `offset`.
pub(super) fn position(text: &str, offset: usize) -> Position {
    let before = text.get(..offset).unwrap_or_default();
    let column = before.chars().rev().take_while(|c| *c != '\n').count() as u64 + 1;
    Position {
        line: before.split('\n').count() as u64,
        column,
    }
}

/// Where `wanted` first stands outside a `#` comment, or else the start.
pub(super) fn place_of(text: &str, wanted: &str) -> Position {
    let is_comment = |offset: usize| {
        text[..offset]
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains('#'))
    };
    position(
        text,
        text.match_indices(wanted)
            .map(|(offset, _)| offset)
            .find(|offset| !is_comment(*offset))
            .unwrap_or(0),
    )
}
