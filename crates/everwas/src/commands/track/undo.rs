//! Changes to a project's files that are taken back unless all goes well.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use everwas_core::error::{Error, Result};
use tempfile::NamedTempFile;

/// The changes made so far. Dropping it takes them back, unless [`Self::keep`] was called.
#[derive(Default)]
pub(super) struct FileChanges(Vec<FileChange>);

enum FileChange {
    Folder(PathBuf),
    File(PathBuf),
    /// A file that was changed, and what it held before.
    Changed(PathBuf, Vec<u8>),
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        Error::storage(format_args!("write `{}`", path.display()), error)
            .with_hint("check the free space and the permissions")
    }
}

/// A hidden file beside `path` that holds `bytes`. It takes that name only once it is whole, so a
/// kill leaves no part of a file for later commands to read.
fn staged(path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(".everwas-")
        .make_in(path.parent().unwrap_or(path), |path| File::create_new(path))?;
    // Settings may hold secrets, so the permissions come before the bytes.
    if let Ok(before) = fs::metadata(path) {
        file.as_file().set_permissions(before.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Gives a file other contents in one step. A link stays a link.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize()?;
    // A rename would not ask whether the file may be written.
    OpenOptions::new().append(true).open(&path)?;
    staged(&path, bytes)?.persist(&path)?;
    Ok(())
}

impl FileChanges {
    /// Notes the folders on the way to `folder` that are not there yet. They are removed only if
    /// they end up empty.
    pub(super) fn expect_folder(&mut self, folder: &Path) {
        let missing: Vec<_> = folder
            .ancestors()
            .take_while(|folder| !folder.exists())
            .collect();
        self.0.extend(
            missing
                .into_iter()
                .rev()
                .map(|folder| FileChange::Folder(folder.to_owned())),
        );
    }

    pub(super) fn make_folder(&mut self, folder: &Path) -> Result<()> {
        self.expect_folder(folder);
        fs::create_dir_all(folder).map_err(unwritable(folder))
    }

    /// Fails if the file exists.
    pub(super) fn create(&mut self, path: &Path, text: &str) -> Result<()> {
        if let Some(folder) = path.parent() {
            self.make_folder(folder)?;
        }
        staged(path, text.as_bytes())
            .and_then(|file| Ok(file.persist_noclobber(path)?))
            .map_err(unwritable(path))?;
        self.0.push(FileChange::File(path.to_owned()));
        Ok(())
    }

    /// Adds a paragraph to a file, or makes the file.
    pub(super) fn append(&mut self, path: &Path, text: &str) -> Result<()> {
        if !path.exists() {
            return self.create(path, text);
        }
        let before = fs::read(path).map_err(unwritable(path))?;

        let gap = match before.last() {
            None => "",
            Some(b'\n') => "\n",
            Some(_) => "\n\n",
        };
        self.rewrite(path, [&before, gap.as_bytes(), text.as_bytes()].concat())
    }

    /// Gives a file that is there other contents.
    pub(super) fn rewrite(&mut self, path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
        let before = fs::read(path).map_err(unwritable(path))?;
        replace(path, contents.as_ref()).map_err(unwritable(path))?;
        self.0.push(FileChange::Changed(path.to_owned(), before));
        Ok(())
    }

    pub(super) fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for FileChanges {
    /// Takes the changes back if it can. A failure is ignored, as the error that led here is the
    /// one to show.
    fn drop(&mut self) {
        for made in self.0.iter().rev() {
            let _ = match made {
                FileChange::Folder(path) => fs::remove_dir(path),
                FileChange::File(path) => fs::remove_file(path),
                FileChange::Changed(path, before) => replace(path, before),
            };
        }
    }
}
