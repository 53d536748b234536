//! Rows in the binary format of Postgres's `COPY`.

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, TimestampMicrosecondType,
};
use everwas_core::error::{Error, OrBug, Result};
use everwas_rules::time::DAY;

use super::column::EPOCH_DAYS;

/// The signature, no flags and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = b"\xff\xff";

/// Adds the bytes of one row's value.
type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

pub(super) fn rows(chunk: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let encoders = chunk.columns().iter().map(encoder);
    let encoders: Vec<_> = encoders.collect::<Result<_>>()?;
    let count = i16::try_from(chunk.num_columns()).or_bug()?.to_be_bytes();
    for row in 0..chunk.num_rows() {
        out.extend(count);
        for (column, encode) in chunk.columns().iter().zip(&encoders) {
            // The length of NULL is -1.
            out.extend([0xff; 4]);
            if column.is_valid(row) {
                let start = out.len();
                encode(row, out);
                let length = i32::try_from(out.len() - start).or_bug()?;
                out[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
    }
    Ok(())
}

fn fixed<'a, T: ArrowPrimitiveType, const SIZE: usize>(
    column: &'a ArrayRef,
    bytes: impl Fn(T::Native) -> [u8; SIZE] + 'a,
) -> Encoder<'a> {
    let values = column.as_primitive::<T>().values();
    Box::new(move |row, out| out.extend(bytes(values[row])))
}

fn encoder(column: &ArrayRef) -> Result<Encoder<'_>> {
    Ok(match column.data_type() {
        DataType::Int16 => fixed::<Int16Type, _>(column, i16::to_be_bytes),
        DataType::Int32 => fixed::<Int32Type, _>(column, i32::to_be_bytes),
        DataType::Int64 => fixed::<Int64Type, _>(column, i64::to_be_bytes),
        DataType::Float32 => fixed::<Float32Type, _>(column, f32::to_be_bytes),
        DataType::Float64 => fixed::<Float64Type, _>(column, f64::to_be_bytes),
        DataType::Date32 => {
            fixed::<Date32Type, _>(column, |day| day.saturating_sub(EPOCH_DAYS).to_be_bytes())
        }
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, _>(column, |time| {
            time.saturating_sub(i64::from(EPOCH_DAYS) * DAY)
                .to_be_bytes()
        }),
        DataType::Boolean => {
            let values = column.as_boolean();
            Box::new(|row, out| out.push(values.value(row).into()))
        }
        DataType::Utf8View => {
            let values = column.as_string_view();
            Box::new(|row, out| out.extend(values.value(row).as_bytes()))
        }
        DataType::BinaryView => {
            let values = column.as_binary_view();
            Box::new(|row, out| out.extend(values.value(row)))
        }
        DataType::Decimal128(_, scale) => {
            let values = column.as_primitive::<Decimal128Type>().values();
            Box::new(|row, out| numeric(values[row], scale.unsigned_abs(), out))
        }
        other => return Err(Error::internal(format!("cannot send {other} to Postgres"))),
    })
}

/// A `numeric` has digits to the base 10,000, which start at the decimal point. So 12345.6 is the
/// digits 1, 2345 and 6000, of which the first has the weight 1.
#[expect(
    clippy::cast_possible_truncation,
    reason = "digits and their counts are small"
)]
fn numeric(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut digits = [0_u16; 12];
    let mut count = 0;
    let mut rest = unscaled.unsigned_abs();
    let mut base = 10_u128.pow(u32::from((scale + 3) % 4 + 1));
    while rest > 0 {
        digits[count] = (rest % base * (10_000 / base)) as u16;
        count += 1;
        rest /= base;
        base = 10_000;
    }

    let weight = (count as u16).wrapping_sub(u16::from(scale.div_ceil(4)) + 1);
    let sign = if unscaled < 0 { 0x4000 } else { 0 };
    let head = [count as u16, weight, sign, scale.into()];
    for word in head.iter().chain(digits[..count].iter().rev()) {
        out.extend(word.to_be_bytes());
    }
}
