//! Files in an object store, which are fetched in ranges, several at a time. What has come is kept in a
//! temporary file with holes, as a run may read it more than once.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use everwas_core::error::{Error, OrBug, Result};
use everwas_table::storage::TableLocation;
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetResult};
use parking_lot::Mutex;
use parquet::file::reader::{ChunkReader, Length};
use tempfile::TempPath;
use tokio::sync::Semaphore;

/// Less than this is not worth a request.
const BLOCK_BYTES: u64 = 256 << 10;
/// One request fetches at most so many blocks, and one object has at most so many under way.
const REQUEST_BLOCKS: usize = 32;
const REQUESTS: usize = 8;
/// A stream has at most this much fetched ahead of it.
const AHEAD_BYTES: u64 = 64 << 20;

/// A request that is under way or done.
type Fetch = Shared<BoxFuture<'static, Result<()>>>;

/// One file in an object store.
pub(crate) struct RemoteObject {
    location: TableLocation,
    path: Path,
    label: String,
    size: u64,
    /// What the store called its content when it was listed. A Delta log gives none, and its files
    /// never change.
    pub e_tag: Option<String>,
    copy: OnceLock<Result<TempPath>>,
    /// For each block that was asked for, its request.
    blocks: Mutex<Vec<Option<Fetch>>>,
    turns: Semaphore,
}

impl fmt::Debug for RemoteObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl RemoteObject {
    pub(crate) fn new(
        location: &TableLocation,
        path: Path,
        label: &str,
        size: u64,
        e_tag: Option<String>,
    ) -> Self {
        Self {
            location: location.clone(),
            path,
            label: label.to_owned(),
            size,
            e_tag,
            copy: OnceLock::new(),
            blocks: Mutex::default(),
            turns: Semaphore::new(REQUESTS),
        }
    }

    pub(crate) fn url_for_spark(&self) -> String {
        self.location.url_to_read(self.path.as_ref())
    }

    /// Fails if it is no longer as it was listed.
    pub(crate) fn check(&self) -> Result<()> {
        self.location.wait(self.get(0..1)).map(drop)
    }

    /// Opens the temporary copy, once it has these ranges. Each handle has its own position.
    pub(crate) fn open(self: &Arc<Self>, ranges: &[Range<u64>]) -> Result<File> {
        self.location.wait(try_join_all(self.start(ranges)))?;
        File::open(self.copy()?).map_err(|error| self.no_copy(error))
    }

    /// Starts to fetch what is missing of these ranges, and returns the requests that cover them.
    #[expect(clippy::cast_possible_truncation, reason = "blocks are few")]
    pub(crate) fn start(self: &Arc<Self>, ranges: &[Range<u64>]) -> Vec<Fetch> {
        let blocks_of = |range: &Range<u64>| {
            (range.start / BLOCK_BYTES) as usize
                ..range.end.min(self.size).div_ceil(BLOCK_BYTES) as usize
        };
        let mut wanted: Vec<_> = ranges.iter().flat_map(blocks_of).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut blocks = self.blocks.lock();
        blocks.resize(self.size.div_ceil(BLOCK_BYTES) as usize, None);
        let missing = wanted.iter().copied().filter(|it| blocks[*it].is_none());
        let missing: Vec<_> = missing.collect();
        let adjacent = missing.chunk_by(|a, b| a + 1 == *b);
        for run in adjacent.flat_map(|run| run.chunks(REQUEST_BLOCKS)) {
            let (first, end) = (run[0], run[0] + run.len());
            let bytes = first as u64 * BLOCK_BYTES..self.size.min(end as u64 * BLOCK_BYTES);
            let task = self
                .location
                .runtime
                .spawn(Arc::clone(self).download(bytes));
            blocks[first..end].fill(Some(task.map(|done| done.or_bug()?).boxed().shared()));
        }
        wanted.iter().filter_map(|it| blocks[*it].clone()).collect()
    }

