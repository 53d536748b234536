//! One folder of a table or a source, and the errors for calls on it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use deltalake_core::logstore::LogStoreRef;
use everwas_core::error::{Cause, Error, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use url::Url;

use super::LOG_FOLDER;
use super::url::StorageUrl;
use super::watched::{Watched, is_scrubbed};

/// A folder, or what passes for one in an object store. It need not exist.
#[derive(Clone)]
pub struct TableLocation {
    /// What messages call it.
    pub name: String,
    /// Its path on this machine. `None` in an object store, and under an overlay.
    pub folder: Option<PathBuf>,
    /// Its files, by paths relative to it.
    pub objects: Arc<dyn ObjectStore>,
    /// Its files as the Delta libraries take them.
    pub log: LogStoreRef,
    /// The runtime on which calls to the store run.
    pub runtime: Handle,
    pub(super) watched: Arc<Watched>,
    /// Under an overlay, the local folders that may hold its files, the uppermost first.
    pub(super) layers: Vec<PathBuf>,
    /// Where it is. Under an overlay, this is the base, which is only read.
    pub(super) storage_url: StorageUrl,
    /// Under an overlay, where its writes go, and the files there.
    pub(super) upper: Option<(StorageUrl, Arc<dyn ObjectStore>)>,
}

impl TableLocation {
    /// Waits for `work`, from any thread.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.runtime.block_on(work))
    }

    /// The table's URL with a slash at its end, so that names join under it.
    pub fn url(&self) -> Url {
        deltalake_core::table::normalize_table_url(self.log.root_url())
    }

    /// Under an overlay, where a file lies on the disk. That spares a reader its own copy, although
    /// there is no one `folder`.
    pub fn overlaid_file(&self, name: &str) -> Option<PathBuf> {
        self.layers
            .iter()
            .map(|layer| layer.join(name))
            .find(|path| path.is_file())
    }

    /// Whether writes go to an overlay, and leave the location itself as it is.
    pub fn is_overlaid(&self) -> bool {
        self.upper.is_some()
    }

    /// The URL at which Spark reads a file, or the location itself for the empty path.
    pub fn url_to_read(&self, path: &str) -> String {
        let has = |objects: &Arc<dyn ObjectStore>| {
            Path::parse(path).is_ok_and(|it| self.wait(objects.head(&it)).is_ok())
        };
        if path.is_empty() {
            return self.storage_url.for_spark();
        }
        let root = match &self.upper {
            Some((upper, objects)) if has(objects) => upper,
            _ => &self.storage_url,
        };
        format!("{}/{path}", root.for_spark())
    }

    /// The URL at which Spark writes a file.
    pub fn url_to_write(&self, path: &str) -> String {
        format!("{}/{path}", self.written().for_spark())
    }

    /// Where writes go.
    fn written(&self) -> &StorageUrl {
        self.upper
            .as_ref()
            .map_or(&self.storage_url, |(storage_url, _)| storage_url)
    }

    /// Deletes a folder inside this location, with all that it holds.
    pub fn delete_folder(&self, folder: &str) -> Result<()> {
        let failed =
            |cause: Cause| self.failed(format_args!("delete `{}/{folder}`", self.name), cause);
        if let Some(root) = self.written().local() {
            return std::fs::remove_dir_all(root.join(folder))
                .map_err(|error| failed(error.into()));
        }
        let paths = futures::stream::iter(self.list(folder)?)
            .map(|file| Ok(file.location))
            .boxed();
        self.wait(self.objects.delete_stream(paths).try_collect::<Vec<_>>())
            .map(drop)
            .map_err(|error| failed(error.into()))
    }

    /// Every file under `folder`, at any depth. The empty name is the location itself.
    pub fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.wait(self.listing(folder))
    }

    /// Like [`Self::list`], without waiting.
    pub async fn listing(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let listed = self
            .objects
            .list(Some(&Path::from(folder)))
            .try_collect()
            .await;
        listed.map_err(|error| self.failed(format_args!("list `{}/{folder}`", self.name), error))
    }

    /// Whether there is a Delta table here. Delta's own test takes a log that it cannot list for no
    /// table.
    pub fn has_log(&self) -> Result<bool> {
        let is_entry = |name: &str| name.starts_with(|c: char| c.is_ascii_digit());
        Ok(self
            .list(LOG_FOLDER)?
            .iter()
            .any(|file| file.location.filename().is_some_and(is_entry)))
    }

    /// The error for a call that failed: `doing` completes "cannot ...". It keeps `cause` where
    /// that is safe, and otherwise only its text.
    pub fn failed(&self, doing: impl fmt::Display, cause: impl Into<Cause>) -> Error {
        let hint = match self.log.root_url().scheme() {
            "file" | "memory" => {
                "check the free space, the permissions and the limit on open files, and try again"
            }
            _ => "check the bucket, the endpoint and the credentials, and try again",
        };
        Error::storage(doing, self.safe_cause(cause)).with_hint(hint)
    }

    /// `cause` if it can hold no secret, and otherwise its text alone.
    ///
    /// The fields and sources of a cloud client's error can hold a request's signed URL or a
    /// server's echo of the token. Only [`Watched`] takes those out, and not every error passes
    /// through it.
    pub(crate) fn safe_cause(&self, cause: impl Into<Cause>) -> Cause {
        let cause = cause.into();
        if self.folder.is_some() || is_scrubbed(&*cause) {
            cause
        } else {
            cause.to_string().into()
        }
    }

    /// The error for a library call that failed while `doing` something here, if the storage is to
    /// blame.
    ///
    /// The Delta libraries report a broken connection and a damaged file alike, and only one calls
    /// for a backup.
    pub fn outage(&self, doing: impl fmt::Display) -> Option<Error> {
        self.watched
            .last_failure()
            .map(|cause| self.failed(doing, cause))
    }
}
