//! Limits on input, far above any real export, so that a broken one is refused before it fills the
//! memory or the disk.

use std::io;
use std::io::{Read, Seek};

use everwas_core::error::{Error, Result};

pub(crate) const MAX_COLUMNS: usize = 10_000;
/// Standard input is held in memory, as it is read several times.
pub(crate) const MAX_STDIN_BYTES: u64 = 4 << 30;

/// A text file up to this size is small: this machine may pass over it to find a column's type, and
/// Spark takes it whole.
pub(crate) const SMALL_TEXT_BYTES: u64 = 64 << 20;

/// The most that a compressed file may unpack to. Real exports shrink by a factor of 3 to 50.
pub(crate) fn max_unpacked(packed: u64) -> u64 {
    packed.saturating_mul(1000).max(1 << 30)
}

pub(crate) fn check_width(label: &str, columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        return Err(Error::input(format!("`{label}` has over 10,000 columns"))
            .with_hint("check its delimiter and its line ends, or export fewer columns"));
    }
    Ok(())
}

/// Fails if a zip file, such as a workbook, says that it unpacks past the limit. A damaged one is
/// left to its reader.
pub(crate) fn check_archive(label: &str, mut file: impl Read + Seek) -> Result<()> {
    let cap = max_unpacked(file.seek(io::SeekFrom::End(0)).unwrap_or(0));
    let Ok(mut archive) = zip::ZipArchive::new(file) else {
        return Ok(());
    };
    let sizes = (0..archive.len())
        .filter_map(|entry| archive.by_index_raw(entry).ok().map(|entry| entry.size()));
    if sizes.fold(0, u64::saturating_add) > cap {
        return Err(Error::input(format!("`{label}` {}", TooLarge(cap)))
            .with_hint("if that is right, save it as CSV"));
    }
    Ok(())
}

/// A reader that fails past a number of bytes. [`Read::take`] would pass the start off as the
/// whole.
pub(crate) struct Capped<R> {
    inner: R,
    cap: u64,
    done: u64,
}

impl<R> Capped<R> {
    pub(crate) fn new(inner: R, cap: u64) -> Self {
        Self {
            inner,
            cap,
            done: 0,
        }
    }
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.done += read as u64;
        if self.done > self.cap {
            Err(io::Error::other(TooLarge(self.cap)))
        } else {
            Ok(read)
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("holds over {} MiB, the limit for such an input", .0 >> 20)]
pub(crate) struct TooLarge(u64);

impl TooLarge {
    /// The refusal of the input `label`, if `error` came from a [`Capped`] reader.
    pub(crate) fn of(error: &io::Error, label: &str) -> Option<Error> {
        let cause: &Self = error.get_ref()?.downcast_ref()?;
        Some(
            Error::input(format!("`{label}` {cause}"))
                .with_hint("if that is right, save it as a plain, unpacked file"),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Input;

    #[test]
    fn a_workbook_cannot_unpack_without_end() {
        let mut writer = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        writer
            .start_file("sheet.xml", zip::write::SimpleFileOptions::default())
            .unwrap();
        let mut bytes = writer.finish().unwrap().into_inner();
        assert!(check_archive("a.xlsx", io::Cursor::new(&bytes)).is_ok());
        let size = memchr::memmem::find(&bytes, b"PK\x01\x02").unwrap() + 24;
        bytes[size..size + 4].copy_from_slice(&(2_u32 << 30).to_le_bytes());
        assert!(
            check_archive("a.xlsx", io::Cursor::new(&bytes))
                .unwrap_err()
                .message()
                .contains("over 1024 MiB")
        );
    }

    #[test]
    fn a_small_file_cannot_unpack_without_end() {
        let frame = zstd::encode_all(&vec![b'\n'; 1 << 20][..], 1).unwrap();
        let input = Input::in_memory("a.csv.zst", frame.repeat(1025).into());
        let error = io::copy(&mut input.stream().unwrap().0, &mut io::sink()).unwrap_err();
        assert_eq!(
            input.unreadable(error).message(),
            "`a.csv.zst` holds over 1024 MiB, the limit for such an input"
        );
    }
}
