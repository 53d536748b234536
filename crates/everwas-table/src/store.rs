//! The files of one table, behind blocking calls.

use std::fmt;
use std::fs::File;
use std::ops::Range;

use bytes::Bytes;
use deltalake_core::logstore::LogStoreRef;
use everwas_core::error::{Error, ErrorKind, OrBug, Result};
use everwas_core::stop::Stop;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectMeta, ObjectStoreExt, PutMode, PutPayload};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::storage::Place;

/// All paths are relative to the table's folder.
#[derive(Clone)]
pub struct Store {
    pub place: Place,
    /// Once it is set, rows are no longer read or written. Deletes go on, so that a draft can clear
    /// up.
    pub(crate) stop: Stop,
}

/// A write that goes on in the background.
pub(crate) struct Upload {
    path: String,
    task: JoinHandle<object_store::Result<()>>,
}

impl Store {
    pub fn new(place: Place, stop: Stop) -> Self {
        Self { place, stop }
    }

    pub(crate) fn log(&self) -> &LogStoreRef {
        &self.place.log
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.place.runtime
    }

    pub(crate) fn get(&self, path: &str) -> Result<Bytes> {
        let location = self.location(path)?;
        let read = self
            .runtime()
            .block_on(async { self.place.objects.get(&location).await?.bytes().await });
        read.map_err(|error| self.unreadable(path, error))
    }

    pub(crate) fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.stop.check()?;
        let read = self
            .runtime()
            .block_on(self.place.objects.get_ranges(&self.location(path)?, ranges));
        let is_whole =
            |(part, range): (&Bytes, &Range<u64>)| part.len() as u64 == range.end - range.start;
        let ends_before = |size: u64| ranges.iter().any(|range| range.end > size);
        match read {
            Ok(parts) if parts.iter().zip(ranges).all(is_whole) => Ok(parts),
            Err(error)
                if !self
                    .size(path)
                    .is_ok_and(|size| size.is_some_and(ends_before)) =>
            {
                Err(self.unreadable(path, error))
            }
            _ => Err(self.damaged(path, "it is cut off")),
        }
    }

    /// The file, if it is on this machine.
    pub(crate) fn open_local(&self, path: &str) -> Result<Option<File>> {
        if self.place.folder.is_none() {
            return Ok(None);
        }
        self.stop.check()?;
        let opened = self
            .runtime()
            .block_on(self.place.objects.get(&self.location(path)?));
        Ok(
            match opened
                .map_err(|error| self.unreadable(path, error))?
                .payload
            {
                GetResultPayload::File(file, _) => Some(file),
                GetResultPayload::Stream(_) => None,
            },
        )
    }

    /// `None` if there is no such file.
    pub(crate) fn size(&self, path: &str) -> Result<Option<u64>> {
        match self
            .runtime()
            .block_on(self.place.objects.head(&self.location(path)?))
        {
            Ok(file) => Ok(Some(file.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.unreadable(path, error)),
        }
    }

    /// Every file under `folder`, at any depth. The empty name is the table's own folder.
    pub(crate) fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.place.list(folder)
    }

    pub(crate) fn start_put(&self, path: &str, bytes: PutPayload) -> Result<Upload> {
        self.stop.check()?;
        let objects = self.place.objects.clone();
        let location = self.location(path)?;
        let task = self
            .runtime()
            .spawn(async move { objects.put(&location, bytes).await.map(drop) });
        Ok(Upload {
            path: path.to_owned(),
            task,
        })
    }

    pub(crate) fn finish(&self, Upload { path, task }: Upload) -> Result<()> {
        let written = self.runtime().block_on(task).or_bug()?;
        written.map_err(|error| {
            self.place
                .failed(format_args!("write `{self}/{path}`"), error)
        })
    }

    pub(crate) fn copy(&self, from: &str, to: &str) -> Result<()> {
        self.stop.check()?;
        let copied = self.runtime().block_on(
            self.place
                .objects
                .copy(&self.location(from)?, &self.location(to)?),
        );
        copied.map_err(|error| {
            self.place
                .failed(format_args!("write `{self}/{to}`"), error)
        })
    }

    /// Fails unless the store refuses to create `path`, which exists. Otherwise the file is spoilt.
    ///
    /// A commit is a conditional put. A store that ignores the condition would tell two racing
    /// writers that both won.
    pub(crate) fn require_conditional_puts(&self, path: &str) -> Result<()> {
        let location = self.location(path)?;
        let put = self.place.objects.put_opts(
            &location,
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
                .place
                .failed(format_args!("make a conditional put to `{self}`"), error)),
        }
    }

    /// Deletes a file, unless it is gone already.
    pub(crate) fn delete(&self, path: &str) -> Result<()> {
        match self
            .runtime()
            .block_on(self.place.objects.delete(&self.location(path)?))
        {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self
                .place
                .failed(format_args!("delete `{self}/{path}`"), error)),
        }
    }

    /// The error for a file whose bytes make no sense.
    pub(crate) fn damaged(&self, path: &str, cause: impl fmt::Display) -> Error {
        Error::table(format!("`{self}/{path}` is damaged: {cause}"))
            .with_hint("restore the file from a backup")
    }

    fn location(&self, path: &str) -> Result<Path> {
        Path::parse(path).map_err(|error| self.damaged(path, error))
    }

    fn unreadable(&self, path: &str, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => {
                Error::table(format!("`{self}/{path}` is missing"))
                    .with_hint("restore the file from a backup")
            }
            error => self
                .place
                .failed(format_args!("read `{self}/{path}`"), error),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.place.name)
    }
}
