//! The files of one table, behind blocking calls.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use url::Url;

use super::durable::DurableFileSystem;
use crate::error::{Error, OrBug, Result};

/// All paths are relative to the table's folder.
#[derive(Clone)]
pub(crate) struct Store {
    log: LogStoreRef,
    objects: Arc<dyn ObjectStore>,
    runtime: Handle,
    /// The table's folder, as messages name it.
    name: String,
}

/// A write that goes on in the background.
pub(super) struct Upload(JoinHandle<Result<()>>);

impl Store {
    /// The table in `folder`, which need not exist yet.
    pub(crate) fn local(folder: &std::path::Path, name: String, runtime: &Handle) -> Result<Self> {
        let unusable = || Error::project(format!("`{}` cannot be a table's folder", folder.display()));
        // Parsing again resolves any `..`, which an object store's paths cannot hold.
        let url =
            Url::from_directory_path(folder).ok().and_then(|url| Url::parse(url.as_str()).ok()).ok_or_else(unusable)?;
        let prefix = Path::from_url_path(url.path()).map_err(|_| unusable())?;
        let root: Arc<dyn ObjectStore> = Arc::new(DurableFileSystem::default());
        let objects: Arc<dyn ObjectStore> = Arc::new(PrefixStore::new(root.clone(), prefix));
        let log = default_logstore(objects.clone(), root, &url, &StorageConfig::default());
        Ok(Self { log, objects, runtime: runtime.clone(), name })
    }

    pub(super) fn log(&self) -> &LogStoreRef {
        &self.log
    }

    pub(super) fn runtime(&self) -> &Handle {
        &self.runtime
    }

    pub(super) fn get(&self, path: &str) -> Result<Bytes> {
        let location = self.location(path)?;
        let read = self.runtime.block_on(async { self.objects.get(&location).await?.bytes().await });
        read.map_err(|error| self.unreadable(path, error))
    }

    pub(super) fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = self.runtime.block_on(self.objects.get_ranges(&self.location(path)?, ranges));
        read.map_err(|error| self.unreadable(path, error))
    }

    pub(super) fn exists(&self, path: &str) -> Result<bool> {
        match self.runtime.block_on(self.objects.head(&self.location(path)?)) {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(self.unreadable(path, error)),
        }
    }

    /// Every file under `folder`, at any depth. The empty name is the table's own folder.
    pub(super) fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let prefix = self.location(folder)?;
        let listed = self.runtime.block_on(async { self.objects.list(Some(&prefix)).try_collect().await });
        listed.map_err(|error| Error::storage(format_args!("list `{self}/{folder}`"), error))
    }

    pub(super) fn start_put(&self, path: &str, bytes: Bytes) -> Result<Upload> {
        let (objects, location, shown) = (self.objects.clone(), self.location(path)?, format!("{self}/{path}"));
        Ok(Upload(self.runtime.spawn(async move {
            let put = objects.put(&location, bytes.into()).await;
            put.map(drop).map_err(|error| {
                Error::storage(format_args!("write `{shown}`"), error)
                    .with_hint("check the free space and the permissions")
            })
        })))
    }

    pub(super) fn finish(&self, upload: Upload) -> Result<()> {
        self.runtime.block_on(upload.0).or_bug()?
    }

    /// Deletes a file, unless it is gone already.
    pub(super) fn delete(&self, path: &str) -> Result<()> {
        match self.runtime.block_on(self.objects.delete(&self.location(path)?)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(Error::storage(format_args!("delete `{self}/{path}`"), error)),
        }
    }

    /// The error for a file whose bytes make no sense.
    pub(super) fn damaged(&self, path: &str, cause: impl fmt::Display) -> Error {
        Error::table(format!("`{self}/{path}` is damaged: {cause}")).with_hint("restore the file from a backup")
    }

    fn location(&self, path: &str) -> Result<Path> {
        Path::parse(path).map_err(|error| self.damaged(path, error))
    }

    fn unreadable(&self, path: &str, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => {
                Error::table(format!("`{self}/{path}` is missing")).with_hint("restore the file from a backup")
            }
            error => Error::storage(format_args!("read `{self}/{path}`"), error),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
