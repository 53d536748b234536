//! Parts of a remote file, for Parquet to read from memory.

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

/// The column chunks of one row group, each with its offset in the file.
#[derive(Clone)]
pub(super) struct FetchedColumns(pub Vec<(u64, Bytes)>);

impl FetchedColumns {
    fn starting_at(&self, offset: u64) -> Result<Bytes, ParquetError> {
        let rest = |(start, bytes): &(u64, Bytes)| {
            let skip = usize::try_from(offset.checked_sub(*start)?).ok()?;
            (skip < bytes.len()).then(|| bytes.slice(skip..))
        };
        self.0
            .iter()
            .find_map(rest)
            .ok_or_else(|| ParquetError::EOF(format!("no column holds offset {offset}")))
    }
}

impl Length for FetchedColumns {
    fn len(&self) -> u64 {
        self.0
            .iter()
            .map(|(start, bytes)| start + bytes.len() as u64)
            .max()
            .unwrap_or(0)
    }
}

impl ChunkReader for FetchedColumns {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.starting_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = if length == 0 {
            Bytes::new()
        } else {
            self.starting_at(start)?
        };
        if bytes.len() < length {
            return Err(ParquetError::EOF(format!(
                "a page at offset {start} is cut off"
            )));
        }
        Ok(bytes.slice(..length))
    }
}
