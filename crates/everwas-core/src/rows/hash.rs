//! 64-bit hashes of values, a column at a time.
//!
//! A row's hash is the sum of its cells' hashes, each salted with its column's name, and NULL adds
//! nothing. So the order of the columns does not matter, a new column leaves the hashes of old rows
//! as they were, and the hash of some columns is a step towards the hash of all. Hashes are stored,
//! so this file must always give the same results.

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, downcast_integer_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{
    ByteViewType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, TimeUnit,
    TimestampMicrosecondType,
};
use multiversion::multiversion;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::{Error, Result};

/// A one-to-one scramble in which every input bit moves about half of the output bits: the
/// finalizer of SplitMix64.
#[inline]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// The salt of the column or expression with this name.
pub fn salt(name: &str) -> u64 {
    xxh3_64(name.to_lowercase().as_bytes())
}

/// A short hexadecimal hash of a list of descriptions. Their order and case do not matter.
pub fn fingerprint(parts: impl IntoIterator<Item = String>) -> String {
    let sum = parts
        .into_iter()
        .map(|part| salt(&part))
        .fold(0, u64::wrapping_add);
    format!("{sum:016x}")
}

/// The bits of a float, with `-0.0` taken as `0.0` and all NaNs as one.
#[inline]
pub fn float_bits(value: f64) -> u64 {
    if value.is_nan() {
        f64::NAN.to_bits()
    } else {
        (value + 0.0).to_bits()
    }
}

/// Adds the hashes of all columns of `records` to each row's hash in `hashes`.
pub fn add_columns(records: &RecordBatch, hashes: &mut [u64]) -> Result<()> {
    let mut columns = records.schema_ref().fields().iter().zip(records.columns());
    columns.try_for_each(|(field, column)| add_column(column, salt(field.name()), hashes))
}

/// The hash of each of `rows` rows that have these named columns. It is [mixed](mix), which ties a
/// row's cells together.
pub fn of_rows<'a>(
    rows: usize,
    columns: impl IntoIterator<Item = (&'a str, ArrayRef)>,
) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for (name, column) in columns {
        add_column(&column, salt(name), &mut hashes)?;
    }
    Ok(mixed(&hashes))
}

/// The hash of each value of one column.
pub fn of_values(values: &dyn Array) -> Result<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    add_column(values, 1, &mut hashes)?;
    Ok(hashes)
}

/// Adds the hash of each value of `array`, which has a stored type, to its row's.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "only the bits matter"
)]
pub fn add_column(array: &dyn Array, salt: u64, hashes: &mut [u64]) -> Result<()> {
    if array.logical_null_count() == array.len() {
        return Ok(());
    }
    let mut sum = ColumnHasher {
        nulls: array.nulls().filter(|nulls| nulls.null_count() > 0),
        salt,
        hashes,
    };
    downcast_integer_array!(
        array => sum.add_as(array.values(), |value| i128::from(value) as u64),
        DataType::Boolean => sum.add(&flags(array.as_boolean().values())),
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>().values();
            sum.add_as(values, |x| float_bits(x.into()));
        }
        DataType::Float64 => sum.add_as(array.as_primitive::<Float64Type>().values(), float_bits),
        DataType::Date32 => {
            let values = array.as_primitive::<Date32Type>().values();
            sum.add_as(values, |days| i64::from(days) as u64);
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let values = array.as_primitive::<TimestampMicrosecondType>().values();
            sum.add_as(values, |micros| micros as u64);
        }
        DataType::Decimal128(..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            sum.add_as(values, |x| wide(x as u128));
        }
        DataType::Utf8View => sum.add(&views(array.as_string_view())),
        DataType::BinaryView => sum.add(&views(array.as_binary_view())),
        DataType::Utf8 => {
            let texts = array.as_string::<i32>().iter();
            sum.add(&digests(texts.map(|text| text.map(str::as_bytes))));
        }
        DataType::Binary => sum.add(&digests(array.as_binary::<i32>().iter())),
        DataType::Struct(fields) => {
            let mut inner = vec![0; array.len()];
            for (field, column) in fields.iter().zip(array.as_struct().columns()) {
                add_column(column, self::salt(field.name()), &mut inner)?;
            }
            sum.add(&inner);
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let in_order = |hash: u64, item: &u64| mix(hash ^ item).wrapping_add(ITEM);
            sum.add(&groups(list.values(), list.value_offsets(), in_order)?);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let in_any_order = |hash: u64, entry: &u64| hash.wrapping_add(*entry);
            sum.add(&groups(map.entries(), map.value_offsets(), in_any_order)?);
        }
        other => return Err(Error::internal(format!("cannot hash {other}"))),
    );
    Ok(())
}

/// The salt of a list's or a map's items. Any fixed odd number with no pattern would do.
const ITEM: u64 = 0x9e37_79b9_7f4a_7c15;

