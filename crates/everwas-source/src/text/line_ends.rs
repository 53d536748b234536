//! Finding all the line ends of a chunk. `memchr` starts afresh at each, which takes as long as hashing
//! the line.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// The offset after each `newline`.
pub(crate) fn line_ends(bytes: &[u8], newline: u8) -> Vec<usize> {
    let (whole, rest) = bytes.as_chunks::<64>();
    let mut masks = vec![0; whole.len()];
    dispatch!(Level::new(), simd => {
        for (mask, block) in masks.iter_mut().zip(whole) {
            *mask = u8x64::from_slice(simd, block).simd_eq(newline).to_bitmask();
        }
    });
    masks.push(memchr::memchr_iter(newline, rest).map(|at| 1 << at).sum());
    offsets_after(&masks)
}

/// The offset after each byte whose bit is set. Each mask is of 64 bytes.
pub(crate) fn offsets_after(masks: &[u64]) -> Vec<usize> {
    dispatch!(Level::new(), _simd => {
        let total: usize = masks.iter().map(|mask| mask.count_ones() as usize).sum();
        let mut offsets = vec![0; total + 1];
        let mut count = 0;
        for (number, mut mask) in masks.iter().copied().enumerate() {
            // Most masks have one bit or none, and so take one turn. A branch on that would be guessed wrong.
            loop {
                offsets[count] = number * 64 + mask.trailing_zeros() as usize + 1;
                count += usize::from(mask != 0);
                mask &= mask.wrapping_sub(1);
                if mask == 0 {
                    break;
                }
            }
        }
        offsets.truncate(total);
        offsets
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_memchr_finds() {
        let text: String = (0..150)
            .map(|length| "x".repeat(length * 7 % 150) + "\n\n")
            .collect();
        for end in 0..400 {
            let bytes = &text.as_bytes()[..end];
            let expected: Vec<_> = memchr::memchr_iter(b'\n', bytes).map(|at| at + 1).collect();
            assert_eq!(line_ends(bytes, b'\n'), expected);
        }
    }
}
