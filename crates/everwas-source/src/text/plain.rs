//! The fast way from cells to an array, for a column in which every cell is spelt as programs spell
//! it. The values are those that [`parse`](super::parse) would give.
//!
//! Plain cells fit their type and show no convention but the given one, so they need no profile.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, NullBufferBuilder, PrimitiveArray, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float64Type, Int32Type, Int64Type,
    TimestampMicrosecondType,
};

use super::cells::{Cell, CellKind, CellSpan, CellTable};
use super::moment::{Moment, WrittenDay};
use super::number::exact_double;
use crate::settings::{DecimalMark, SourceSettings};

/// So many digits fit a `BIGINT`, whatever they are.
const MAX_DIGITS: usize = 18;

/// One column of one chunk.
pub(super) struct PlainColumn<'a> {
    pub cells: &'a CellTable,
    pub spans: &'a [CellSpan],
    pub settings: &'a SourceSettings,
    /// The decimal mark, if it is known.
    pub mark: Option<DecimalMark>,
}

/// A number such as `-12.5`, with no leading zero.
struct PlainNumber {
    is_negative: bool,
    /// Its digits without the mark, and how many there are.
    digits: i64,
    count: usize,
    /// How many of those come after the mark.
    places: usize,
}

impl PlainNumber {
    #[inline]
    fn signed(&self) -> i64 {
        if self.is_negative {
            -self.digits
        } else {
            self.digits
        }
    }
}

impl PlainColumn<'_> {
    /// Its values, or `None` if any cell is not plainly of this type.
    pub(super) fn parse(&self, to: &DataType) -> Option<ArrayRef> {
        let integer = |cell| {
            let number = self.number(cell).filter(|it| it.places == 0)?;
            Some(number.signed())
        };
        match to {
            DataType::Null => {
                let (values, _) = self.each(|_| None::<()>)?;
                Some(new_null_array(to, values.len()))
            }
            DataType::Boolean => {
                let (values, nulls) = self.each(boolean)?;
                Some(Arc::new(BooleanArray::new(values.into(), nulls)))
            }
            DataType::Int32 => self.primitives::<Int32Type>(to, |it| integer(it)?.try_into().ok()),
            DataType::Int64 => self.primitives::<Int64Type>(to, integer),
            DataType::Float64 => self.primitives::<Float64Type>(to, |cell| {
                let number = self.number(cell)?;
                let size = exact_double(number.digits.unsigned_abs(), number.count, number.places)?;
                Some(if number.is_negative { -size } else { size })
            }),
            DataType::Decimal128(digits @ ..=38, scale @ 0..) => {
                let tens: Vec<_> = (0..=*digits).map(|it| 10_i128.pow(it.into())).collect();
                let scale = usize::from(scale.unsigned_abs());
                let whole = usize::from(*digits).checked_sub(scale)?;
                self.primitives::<Decimal128Type>(to, |cell| {
                    let number = self.number(cell)?;
                    let factor = tens[scale.checked_sub(number.places)?];
                    (number.count - number.places <= whole)
                        .then(|| i128::from(number.signed()) * factor)
                })
            }
            DataType::Date32 => self.primitives::<Date32Type>(to, |cell| {
                let (moment, day) = moment(cell)?;
                moment.clock.is_none().then_some(day)
            }),
            DataType::Timestamp(..) => {
                let zone = self.settings.zone();
                self.primitives::<TimestampMicrosecondType>(to, |cell| {
                    moment(cell).map(|(moment, day)| moment.micros(day, zone))
                })
            }
            _ => None,
        }
    }

    #[inline]
    fn number(&self, cell: Cell<'_>) -> Option<PlainNumber> {
        let mark = match (cell.kind, self.mark) {
            (CellKind::Typed, _) | (CellKind::Plain, Some(DecimalMark::Point)) => Some(b'.'),
            (CellKind::Plain, Some(DecimalMark::Comma)) => Some(b','),
            (CellKind::Plain, None) => None,
            (CellKind::String | CellKind::Nested, _) => return None,
        };
        let is_negative = cell.text.starts_with('-');
        let text = &cell.text.as_bytes()[usize::from(is_negative)..];
        if text.len() > MAX_DIGITS {
            return None;
        }
        let mut digits = 0;
        let mut whole = text.len();
        for (at, byte) in text.iter().enumerate() {
            if byte.is_ascii_digit() {
                digits = digits * 10 + i64::from(byte - b'0');
            } else if Some(*byte) == mark && whole == text.len() && at + 1 < whole {
                whole = at;
            } else {
                return None;
            }
        }
        let places = text.len().saturating_sub(whole + 1);
        (whole == 1 || (whole > 1 && text[0] != b'0')).then_some(PlainNumber {
            is_negative,
            digits,
            count: whole + places,
            places,
        })
    }

    #[inline]
    fn each<'c, T: Default>(
        &'c self,
        parse: impl Fn(Cell<'c>) -> Option<T>,
    ) -> Option<(Vec<T>, Option<NullBuffer>)> {
        let mut values = Vec::with_capacity(self.spans.len());
        let mut nulls = NullBufferBuilder::new(self.spans.len());
        for span in self.spans {
            let cell = self.cells.cell(*span, &self.settings.null_values);
            values.push(cell.map_or(Some(T::default()), &parse)?);
            nulls.append(cell.is_some());
        }
        Some((values, nulls.finish()))
    }

    fn primitives<'c, T: ArrowPrimitiveType>(
        &'c self,
        to: &DataType,
        parse: impl Fn(Cell<'c>) -> Option<T::Native>,
    ) -> Option<ArrayRef> {
        let (values, nulls) = self.each(parse)?;
        let values = PrimitiveArray::<T>::new(values.into(), nulls);
        Some(Arc::new(values.with_data_type(to.clone())))
    }
}

