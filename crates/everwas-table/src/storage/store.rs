//! The files of one table, behind blocking calls.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use deltalake_core::logstore::LogStoreRef;
use everwas_core::error::{Cause, Error, ErrorKind, OrBug, Result};
use everwas_core::stop::Stop;
use futures::StreamExt;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use super::location::TableLocation;

/// No more is kept of the ends of files.
const TAILS_BYTES: usize = 32 << 20;
/// How many remote files are worked on at once, at the least.
const REMOTE_THREADS: usize = 8;

/// The files of one table. All paths are relative to the table's folder.
#[derive(Clone)]
pub struct Store {
    /// The table's folder.
    pub location: TableLocation,
    /// Once it is set, rows are no longer read or written. Deletes go on, so that a draft can clear
    /// up.
    pub(crate) stop: Stop,
    /// The files that are known to match their checksums, so that each is read for that only once.
    verified: Arc<Mutex<HashSet<String>>>,
    tails: Arc<Mutex<Tails>>,
}

/// The ends of the remote files that have been opened, by their paths, and their bytes in all.
#[derive(Default)]
struct Tails(HashMap<String, Bytes>, usize);

/// A write that goes on in the background.
pub(crate) struct Upload {
    path: String,
    task: JoinHandle<object_store::Result<()>>,
}

impl Store {
    /// The files at `location`. Work on rows is interrupted once `stop` is set.
    pub fn new(location: TableLocation, stop: Stop) -> Self {
        Self {
            location,
            stop,
            verified: Arc::default(),
            tails: Arc::default(),
        }
    }

    pub(crate) fn log(&self) -> &LogStoreRef {
        &self.location.log
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.location.runtime
    }

    pub(crate) fn get(&self, path: &str) -> Result<Bytes> {
        let object_path = self.object_path(path)?;
        let read = self
            .runtime()
            .block_on(async { self.location.objects.get(&object_path).await?.bytes().await });
        read.map_err(|error| self.unreadable(path, error))
    }

    /// Each of these files in turn, or `None` for one that is not there. Several are fetched at
    /// once.
    pub(crate) fn get_each(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> impl Iterator<Item = Result<Option<Bytes>>> {
        let get = move |path: String| async move {
            self.stop.check()?;
            let object_path = self.object_path(&path)?;
            let read = async { self.location.objects.get(&object_path).await?.bytes().await };
            match read.await {
                Ok(bytes) => Ok(Some(bytes)),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(self.unreadable(&path, error)),
            }
        };
        // A disk has little to wait for, and each open file takes a descriptor.
        let at_once = if self.location.folder.is_some() {
            2
        } else {
            32
        };
        let mut files = futures::stream::iter(paths).map(get).buffered(at_once);
        std::iter::from_fn(move || self.runtime().block_on(files.next()))
    }

    /// Parts of a file. If the file ends before one of them does, it counts as damaged.
    pub(crate) fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.stop.check()?;
        let read = self.runtime().block_on(
            self.location
                .objects
                .get_ranges(&self.object_path(path)?, ranges),
        );
        let is_whole =
            |(part, range): (&Bytes, &Range<u64>)| part.len() as u64 == range.end - range.start;
        let ends_before = |size: u64| ranges.iter().any(|range| range.end > size);
        match read {
            Ok(parts) if parts.iter().zip(ranges).all(is_whole) => return Ok(parts),
            Ok(_) => {}
            Err(error) => {
                // A store may refuse a range past the end, which looks like any other failure.
                let is_short = self
                    .size(path)
                    .is_ok_and(|size| size.is_some_and(ends_before));
                if !is_short {
                    return Err(self.unreadable(path, error));
                }
            }
        }
        Err(self.damaged(path, "it is cut off"))
    }

    /// At least the last `count` bytes of a file that has `size` and never changes. A run opens a file
    /// several times, so those of a remote one are kept.
    pub(crate) fn get_tail(&self, path: &str, size: u64, count: u64) -> Result<Bytes> {
        let range = size.saturating_sub(count)..size;
        if let Some(kept) = self.kept_tail(path, range.end - range.start) {
            return Ok(kept);
        }
        let tail = self.get_ranges(path, &[range])?.pop().unwrap_or_default();
        let Tails(all, bytes) = &mut *self.tails.lock();
        if self.location.folder.is_none() && *bytes + tail.len() <= TAILS_BYTES {
            *bytes += tail.len();
            all.insert(path.to_owned(), tail.clone());
        }
        Ok(tail)
    }

    /// What has been kept of a file's end, if that is at least `count` bytes.
    pub(crate) fn kept_tail(&self, path: &str, count: u64) -> Option<Bytes> {
        let kept = self.tails.lock().0.get(path).cloned();
        kept.filter(|kept| kept.len() as u64 >= count)
    }

