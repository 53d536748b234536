//! Keys in a form that compares exactly.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, downcast_integer_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, TimeUnit,
    TimestampMicrosecondType,
};
use everwas_core::error::{Error, Result};
use everwas_core::rows::hash::{float_bits, mixed};
use prefetch_index::prefetch_index;
use xxhash_rust::xxh3::xxh3_64;

/// The keys of a chunk of rows. Keys of the same types are equal exactly when their encodings are.
pub(crate) struct Keys {
    pub hashes: Vec<u64>,
    /// Where any part is NULL.
    pub nulls: Option<NullBuffer>,
    /// `None` when the key is one 64-bit word. Its hash is one-to-one, so the hash is the key, NULL
    /// aside.
    encoded: Option<Encoded>,
}

struct Encoded {
    bytes: Vec<u8>,
    /// Where each key starts, and where the last ends.
    offsets: Vec<usize>,
}

/// One of several parts into which all keys are divided, so that each part fits in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HashPartition {
    pub number: u32,
    pub count: u32,
}

impl HashPartition {
    pub(crate) const WHOLE: Self = Self {
        number: 0,
        count: 1,
    };

    pub(crate) fn all(count: u32) -> impl Iterator<Item = Self> {
        (0..count).map(move |number| Self { number, count })
    }

    /// The number of the partition of the key with this hash. It uses the top 16 bits, which the
    /// key tables leave alone.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "less than count")]
    pub(crate) fn of(hash: u64, count: u32) -> u32 {
        (((hash >> 48) * u64::from(count)) >> 16) as u32
    }

    #[inline]
    pub(crate) fn has(self, hash: u64) -> bool {
        Self::of(hash, self.count) == self.number
    }
}

impl Keys {
    /// The keys made of these parts, which have stored types.
    pub(crate) fn new(parts: &[ArrayRef]) -> Result<Self> {
        let nulls = parts.iter().fold(None, |nulls, part| {
            NullBuffer::union(nulls.as_ref(), part.logical_nulls().as_ref())
        });
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let columns: Vec<_> = parts
            .iter()
            .map(|part| KeyPart::new(part))
            .collect::<Result<_>>()?;
        if let [
            KeyPart {
                values: PartValues::Words(words),
                ..
            },
        ] = columns.as_slice()
        {
            let mut hashes = mixed(words);
            for (hash, is_valid) in hashes.iter_mut().zip(nulls.iter().flatten()) {
                *hash = if is_valid { *hash } else { 0 };
            }
            return Ok(Self {
                hashes,
                nulls,
                encoded: None,
            });
        }
        let rows = parts.first().map_or(0, Array::len);
        let mut encoded = Encoded {
            bytes: Vec::with_capacity(rows * 40),
            offsets: Vec::with_capacity(rows + 1),
        };
        encoded.offsets.push(0);
        for row in 0..rows {
            for column in &columns {
                column.encode(row, &mut encoded.bytes);
            }
            encoded.offsets.push(encoded.bytes.len());
        }
        let hashes = encoded
            .offsets
            .windows(2)
            .map(|ends| xxh3_64(&encoded.bytes[ends[0]..ends[1]]))
            .collect();
        Ok(Self {
            hashes,
            nulls,
            encoded: Some(encoded),
        })
    }

    pub(crate) fn null_count(&self) -> usize {
        self.nulls.as_ref().map_or(0, NullBuffer::null_count)
    }

    /// A key's encoding, unless its hash stands for it.
    #[inline]
    pub(super) fn bytes(&self, row: usize) -> Option<&[u8]> {
        self.encoded
            .as_ref()
            .map(|Encoded { bytes, offsets }| &bytes[offsets[row]..offsets[row + 1]])
    }

    pub(super) fn are_words(&self) -> bool {
        self.encoded.is_none()
    }

    /// Whether a one-word key is NULL, which no hash can stand for.
    #[inline]
    pub(super) fn is_null_word(&self, row: usize) -> bool {
        self.are_words() && self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }
}

/// A key in a hash table, and its value.
#[derive(Clone, Copy)]
pub(super) struct KeyEntry<V> {
    /// The hash of a one-word key, or else the key's offset in an arena.
    pub key: u64,
    pub value: V,
}

/// Encoded keys, each after its length. It stays empty for one-word keys.
#[derive(Default)]
pub(super) struct Arena(Vec<u8>);

#[expect(clippy::cast_possible_truncation, reason = "keys are in memory")]
impl Arena {
    /// An arena with room for about `count` keys like these, unless they are very long.
    pub(super) fn for_keys_like(keys: &Keys, count: usize) -> Self {
        const LONG: usize = 128;
        let each = keys.encoded.as_ref().map_or(0, |encoded| {
            encoded.bytes.len() / keys.hashes.len().max(1) + 4
        });
        Self(Vec::with_capacity((each + each / 4).min(LONG) * count))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Keeps a key, and returns what stands for it in an entry.
    #[inline]
    pub(super) fn store(&mut self, hash: u64, bytes: Option<&[u8]>) -> u64 {
        bytes.map_or(hash, |bytes| {
            let offset = self.0.len() as u64;
            self.0.extend((bytes.len() as u32).to_le_bytes());
            self.0.extend_from_slice(bytes);
            offset
        })
    }

    #[inline]
    pub(super) fn bytes(&self, stored: u64) -> Option<&[u8]> {
        let (length, rest) = self.0.get(stored as usize..)?.split_first_chunk()?;
        rest.get(..u32::from_le_bytes(*length) as usize)
    }

    #[inline]
    pub(super) fn hash(&self, stored: u64) -> u64 {
        self.bytes(stored).map_or(stored, xxh3_64)
    }

    #[inline]
    pub(super) fn is_same(&self, stored: u64, hash: u64, bytes: Option<&[u8]>) -> bool {
        if bytes.is_some() {
            self.bytes(stored) == bytes
        } else {
            stored == hash
        }
    }

    /// Starts to fetch a key that is likely this long.
    #[inline]
    pub(super) fn prefetch(&self, stored: u64, length: usize) {
        prefetch_index(&self.0, stored as usize);
        prefetch_index(&self.0, stored as usize + length + 3);
    }
}

/// One column, ready to be encoded row by row.
struct KeyPart<'a> {
    nulls: Option<&'a NullBuffer>,
    values: PartValues<'a>,
}

