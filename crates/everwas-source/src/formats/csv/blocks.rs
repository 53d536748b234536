//! The delimiters, quotes and line ends of delimited text, found 64 bytes at a time with the vector
//! instructions that the processor has. It sees quotes just as the tokenizer does.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

use super::tokenizer::CsvDialect;
use crate::text::line_ends::{line_ends, offsets_after};

/// So many blocks are compared before their masks are used. Given both steps at once, the compiler works
/// on the masks bit by bit.
const TOGETHER: usize = 64;

/// What 64 bytes hold. Each mask has a bit for each byte.
pub(super) struct Block {
    /// The offset of the first.
    pub start: usize,
    pub delimiters: u64,
    pub feeds: u64,
    pub returns: u64,
    /// The bytes from each opening quote up to its closing one.
    pub quoted: u64,
    /// The second quote of each pair that stands for one.
    pub doubled: u64,
    /// Whether a quote is plain text, or text follows a closing quote.
    pub is_odd: bool,
}

impl Block {
    /// Each `newline` that is outside quotes.
    #[inline]
    fn row_ends(&self, newline: u8) -> u64 {
        !self.quoted
            & if newline == b'\r' {
                self.returns
            } else {
                self.feeds
            }
    }
}

/// The places of a mask's bits, rising.
#[inline]
pub(super) fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    (0..mask.count_ones()).map(move |_| {
        let bit = mask.trailing_zeros();
        mask &= mask - 1;
        bit as usize
    })
}

impl CsvDialect {
    /// The length of the whole rows at the start of `bytes`.
    pub(super) fn whole_rows(self, bytes: &[u8], newline: u8) -> usize {
        if !self.has_quotes || memchr::memchr(b'"', bytes).is_none() {
            return memchr::memrchr(newline, bytes).map_or(0, |found| found + 1);
        }
        let mut end = 0;
        self.scan(bytes, |block| {
            let ends = block.row_ends(newline);
            let after_last = block.start + 64 - ends.leading_zeros() as usize;
            end = if ends == 0 { end } else { after_last };
        });
        end
    }

    /// The offset after each row that ends with `newline`.
    pub(super) fn row_ends(self, bytes: &[u8], newline: u8) -> Vec<usize> {
        if !self.has_quotes || memchr::memchr(b'"', bytes).is_none() {
            return line_ends(bytes, newline);
        }
        let mut masks = Vec::with_capacity(bytes.len().div_ceil(64));
        self.scan(bytes, |block| masks.push(block.row_ends(newline)));
        offsets_after(&masks)
    }

    /// Calls `each` with one block after another. `bytes` starts with a row.
    #[inline]
    pub(super) fn scan(self, bytes: &[u8], mut each: impl FnMut(&Block)) {
        dispatch!(Level::new(), simd => self.scan_with(simd, bytes, &mut each));
    }

    #[expect(
        clippy::inline_always,
        reason = "only so does it get the caller's instructions"
    )]
    #[inline(always)]
    fn scan_with<S: Simd>(self, simd: S, bytes: &[u8], each: &mut impl FnMut(&Block)) {
        // Of the byte before the block: whether it is inside quotes, closes them, or ends a cell.
        let (mut was_quoted, mut has_closed, mut has_ended) = (0, 0, 1);
        let mut masks = [[0; 4]; TOGETHER];
        for (number, start) in (0..bytes.len()).step_by(64).enumerate() {
            if number % TOGETHER == 0 {
                self.mark(simd, &bytes[start..], &mut masks);
            }
            let [delimiters, feeds, returns, all_quotes] = masks[number % TOGETHER];
            let ends = delimiters | feeds | returns;

            let mut quotes = all_quotes;
            let mut quoted = parity(quotes, was_quoted);
            let may_open = (ends | quotes & !quoted) << 1 | has_ended | has_closed;
            if quotes & quoted & !may_open != 0 {
                quotes = self.real_quotes(bytes, start, quotes, (was_quoted, has_closed));
                quoted = parity(quotes, was_quoted);
            }
            let closing = quotes & !quoted;
            let after_closing = closing << 1 | has_closed;
            each(&Block {
                start,
                delimiters,
                feeds,
                returns,
                quoted,
                doubled: after_closing & quotes,
                is_odd: quotes != all_quotes || after_closing & !(ends | quotes) != 0,
            });
            (was_quoted, has_closed, has_ended) = (quoted >> 63, closing >> 63, ends >> 63);
        }
    }

    /// Finds the delimiters, line feeds, carriage returns and quotes of the first blocks of `bytes`.
    #[expect(
        clippy::inline_always,
        reason = "only so does it get the caller's instructions"
    )]
    #[inline(always)]
    fn mark<S: Simd>(self, simd: S, bytes: &[u8], masks: &mut [[u64; 4]; TOGETHER]) {
        let (whole, rest) = bytes.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        for (masks, block) in masks.iter_mut().zip(whole.iter().chain([&last])) {
            let vector = u8x64::from_slice(simd, block);
            *masks = [
                vector.simd_eq(self.delimiter).to_bitmask(),
                vector.simd_eq(b'\n').to_bitmask(),
                vector.simd_eq(b'\r').to_bitmask(),
                vector.simd_eq(b'"').to_bitmask(),
            ];
        }
        if !self.has_quotes {
            for [.., quotes] in masks {
                *quotes = 0;
            }
        }
    }

    /// Those of a block's `quotes` that open or close a cell. The others are inch marks and the like.
    #[cold]
    fn real_quotes(self, bytes: &[u8], start: usize, quotes: u64, before: (u64, u64)) -> u64 {
        let (mut is_quoted, mut after_closing) = (before.0 == 1, before.1);
        let mut real = 0;
        for bit in bits(quotes) {
            if is_quoted || after_closing >> bit & 1 == 1 || self.starts_cell(&bytes[..start + bit])
            {
                real |= 1 << bit;
                after_closing |= u64::from(is_quoted) << bit << 1;
                is_quoted = !is_quoted;
            }
        }
        real
    }
}

/// For each bit, whether an odd number of bits is set up to and including it, counting one `before`.
#[inline]
fn parity(mut mask: u64, before: u64) -> u64 {
    if mask != 0 {
        for shift in [1, 2, 4, 8, 16, 32] {
            mask ^= mask << shift;
        }
    }
    mask ^ before.wrapping_neg()
}