/// Adds one column to the rows' hashes. Each value is first turned into one 64-bit word.
struct ColumnHasher<'a> {
    nulls: Option<&'a NullBuffer>,
    salt: u64,
    hashes: &'a mut [u64],
}

impl ColumnHasher<'_> {
    fn add(&mut self, words: &[u64]) {
        self.add_as(words, |word| word);
    }

    /// Adds all values in one plain loop, and then takes back those that lie under a NULL.
    fn add_as<T: Copy>(&mut self, values: &[T], word: impl Fn(T) -> u64 + Copy) {
        add_mixed(self.hashes, values, word, self.salt);
        if let Some(nulls) = self.nulls {
            for row in (!nulls.inner()).set_indices() {
                self.hashes[row] =
                    self.hashes[row].wrapping_sub(mix(word(values[row]) ^ self.salt));
            }
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn add_mixed<T: Copy, W: Fn(T) -> u64>(hashes: &mut [u64], values: &[T], word: W, salt: u64) {
    for (hash, value) in hashes.iter_mut().zip(values) {
        *hash = hash.wrapping_add(mix(word(*value) ^ salt));
    }
}

/// A word of 0 or 1 for each boolean.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn flags(bits: &BooleanBuffer) -> Vec<u64> {
    let mut words = Vec::with_capacity(bits.len() + 64);
    for chunk in bits.bit_chunks().iter_padded() {
        words.extend((0..64).map(|bit| chunk >> bit & 1));
    }
    words.truncate(bits.len());
    words
}

/// The XXH3 hash of each value.
fn digests<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<u64> {
    values
        .map(|bytes| xxh3_64(bytes.unwrap_or_default()))
        .collect()
}

/// [`mix`] applied to each word.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn mixed(words: &[u64]) -> Vec<u64> {
    let mut hashes = words.to_vec();
    for hash in &mut hashes {
        *hash = mix(*hash);
    }
    hashes
}

/// The sum of the hashes, each mixed again. That ties a row's cells together, or two rows could
/// swap values unnoticed.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn checksum(hashes: &[u64]) -> u64 {
    hashes
        .iter()
        .fold(0, |sum, hash| sum.wrapping_add(mix(*hash)))
}

/// Folds 128 bits into one word.
#[inline]
#[expect(clippy::cast_possible_truncation, reason = "takes the halves apart")]
fn wide(value: u128) -> u64 {
    of_halves(value as u64, (value >> 64) as u64)
}

#[inline]
fn of_halves(low: u64, high: u64) -> u64 {
    mix(low ^ ITEM).wrapping_add(high)
}

/// A word for each value of a view array. A value of up to 12 bytes lies in its view, with its
/// length and zero padding, so the view stands for it. A longer one is hashed with XXH3.
#[expect(clippy::cast_possible_truncation, reason = "takes the view apart")]
fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Vec<u64> {
    let views = array.views();
    let buffers = array.data_buffers();
    let (mut words, has_long) = widened(views.inner().typed_data().as_chunks().0);
    if !has_long {
        return words;
    }
    // Lengths mix at random, so a branch on the length, here or in XXH3, would be guessed wrong
    // half of the time. So the rows are hashed one class of lengths after another.
    let classes = length_classes(views);
    for class in 0..LONGER_THAN.len() {
        for (chunk, classes) in classes.iter().enumerate() {
            let mut rows = classes[class];
            while rows != 0 {
                let row = chunk * 64 + rows.trailing_zeros() as usize;
                rows &= rows - 1;
                let view = views[row];
                let length = view as u32 as usize;
                let buffer = (view >> 64) as u32 as usize;
                let offset = (view >> 96) as usize;
                // The view of a NULL may point anywhere.
                let Some(bytes) = buffers
                    .get(buffer)
                    .and_then(|it| it.get(offset..offset + length))
                else {
                    continue;
                };
                words[row] = xxh3_64(bytes);
            }
        }
    }
    words
}

/// The lengths after which a value leaves its view, and XXH3 takes another path.
const LONGER_THAN: [u64; 3] = [12, 16, 32];

/// For every 64 views, three bitmaps of rows, by the ranges that [`LONGER_THAN`] sets: 13 to 16
/// bytes, 17 to 32, and more.
///
/// For the lengths 5, 14, 40 and 20, the bitmaps hold row 1, row 3 and row 2.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
#[expect(clippy::cast_possible_truncation, reason = "takes the view apart")]
fn length_classes(views: &[u128]) -> Vec<[u64; 3]> {
    let mut classes = Vec::with_capacity(views.len().div_ceil(64));
    for chunk in views.chunks(64) {
        let mut longer = [0; 3];
        for (bit, view) in chunk.iter().enumerate() {
            for (bits, limit) in longer.iter_mut().zip(LONGER_THAN) {
                *bits |= u64::from(u64::from(*view as u32) > limit) << bit;
            }
        }
        classes.push([longer[0] & !longer[1], longer[1] & !longer[2], longer[2]]);
    }
    classes
}