enum PartValues<'a> {
    Words(Vec<u64>),
    Decimals(&'a [i128]),
    Bytes(Vec<&'a [u8]>),
    Fields(Vec<KeyPart<'a>>),
    Items {
        offsets: &'a [i32],
        items: Box<KeyPart<'a>>,
        in_any_order: bool,
    },
}

impl<'a> KeyPart<'a> {
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "only the bits matter"
    )]
    fn new(array: &'a dyn Array) -> Result<Self> {
        fn words<T: Copy>(values: &[T], word: impl Fn(T) -> u64) -> PartValues<'static> {
            PartValues::Words(values.iter().map(|value| word(*value)).collect())
        }
        fn bytes<'a, T: AsRef<[u8]> + ?Sized + 'a>(
            values: impl Iterator<Item = Option<&'a T>>,
        ) -> PartValues<'a> {
            PartValues::Bytes(
                values
                    .map(|value| value.map_or(&[][..], AsRef::as_ref))
                    .collect(),
            )
        }
        fn items<'a>(
            offsets: &'a [i32],
            items: &'a dyn Array,
            in_any_order: bool,
        ) -> Result<PartValues<'a>> {
            Ok(PartValues::Items {
                offsets,
                items: KeyPart::new(items)?.into(),
                in_any_order,
            })
        }
        let values = downcast_integer_array!(
            array => words(array.values(), |value| i128::from(value) as u64),
            DataType::Boolean => {
                PartValues::Words(array.as_boolean().values().iter().map(u64::from).collect())
            }
            DataType::Float32 => {
                words(array.as_primitive::<Float32Type>().values(), |x| float_bits(x.into()))
            }
            DataType::Float64 => words(array.as_primitive::<Float64Type>().values(), float_bits),
            DataType::Date32 => {
                words(array.as_primitive::<Date32Type>().values(), |days| i64::from(days) as u64)
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                let times = array.as_primitive::<TimestampMicrosecondType>();
                words(times.values(), |micros| micros as u64)
            }
            DataType::Decimal128(..) => {
                PartValues::Decimals(array.as_primitive::<Decimal128Type>().values())
            }
            DataType::Utf8View => bytes(array.as_string_view().iter()),
            DataType::BinaryView => bytes(array.as_binary_view().iter()),
            DataType::Utf8 => bytes(array.as_string::<i32>().iter()),
            DataType::Binary => bytes(array.as_binary::<i32>().iter()),
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter().map(|field| KeyPart::new(field));
                PartValues::Fields(fields.collect::<Result<_>>()?)
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                items(list.value_offsets(), list.values(), false)?
            }
            DataType::Map(..) => {
                let map = array.as_map();
                items(map.value_offsets(), map.entries(), true)?
            }
            other => {
                let error = Error::project(format!("a value of type {other} cannot be a key"));
                return Err(error.with_hint("cast it"));
            }
        );
        Ok(Self {
            nulls: array.nulls(),
            values,
        })
    }

    /// Appends one row's value. Each starts with a length, which is 0 for NULL, so no encoding is
    /// the start of another.
    #[inline]
    fn encode(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(0);
        }
        match &self.values {
            PartValues::Words(words) => push_bytes(&words[row].to_le_bytes(), out),
            PartValues::Decimals(decimals) => push_bytes(&decimals[row].to_le_bytes(), out),
            PartValues::Bytes(values) => push_bytes(values[row], out),
            PartValues::Fields(_) | PartValues::Items { .. } => self.encode_nested(row, out),
        }
    }

    fn encode_nested(&self, row: usize, out: &mut Vec<u8>) {
        if let PartValues::Fields(fields) = &self.values {
            push_length(fields.len(), out);
            for field in fields {
                field.encode(row, out);
            }
        } else if let PartValues::Items {
            offsets,
            items,
            in_any_order,
        } = &self.values
        {
            let range: Range<usize> =
                offsets[row].unsigned_abs() as usize..offsets[row + 1].unsigned_abs() as usize;
            push_length(range.len(), out);
            if *in_any_order {
                let encode = |item| {
                    let mut bytes = Vec::new();
                    items.encode(item, &mut bytes);
                    bytes
                };
                let mut entries: Vec<_> = range.map(encode).collect();
                entries.sort_unstable();
                out.extend(entries.concat());
            } else {
                range.for_each(|item| items.encode(item, out));
            }
        }
    }
}

#[inline]
fn push_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    push_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

#[inline]
fn push_length(length: usize, out: &mut Vec<u8>) {
    if let Ok(short @ ..=254) = u8::try_from(length + 1) {
        out.push(short);
    } else {
        out.push(u8::MAX);
        out.extend((length as u64).to_le_bytes());
    }
}
