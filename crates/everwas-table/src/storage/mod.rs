//! Where tables and sources are kept: a local folder, or a prefix in an object store.

mod aws_profile;
mod cloud;
mod durable;
mod kernel;
mod location;
mod overlay;
mod store;
mod url;
mod watched;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ::url::{Position, Url};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use everwas_core::error::{Error, Result};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use parking_lot::Mutex;
use tokio::runtime::Handle;

pub use self::durable::DurableFileSystem;
pub(crate) use self::durable::HalfWrittenFile;
use self::kernel::GuardedLog;
pub use self::location::TableLocation;
use self::overlay::Overlay;
pub use self::store::Store;
pub(crate) use self::store::Upload;
pub use self::url::StorageUrl;
use self::watched::Watched;

/// The folder of a Delta table's log.
pub const LOG_FOLDER: &str = "_delta_log";
/// The hint for a log that the Delta libraries cannot read, where the storage is not to blame.
pub const RESTORE_LOG: &str =
    "if a file under `_delta_log` is missing or damaged, restore it from a backup";

/// Opens the locations of one command, which share their clients.
pub struct Storage {
    /// Messages name local paths relative to this folder.
    root: PathBuf,
    disk: Arc<dyn ObjectStore>,
    runtime: Handle,
    /// One client for each bucket, so that its connections and credentials are fetched once.
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl Storage {
    /// `disk` is the store for local paths, which is a [`DurableFileSystem`] outside tests.
    pub fn new(root: &std::path::Path, disk: Arc<dyn ObjectStore>, runtime: &Handle) -> Self {
        Self {
            root: root.to_owned(),
            disk,
            runtime: runtime.clone(),
            buckets: Mutex::default(),
        }
    }

    /// The location at a path or URL. Nothing in it is read yet, and it need not exist.
    pub fn open(&self, storage_url: &StorageUrl) -> Result<TableLocation> {
        let name = storage_url.label(&self.root);
        let unusable = || {
            Error::project(format!("`{name}` cannot be a table's folder"))
                .with_hint("use a path that is Unicode text with no control characters")
        };
        let (base, changes) = match storage_url {
            StorageUrl::Overlaid(base, changes) => (&**base, Some(changes)),
            plain => (plain, None),
        };
        let mut folder = None;
        let (mut url, mut whole) = match base {
            StorageUrl::Local(path) => {
                let resolved = folder.insert(url::resolve(path));
                let url = Url::from_directory_path(resolved).map_err(|()| unusable())?;
                (url, self.disk.clone())
            }
            StorageUrl::Remote(url) => (url.clone(), self.bucket(url)?),
            StorageUrl::Overlaid(..) => return Err(Error::internal("an overlay lies on another")),
        };
        let prefix = Path::from_url_path(url.path()).map_err(|_| unusable())?;
        let mut layers = Vec::new();
        let mut upper = None;
        if let Some(changes) = changes {
            let store = self.overlay_store(changes)?;
            // The overlay repeats the base's whole path, so that one overlay serves many tables.
            let mut inside = StorageUrl::clone(changes);
            for part in prefix.parts() {
                inside = inside.join(part.as_ref());
            }
            // Delta's kernel looks on the disk for the folder of a `file:` URL.
            if folder.as_ref().is_some_and(|folder| !folder.exists()) {
                url = Url::parse(&format!("memory://{}", url.path())).map_err(|_| unusable())?;
            }
            layers.extend(inside.local());
            layers.extend(folder.take());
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
        let watched = Arc::new(Watched::new(whole, folder.is_some()));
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
            log: Arc::new(GuardedLog(log)),
            runtime: self.runtime.clone(),
            watched,
            layers,
            storage_url: base.clone(),
            upper,
        })
    }

    /// The store that takes an overlay's writes.
    fn overlay_store(&self, changes: &StorageUrl) -> Result<Arc<dyn ObjectStore>> {
        let StorageUrl::Local(path) = changes else {
            return Ok(self.open(changes)?.objects);
        };
        let store = LocalFileSystem::new_with_prefix(path)
            .map_err(|error| Error::storage("use the temporary folder", error))?;
        Ok(Arc::new(store))
    }

    fn bucket(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let bucket = &url[..Position::BeforePath];
        let mut buckets = self.buckets.lock();
        if let Some(client) = buckets.get(bucket) {
            return Ok(client.clone());
        }
        let client = cloud::connect(url, &self.runtime)?;
        buckets.insert(bucket.to_owned(), client.clone());
        Ok(client)
    }
}
