//! Parquet's mix of repeated and bit-packed runs, in which a page has its levels and a dictionary's
//! codes.

use arrow::buffer::BooleanBuffer;
use everwas_core::rows;

/// The most groups of eight values that a run can count in one byte. Other writers' runs are no
/// longer.
const RUN_GROUPS: usize = 63;

#[derive(Clone, Copy)]
pub(super) enum Run<'a> {
    Repeated(u32),
    Packed(&'a [u8]),
}

/// Takes a run of values of `width` bits, and says how many it has. There is none if it is damaged.
pub(super) fn take<'a>(bytes: &mut &'a [u8], width: usize) -> Option<(usize, Run<'a>)> {
    let length = 1 + bytes.iter().take(5).position(|byte| *byte < 0x80)?;
    let digits = bytes.split_off(..length)?.iter().rev();
    let header = digits.fold(0, |high, byte| high << 7 | usize::from(byte & 0x7f));
    let count = header >> 1;
    Some(if header & 1 == 1 {
        (count * 8, Run::Packed(bytes.split_off(..count * width)?))
    } else {
        let length = width.div_ceil(8);
        let value = unpack(bytes.split_off(..length)?, length * 8, 0)?;
        let fits = u64::from(value) >> width == 0;
        (count, fits.then_some(Run::Repeated(value))?)
    })
}

/// The value at `place` among values of `width` bits.
pub(super) fn unpack(packed: &[u8], width: usize, place: usize) -> Option<u32> {
    let mask = 1_u64.checked_shl(u32::try_from(width).ok()?)? - 1;
    let start = place * width;
    let bytes = packed.get(start / 8..(start + width).div_ceil(8))?;
    let word = (bytes.iter().rev()).fold(0, |high, byte| high << 8 | u64::from(*byte));
    u32::try_from(word >> (start % 8) & mask).ok()
}

/// `packed` holds whole groups of eight values, each of `width` bits.
#[expect(clippy::cast_possible_truncation, reason = "a run is short")]
pub(super) fn append_packed(packed: &[u8], width: usize, out: &mut Vec<u8>) {
    for run in packed.chunks(RUN_GROUPS * width) {
        out.push(((run.len() / width) << 1 | 1) as u8);
        out.extend_from_slice(run);
    }
}

/// Appends what a page starts with: which of its rows have a value.
#[expect(
    clippy::cast_possible_truncation,
    reason = "takes a number apart into bytes"
)]
pub(super) fn append_levels(validity: &BooleanBuffer, out: &mut Vec<u8>) {
    let mut levels = Vec::new();
    if validity.count_set_bits() == validity.len() {
        let mut header = validity.len() << 1;
        while header >= 0x80 {
            levels.push(header as u8 | 0x80);
            header >>= 7;
        }
        levels.extend([header as u8, 1]);
    } else {
        let bits = validity.sliced();
        append_packed(&bits[..validity.len().div_ceil(8)], 1, &mut levels);
    }
    out.extend(rows::number(levels.len()).to_le_bytes());
    out.extend(levels);
}
