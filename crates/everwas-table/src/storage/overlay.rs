//! An object store that reads through to another, and keeps its own writes elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult,
    Result,
};

/// Nothing is ever written to `base`, or deleted from it. A run deletes only files there that it no
/// longer reads, so those simply stay in sight.
#[derive(Debug)]
pub(super) struct Overlay {
    pub base: Arc<dyn ObjectStore>,
    pub changes: Arc<dyn ObjectStore>,
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Overlay({})", self.base)
    }
}

/// In order, as Delta expects of an object store. Of two files with one path, the later counts.
fn merged(files: impl IntoIterator<Item = ObjectMeta>) -> Vec<ObjectMeta> {
    files
        .into_iter()
        .map(|file| (file.location.clone(), file))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        if options.mode == PutMode::Create {
            match self.base.head(location).await {
                Ok(_) => {
                    return Err(Error::AlreadyExists {
                        path: location.to_string(),
                        source: "it exists".into(),
                    });
                }
                Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        self.changes
            .put_opts(location, payload, options.mode.into())
            .await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.changes.put_multipart(location).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        match self.changes.get_opts(location, options.clone()).await {
            Err(Error::NotFound { .. }) => self.base.get_opts(location, options).await,
            got => got,
        }
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match self.changes.get_ranges(location, ranges).await {
            Err(Error::NotFound { .. }) => self.base.get_ranges(location, ranges).await,
            got => got,
        }
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let changes = self.changes.clone();
        let delete = move |location: Path| {
            let changes = changes.clone();
            async move {
                match changes.delete(&location).await {
                    Ok(()) | Err(Error::NotFound { .. }) => Ok(location),
                    Err(error) => Err(error),
                }
            }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let both = self
            .base
            .list(prefix)
            .chain(self.changes.list(prefix))
            .try_collect::<Vec<_>>();
        stream::once(both)
            .map_ok(|files| stream::iter(merged(files)).map(Ok))
            .try_flatten()
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let base = self.base.list_with_delimiter(prefix).await?;
        let own = self.changes.list_with_delimiter(prefix).await?;
        let folders: BTreeSet<_> = base
            .common_prefixes
            .into_iter()
            .chain(own.common_prefixes)
            .collect();
        let objects = merged(base.objects.into_iter().chain(own.objects));
        Ok(ListResult {
            common_prefixes: folders.into_iter().collect(),
            objects,
        })
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        if options.mode == CopyMode::Overwrite && self.changes.head(from).await.is_ok() {
            return self.changes.copy(from, to).await;
        }
        let mode = if options.mode == CopyMode::Create {
            PutMode::Create
        } else {
            PutMode::Overwrite
        };
        self.put_opts(to, self.get(from).await?.bytes().await?.into(), mode.into())
            .await
            .map(drop)
    }
}
