//! The local file system as an object store whose writes survive a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::time::SystemTime;
use std::{fmt, mem, path};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};

/// The local file system, where a put returns only once the file and its name are on the disk.
///
/// [`LocalFileSystem`] never syncs, so a log entry could reach the disk before the files that it
/// names.
#[derive(Debug, Default)]
pub struct DurableFileSystem(LocalFileSystem);

impl fmt::Display for DurableFileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DurableFileSystem")
    }
}

/// A file that a write had not yet given its name. Listings leave it out.
pub(crate) struct HalfWrittenFile {
    path: path::PathBuf,
    pub size: u64,
    pub modified: SystemTime,
}

impl HalfWrittenFile {
    /// The half-written files that lie directly in `folder`.
    pub(crate) fn list(folder: &path::Path) -> io::Result<Vec<Self>> {
        let is_number = |(_, end): (&str, &str)| {
            !end.is_empty() && end.bytes().all(|byte| byte.is_ascii_digit())
        };
        let mut found = Vec::new();
        for entry in unless_gone(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if entry
                .file_name()
                .to_string_lossy()
                .split_once('#')
                .is_some_and(is_number)
                && let Some(file) = unless_gone(entry.metadata())?.filter(fs::Metadata::is_file)
            {
                found.push(Self {
                    path: entry.path(),
                    size: file.len(),
                    modified: file.modified()?,
                });
            }
        }
        Ok(found)
    }

    /// The name that the file was to get.
    pub(crate) fn intended_name(&self) -> Option<&str> {
        Some(self.path.file_name()?.to_str()?.rsplit_once('#')?.0)
    }

    pub(crate) fn delete(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.path)).map(drop)
    }
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

async fn put(target: path::PathBuf, payload: PutPayload, must_be_new: bool) -> Result<PutResult> {
    let path = target.display().to_string();
    match tokio::task::spawn_blocking(move || write(&target, &payload, must_be_new)).await? {
        Ok(()) => Ok(PutResult {
            e_tag: None,
            version: None,
        }),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(Error::AlreadyExists {
            path,
            source: error.into(),
        }),
        Err(error) => Err(Error::Generic {
            store: "file system",
            source: error.into(),
        }),
    }
}

/// Only a large checkpoint comes in parts. It is gathered, and then written like any other file.
#[derive(Debug)]
struct GatheredUpload {
    target: path::PathBuf,
    bytes: Vec<Bytes>,
}

#[async_trait]
impl MultipartUpload for GatheredUpload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.bytes.extend(part);
        Box::pin(async { Ok(()) })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        put(
            self.target.clone(),
            mem::take(&mut self.bytes).into_iter().collect(),
            false,
        )
        .await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Writes under a temporary name, syncs, renames, and syncs the folder.
fn write(target: &path::Path, payload: &PutPayload, must_be_new: bool) -> io::Result<()> {
    // This only saves work. What settles a race is the rename below.
    if must_be_new && target.exists() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_folder(folder)?;
    // Listings leave out names that end in `#` and digits, so no reader sees the file before it is
    // whole.
    let mut staged = target.as_os_str().to_owned();
    staged.push(format!("#{}", uuid::Uuid::new_v4().as_u64_pair().1));
    let mut file = File::create_new(&staged)?;
    let staged = tempfile::TempPath::try_from_path(staged)?;
    payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
    file.sync_all()?;
    drop(file);
    if must_be_new {
        staged.persist_noclobber(target)
    } else {
        staged.persist(target)
    }?;
    sync_folder(folder)
}

/// Creates a folder and its missing parents, and syncs the name of each.
fn create_folder(folder: &path::Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else {
        return Ok(());
    };
    create_folder(parent)?;
    fs::create_dir_all(folder).map_err(|error| {
        io::Error::other(format!("cannot make `{}`: {error}", folder.display()))
    })?;
    sync_folder(parent)
}

fn sync_folder(folder: &path::Path) -> io::Result<()> {
    // Windows cannot open a folder as a file, and journals its renames itself.
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for DurableFileSystem {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let target = self.0.path_to_filesystem(location)?;
        let must_be_new = match options.mode {
            PutMode::Create => true,
            PutMode::Overwrite => false,
            PutMode::Update(_) => return self.0.put_opts(location, payload, options).await,
        };
        put(target, payload, must_be_new).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(GatheredUpload {
            target: self.0.path_to_filesystem(location)?,
            bytes: Vec::new(),
        }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(location, ranges).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await?;
        // Whoever wrote the file may not have synced it.
        let target = self.0.path_to_filesystem(to)?;
        let sync = move || {
            File::open(&target)?
                .sync_all()
                .and_then(|()| target.parent().map_or(Ok(()), sync_folder))
        };
        let synced = tokio::task::spawn_blocking(sync).await?;
        synced.map_err(|error| Error::Generic {
            store: "file system",
            source: error.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;

    use super::*;

    #[test]
    fn a_file_in_parts_appears_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("log/checkpoint");
        tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap()
            .block_on(async {
                let location = Path::from_absolute_path(&target).unwrap();
                let mut upload = DurableFileSystem::default()
                    .put_multipart(&location)
                    .await
                    .unwrap();
                upload.put_part("first, ".into()).await.unwrap();
                upload.put_part("second".into()).await.unwrap();
                assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
                upload.complete().await.unwrap();
            });
        assert_eq!(fs::read_to_string(target).unwrap(), "first, second");
    }
}
