//! Cells into Arrow arrays.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, NullBufferBuilder, PrimitiveArray,
    StringArray, StringViewBuilder, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, FieldRef, Fields, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{convert, sql_name};
use everwas_rules::booleans::BooleanWords;
use everwas_rules::names;
use everwas_rules::time::DAY;

use super::cells::{Cell, CellKind, trimmed};
use super::json_value;
use super::json_value::NestedJson;
use super::moment::{Moment, WrittenDay};
use super::number::{NumberReading, WrittenNumber, special_float};
use super::profile::Conventions;
use crate::outcome::{CastFault, CastOutcome, CastProblem, CastProblems};
use crate::settings::{DateOrder, DecimalMark};

/// Parses the cells of one column of one chunk.
pub(crate) struct CellParser<'a> {
    /// The conventions that the settings give.
    pub set: Conventions,
    /// The conventions that the start of the file shows.
    pub shown: Conventions,
    /// Finds the conventions that the whole column shows. It reads the file, so it is called only
    /// for a cell that needs it.
    pub settle: &'a dyn Fn() -> Result<SettledConventions>,
    /// Whether digits may be rounded away, as they may in a cast but not in an inferred type.
    pub may_round: bool,
    /// The file and line of a row.
    pub place: &'a dyn Fn(usize) -> String,
}

/// How to read the cells that read two ways, where the column allows it.
#[derive(Clone, Copy, Default)]
pub(crate) struct SettledConventions {
    pub conventions: Conventions,
    /// For `1.234` in a column that shows no mark.
    pub assumes_point: bool,
    /// For `03.04.2024` in a column that shows no order.
    pub assumes_day_first: bool,
}

