//! Encodes one row group's part of a text column whose values repeat.
//!
//! Parquet's own encoder hashes and compares each value's bytes, which is a fifth of all that a
//! first load does. This one hashes a chunk at a time, and compares short values by their views.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use arrow::array::{Array, BooleanBufferBuilder, StringViewArray};
use bytes::Bytes;
use everwas_core::error::{OrBug, Result};
use everwas_core::rows;
use everwas_core::rows::hash;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::runs;

/// A reader holds the whole dictionary in memory.
const DICTIONARY_BYTES: usize = 16 << 20;
const PAGE_ROWS: usize = 1 << 14;

/// For a column that may be NULL and is not nested. It keeps no statistics.
pub(crate) struct Dictionary {
    /// The distinct values, each after its length.
    page: Vec<u8>,
    /// Each one's view, and where its bytes start in `page`.
    values: Vec<(u128, usize)>,
    by_hash: HashMap<u64, u32, BuildHasherDefault<Unchanged>>,
    /// For each row that is not NULL, the number of its value.
    codes: Vec<u32>,
    validity: BooleanBufferBuilder,
}

impl Dictionary {
    pub(crate) fn new() -> Self {
        let validity = BooleanBufferBuilder::new(0);
        Self {
            page: Vec::new(),
            values: Vec::new(),
            by_hash: HashMap::default(),
            codes: Vec::new(),
            validity,
        }
    }

    pub(crate) fn has_room_for(&self, text: &StringViewArray) -> bool {
        self.page.len() + text.total_buffer_bytes_used() <= DICTIONARY_BYTES
    }

    pub(crate) fn memory(&self) -> usize {
        self.page.capacity()
            + self.values.capacity() * 64
            + self.codes.capacity() * 4
            + self.validity.len() / 8
    }

    pub(crate) fn write(&mut self, text: &StringViewArray) -> Result<()> {
        let mut hashes = vec![0; text.len()];
        hash::add_column(text, 0, &mut hashes)?;
        self.codes.reserve(text.len());
        if let Some(nulls) = text.nulls() {
            self.validity.append_buffer(nulls.inner());
            nulls
                .valid_indices()
                .for_each(|row| self.push(text, row, hashes[row]));
        } else {
            self.validity.append_n(text.len(), true);
            hashes
                .iter()
                .enumerate()
                .for_each(|(row, hash)| self.push(text, row, *hash));
        }
        Ok(())
    }

    /// A value that shares its hash with another is stored again each time, which readers do not
    /// mind.
    #[inline]
    #[expect(
        clippy::cast_possible_truncation,
        reason = "a view starts with the length and the first four bytes"
    )]
    fn push(&mut self, text: &StringViewArray, row: usize, hash: u64) {
        let view = text.views()[row];
        let is_same = |code: &&u32| {
            let (known, start) = self.values[**code as usize];
            if view as u32 <= 12 {
                return known == view;
            }
            known as u64 == view as u64
                && self.page[start..].starts_with(text.value(row).as_bytes())
        };
        let code = self
            .by_hash
            .get(&hash)
            .filter(is_same)
            .copied()
            .unwrap_or_else(|| {
                let code = rows::number(self.values.len());
                self.page.extend((view as u32).to_le_bytes());
                self.values.push((view, self.page.len()));
                self.page.extend_from_slice(text.value(row).as_bytes());
                self.by_hash.insert(hash, code);
                code
            });
        self.codes.push(code);
    }

    /// The column chunk's bytes and its description.
    pub(crate) fn close(mut self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let mut bytes = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut bytes);
        let mut snappy = snap::raw::Encoder::new();
        let buf = snappy.compress_vec(&self.page).or_bug()?.into();
        let num_values = rows::number(self.values.len());
        let page = Page::DictionaryPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let first = writer
            .write_page(CompressedPage::new(page, self.page.len()))
            .or_bug()?;

        let validity = self.validity.finish();
        let width = (num_values.max(2) - 1).ilog2() + 1;
        let mut codes = self.codes.as_slice();
        let mut unpacked = first.uncompressed_size;
        for start in (0..validity.len()).step_by(PAGE_ROWS) {
            let validity = validity.slice(start, PAGE_ROWS.min(validity.len() - start));
            let present = codes
                .split_off(..validity.count_set_bits())
                .ok_or("a row lacks its code")
                .or_bug()?;
            let data = data_page(&validity, present, width);
            let page = Page::DataPage {
                buf: snappy.compress_vec(&data).or_bug()?.into(),
                num_values: rows::number(validity.len()),
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            unpacked += writer
                .write_page(CompressedPage::new(page, data.len()))
                .or_bug()?
                .uncompressed_size;
        }
        let bytes = Bytes::from(bytes.into_inner().or_bug()?);
        let bytes_written = bytes.len() as u64;
        let rows_written = validity.len() as u64;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::SNAPPY)
            .set_encodings(vec![
                Encoding::PLAIN,
                Encoding::RLE,
                Encoding::RLE_DICTIONARY,
            ])
            .set_total_compressed_size(bytes_written.cast_signed())
            .set_total_uncompressed_size((unpacked as u64).cast_signed())
            .set_num_values(rows_written.cast_signed())
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(first.bytes_written.cast_signed())
            .build()
            .or_bug()?;
        let bloom_filter = None;
        let column_index = None;
        let offset_index = None;
        Ok((
            bytes,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter,
                column_index,
                offset_index,
            },
        ))
    }
}

/// Which rows have a value, and then the codes of those.
#[expect(
    clippy::cast_possible_truncation,
    reason = "takes numbers apart into bytes"
)]
fn data_page(validity: &arrow::buffer::BooleanBuffer, codes: &[u32], width: u32) -> Vec<u8> {
    let mut packed = Vec::with_capacity(codes.len() * width as usize / 8 + 32);
    let mut word = 0_u64;
    let mut bits = 0;
    for code in codes {
        word |= u64::from(*code) << bits;
        bits += width;
        if bits >= 32 {
            packed.extend((word as u32).to_le_bytes());
            word >>= 32;
            bits -= 32;
        }
    }
    packed.extend(word.to_le_bytes());
    packed.resize(codes.len().div_ceil(8) * width as usize, 0);
    let mut page = Vec::new();
    runs::append_levels(validity, &mut page);
    page.push(width as u8);
    runs::append_packed(&packed, width as usize, &mut page);
    page
}

/// Hashes keys that are hashes already.
#[derive(Default)]
struct Unchanged(u64);

impl Hasher for Unchanged {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes
            .iter()
            .fold(self.0, |hash, byte| hash.rotate_left(8) ^ u64::from(*byte));
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_with_one_hash_are_kept_apart() {
        let text = StringViewArray::from(vec![
            "a",
            "b",
            "a long value, the first",
            "a long value, the other",
            "a long value, the other",
        ]);
        let mut dictionary = Dictionary::new();
        (0..text.len()).for_each(|row| dictionary.push(&text, row, 7));
        assert_eq!(dictionary.codes, [0, 1, 2, 3, 3]);
    }
}
