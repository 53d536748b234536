//! The folder that takes the writes of a plan.

use std::path::PathBuf;

use everwas_core::error::{Error, Result};
use everwas_table::storage::{Storage, StorageUrl};
use tempfile::TempDir;

use crate::project::Project;

/// The folder that a plan writes to. It is removed when this is dropped.
pub(super) enum Stage<'a> {
    Temporary(TempDir),
    /// Spark cannot reach this machine's temporary folder, so it gets one in the warehouse.
    Shared {
        project: &'a Project,
        name: String,
        /// The local folders that were made for it, innermost first.
        made: Vec<PathBuf>,
    },
}

impl<'a> Stage<'a> {
    pub(super) fn new(project: &'a Project) -> Result<Self> {
        if project.server()?.is_none() {
            return private_folder().map(Self::Temporary);
        }
        let name = format!("_everwas-plan-{}", uuid::Uuid::new_v4());
        let mut made = Vec::new();
        if let StorageUrl::Local(warehouse) = project.warehouse() {
            made.extend(
                warehouse
                    .ancestors()
                    .take_while(|folder| !folder.exists())
                    .map(PathBuf::from),
            );
            std::fs::create_dir_all(warehouse.join(&name)).map_err(|error| {
                Error::storage(
                    format_args!("make a folder in `{}`", warehouse.display()),
                    error,
                )
            })?;
        }
        Ok(Self::Shared {
            project,
            name,
            made,
        })
    }

    pub(super) fn url(&self) -> StorageUrl {
        match self {
            Self::Temporary(folder) => StorageUrl::Local(folder.path().to_owned()),
            Self::Shared { project, name, .. } => project.warehouse().join(name),
        }
    }
}

impl Drop for Stage<'_> {
    /// Removes the folder if it can. That takes a thread of its own, as the caller may be inside an
    /// async runtime.
    fn drop(&mut self) {
        let Self::Shared {
            project,
            name,
            made,
        } = self
        else {
            return;
        };
        let remove = || {
            let runtime = tokio::runtime::Runtime::new().ok()?;
            let storage = Storage::new(project.root(), project.disk.clone(), runtime.handle());
            storage
                .open(project.warehouse())
                .ok()?
                .delete_folder(name)
                .ok()?;
            made.iter().try_for_each(std::fs::remove_dir).ok()
        };
        std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, remove)));
    }
}

/// A temporary folder that only this user can read, as it will hold rows.
fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("everwas-").tempdir().map_err(|error| {
        Error::storage("make a temporary folder", error)
            .with_hint("set `TMPDIR` to a folder with enough free space")
    })
}