#[inline]
fn boolean(cell: Cell<'_>) -> Option<bool> {
    let is_true = cell.text.eq_ignore_ascii_case("true");
    let is_word = is_true || cell.text.eq_ignore_ascii_case("false");
    (is_word && cell.kind != CellKind::String).then_some(is_true)
}

/// A date or a time that reads only one way in any order, and its day.
#[inline]
fn moment(cell: Cell<'_>) -> Option<(Moment, i32)> {
    let moment = Moment::scan(cell.text)?;
    match moment.day {
        WrittenDay::Sure(day) => Some((moment, day)),
        WrittenDay::Shows(..) | WrittenDay::Either { .. } => None,
    }
}

#[cfg(test)]
mod tests {
    use everwas_core::types::timestamp;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::columns::common_type;
    use crate::text::parse::CellParser;
    use crate::text::profile::{ColumnProfile, TypeHints};
    use crate::text::standalone::Assumptions;

    #[test]
    fn a_plain_cell_fits_its_type_and_has_the_value_that_the_long_way_gives() {
        let pieces = "0|7|12|345|99999999|-|.|.|,|e| |true|FALSE|2024-02-29|01/01/2024|T06:30:00|Z";
        let pieces: Vec<_> = pieces.split('|').collect();
        let types = [
            DataType::Boolean,
            DataType::Int64,
            DataType::Float64,
            DataType::Decimal128(38, 3),
            DataType::Date32,
            timestamp(),
        ];
        let settings = &SourceSettings::default();
        let mut random = StdRng::seed_from_u64(5);
        let mut plain = [0; 6];
        for _ in 0..20_000 {
            let count = random.random_range(1..5);
            let text = (0..count).map(|_| pieces[random.random_range(0..pieces.len())]);
            let cells = &CellTable {
                text: text.collect(),
                ..CellTable::default()
            };
            let kind = [CellKind::Plain, CellKind::String][random.random_range(0..2)];
            let spans = &[CellSpan::new(0, cells.text.len(), kind)];
            let marks = [None, Some(DecimalMark::Point), Some(DecimalMark::Comma)];
            let mark = marks[random.random_range(0..3)];
            let column = PlainColumn {
                cells,
                spans,
                settings,
                mark,
            };
            let cell = cells.cell(spans[0], &[]);
            for (to, plain) in types.iter().zip(&mut plain) {
                let Some(values) = column.parse(to) else {
                    continue;
                };
                *plain += 1;
                let parser = CellParser {
                    settings,
                    mark,
                    orders: [None; 2],
                    arbiter: &Assumptions,
                    is_cast: false,
                    respells_json: false,
                    place: &|_| String::new(),
                };
                let expected = parser.parse(&[cell], to).unwrap().check("", false).unwrap();
                assert_eq!(&values, &expected, "{cell:?}");
                let mut profile = ColumnProfile::default();
                profile.add(cell.unwrap());
                let hints = TypeHints {
                    known: Some(to),
                    mark,
                    ..TypeHints::of(settings)
                };
                assert_eq!(&common_type(&profile.data_type(hints), to), to, "{cell:?}");
            }
        }
        assert!(plain.iter().all(|count| *count > 100), "{plain:?}");
    }
}
