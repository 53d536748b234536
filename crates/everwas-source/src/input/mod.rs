//! The bytes of one file, as it was when it was listed.

pub(crate) mod object;
pub mod signature;

use std::fs::{File, Metadata};
use std::io::{BufReader, Cursor, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use std::{fmt, fs, io};

use bytes::Bytes;
use everwas_core::error::{Cause, Error, Result};
use everwas_table::storage::{StorageUrl, TableLocation};

use self::object::{RangeReader, RemoteObject};
use crate::limits;
use crate::limits::{Capped, TooLarge};

/// A file, or what came on standard input.
#[derive(Clone, Debug)]
pub(crate) struct Input {
    /// What messages call it.
    pub label: String,
    pub size: u64,
    /// Whether Spark reads its rows, so that this machine should make no pass over it.
    pub is_for_spark: bool,
    location: InputLocation,
}

#[derive(Clone, Debug)]
enum InputLocation {
    Disk {
        path: PathBuf,
        modified: Option<SystemTime>,
        /// When the system last saw it change, which no program can set back.
        changed: Option<String>,
    },
    Object(Arc<RemoteObject>),
    Memory(Bytes),
}

impl Input {
    /// A file on disk, which counts as changed once its size or its time differs from `metadata`.
    pub(crate) fn listed(label: String, path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            label,
            size: metadata.len(),
            is_for_spark: false,
            location: InputLocation::Disk {
                path,
                modified: metadata.modified().ok(),
                changed: Some(signature::change_time(metadata)),
            },
        }
    }

    /// A file that a Delta log names. Such files are never rewritten, and copying a table changes
    /// their times.
    pub(crate) fn logged(label: String, path: PathBuf, size: u64) -> Self {
        Self {
            label,
            size,
            is_for_spark: false,
            location: InputLocation::Disk {
                path,
                modified: None,
                changed: None,
            },
        }
    }

    /// A file of a table, by its path there.
    pub(crate) fn of_table(
        location: &TableLocation,
        path: object_store::path::Path,
        size: u64,
    ) -> Self {
        let label = format!("{}/{path}", location.name);
        let on_disk = match &location.folder {
            Some(folder) => Some(folder.join(path.as_ref())),
            None => location.overlaid_file(path.as_ref()),
        };
        match on_disk {
            Some(path) => Self::logged(label, path, size),
            None => Self::object(label, size, (location, path), None),
        }
    }

    /// An object at a path of a location, which the listing may have given an `e_tag`.
    pub(crate) fn object(
        label: String,
        size: u64,
        (location, path): (&TableLocation, object_store::path::Path),
        e_tag: Option<String>,
    ) -> Self {
        let object = RemoteObject::new(location, path, &label, size, e_tag);
        Self {
            label,
            size,
            is_for_spark: false,
            location: InputLocation::Object(Arc::new(object)),
        }
    }

    pub(crate) fn in_memory(label: &str, bytes: Bytes) -> Self {
        Self {
            label: label.into(),
            size: bytes.len() as u64,
            is_for_spark: false,
            location: InputLocation::Memory(bytes),
        }
    }

    /// Standard input can be read only once, but several passes and several models may need it.
    pub(crate) fn stdin() -> Result<Self> {
        static CONTENT: OnceLock<Result<Bytes>> = OnceLock::new();
        let content = CONTENT.get_or_init(|| {
            let mut bytes = Vec::new();
            Capped::new(io::stdin().lock(), limits::MAX_STDIN_BYTES)
                .read_to_end(&mut bytes)
                .map_err(|error| {
                    TooLarge::of(&error, "stdin")
                        .unwrap_or_else(|| Error::storage("read standard input", error))
                })?;
            Ok(bytes.into())
        });
        Ok(Self::in_memory("stdin", content.clone()?))
    }

    /// Fails if the file is no longer as it was listed. Readers call this after their last byte.
    pub(crate) fn check(&self) -> Result<()> {
        match &self.location {
            InputLocation::Disk { path, .. } => self.compare(fs::metadata(path)),
            InputLocation::Object(_) | InputLocation::Memory(_) => Ok(()),
        }
    }

    /// Like [`Self::check`], but it also asks an object store. Another engine that has read the
    /// file may have got a newer object than was listed.
    pub(crate) fn check_afresh(&self) -> Result<()> {
        if let InputLocation::Object(object) = &self.location {
            object.check()
        } else {
            self.check()
        }
    }

    pub(crate) fn url_for_spark(&self) -> Result<String> {
        match &self.location {
            InputLocation::Disk { path, .. } => Ok(StorageUrl::Local(path.clone()).for_spark()),
            InputLocation::Object(object) => Ok(object.url_for_spark()),
            InputLocation::Memory(_) => Err(everwas_spark::unsupported("reading standard input")),
        }
    }

    /// A reader that fetches just what it is asked for, if this is an object.
    pub(crate) fn ranges(&self) -> Option<RangeReader> {
        match &self.location {
            InputLocation::Object(object) => Some(RangeReader::new(object, 0)),
            InputLocation::Disk { .. } | InputLocation::Memory(_) => None,
        }
    }

    /// If this is an object, starts to fetch some ranges that will soon be read.
    pub(crate) fn fetch_ahead(&self, ranges: impl Iterator<Item = Range<u64>>) {
        if let InputLocation::Object(object) = &self.location {
            object.start(&ranges.collect::<Vec<_>>());
        }
    }

    /// The file, for formats that seek.
    pub(crate) fn file(&self) -> Result<File> {
        self.file_with(std::slice::from_ref(&(0..self.size)))
    }

    /// The file, of which only these ranges may be read.
    pub(crate) fn file_with(&self, ranges: &[Range<u64>]) -> Result<File> {
        let file = match &self.location {
            InputLocation::Disk { path, .. } => {
                File::open(path).map_err(|error| self.unreadable(error))?
            }
            InputLocation::Object(object) => object.open(ranges)?,
            InputLocation::Memory(_) => {
                return Err(Error::project("standard input can hold only CSV or JSON")
                    .with_hint("save it as a file"));
            }
        };
        self.compare(file.metadata())?;
        if self.size == 0 {
            return Err(self.empty());
        }
        Ok(file)
    }

    /// The content, unpacked if it is gzip or zstd, and whether it was.
    pub(crate) fn stream(&self) -> Result<(Box<dyn Read + Send>, bool)> {
        let mut raw: Box<dyn Read + Send> = match &self.location {
            InputLocation::Disk { .. } => Box::new(self.file()?),
            InputLocation::Object(object) => Box::new(RangeReader::new(object, 0).buffered()),
            InputLocation::Memory(bytes) => Box::new(Cursor::new(bytes.clone())),
        };
        let mut magic = Vec::new();
        raw.by_ref()
            .take(4)
            .read_to_end(&mut magic)
            .map_err(|error| self.unreadable(error))?;
        let whole = Cursor::new(magic.clone()).chain(raw);
        let cap = limits::max_unpacked(self.size);
        Ok(match magic[..] {
            // gzip.
            [0x1f, 0x8b, ..] => (
                Box::new(Capped::new(
                    flate2::bufread::MultiGzDecoder::new(BufReader::new(whole)),
                    cap,
                )),
                true,
            ),
            // zstd, which may start with a frame to skip.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => (
                Box::new(Capped::new(
                    zstd::Decoder::new(whole).map_err(|error| self.unreadable(error))?,
                    cap,
                )),
                true,
            ),
            _ => (Box::new(whole), false),
        })
    }

    fn compare(&self, now: io::Result<Metadata>) -> Result<()> {
        let now = now.map_err(|error| self.unreadable(error))?;
        let was_touched = match self.location {
            InputLocation::Disk {
                modified: Some(then),
                ..
            } => now.modified().ok() != Some(then),
            _ => false,
        };
        if now.len() != self.size || was_touched {
            return Err(
                Error::input(format!("`{}` changed while it was being read", self.label))
                    .with_hint("run again once the file is complete"),
            );
        }
        Ok(())
    }

    /// The error for a failed read. One that the system did not raise comes from a decoder, and so
    /// is the content's fault.
    pub(crate) fn unreadable(&self, error: io::Error) -> Error {
        if let Some(ours) = error
            .get_ref()
            .and_then(|cause| cause.downcast_ref::<Error>())
        {
            return ours.clone();
        }
        match error.raw_os_error() {
            Some(_) => Error::storage(format_args!("read `{}`", self.label), error),
            None => TooLarge::of(&error, &self.label).unwrap_or_else(|| self.damaged(error)),
        }
    }

    pub(crate) fn damaged(&self, cause: impl Into<Cause>) -> Error {
        let cause = cause.into();
        Error::input(format!("`{}` is cut off or damaged: {cause}", self.label))
            .with_hint("export or copy the file again")
            .with_source(cause)
    }

    /// Like [`Self::damaged`], unless the system has failed to read the file, or that has changed
    /// since it was listed.
    pub(crate) fn changed_or_damaged(&self, cause: impl Into<Cause>) -> Error {
        let cause = cause.into();
        // Arrow keeps only the text of an error from the system.
        let text = cause.to_string();
        let code = text
            .strip_suffix(')')
            .and_then(|it| it.rsplit_once("(os error "));
        match code.and_then(|(_, code)| code.parse().ok()) {
            Some(code) => self.unreadable(io::Error::from_raw_os_error(code)),
            None => self.check().err().unwrap_or_else(|| self.damaged(cause)),
        }
    }

    pub(crate) fn empty(&self) -> Error {
        Error::input(format!("`{}` is empty", self.label))
            .with_hint("the export may have failed; export it again, or remove the file")
    }

    /// A mistake on one line.
    pub(crate) fn error_at(&self, line: u64, message: impl fmt::Display) -> Error {
        // A half-written file would otherwise be blamed for its content.
        self.check()
            .err()
            .unwrap_or_else(|| Error::input(format!("`{}` line {line}: {message}", self.label)))
    }
}