    fn copy(&self) -> Result<&TempPath> {
        let create = || {
            let copy = tempfile::NamedTempFile::with_prefix("everwas-")?;
            copy.as_file().set_len(self.size)?;
            Ok(copy.into_temp_path())
        };
        let copy = self
            .copy
            .get_or_init(|| create().map_err(|error| self.no_copy(error)));
        copy.as_ref().map_err(Clone::clone)
    }

    async fn download(self: Arc<Self>, range: Range<u64>) -> Result<()> {
        let _turn = self.turns.acquire().await.or_bug()?;
        let mut body = self.get(range.clone()).await?.into_stream();
        let no_copy = |error| self.no_copy(error);
        let mut copy = File::options()
            .write(true)
            .open(self.copy()?)
            .map_err(no_copy)?;
        copy.seek(SeekFrom::Start(range.start)).map_err(no_copy)?;
        while let Some(bytes) = body.try_next().await.map_err(|error| self.failed(error))? {
            copy.write_all(&bytes).map_err(no_copy)?;
        }
        // A hole would be read as zeros.
        if copy.stream_position().map_err(no_copy)? == range.end {
            Ok(())
        } else {
            Err(self.changed())
        }
    }

    /// Some of its bytes, as they were when it was listed.
    async fn get(&self, range: Range<u64>) -> Result<GetResult> {
        let options = GetOptions {
            if_match: self.e_tag.clone(),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let got = self.location.objects.get_opts(&self.path, options).await;
        let got = got.map_err(|error| self.failed(error))?;
        if got.meta.size == self.size {
            Ok(got)
        } else {
            Err(self.changed())
        }
    }

    fn failed(&self, error: object_store::Error) -> Error {
        let label = &self.label;
        match error {
            // The store's error is not kept as the cause, since it may hold a signed URL.
            object_store::Error::Precondition { .. } => self.changed(),
            object_store::Error::NotFound { .. } => Error::input(format!("`{label}` is missing"))
                .with_hint("if it was just removed, run again"),
            error => self.location.failed(format_args!("read `{label}`"), error),
        }
    }

    fn changed(&self) -> Error {
        Error::input(format!("`{}` changed while it was being read", self.label))
            .with_hint("run again once the file is complete")
    }

    fn no_copy(&self, cause: io::Error) -> Error {
        Error::storage(
            format_args!("keep a temporary copy of `{}`", self.label),
            cause,
        )
        .with_hint("set `TMPDIR` to a folder with enough free space")
    }
}

/// Reads an object from some place on. The further it has come, the more it fetches ahead.
pub(crate) struct RangeReader {
    object: Arc<RemoteObject>,
    start: u64,
    position: u64,
}

impl RangeReader {
    pub(crate) fn new(object: &Arc<RemoteObject>, start: u64) -> Self {
        Self {
            object: Arc::clone(object),
            start,
            position: start,
        }
    }

    pub(crate) fn buffered(self) -> BufReader<Self> {
        BufReader::with_capacity(64 << 10, self)
    }
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.position..self.position + buffer.len() as u64;
        if self.position - self.start >= BLOCK_BYTES / 2 {
            let step = BLOCK_BYTES * REQUEST_BLOCKS as u64;
            let ahead = (8 * (self.position - self.start)).min(AHEAD_BYTES);
            let more = self.position..(wanted.end + ahead).next_multiple_of(step);
            self.object.start(&[more]);
        }
        let mut copy = self.object.open(&[wanted]).map_err(io::Error::other)?;
        copy.seek(SeekFrom::Start(self.position))?;
        let count = copy.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Length for RangeReader {
    fn len(&self) -> u64 {
        self.object.size
    }
}

impl ChunkReader for RangeReader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(Self::new(&self.object, start).buffered())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let wanted = start..start + length as u64;
        let copy = self.object.open(&[wanted]).map_err(io::Error::other)?;
        copy.get_bytes(start, length)
    }
}
