//! A text file cut into runs of whole rows, so that many threads can parse it, compressed or not.

use std::io::{Read, Take};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use everwas_core::error::Result;

use super::cells::CellTable;
use super::encoding::TextInput;
use crate::lines::Sieve;
use crate::morsel;
use crate::morsel::Morsels;

/// Far beyond any real row, and small enough that offsets into a decoded chunk fit in 32 bits.
const MAX_ROW_BYTES: usize = 256 << 20;

/// Whole rows, decoded.
pub(crate) struct TextChunk {
    pub text: String,
    /// The line on which it starts.
    pub line: u64,
    /// Whether the file ends with it. The last chunk is always delivered, even when it is empty.
    pub is_last: bool,
}

/// How a format is cut and parsed.
pub(crate) trait RowSyntax: Send + Sync + 'static {
    /// The length of the whole rows at the start of `bytes`, which starts with a row.
    fn whole_rows(&self, bytes: &[u8]) -> usize;

    /// The offset after each row of `bytes`, which are whole rows. It may run rows together, but
    /// never cuts one.
    fn row_ends(&self, bytes: &[u8]) -> Vec<usize>;

    fn parse(&self, chunk: TextChunk) -> Result<CellTable>;
}

/// The rows in these `bytes` of `text`, which start on `line`, in chunks of about `size` bytes.
///
/// The lines that a `sieve` knows are left out, and the others then have wrong numbers. The last
/// chunk stays whole, for the checks of how the file ends.
pub(crate) fn cut(
    text: Arc<TextInput>,
    (bytes, line): (Range<u64>, u64),
    size: usize,
    sieve: Option<Sieve>,
    rows: impl RowSyntax,
) -> Result<Morsels<CellTable>> {
    let mut reader = text.open()?.take(bytes.end);
    std::io::copy(&mut reader.by_ref().take(bytes.start), &mut std::io::sink())
        .map_err(|error| text.input.unreadable(error))?;
    let rows = Arc::new(rows);
    let mut cutter = Some(ChunkCutter {
        reader,
        rest: Vec::new(),
        line,
    });
    Ok(Box::new(std::iter::from_fn(move || {
        let line = cutter.as_ref()?.line;
        let next = cutter.as_mut()?.next(&text, size, rows.as_ref());
        if !matches!(next, Ok((_, false))) {
            // The file has ended or failed, so this morsel is the last.
            cutter = None;
        }
        let text = Arc::clone(&text);
        let rows = Arc::clone(&rows);
        let sieve = sieve.clone();
        Some(morsel::once(move || {
            let (mut bytes, is_last) = next?;
            if let Some(sieve) = sieve.filter(|sieve| sieve.skips() && !is_last) {
                let ends = rows.row_ends(&bytes);
                bytes = sieve.without_known(bytes, &ends)?;
            }
            rows.parse(TextChunk {
                text: text.check(bytes, line)?,
                line,
                is_last,
            })
        }))
    })))
}

struct ChunkCutter {
    reader: Take<Box<dyn Read + Send>>,
    /// The start of a row that the last read ended in.
    rest: Vec<u8>,
    line: u64,
}

impl ChunkCutter {
    /// About `size` bytes of whole rows, and whether the file ends with them.
    fn next(
        &mut self,
        text: &TextInput,
        size: usize,
        rows: &impl RowSyntax,
    ) -> Result<(Vec<u8>, bool)> {
        let mut bytes = mem::take(&mut self.rest);
        let mut wanted = size;
        loop {
            bytes.reserve(wanted);
            let read = self
                .reader
                .by_ref()
                .take(wanted as u64)
                .read_to_end(&mut bytes);
            if read.map_err(|error| text.input.unreadable(error))? < wanted {
                text.input.check()?;
                return Ok((bytes, true));
            }
            let end = rows.whole_rows(&bytes);
            if end > 0 {
                self.rest = bytes.split_off(end);
                self.line += text.count_lines(&bytes);
                return Ok((bytes, false));
            }
            if bytes.len() > MAX_ROW_BYTES {
                let error = text
                    .input
                    .error_at(self.line, "the row that starts here is over 256 MiB long");
                return Err(error.with_hint(
                    "look for a quote or a bracket that is never closed; if the rows are a list \
                     inside one JSON object, set the source's `records_at`",
                ));
            }
            // No row has ended yet. Doubling keeps the work on a long row linear.
            wanted = bytes.len();
        }
    }
}