impl CellParser<'_> {
    pub(crate) fn parse(&self, cells: &[Option<Cell<'_>>], to: &DataType) -> Result<CastOutcome> {
        // A failure to settle is raised after the loop, which keeps it out of the work on each
        // cell.
        let settled = OnceCell::new();
        let settle = || {
            settled
                .get_or_init(self.settle)
                .as_ref()
                .ok()
                .copied()
                .unwrap_or_default()
        };
        let number = |cell| self.number(cell, &settle);
        let moment = |cell| self.moment(cell, &settle);
        let outcome = match to {
            DataType::Boolean => self.booleans(cells),
            DataType::Int8 => {
                self.primitives::<Int8Type>(cells, to, |cell| integer(&number(cell)?))
            }
            DataType::Int16 => {
                self.primitives::<Int16Type>(cells, to, |cell| integer(&number(cell)?))
            }
            DataType::Int32 => {
                self.primitives::<Int32Type>(cells, to, |cell| integer(&number(cell)?))
            }
            DataType::Int64 => {
                self.primitives::<Int64Type>(cells, to, |cell| integer(&number(cell)?))
            }
            DataType::Float32 => {
                self.primitives::<Float32Type>(cells, to, |cell| match number(cell) {
                    Ok(number) => number.to_f32().ok_or(CastFault::OutOfRange),
                    Err(fault) => special_float(cell.text)
                        .and_then(|_| cell.text.parse().ok())
                        .ok_or(fault),
                })
            }
            DataType::Float64 => {
                self.primitives::<Float64Type>(cells, to, |cell| match number(cell) {
                    Ok(number) => number
                        .to_f64()
                        .filter(|_| self.may_round || number.fits_double())
                        .ok_or(CastFault::OutOfRange),
                    Err(fault) => special_float(cell.text).ok_or(fault),
                })
            }
            DataType::Decimal128(digits, scale @ 0..) => {
                let limit = 10_u128.saturating_pow((*digits).into());
                let fits = |(value, is_exact): &(i128, bool)| {
                    value.unsigned_abs() < limit && (*is_exact || self.may_round)
                };
                self.primitives::<Decimal128Type>(cells, to, |cell| {
                    let scaled = number(cell)?.scaled(scale.unsigned_abs());
                    let (value, _) = scaled.filter(fits).ok_or(CastFault::OutOfRange)?;
                    Ok(value)
                })
            }
            DataType::Date32 => self.primitives::<Date32Type>(cells, to, |cell| {
                i32::try_from(moment(cell)?.div_euclid(DAY)).map_err(|_| CastFault::OutOfRange)
            }),
            DataType::Timestamp(..) => {
                self.primitives::<TimestampMicrosecondType>(cells, to, moment)
            }
            DataType::Struct(fields) => self.structs(cells, fields)?,
            DataType::List(item) => self.lists(cells, item)?,
            _ => CastProblems::default().finish(texts(cells, to)?),
        };
        settled.into_inner().transpose()?;
        Ok(outcome)
    }

    #[inline]
    fn number<'c>(
        &self,
        cell: Cell<'c>,
        settle: &impl Fn() -> SettledConventions,
    ) -> Result<WrittenNumber<'c>, CastFault> {
        let text = cell.text;
        if cell.kind == CellKind::Typed {
            let number = WrittenNumber::scan(text, DecimalMark::Point);
            return number
                .filter(|number| number.grouped_by.is_none())
                .ok_or(CastFault::Invalid);
        }
        if let Some(mark) = self.set.mark.or(self.shown.mark) {
            let is_mixed = || self.set.mark.is_none() && NumberReading::of(text).is_some();
            return WrittenNumber::scan(text, mark).ok_or_else(|| {
                if is_mixed() {
                    CastFault::Mixed
                } else {
                    CastFault::Invalid
                }
            });
        }
        match NumberReading::of(text).ok_or(CastFault::Invalid)? {
            NumberReading::Sure(number) | NumberReading::Shows(_, number) => Ok(number),
            NumberReading::Either(held) => {
                let settled = settle();
                let assumed =
                    Some(held).filter(|held| *held == DecimalMark::Point && settled.assumes_point);
                WrittenNumber::scan(
                    text,
                    settled
                        .conventions
                        .mark
                        .or(assumed)
                        .ok_or(CastFault::Ambiguous)?,
                )
                .ok_or(CastFault::Invalid)
            }
        }
    }

    /// Microseconds since 1970.
    #[inline]
    fn moment(
        &self,
        cell: Cell<'_>,
        settle: &impl Fn() -> SettledConventions,
    ) -> Result<i64, CastFault> {
        let moment = Moment::scan(cell.text)
            .or_else(|| Moment::scan_compact(cell.text))
            .ok_or(CastFault::Invalid)?;
        let known = self.set.order.or(self.shown.order);
        let day = match moment.day {
            WrittenDay::Shows(order, _) if self.set.order.is_some_and(|set| set != order) => {
                return Err(CastFault::Invalid);
            }
            WrittenDay::Shows(order, _) if known.is_some_and(|known| known != order) => {
                return Err(CastFault::Mixed);
            }
            WrittenDay::Sure(day) | WrittenDay::Shows(_, day) => day,
            WrittenDay::Either {
                day_first,
                month_first,
                is_dotted,
            } => {
                let order = known.or_else(|| {
                    let settled = settle();
                    settled
                        .conventions
                        .order
                        .or((is_dotted && settled.assumes_day_first).then_some(DateOrder::DayFirst))
                });
                if order.ok_or(CastFault::Ambiguous)? == DateOrder::DayFirst {
                    day_first
                } else {
                    month_first
                }
            }
        };
        Ok(moment.micros(day))
    }

    /// Parses each cell that is not blank, and notes the ones that fail.
    fn each<'c, T: Default>(
        &self,
        cells: &[Option<Cell<'c>>],
        parse: impl Fn(Cell<'c>) -> Result<T, CastFault>,
    ) -> (Vec<T>, Option<NullBuffer>, CastProblems) {
        let mut nulls = NullBufferBuilder::new(cells.len());
        let mut problems = CastProblems::default();
        let values = cells.iter().enumerate().map(|(row, cell)| {
            let solid = cell
                .map(|cell| Cell {
                    text: trimmed(cell.text),
                    ..cell
                })
                .filter(|cell| !cell.text.is_empty());
            let value = solid.and_then(|cell| {
                let note = |fault| {
                    problems.add(
                        row,
                        &CastProblem {
                            fault,
                            place: &(self.place)(row),
                            value: cell.text,
                        },
                    );
                };
                parse(cell).map_err(note).ok()
            });
            nulls.append(value.is_some());
            value.unwrap_or_default()
        });
        (values.collect(), nulls.finish(), problems)
    }

    fn primitives<'c, T: ArrowPrimitiveType>(
        &self,
        cells: &[Option<Cell<'c>>],
        to: &DataType,
        parse: impl Fn(Cell<'c>) -> Result<T::Native, CastFault>,
    ) -> CastOutcome {
        let (values, nulls, problems) = self.each(cells, parse);
        problems.finish(Arc::new(
            PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(to.clone()),
        ))
    }

    fn booleans(&self, cells: &[Option<Cell<'_>>]) -> CastOutcome {
        let (values, nulls, problems) = self.each(cells, |cell| {
            BooleanWords::All.parse(cell.text).ok_or(CastFault::Invalid)
        });
        problems.finish(Arc::new(BooleanArray::new(values.into(), nulls)))
    }

    fn structs(&self, cells: &[Option<Cell<'_>>], fields: &Fields) -> Result<CastOutcome> {
        let (objects, nulls, problems) =
            self.each(cells, |cell| match json_value::nested(cell.text) {
                Some(NestedJson::Object(entries)) => Ok(entries),
                _ => Err(CastFault::Invalid),
            });
        let mut raws = vec![vec![None; cells.len()]; fields.len()];
        for (row, entries) in objects.iter().enumerate() {
            for (name, raw) in entries {
                let exact = fields.iter().position(|field| field.name() == name);
                let place = exact.or_else(|| {
                    fields
                        .iter()
                        .position(|field| names::same(field.name(), name))
                });
                if place.is_some_and(|place| raws[place][row].replace(*raw).is_some()) {
                    return Err(json_value::repeated_key(name).within((self.place)(row)));
                }
            }
        }
        let columns = fields
            .iter()
            .zip(&raws)
            .map(|(field, raws)| self.inner(raws, field, self.place));
        let columns = columns.collect::<Result<_>>()?;
        Ok(problems.finish(Arc::new(
            StructArray::try_new(fields.clone(), columns, nulls).or_bug()?,
        )))
    }

    fn lists(&self, cells: &[Option<Cell<'_>>], item: &FieldRef) -> Result<CastOutcome> {
        let (arrays, nulls, problems) =
            self.each(cells, |cell| match json_value::nested(cell.text) {
                Some(NestedJson::Array(items)) => Ok(items),
                _ => Err(CastFault::Invalid),
            });
        let offsets = OffsetBuffer::<i32>::from_lengths(arrays.iter().map(Vec::len));
        let row_of =
            |at: usize| offsets.partition_point(|start| start.unsigned_abs() as usize <= at) - 1;
        let raws: Vec<_> = arrays.iter().flatten().copied().map(Some).collect();
        let values = self.inner(&raws, item, &|at| (self.place)(row_of(at)))?;
        Ok(problems.finish(Arc::new(
            ListArray::try_new(Arc::clone(item), offsets, values, nulls).or_bug()?,
        )))
    }

    /// The values inside arrays or objects, from their JSON.
    fn inner(
        &self,
        raws: &[Option<&str>],
        field: &FieldRef,
        place: &dyn Fn(usize) -> String,
    ) -> Result<ArrayRef> {
        let value = |(at, raw): (usize, &Option<_>)| {
            raw.map_or(Ok(None), json_value::value).map_err(|error| {
                Error::input(json_value::message(&error))
                    .within(place(at))
                    .with_source(error)
            })
        };
        let values: Vec<_> = raws.iter().enumerate().map(value).collect::<Result<_>>()?;
        let cells: Vec<_> = values
            .iter()
            .map(|value| {
                value
                    .as_ref()
                    .map(|(text, kind)| Cell { text, kind: *kind })
            })
            .collect();
        CellParser { place, ..*self }
            .parse(&cells, field.data_type())?
            .check(field.name(), false)
    }
}

/// A number with a fraction is no valid integer: it is refused, not rounded.
fn integer<T: TryFrom<i128>>(number: &WrittenNumber<'_>) -> Result<T, CastFault> {
    match number.scaled(0) {
        Some((_, false)) => Err(CastFault::Invalid),
        scaled => scaled
            .and_then(|(value, _)| T::try_from(value).ok())
            .ok_or(CastFault::OutOfRange),
    }
}

fn texts(cells: &[Option<Cell<'_>>], to: &DataType) -> Result<ArrayRef> {
    let texts = cells.iter().map(|cell| cell.map(|cell| cell.text));
    match to {
        _ if cells.iter().all(Option::is_none) => Ok(new_null_array(to, cells.len())),
        DataType::Utf8View => {
            let mut builder = StringViewBuilder::with_capacity(cells.len());
            builder.extend(texts);
            Ok(Arc::new(builder.finish()))
        }
        _ => {
            convert(&(Arc::new(texts.collect::<StringArray>()) as ArrayRef), to).map_err(|error| {
                Error::input(format!("text cannot be read as {}: {error}", sql_name(to)))
                    .with_hint("give the column one type in all the files of the source")
                    .with_source(error)
            })
        }
    }
}
