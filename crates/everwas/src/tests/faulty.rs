//! The local file system, with something happening at one of its calls.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use everwas_table::storage::DurableFileSystem;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

#[derive(Clone)]
pub(super) enum Fault {
    /// The call fails, and has no effect.
    Before,
    /// It has its effect, and then fails.
    After,
    /// Every write fails from this call on.
    FullDisk,
    /// It has its effect, and it and all later calls fail, as when the network goes.
    Outage,
    /// From this call on, a put's condition is ignored.
    Careless,
    /// This happens first, and the call then works.
    Event(Arc<dyn Fn() + Send + Sync>),
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Before => "a failure before",
            Self::After => "a failure after",
            Self::FullDisk => "a full disk from",
            Self::Outage => "an outage from",
            Self::Careless => "no conditions from",
            Self::Event(_) => "an event before",
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Faulty {
    inner: Arc<DurableFileSystem>,
    fault: Fault,
    at: usize,
    calls: Arc<AtomicUsize>,
}

impl Faulty {
    /// Calls count from 0.
    pub(super) fn new(fault: Fault, at: usize) -> Self {
        Self {
            inner: Arc::default(),
            fault,
            at,
            calls: Arc::default(),
        }
    }

    pub(super) fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    async fn call<T>(&self, is_write: bool, call: impl Future<Output = Result<T>>) -> Result<T> {
        let number = self.calls.fetch_add(1, Ordering::SeqCst);
        match &self.fault {
            Fault::Before if number == self.at => {}
            Fault::After | Fault::Outage if number == self.at => drop(call.await),
            Fault::FullDisk if number >= self.at && is_write => {}
            Fault::Outage if number > self.at => {}
            Fault::Event(event) if number == self.at => {
                event();
                return call.await;
            }
            _ => return call.await,
        }
        Err(Error::Generic {
            store: "test",
            source: "injected fault".into(),
        })
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} call {}", self.fault, self.at)
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        if matches!(self.fault, Fault::Careless) && self.calls() >= self.at {
            options.mode = PutMode::Overwrite;
        }
        self.call(true, self.inner.put_opts(location, payload, options))
            .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.call(true, self.inner.put_multipart_opts(location, options))
            .await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(false, self.inner.get_opts(location, options))
            .await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let delete = move |location: Result<Path>| {
            let this = this.clone();
            async move {
                let location = location?;
                this.call(false, this.inner.delete(&location)).await?;
                Ok(location)
            }
        };
        locations.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let this = self.clone();
        let prefix = prefix.cloned();
        let listing = async move {
            let listed = this
                .call(false, async { Ok(this.inner.list(prefix.as_ref())) })
                .await;
            listed.unwrap_or_else(|error| stream::iter([Err(error)]).boxed())
        };
        stream::once(listing).flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(false, self.inner.list_with_delimiter(prefix))
            .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call(true, self.inner.copy_opts(from, to, options))
            .await
    }
}
