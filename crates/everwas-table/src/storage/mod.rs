//! Where tables and sources are kept: a local folder, or a prefix in an object store.

mod cloud;
mod durable;
mod overlay;
mod url;
mod watched;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use ::url::{Position, Url};
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use everwas_core::error::{Error, Result};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::durable::{DurableFileSystem, Unfinished};
use self::overlay::Overlay;
pub use self::url::StorageUrl;
use self::watched::Watched;

pub const LOG_FOLDER: &str = "_delta_log";

/// Opens the places of one command.
pub struct Storage {
    /// Messages name local places relative to this folder.
    root: PathBuf,
    disk: Arc<dyn ObjectStore>,
    runtime: Handle,
    /// One client for each bucket, so that its connections and credentials are fetched once.
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

/// A folder, or what passes for one in an object store. It need not exist.
#[derive(Clone)]
pub struct TableLocation {
    /// What messages call it.
    pub name: String,
    /// `None` in an object store, and under an overlay.
    pub folder: Option<PathBuf>,
    /// Its files, by paths relative to it.
    pub objects: Arc<dyn ObjectStore>,
    /// The same, for the Delta libraries.
    pub log: LogStoreRef,
    pub runtime: Handle,
    watched: Arc<Watched>,
    /// Under an overlay, the local folders that may hold its files, the uppermost first.
    layers: Vec<PathBuf>,
    address: StorageUrl,
    /// Under an overlay, where its writes go, and the files there.
    upper: Option<(StorageUrl, Arc<dyn ObjectStore>)>,
}

impl Storage {
    pub fn new(root: &std::path::Path, disk: Arc<dyn ObjectStore>, runtime: &Handle) -> Self {
        Self {
            root: root.to_owned(),
            disk,
            runtime: runtime.clone(),
            buckets: Mutex::default(),
        }
    }

    pub fn open(&self, address: &StorageUrl) -> Result<TableLocation> {
        let name = address.label(&self.root);
        let unusable = || {
            Error::project(format!("`{name}` cannot be a table's folder"))
                .with_hint("use a path that is Unicode text with no control characters")
        };
        let (base, changes) = match address {
            StorageUrl::Overlaid(base, changes) => (&**base, Some(changes)),
            plain => (plain, None),
        };
        let (mut url, mut folder, mut whole) = match base {
            StorageUrl::Local(path) => {
                let folder = url::resolve(path);
                (
                    Url::from_directory_path(&folder).map_err(|()| unusable())?,
                    Some(folder),
                    self.disk.clone(),
                )
            }
            StorageUrl::Remote(url) => (url.clone(), None, self.bucket(url)?),
            StorageUrl::Overlaid(..) => return Err(Error::internal("an overlay lies on another")),
        };
        let prefix = Path::from_url_path(url.path()).map_err(|_| unusable())?;
        let mut layers = Vec::new();
        let mut upper = None;
        if let Some(changes) = changes {
            let no_folder = |error| Error::storage("use the temporary folder", error);
            let store: Arc<dyn ObjectStore> = match &**changes {
                StorageUrl::Local(path) => {
                    Arc::new(LocalFileSystem::new_with_prefix(path).map_err(no_folder)?)
                }
                other => self.open(other)?.objects,
            };
            let inside = prefix
                .parts()
                .fold(StorageUrl::clone(changes), |inside, part| {
                    inside.join(part.as_ref())
                });
            // Delta's kernel looks on the disk for the folder of a `file:` URL.
            if folder.as_ref().is_some_and(|folder| !folder.exists()) {
                url = Url::parse(&format!("memory://{}", url.path())).map_err(|_| unusable())?;
            }
            layers.extend(inside.local().into_iter().chain(folder.take()));
            upper = Some((
                inside,
                Arc::new(PrefixStore::new(store.clone(), prefix.clone())) as _,
            ));
            whole = Arc::new(Overlay {
                base: whole,
                changes: store,
            });
        }
        let has_percent = prefix.as_ref().contains('%');
        let watched = Arc::new(Watched::new(whole));
        let objects: Arc<dyn ObjectStore> = Arc::new(PrefixStore::new(watched.clone(), prefix));
        // Delta's kernel decodes the paths that it lists once too often, and would read `a%20b`
        // from the folder `a b`. So it gets such a table as a store of its own, at the price of not
        // reaching files outside it.
        let (root, url): (Arc<dyn ObjectStore>, _) = if has_percent {
            (objects.clone(), url.join("/").map_err(|_| unusable())?)
        } else {
            (watched.clone(), url)
        };
        let log = default_logstore(objects.clone(), root, &url, &StorageConfig::default());
        Ok(TableLocation {
            name,
            folder,
            objects,
            log,
            runtime: self.runtime.clone(),
            watched,
            layers,
            address: base.clone(),
            upper,
        })
    }

    fn bucket(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let bucket = &url[..Position::BeforePath];
        let mut buckets = self.buckets.lock();
        if let Some(client) = buckets.get(bucket) {
            return Ok(client.clone());
        }
        let client = cloud::connect(url)?;
        buckets.insert(bucket.to_owned(), client.clone());
        Ok(client)
    }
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

    /// Where a file lies on the disk although there is no one `folder`, which spares a reader its
    /// copy.
    pub fn overlaid_file(&self, name: &str) -> Option<PathBuf> {
        self.layers
            .iter()
            .map(|layer| layer.join(name))
            .find(|path| path.is_file())
    }

    pub fn is_overlaid(&self) -> bool {
        self.upper.is_some()
    }

    /// The URL at which Spark reads a file, or the place itself for the empty path.
    pub fn url_to_read(&self, path: &str) -> String {
        let has = |objects: &Arc<dyn ObjectStore>| {
            Path::parse(path).is_ok_and(|it| self.wait(objects.head(&it)).is_ok())
        };
        let upper = self
            .upper
            .as_ref()
            .filter(|(_, objects)| !path.is_empty() && has(objects));
        let root = upper
            .map_or(&self.address, |(address, _)| address)
            .for_spark();
        if path.is_empty() {
            root
        } else {
            format!("{root}/{path}")
        }
    }

    /// The URL at which Spark writes one.
    pub fn url_to_write(&self, path: &str) -> String {
        format!("{}/{path}", self.written().for_spark())
    }

    fn written(&self) -> &StorageUrl {
        self.upper
            .as_ref()
            .map_or(&self.address, |(address, _)| address)
    }

    pub fn delete_folder(&self, folder: &str) -> Result<()> {
        let failed = |cause: &dyn fmt::Display| {
            self.failed(format_args!("delete `{}/{folder}`", self.name), cause)
        };
        if let Some(root) = self.written().local() {
            return std::fs::remove_dir_all(root.join(folder)).map_err(|error| failed(&error));
        }
        let paths = futures::stream::iter(self.list(folder)?)
            .map(|file| Ok(file.location))
            .boxed();
        self.wait(self.objects.delete_stream(paths).try_collect::<Vec<_>>())
            .map(drop)
            .map_err(|error| failed(&error))
    }

    /// Every file under `folder`, at any depth. The empty name is the place itself.
    pub fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        let listed = self.wait(async {
            self.objects
                .list(Some(&Path::from(folder)))
                .try_collect()
                .await
        });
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

    /// The error for a call that failed: `doing` completes "cannot ...".
    pub fn failed(&self, doing: impl fmt::Display, cause: impl fmt::Display) -> Error {
        Error::storage(doing, cause.to_string()).with_hint(match self.log.root_url().scheme() {
            "file" | "memory" => "check the free space and the permissions, and try again",
            _ => "check the bucket, the endpoint and the credentials, and try again",
        })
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
