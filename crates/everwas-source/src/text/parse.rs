//! Cells into Arrow arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, ListArray, MapArray, NullBufferBuilder,
    PrimitiveArray, StringArray, StringViewBuilder, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, FieldRef, Fields, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use chrono_tz::Tz;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{convert, sql_name};
use everwas_rules::booleans::BooleanWords;
use everwas_rules::names;
use everwas_rules::time::DAY;

use super::cells::{Cell, CellKind, trimmed};
use super::json_value;
use super::json_value::NestedJson;
use super::moment::{Moment, WrittenDay, is_dotted};
use super::number::{NumberReading, WrittenNumber, special_float};
use crate::conventions::Doubt;
use crate::outcome::{CastFault, CastOutcome, CastProblem, CastProblems};
use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// Parses the cells of one column of one chunk.
#[derive(Clone, Copy)]
pub(crate) struct CellParser<'a> {
    pub settings: &'a SourceSettings,
    /// The conventions that the settings give, or that the file shows and nothing casts doubt on.
    pub mark: Option<DecimalMark>,
    /// For dates without dots, and for those with.
    pub orders: [Option<DateOrder>; 2],
    /// Says how to read the cells that read two ways, if those are not known.
    pub arbiter: &'a dyn Arbiter,
    /// Whether it parses for a cast, which may round digits away.
    pub is_cast: bool,
    /// Whether JSON that stays text is given in one spelling.
    pub respells_json: bool,
    /// The file and line of a row.
    pub place: &'a dyn Fn(usize) -> String,
}

/// Settles the conventions of a column, where a cell needs them. It may read the whole file.
pub(crate) trait Arbiter {
    /// The decimal mark, for a cell such as `1.234` that holds `held`.
    fn mark(&self, held: DecimalMark) -> Result<DecimalMark, Doubt>;

    /// The order, for a cell such as `03/04/2024`, or `03.04.2024` if it `is_dotted`.
    fn order(&self, is_dotted: bool) -> Result<DateOrder, Doubt>;
}