    /// Does `work`, which reads files of up to `size` bytes from many threads. In an object store it
    /// gets more threads than cores, as they often wait, if a file for each fits in `memory`.
    pub fn side_by_side<T: Send>(
        &self,
        size: u64,
        memory: usize,
        work: impl FnOnce() -> T + Send,
    ) -> T {
        static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
            ThreadPoolBuilder::new()
                .num_threads(REMOTE_THREADS)
                .build()
                .ok()
        });
        let gains = self.location.folder.is_none()
            && rayon::current_num_threads() < REMOTE_THREADS
            && size <= (memory / REMOTE_THREADS) as u64;
        match gains.then(|| POOL.as_ref()).flatten() {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }

    /// The file, if it is on this machine.
    pub(crate) fn open_local(&self, path: &str) -> Result<Option<File>> {
        if self.location.folder.is_none() {
            return Ok(None);
        }
        self.stop.check()?;
        let opened = self
            .runtime()
            .block_on(self.location.objects.get(&self.object_path(path)?));
        let opened = opened.map_err(|error| self.unreadable(path, error))?;
        match opened.payload {
            GetResultPayload::File(file, _) => Ok(Some(file)),
            GetResultPayload::Stream(_) => Ok(None),
        }
    }

    /// A file's size in bytes, or `None` if there is no such file.
    pub(crate) fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.describe(path)?.map(|file| file.size))
    }

    /// What a listing would say of a file, or `None` if there is no such file.
    pub(crate) fn describe(&self, path: &str) -> Result<Option<ObjectMeta>> {
        match self
            .runtime()
            .block_on(self.location.objects.head(&self.object_path(path)?))
        {
            Ok(file) => Ok(Some(file)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.unreadable(path, error)),
        }
    }

    /// Every file under `folder`, at any depth. The empty name is the table's own folder.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.location.list(folder)
    }

    /// Starts to write a file. [`Self::finish`] waits for the write, and tells how it went.
    pub(crate) fn start_put(&self, path: &str, bytes: PutPayload) -> Result<Upload> {
        self.stop.check()?;
        let objects = self.location.objects.clone();
        let object_path = self.object_path(path)?;
        let task = self
            .runtime()
            .spawn(async move { objects.put(&object_path, bytes).await.map(drop) });
        Ok(Upload {
            path: path.to_owned(),
            task,
        })
    }

    pub(crate) fn finish(&self, Upload { path, task }: Upload) -> Result<()> {
        let written = self.runtime().block_on(task).or_bug()?;
        written.map_err(|error| {
            self.location
                .failed(format_args!("write `{self}/{path}`"), error)
        })
    }

    pub(crate) fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.stop.check()?;
        let copied = self.runtime().block_on(
            self.location
                .objects
                .copy(&self.object_path(from)?, &self.object_path(to)?),
        );
        copied.map_err(|error| {
            self.location
                .failed(format_args!("write `{self}/{to}`"), error)
        })
    }

    /// Fails unless the store refuses to create `path`, which exists. Otherwise the file is spoilt.
    ///
    /// A commit is a conditional put. A store that ignores the condition would tell two racing
    /// writers that both won.
    pub(crate) fn require_conditional_puts(&self, path: &str) -> Result<()> {
        let object_path = self.object_path(path)?;
        let put = self.location.objects.put_opts(
            &object_path,
            PutPayload::from_static(b"{}"),
            PutMode::Create.into(),
        );
        match self.runtime().block_on(put) {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Ok(_) | Err(object_store::Error::NotImplemented { .. }) => Err(Error::new(
                ErrorKind::Storage,
                format!(
                    "the store of `{self}` does not honour conditional puts, so racing runs could \
                     lose commits"
                ),
            )
            .with_hint(
                "nothing was changed; use a store, or a release of it, that supports \
                 `If-None-Match`",
            )),
            Err(error) => Err(self
                .location
                .failed(format_args!("make a conditional put to `{self}`"), error)),
        }
    }

    /// Deletes a file, unless it is gone already.
    pub(crate) fn delete(&self, path: &str) -> Result<()> {
        match self
            .runtime()
            .block_on(self.location.objects.delete(&self.object_path(path)?))
        {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self
                .location
                .failed(format_args!("delete `{self}/{path}`"), error)),
        }
    }

    /// Deletes these files, with few requests. One that is gone already is no error.
    pub(crate) fn delete_all(&self, paths: Vec<Path>) -> Result<()> {
        let paths = futures::stream::iter(paths).map(Ok).boxed();
        self.runtime().block_on(async {
            let mut deleted = self.location.objects.delete_stream(paths);
            while let Some(outcome) = deleted.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => self.stop.check()?,
                    Err(error) => {
                        let doing = format!("delete a file of `{self}`");
                        return Err(self.location.failed(doing, error));
                    }
                }
            }
            Ok(())
        })
    }

    /// Whether a file is known to match its checksum.
    pub fn is_verified(&self, path: &str) -> bool {
        self.verified.lock().contains(path)
    }

    /// Fails unless the checksum that was `found` for a file is the one that is `expected` of it.
    pub fn verify(&self, path: &str, expected: u32, found: u32) -> Result<()> {
        if found != expected {
            return Err(self.wrong_checksum(path));
        }
        self.trust(path);
        Ok(())
    }

    /// Notes that a file matches its checksum.
    pub(crate) fn trust(&self, path: &str) {
        self.verified.lock().insert(path.to_owned());
    }

    pub(crate) fn wrong_checksum(&self, path: &str) -> Error {
        self.damaged(path, "it does not match its checksum")
    }

    pub(crate) fn missing(&self, path: &str) -> Error {
        Error::table(format!("`{self}/{path}` is missing"))
            .with_hint("restore the file from a backup")
    }

    /// The error for a file whose bytes make no sense.
    pub(crate) fn damaged(&self, path: &str, cause: impl fmt::Display) -> Error {
        Error::table(format!("`{self}/{path}` is damaged: {cause}"))
            .with_hint("restore the file from a backup")
    }

    /// [`Self::damaged`] for the error of a parser, which is kept as the cause. A parser sees only
    /// the file, and no credentials.
    pub(crate) fn unparsable(&self, path: &str, cause: impl Into<Cause>) -> Error {
        let cause = cause.into();
        self.damaged(path, &cause).with_source(cause)
    }

    fn object_path(&self, path: &str) -> Result<Path> {
        Path::parse(path).map_err(|error| self.unparsable(path, error))
    }

    fn unreadable(&self, path: &str, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => self.missing(path),
            error => self
                .location
                .failed(format_args!("read `{self}/{path}`"), error),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location.name)
    }
}
