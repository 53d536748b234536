//! Changes to a project's files that are taken back unless all goes well.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use everwas_core::error::{Error, Result};

/// The changes made so far. Dropping it takes them back, unless [`Self::keep`] was called.
#[derive(Default)]
pub(super) struct FileChanges(Vec<FileChange>);

enum FileChange {
    Folder(PathBuf),
    File(PathBuf),
    /// A file that was added to, and the length that it had before.
    Longer(PathBuf, u64),
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        Error::storage(format_args!("write `{}`", path.display()), error)
            .with_hint("check the free space and the permissions")
    }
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
        let mut file = File::create_new(path).map_err(unwritable(path))?;
        self.0.push(FileChange::File(path.to_owned()));
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
            .map_err(unwritable(path))
    }

    /// Adds a paragraph to a file, or makes the file.
    pub(super) fn append(&mut self, path: &Path, text: &str) -> Result<()> {
        if !path.exists() {
            return self.create(path, text);
        }
        let before = fs::read(path).map_err(unwritable(path))?;
        let mut file = OpenOptions::new()
            .append(true)
            .open(path)
            .map_err(unwritable(path))?;
        self.0
            .push(FileChange::Longer(path.to_owned(), before.len() as u64));
        let gap = match before.last() {
            None => "",
            Some(b'\n') => "\n",
            Some(_) => "\n\n",
        };
        file.write_all(format!("{gap}{text}").as_bytes())
            .and_then(|()| file.sync_all())
            .map_err(unwritable(path))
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
                FileChange::Longer(path, length) => OpenOptions::new()
                    .write(true)
                    .open(path)
                    .and_then(|file| file.set_len(*length)),
            };
        }
    }
}
