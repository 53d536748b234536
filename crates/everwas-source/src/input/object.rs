//! Files in an object store. Each is copied to a temporary file when it is first read, as text
//! takes several passes. Of one that Spark will read, only the start or the footer is fetched.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use everwas_core::error::{Error, Result};
use everwas_core::warning::Warning;
use everwas_table::storage::{LOG_FOLDER, TableLocation};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use parquet::file::reader::{ChunkReader, Length};
use tempfile::TempPath;

use crate::file_name::split_format;
use crate::input::Input;
use crate::listing;
use crate::listing::ListedFile;
use crate::settings::Format;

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

    /// A handle of its own on the copy.
    pub(crate) fn open(&self, label: &str) -> Result<File> {
        let copy = self
            .copy
            .get_or_init(|| self.location.wait(self.download(label)))
            .as_ref()
            .map_err(Clone::clone)?;
        File::open(copy).map_err(|error| no_copy(label, &error))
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
            .map_err(|error| no_copy(label, &error))?;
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
                .map_err(|error| no_copy(label, &error))?;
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
        let count = (&*self
            .object
            .range(&self.label, wanted)
            .map_err(io::Error::other)?)
            .read(buffer)?;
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

fn no_copy(label: &str, cause: &std::io::Error) -> Error {
    Error::storage(
        format_args!("keep a temporary copy of `{label}`"),
        cause.to_string(),
    )
    .with_hint("set `TMPDIR` to a folder with enough free space")
}

/// The data files under `location` by name, or else the one file at it, and whether it is a folder.
/// `None` if nothing is there.
pub(crate) fn list(
    location: &TableLocation,
    format: Option<Format>,
    warnings: &mut Vec<Warning>,
) -> Result<Option<(Vec<ListedFile>, bool)>> {
    let input = |label: String, file: ObjectMeta| {
        let e_tag = file.e_tag.clone();
        Input::object(label, file.size, RemoteObject::new(location, file.location, e_tag))
    };
    // Some tools mark a folder with an empty object.
    let is_file = |name: &str, file: &ObjectMeta| file.size > 0 || split_format(name).is_some();
    let mut found = location.list("")?;
    found.retain(|file| {
        file.location
            .filename()
            .is_some_and(|name| is_file(name, file))
    });
    found.sort_by(|a, b| a.location.parts().cmp(b.location.parts()));
    if found.is_empty() {
        let shown = &location.name;
        let name = location.name.rsplit('/').next().unwrap_or_default();
        let file = match location.wait(location.objects.head(&Path::default())) {
            Ok(file) if is_file(name, &file) => ObjectMeta {
                location: Path::default(),
                ..file
            },
            Ok(_) | Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(location.failed(format_args!("read `{shown}`"), error)),
        };
        let format = format
            .or(split_format(name).map(|(_, format)| format))
            .ok_or_else(|| listing::unknown_kind(shown))?;
        return Ok(Some((
            vec![ListedFile {
                name: name.to_owned(),
                format,
                input: input(shown.clone(), file),
            }],
            false,
        )));
    }

    let mut files = Vec::new();
    let mut skipped = Vec::new();
    for file in found {
        let name = file.location.to_string();
        let shown = format!("{}/{}", location.name, file.location);
        if name
            .split('/')
            .any(|part| listing::is_clutter(part.as_ref()))
        {
            continue;
        }
        if name.split('/').any(|part| part == LOG_FOLDER) {
            return Err(listing::inner_log(&shown));
        }
        let named_format = file
            .path
            .filename()
            .and_then(split_format)
            .map(|(_, format)| format);
        match format.or(named_format) {
            Some(format) if !listing::is_marked(&name) => {
                files.push(ListedFile {
                    name,
                    format,
                    input: input(shown, file),
                });
            }
            _ if listing::is_marked(&name) && named_format.is_none() => {}
            _ => skipped.push(shown),
        }
    }
    warnings.extend(listing::skipped_warning(&skipped));
    Ok(Some((files, true)))
}