impl CellParser<'_> {
    pub(crate) fn parse(&self, cells: &[Option<Cell<'_>>], to: &DataType) -> Result<CastOutcome> {
        let number = |cell| self.number(cell);
        Ok(match to {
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
                        .filter(|_| self.is_cast || number.fits_double())
                        .ok_or(CastFault::OutOfRange),
                    Err(fault) => special_float(cell.text).ok_or(fault),
                })
            }
            DataType::Decimal128(digits, scale @ 0..) => {
                let limit = 10_u128.saturating_pow((*digits).into());
                let fits = |(value, is_exact): &(i128, bool)| {
                    value.unsigned_abs() < limit && (*is_exact || self.is_cast)
                };
                self.primitives::<Decimal128Type>(cells, to, |cell| {
                    let scaled = number(cell)?.scaled(scale.unsigned_abs());
                    let (value, _) = scaled.filter(fits).ok_or(CastFault::OutOfRange)?;
                    Ok(value)
                })
            }
            // A day is the same in every zone.
            DataType::Date32 => self.primitives::<Date32Type>(cells, to, |cell| {
                let micros = self.moment(cell, None)?;
                let days = i32::try_from(micros.div_euclid(DAY)).ok();
                days.filter(|_| self.is_cast || micros % DAY == 0)
                    .ok_or(CastFault::OutOfRange)
            }),
            DataType::Timestamp(..) => {
                let zone = self.settings.zone();
                self.primitives::<TimestampMicrosecondType>(cells, to, |cell| {
                    self.moment(cell, zone)
                })
            }
            DataType::Struct(fields) => self.structs(cells, fields)?,
            DataType::List(item) => self.lists(cells, item)?,
            DataType::Map(entry, _) => self.maps(cells, entry)?,
            _ => CastProblems::default().finish(self.texts(cells, to)?),
        })
    }

    #[inline]
    fn number<'c>(&self, cell: Cell<'c>) -> Result<WrittenNumber<'c>, CastFault> {
        let text = cell.text;
        if cell.kind == CellKind::Typed {
            let number = WrittenNumber::scan(text, DecimalMark::Point);
            return number
                .filter(|number| number.grouped_by.is_none())
                .ok_or(CastFault::Invalid);
        }
        if let Some(number) = self.mark.and_then(|mark| WrittenNumber::scan(text, mark)) {
            return Ok(number);
        }
        match NumberReading::of(text).ok_or(CastFault::Invalid)? {
            _ if self.settings.decimal_mark.is_some() => Err(CastFault::Invalid),
            _ if self.mark.is_some() && self.is_cast => Err(CastFault::Mixed),
            NumberReading::Sure(number) | NumberReading::Shows(_, number) => Ok(number),
            NumberReading::Either(held) => {
                WrittenNumber::scan(text, self.arbiter.mark(held)?).ok_or(CastFault::Invalid)
            }
        }
    }

    /// Microseconds since 1970.
    #[inline]
    fn moment(&self, cell: Cell<'_>, zone: Option<Tz>) -> Result<i64, CastFault> {
        let moment = Moment::scan(cell.text)
            .or_else(|| Moment::scan_compact(cell.text))
            .ok_or(CastFault::Invalid)?;
        let known = || self.orders[usize::from(is_dotted(cell.text))];
        let day = match moment.day {
            WrittenDay::Shows(order, day) if known().is_some_and(|known| known != order) => {
                match (self.settings.date_order, self.is_cast) {
                    (Some(_), _) => return Err(CastFault::Invalid),
                    (None, true) => return Err(CastFault::Mixed),
                    (None, false) => day,
                }
            }
            WrittenDay::Sure(day) | WrittenDay::Shows(_, day) => day,
            WrittenDay::Either {
                day_first,
                month_first,
            } => match known().map_or_else(|| self.arbiter.order(is_dotted(cell.text)), Ok)? {
                DateOrder::DayFirst => day_first,
                DateOrder::MonthFirst => month_first,
            },
        };
        Ok(moment.micros(day, zone))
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
        let (objects, nulls, problems) = self.each(cells, entries);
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
        let offsets = OffsetBuffer::from_lengths(arrays.iter().map(Vec::len));
        let values = self.items(arrays.into_iter().flatten(), &offsets, item)?;
        let lists = ListArray::try_new(Arc::clone(item), offsets, values, nulls);
        Ok(problems.finish(Arc::new(lists.or_bug()?)))
    }

    fn maps(&self, cells: &[Option<Cell<'_>>], entry: &FieldRef) -> Result<CastOutcome> {
        let DataType::Struct(fields) = entry.data_type() else {
            return Err(Error::internal("a map's entry is no struct"));
        };
        let (objects, nulls, problems) = self.each(cells, entries);
        let offsets = OffsetBuffer::from_lengths(objects.iter().map(Vec::len));
        let all = || objects.iter().flatten();
        let keys: ArrayRef = Arc::new(all().map(|(key, _)| Some(key)).collect::<StringArray>());
        let keys = convert(&keys, fields[0].data_type()).or_bug()?;
        let values = self.items(all().map(|(_, raw)| *raw), &offsets, &fields[1])?;
        let pairs = StructArray::try_new(fields.clone(), vec![keys, values], None).or_bug()?;
        let maps = MapArray::try_new(Arc::clone(entry), offsets, pairs, nulls, false);
        Ok(problems.finish(Arc::new(maps.or_bug()?)))
    }

    /// The items of arrays or maps, of which each row has those from its offset on.
    fn items<'c>(
        &self,
        raws: impl Iterator<Item = &'c str>,
        offsets: &OffsetBuffer<i32>,
        field: &FieldRef,
    ) -> Result<ArrayRef> {
        let row_of =
            |at: usize| offsets.partition_point(|start| start.unsigned_abs() as usize <= at) - 1;
        let raws: Vec<_> = raws.map(Some).collect();
        self.inner(&raws, field, &|at| (self.place)(row_of(at)))
    }

    fn texts(&self, cells: &[Option<Cell<'_>>], to: &DataType) -> Result<ArrayRef> {
        if cells.iter().all(Option::is_none) {
            return Ok(new_null_array(to, cells.len()));
        }
        let mut builder = StringViewBuilder::with_capacity(cells.len());
        for cell in cells {
            match cell {
                Some(cell) if cell.kind == CellKind::Nested && self.respells_json => {
                    builder.append_value(json_value::respelt(cell.text));
                }
                _ => builder.append_option(cell.map(|cell| cell.text)),
            }
        }
        convert(&(Arc::new(builder.finish()) as ArrayRef), to).map_err(|error| {
            Error::input(format!("text cannot be read as {}: {error}", sql_name(to)))
                .with_hint("give the column one type in all the files of the source")
                .with_source(error)
        })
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

fn entries(cell: Cell<'_>) -> Result<Vec<(Cow<'_, str>, &str)>, CastFault> {
    match json_value::nested(cell.text) {
        Some(NestedJson::Object(entries)) => Ok(entries),
        _ => Err(CastFault::Invalid),
    }
}
