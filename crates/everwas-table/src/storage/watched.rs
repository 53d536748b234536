//! An object store that remembers its last failure, and keeps secrets out of its errors.

use std::error::Error as StdError;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

#[derive(Debug)]
pub(super) struct Watched {
    inner: Arc<dyn ObjectStore>,
    /// Whether `inner` is the local disk, whose errors hold no secret.
    is_local: bool,
    failure: Arc<Mutex<Option<String>>>,
}

impl Watched {
    pub(super) fn new(inner: Arc<dyn ObjectStore>, is_local: bool) -> Self {
        Self {
            inner,
            is_local,
            failure: Arc::default(),
        }
    }

    pub(super) fn last_failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// A function for `map_err` that scrubs a failure and remembers it.
    fn note(&self) -> impl Fn(Error) -> Error + use<> {
        let failure = self.failure.clone();
        let is_local = self.is_local;
        move |error| match error {
            // These are answers, which callers act on.
            Error::NotFound { .. }
            | Error::AlreadyExists { .. }
            | Error::Precondition { .. }
            | Error::NotModified { .. }
            | Error::NotImplemented { .. } => error,
            error => {
                let text = plain(&error);
                *failure.lock() = Some(text.clone());
                let original = if is_local { Some(error) } else { None };
                Error::Generic {
                    store: "storage",
                    source: Box::new(Scrubbed { text, original }),
                }
            }
        }
    }
}

/// An error's text, with a server's XML answer cut down to its code and its message. The rest can
/// echo the request, session token and all.
fn plain(error: &Error) -> String {
    let text = match error {
        Error::Generic { source, .. }
        | Error::PermissionDenied { source, .. }
        | Error::Unauthenticated { source, .. } => source.to_string(),
        other => other.to_string(),
    };
    let Some(start) = text.find("<?xml").or_else(|| text.find("<Error")) else {
        return text;
    };
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let said: Vec<_> = ["Code", "Message"]
        .into_iter()
        .filter_map(element)
        .collect();
    format!("{}{}", &text[..start], said.join(": "))
}

/// A failure that is safe to show, and to keep as a cause.
struct Scrubbed {
    text: String,
    /// Kept only for the local disk.
    original: Option<Error>,
}

impl fmt::Display for Scrubbed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Only the text, as a library may put an error's `Debug` form into its own message.
impl fmt::Debug for Scrubbed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl StdError for Scrubbed {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.original.as_ref()?)
    }
}

/// Whether `error` is one that [`Watched`] has scrubbed.
pub(super) fn is_scrubbed(error: &(dyn StdError + 'static)) -> bool {
    match error.downcast_ref::<Error>() {
        Some(Error::Generic { source, .. }) => source.is::<Scrubbed>(),
        _ => false,
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Watched {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.inner
            .put_opts(location, payload, options)
            .await
            .map_err(self.note())
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner
            .put_multipart_opts(location, options)
            .await
            .map_err(self.note())
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let mut got = self
            .inner
            .get_opts(location, options)
            .await
            .map_err(self.note())?;
        if let GetResultPayload::Stream(body) = got.payload {
            got.payload = GetResultPayload::Stream(body.map_err(self.note()).boxed());
        }
        Ok(got)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.inner
            .get_ranges(location, ranges)
            .await
            .map_err(self.note())
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner
            .delete_stream(locations)
            .map_err(self.note())
            .boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix).map_err(self.note()).boxed()
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner
            .list_with_offset(prefix, offset)
            .map_err(self.note())
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner
            .list_with_delimiter(prefix)
            .await
            .map_err(self.note())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner
            .copy_opts(from, to, options)
            .await
            .map_err(self.note())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_echoes_the_request_loses_the_echo() {
        let answer = "403 Forbidden: <?xml \
                      version=\"1.0\"?>\n<Error><Code>SignatureDoesNotMatch</Code><Message>Check \
                      your key.</Message><CanonicalRequest>x-amz-security-token:hunter2</\
                      CanonicalRequest></Error>";
        let error = Error::PermissionDenied {
            path: "a".into(),
            source: answer.into(),
        };
        assert_eq!(
            plain(&error),
            "403 Forbidden: SignatureDoesNotMatch: Check your key."
        );
    }

    #[test]
    fn only_a_local_failure_keeps_the_original() {
        for is_local in [true, false] {
            let watched = Watched::new(Arc::new(object_store::memory::InMemory::new()), is_local);
            let original = Error::Generic {
                store: "test",
                source: std::io::Error::other("it broke").into(),
            };
            assert!(!is_scrubbed(&original));
            let error = watched.note()(original);
            assert!(is_scrubbed(&error));
            assert_eq!(error.to_string(), "Generic storage error: it broke");
            let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
            assert_eq!(causes.any(<dyn StdError>::is::<std::io::Error>), is_local);
        }
    }
}
