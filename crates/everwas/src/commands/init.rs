//! `everwas init`: writes a small project.

use std::fs;
use std::path::Path;

use everwas_core::error::{Error, Result};

use crate::project::Project;

const FILES: [(&str, &str); 3] = [
    (
        "models/menu.sql",
        include_str!("../../starter/models/menu.sql"),
    ),
    (
        "models/menu_today.sql",
        include_str!("../../starter/models/menu_today.sql"),
    ),
    (
        "sources/exports/menu.csv",
        include_str!("../../starter/sources/exports/menu.csv"),
    ),
];

impl Project {
    /// Writes a small project that runs as it is into `folder`, and opens it. No file is
    /// overwritten.
    pub fn init(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        if let Some((name, _)) = FILES.iter().find(|(name, _)| folder.join(name).exists()) {
            return Err(Error::project(format!(
                "`{}` exists already",
                folder.join(name).display()
            ))
            .with_hint("name a new folder, as in `everwas init demo`"));
        }
        for (name, text) in FILES {
            let path = folder.join(name);
            let written = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(&path, text));
            written.map_err(|error| {
                Error::storage(format_args!("write `{}`", path.display()), error)
            })?;
        }
        Self::open(folder)
    }
}
