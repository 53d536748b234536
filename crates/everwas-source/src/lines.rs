//! The hashes of a text file's raw lines, by which a scan skips those that an earlier run has read.
//!
//! A *line* here is a row's bytes without its line end, even if a cell has line breaks.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;
use everwas_core::error::{OrBug, Result};
use xxhash_rust::xxh3::xxh3_128;

/// The last column of a scan with [`Lines`]. [`Line::all_of`] reads it.
pub const LINE: &str = "_everwas_line";
const LINE_BYTES: u8 = 24;

/// What is noted of the line that a row came from.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// The hash of its bytes, and of all that decides what they mean. It is zero if the row came
    /// from no line.
    pub hash: u128,
    /// Its cells' share of the row's hash in a digest, if the scan works one out.
    pub content: u64,
}

impl Line {
    /// The type of [`LINE`].
    pub const TYPE: DataType = DataType::FixedSizeBinary(LINE_BYTES as i32);

    pub(crate) fn column(lines: impl Iterator<Item = Self>) -> Result<ArrayRef> {
        let mut bytes = Vec::with_capacity(lines.size_hint().0 * usize::from(LINE_BYTES));
        for line in lines {
            bytes.extend(line.hash.to_ne_bytes());
            bytes.extend(line.content.to_ne_bytes());
        }
        let column = FixedSizeBinaryArray::try_new(LINE_BYTES.into(), Buffer::from(bytes), None);
        Ok(Arc::new(column.or_bug()?))
    }

    /// The line of each row, from the column [`LINE`].
    pub fn all_of(column: &ArrayRef) -> Vec<Self> {
        let bytes = column.as_fixed_size_binary().iter().flatten();
        let line = |bytes: &[u8]| {
            Some(Self {
                hash: u128::from_ne_bytes(*bytes.first_chunk()?),
                content: u64::from_ne_bytes(*bytes.last_chunk()?),
            })
        };
        bytes.filter_map(line).collect()
    }
}

/// The lines whose rows a query need not give.
pub trait KnownLines: Send + Sync {
    /// Takes note of some lines of a file, by their hashes. It is called from many threads.
    fn sift(&self, hashes: &[u128]) -> Result<Sifted>;
}

/// Some lines, told apart.
pub struct Sifted {
    /// The places of those that are not known, rising.
    pub unknown: Vec<u32>,
    /// The [`Line::content`] of each of the others, if those were kept.
    pub contents: Vec<u64>,
}

/// Asks a scan for each row's [`Line`], and to leave out the lines that are known.
#[derive(Clone)]
pub struct Lines {
    /// A text that changes when the caller would make something else of a line.
    pub basis: String,
    /// They count only in a query that has [`Trust`](crate::Trust).
    pub known: Option<Arc<dyn KnownLines>>,
}

impl fmt::Debug for Lines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lines")
    }
}

/// Gives the places of the hashes whose lines must be parsed.
pub(crate) type Sift = Arc<dyn Fn(&[u128]) -> Result<Vec<u32>> + Send + Sync>;

/// [`Lines`] for one file.
#[derive(Clone)]
pub(crate) struct Sieve {
    salt: u128,
    sift: Option<Sift>,
}

impl Sieve {
    pub(crate) fn new(sift: Option<Sift>) -> Self {
        Self { salt: 0, sift }
    }

    /// Whether it may leave lines out, rather than only hash them.
    pub(crate) fn skips(&self) -> bool {
        self.sift.is_some()
    }

    /// This sieve, under which no line has the hash that it has with another `basis`.
    pub(crate) fn tied_to(self, basis: fmt::Arguments<'_>) -> Self {
        let salt = xxh3_128(format!("{} {basis}", self.salt).as_bytes());
        Self { salt, ..self }
    }

    /// The hash of a row, with or without its line end.
    #[inline]
    pub(crate) fn hash(&self, row: &[u8]) -> u128 {
        let row = row.strip_suffix(b"\n").unwrap_or(row);
        xxh3_128(row.strip_suffix(b"\r").unwrap_or(row)) ^ self.salt
    }

    /// `bytes` without the known lines. `ends` has the offset after each of its rows.
    pub(crate) fn without_known(&self, bytes: Vec<u8>, ends: &[usize]) -> Result<Vec<u8>> {
        let Some(sift) = &self.sift else {
            return Ok(bytes);
        };
        let start = |row: usize| row.checked_sub(1).map_or(0, |before| ends[before]);
        let row = |row: usize| &bytes[start(row)..ends[row]];
        let hashes: Vec<_> = (0..ends.len()).map(|at| self.hash(row(at))).collect();
        let unknown = sift(&hashes)?;
        if unknown.len() == ends.len() {
            return Ok(bytes);
        }
        let mut kept: Vec<_> = unknown.iter().map(|at| row(*at as usize)).collect();
        kept.push(&bytes[start(ends.len())..]);
        Ok(kept.concat())
    }
}
