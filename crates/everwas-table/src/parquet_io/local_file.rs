//! A file on this machine, for Parquet to read a page at a time.
//!
//! Parquet's own reader of files takes a descriptor for each page, and reports a failure of the
//! system just as it reports damage. This one does neither.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// An open file and a position in it. Clones share the descriptor, but not the position.
#[derive(Clone)]
pub(super) struct LocalFile {
    file: Arc<Mutex<File>>,
    failure: Arc<Mutex<Option<io::Error>>>,
    size: u64,
    position: u64,
}

impl LocalFile {
    pub(super) fn new(file: File, size: u64) -> Self {
        Self {
            file: Arc::new(file.into()),
            failure: Arc::default(),
            size,
            position: 0,
        }
    }

    /// The system's error, if a read has failed.
    pub(super) fn take_failure(&self) -> Option<io::Error> {
        self.failure.lock().take()
    }

    fn at(&self, position: u64) -> Self {
        Self {
            position,
            ..self.clone()
        }
    }

    /// Has `read` take some bytes from its position on.
    fn with_file(
        &mut self,
        read: impl FnOnce(&mut File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut file = self.file.lock();
        let sought = file.seek(SeekFrom::Start(self.position));
        match sought.and_then(|_| read(&mut file)) {
            Ok(count) => {
                self.position += count as u64;
                Ok(count)
            }
            Err(error) => {
                let kind = error.kind();
                *self.failure.lock() = Some(error);
                Err(kind.into())
            }
        }
    }
}

impl Read for LocalFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with_file(|file| file.read(buffer))
    }
}

impl Length for LocalFile {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for LocalFile {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF(format!(
                "a page at offset {start} is cut off"
            )));
        }
        let mut page = Vec::with_capacity(length);
        let read = |file: &mut File| file.take(length as u64).read_to_end(&mut page);
        if self.at(start).with_file(read)? < length {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(page.into())
    }
}