/// A word for each view, and whether any value is too long for its view. Views come as their two
/// halves, since a loop over 128-bit numbers gets only half as wide vectors.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn widened(views: &[[u64; 2]]) -> (Vec<u64>, bool) {
    let mut words = vec![0; views.len()];
    // The top bit is set by a length that leaves less than no room.
    let mut room = 0;
    for (word, [first, second]) in words.iter_mut().zip(views) {
        let (low, high) = if cfg!(target_endian = "little") {
            (*first, *second)
        } else {
            (*second, *first)
        };
        *word = of_halves(low, high);
        room |= LONGER_THAN[0].wrapping_sub(low & u64::from(u32::MAX));
    }
    (words, room >> 63 == 1)
}

/// One word for each list or map, folded from the hashes of its items.
fn groups(items: &dyn Array, offsets: &[i32], fold: impl Fn(u64, &u64) -> u64) -> Result<Vec<u64>> {
    let offset = |offset: &i32| offset.unsigned_abs() as usize;
    let first = offsets.first().map_or(0, offset);
    let last = offsets.last().map_or(0, offset);
    let mut hashes = vec![0; last - first];
    add_column(&items.slice(first, last - first), ITEM, &mut hashes)?;
    Ok(offsets
        .windows(2)
        .map(|ends| {
            hashes[offset(&ends[0]) - first..offset(&ends[1]) - first]
                .iter()
                .fold(0, &fold)
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use arrow::array::{BooleanArray, Float64Array, Int32Array, ListArray, StringViewArray};
    use arrow::datatypes::Int32Type;

    use super::*;

    fn hashes(array: &dyn Array) -> Vec<u64> {
        let mut hashes = vec![0; array.len()];
        add_column(array, salt("x"), &mut hashes).unwrap();
        hashes
    }

    fn distinct(array: &dyn Array) -> usize {
        hashes(array).iter().collect::<HashSet<_>>().len()
    }

    #[test]
    fn equal_floats_hash_alike() {
        assert_eq!(distinct(&Float64Array::from(vec![0.0, -0.0])), 1);
        assert_eq!(distinct(&Float64Array::from(vec![f64::NAN, -f64::NAN])), 1);
        assert_eq!(
            distinct(&Float64Array::from(vec![
                Some(0.3),
                Some(0.1 + 0.2),
                Some(0.0),
                None
            ])),
            4
        );
    }

    #[test]
    fn nothing_and_emptiness_differ() {
        assert_eq!(
            distinct(&StringViewArray::from(vec![
                None,
                Some(""),
                Some(" "),
                Some("\0")
            ])),
            4
        );
        let lists = [
            None,
            Some(vec![]),
            Some(vec![None]),
            Some(vec![None, None]),
            Some(vec![Some(0), None]),
            Some(vec![None, Some(0)]),
        ];
        let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(lists);
        assert_eq!(distinct(&lists), 6);
        assert_eq!(hashes(&lists.slice(3, 2)), hashes(&lists)[3..5]);
    }

    #[test]
    fn text_is_hashed_by_its_view_only_if_it_fits_there() {
        for length in 0..40 {
            let text: String = ('A'..).take(length).collect();
            let array = StringViewArray::from(vec![text.as_str()]);
            let word = match length {
                ..=12 => wide(array.views()[0]),
                _ => xxh3_64(text.as_bytes()),
            };
            assert_eq!(views(&array), [word], "{length}");
        }
    }

    #[test]
    fn a_value_hashes_alike_wherever_it_lies() {
        let texts: StringViewArray = (0..200)
            .map(|row| (row % 7 != 3).then(|| "x".repeat(row * 5 % 41)))
            .collect();
        let flags: BooleanArray = (0..200)
            .map(|row| (row % 7 != 3).then_some(row % 3 == 0))
            .collect();
        for (array, values) in [(&texts as &dyn Array, 42), (&flags, 3)] {
            let alone: Vec<_> = (5..200)
                .flat_map(|row| hashes(&array.slice(row, 1)))
                .collect();
            assert_eq!(hashes(&array.slice(5, 195)), alone);
            assert_eq!(distinct(array), values);
        }
    }

    /// Tables hold these hashes, so a change here needs a new name for the column that caches them.
    #[test]
    fn hashes_are_the_same_in_every_release() {
        let texts = hashes(&StringViewArray::from(vec![
            "tea",
            "a name that is not inline",
        ]));
        let numbers = hashes(&Int32Array::from(vec![-1]));
        insta::assert_snapshot!(
            format!("{numbers:x?} {texts:x?}"),
            @"[b57a4b530e30deb6] [2b831d06483b1f89, e5c67bf150a3d6d6]"
        );
    }
}
