//! Files in an object store. Each is copied to a temporary file when it is first read, as text
//! takes several passes. Of one that Spark will read, only the start or the footer is fetched.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use everwas_core::error::{Error, Result};
use everwas_table::storage::TableLocation;
use futures::TryStreamExt;
use object_store::GetOptions;
use object_store::path::Path;
use parquet::file::reader::{ChunkReader, Length};
use tempfile::TempPath;

/// One file in an object store.
pub(crate) struct RemoteObject {
    location: TableLocation,
    path: Path,
    /// What the store called its content when it was listed. A Delta log gives none, and its files
    /// never change.
    pub e_tag: Option<String>,
    copy: OnceLock<Result<TempPath>>,
}

impl fmt::Debug for RemoteObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.location.name, self.path)
    }
}

impl RemoteObject {
    pub(crate) fn new(location: &TableLocation, path: Path, e_tag: Option<String>) -> Self {
        Self {
            location: location.clone(),
            path,
            e_tag,
            copy: OnceLock::new(),
        }
    }

    /// Opens the temporary copy, which the first call downloads. Each handle has its own position.
    pub(crate) fn open(&self, label: &str) -> Result<File> {
        let copy = self
            .copy
            .get_or_init(|| self.location.wait(self.download(label)))
            .as_ref()
            .map_err(Clone::clone)?;
        File::open(copy).map_err(|error| no_copy(label, error))
    }

    pub(crate) fn url_for_spark(&self) -> String {
        self.location.url_to_read(self.path.as_ref())
    }

    /// Some of its bytes, as they were when it was listed.
    pub(crate) fn range(&self, label: &str, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions {
            if_match: self.e_tag.clone(),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let read = self.location.wait(async {
            self.location
                .objects
                .get_opts(&self.path, options)
                .await?
                .bytes()
                .await
        });
        read.map_err(|error| self.failed(label, error))
    }

    fn failed(&self, label: &str, error: object_store::Error) -> Error {
        match error {
            // The store's error is not kept as the cause, since it may hold a signed URL.
            object_store::Error::Precondition { .. } => {
                Error::input(format!("`{label}` changed while it was being read"))
                    .with_hint("run again once the file is complete")
            }
            object_store::Error::NotFound { .. } => Error::input(format!("`{label}` is missing"))
                .with_hint("if it was just removed, run again"),
            error => self.location.failed(format_args!("read `{label}`"), error),
        }
    }

    async fn download(&self, label: &str) -> Result<TempPath> {
        let failed = |error| self.failed(label, error);
        let mut copy = tempfile::NamedTempFile::with_prefix("everwas-")
            .map_err(|error| no_copy(label, error))?;
        let options = GetOptions {
            if_match: self.e_tag.clone(),
            ..GetOptions::default()
        };
        let mut body = self
            .location
            .objects
            .get_opts(&self.path, options)
            .await
            .map_err(failed)?
            .into_stream();
        while let Some(bytes) = body.try_next().await.map_err(failed)? {
            copy.write_all(&bytes)
                .map_err(|error| no_copy(label, error))?;
        }
        Ok(copy.into_temp_path())
    }
}

/// Reads an object from some place on, fetching only what is asked for.
#[derive(Clone)]
pub(crate) struct RangeReader {
    object: Arc<RemoteObject>,
    label: String,
    rest: Range<u64>,
}

impl RangeReader {
    pub(crate) fn new(object: Arc<RemoteObject>, label: String, size: u64) -> Self {
        Self {
            object,
            label,
            rest: 0..size,
        }
    }

    pub(crate) fn buffered(self) -> BufReader<Self> {
        BufReader::with_capacity(256 << 10, self)
    }
}

impl Read for RangeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.rest.start..self.rest.end.min(self.rest.start + buffer.len() as u64);
        if wanted.is_empty() {
            return Ok(0);
        }
        let fetched = self
            .object
            .range(&self.label, wanted)
            .map_err(io::Error::other)?;
        let count = (&*fetched).read(buffer)?;
        self.rest.start += count as u64;
        Ok(count)
    }
}

impl Length for RangeReader {
    fn len(&self) -> u64 {
        self.rest.end
    }
}

impl ChunkReader for RangeReader {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(Self {
            rest: start..self.rest.end,
            ..self.clone()
        }
        .buffered())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self
            .object
            .range(&self.label, start..start + length as u64)
            .map_err(io::Error::other)?)
    }
}

fn no_copy(label: &str, cause: io::Error) -> Error {
    Error::storage(format_args!("keep a temporary copy of `{label}`"), cause)
        .with_hint("set `TMPDIR` to a folder with enough free space")
}
