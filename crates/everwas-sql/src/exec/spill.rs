//! Spill files for a query's sorts and aggregates. They have no names, so the system removes them
//! however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

const READ_BYTES: usize = 128 << 10;

/// Makes DataFusion's spill files.
pub(crate) struct UnnamedFileFactory;

impl TempFileFactory for UnnamedFileFactory {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(UnnamedFile(Arc::new(Mutex::new(
            tempfile::tempfile()?,
        )))))
    }
}

/// A file without a name cannot be opened again, so its writer and its readers take turns with one
/// handle.
#[derive(Clone)]
struct UnnamedFile(Arc<Mutex<File>>);

impl UnnamedFile {
    fn read_from(&self, offset: u64) -> io::Result<Bytes> {
        let mut file = self.0.lock();
        let mut bytes = Vec::with_capacity(READ_BYTES);
        file.seek(SeekFrom::Start(offset))?;
        (&*file).take(READ_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl SpillFile for UnnamedFile {
    fn size(&self) -> Option<u64> {
        self.0.lock().metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let pieces = stream::try_unfold((self.clone(), 0), |(file, offset)| async move {
            let bytes = file.read_from(offset)?;
            let end = offset + bytes.len() as u64;
            Ok((end > offset).then_some((bytes, (file, end))))
        });
        Ok(pieces.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for UnnamedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.0.lock();
        file.seek(SeekFrom::End(0))?;
        file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for UnnamedFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
