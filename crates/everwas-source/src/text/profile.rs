//! What the cells of a column say of its type and its conventions.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use everwas_core::types::{list_of, timestamp};

use super::cells::{Cell, CellKind, trimmed};
use super::json_value;
use super::json_value::NestedJson;
use super::moment::{Moment, WrittenDay};
use super::number::{NumberReading, WrittenNumber, special_float};
use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// JSON that is nested deeper is kept as text, so that no file can overflow the stack.
const MAX_DEPTH: usize = 24;

/// The conventions of a column, as far as they are known.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conventions {
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
}

impl Conventions {
    /// The conventions that a source's settings give.
    pub(crate) fn of(settings: &SourceSettings) -> Self {
        Self {
            mark: settings.decimal_mark,
            order: settings.date_order,
        }
    }
}

/// Which of two conventions the cells have shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence<T> {
    pub first: Option<T>,
    pub is_mixed: bool,
}

impl<T> Default for Evidence<T> {
    fn default() -> Self {
        Self {
            first: None,
            is_mixed: false,
        }
    }
}

impl<T: Copy + PartialEq> Evidence<T> {
    fn add(&mut self, shown: T) {
        self.is_mixed |= *self.first.get_or_insert(shown) != shown;
    }

    /// The convention that was shown, unless both were.
    pub(crate) fn unanimous(self) -> Option<T> {
        if self.is_mixed { None } else { self.first }
    }

    fn merge(&mut self, later: Self) {
        if let Some(shown) = later.first {
            self.add(shown);
        }
        self.is_mixed |= later.is_mixed;
    }

    fn contradicts(self, set: Option<T>) -> bool {
        self.is_mixed || self.first.zip(set).is_some_and(|(shown, set)| shown != set)
    }
}

/// Flags for the kinds of cell that were seen, and for facts about the numbers among them.
mod seen {
    pub(super) const TEXT: u16 = 1;
    pub(super) const BOOLEAN: u16 = 1 << 1;
    pub(super) const DATE: u16 = 1 << 2;
    pub(super) const TIME: u16 = 1 << 3;
    pub(super) const OBJECT: u16 = 1 << 4;
    pub(super) const ARRAY: u16 = 1 << 5;
    pub(super) const NUMBER: u16 = 1 << 6;
    pub(super) const FRACTION: u16 = 1 << 7;
    /// NaN or an infinity.
    pub(super) const SPECIAL: u16 = 1 << 8;
    pub(super) const BEYOND_BIGINT: u16 = 1 << 9;
    pub(super) const BEYOND_DOUBLE: u16 = 1 << 10;
    /// `1.234`.
    pub(super) const EITHER_POINT: u16 = 1 << 11;
    /// `1,234`.
    pub(super) const EITHER_COMMA: u16 = 1 << 12;
    /// `192.168.100.200`.
    pub(super) const DOTTED: u16 = 1 << 13;
    /// `555 123 456`.
    pub(super) const SPACED: u16 = 1 << 14;
    /// `1 500`.
    pub(super) const SHORT_GROUP: u16 = 1 << 15;
    /// All that is not a number or a fact about one.
    pub(super) const OTHERS: u16 = NUMBER - 1;
}

/// A summary of a column's cells. It holds no value, and summaries of parts of a file can be
/// merged.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnProfile {
    seen: u16,
    whole_digits: usize,
    scale: usize,
    pub mark: Evidence<DecimalMark>,
    pub order: Evidence<DateOrder>,
    fields: ColumnProfiles,
    item: Option<Box<ColumnProfile>>,
}

impl ColumnProfile {
    pub(crate) fn add(&mut self, cell: Cell<'_>) {
        self.add_at(cell, 0);
    }

    /// Whether no further cell can change its type.
    pub(crate) fn is_text(&self) -> bool {
        self.seen & seen::TEXT != 0
    }

    fn add_at(&mut self, cell: Cell<'_>, depth: usize) {
        let text = trimmed(cell.text);
        self.seen |= match cell.kind {
            CellKind::Nested if depth < MAX_DEPTH => self.add_nested(text, depth),
            CellKind::Plain | CellKind::String
                if depth == 0 && Moment::scan_plain(text).is_some() =>
            {
                if text.len() > "2024-03-01".len() {
                    seen::TIME
                } else {
                    seen::DATE
                }
            }
            CellKind::String if depth == 0 => {
                // A string stays a string, but a cast may parse it, and then its conventions count.
                self.add_number(text);
                self.add_moment(text).unwrap_or(seen::TEXT)
            }
            CellKind::Nested | CellKind::String => seen::TEXT,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                seen::BOOLEAN
            }
            CellKind::Typed => WrittenNumber::scan(text, DecimalMark::Point)
                .map_or(seen::TEXT, |number| self.measure(&number)),
            CellKind::Plain => self
                .add_number(text)
                .or_else(|| self.add_moment(text))
                .unwrap_or(seen::TEXT),
        };
    }

    /// Notes a number, and returns its [`seen`] flags. `None` if the text is no number.
    #[inline]
    fn add_number(&mut self, text: &str) -> Option<u16> {
        let number = match NumberReading::of(text) {
            Some(NumberReading::Sure(number)) => number,
            Some(NumberReading::Shows(mark, number)) => {
                self.mark.add(mark);
                number
            }
            Some(NumberReading::Either(mark)) => {
                // Room for both readings of `123.456`.
                self.whole_digits = self.whole_digits.max(6);
                self.scale = self.scale.max(3);
                let is_code = text.starts_with(['+', '(']) || text.ends_with('-');
                let either = if mark == DecimalMark::Point {
                    seen::EITHER_POINT
                } else {
                    seen::EITHER_COMMA
                };
                return Some(if is_code {
                    seen::TEXT
                } else {
                    seen::NUMBER | either
                });
            }
            // "Nan" is a name.
            None => {
                return special_float(text)
                    .filter(|_| text != "Nan")
                    .map(|_| seen::SPECIAL);
            }
        };
        Some(if number.may_be_code {
            seen::TEXT
        } else {
            self.measure(&number)
        })
    }

    #[inline]
    fn measure(&mut self, number: &WrittenNumber<'_>) -> u16 {
        let (whole, scale) = number.width();
        self.whole_digits = self.whole_digits.max(whole);
        self.scale = self.scale.max(scale);
        let is_huge = whole >= 19
            && number
                .scaled(0)
                .is_none_or(|(value, _)| i64::try_from(value).is_err());
        let facts = [
            (seen::FRACTION, !number.is_integer()),
            (seen::BEYOND_BIGINT, is_huge),
            (
                seen::BEYOND_DOUBLE,
                self.seen & seen::BEYOND_DOUBLE == 0 && !number.fits_double(),
            ),
            (seen::SHORT_GROUP, number.has_short_group()),
            (seen::DOTTED, number.grouped_by == Some(b'.')),
            (
                seen::SPACED,
                matches!(number.grouped_by, Some(b' ' | 0x80..)),
            ),
        ];
        facts.into_iter().fold(
            seen::NUMBER,
            |all, (fact, holds)| if holds { all | fact } else { all },
        )
    }

    /// Notes a date or a time, and returns its [`seen`] flag. `None` if it is neither, or if a
    /// timestamp would lose digits of it.
    fn add_moment(&mut self, text: &str) -> Option<u16> {
        let moment = Moment::scan(text)?;
        if let WrittenDay::Shows(order, _) = moment.day {
            self.order.add(order);
        }
        match moment.clock {
            _ if moment.is_cut => None,
            Some(_) => Some(seen::TIME),
            None => Some(seen::DATE),
        }
    }

    fn add_nested(&mut self, text: &str, depth: usize) -> u16 {
        let add = |profile: &mut Self, raw| match json_value::value(raw) {
            Ok(Some((text, kind))) => profile.add_at(Cell { text: &text, kind }, depth + 1),
            Ok(None) => {}
            Err(_) => profile.seen |= seen::TEXT,
        };
        match json_value::nested(text) {
            Some(NestedJson::Object(entries)) => {
                for (name, raw) in entries {
                    add(self.fields.entry(&name), raw);
                }
                seen::OBJECT
            }
            Some(NestedJson::Array(items)) => {
                let item = self.item.get_or_insert_default();
                for raw in items {
                    add(item, raw);
                }
                seen::ARRAY
            }
            None => seen::TEXT,
        }
    }

    fn merge(&mut self, later: Self) {
        self.seen |= later.seen;
        self.whole_digits = self.whole_digits.max(later.whole_digits);
        self.scale = self.scale.max(later.scale);
        self.mark.merge(later.mark);
        self.order.merge(later.order);
        self.fields.merge(later.fields);
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
    }

    /// Whether it is a column of numbers with decimal commas.
    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.seen & seen::OTHERS == 0
            && self.seen & seen::FRACTION != 0
            && self.mark.first == Some(DecimalMark::Comma)
    }

    /// The narrowest type that loses nothing. `leans_to_comma` says that the file's other signs
    /// point to that mark.
    ///
    /// A column that reads two ways gets the type that both readings have. Reading it then fails.
    pub(crate) fn data_type(&self, set: Conventions, leans_to_comma: bool) -> DataType {
        match self.seen {
            0 => DataType::Null,
            seen::BOOLEAN => DataType::Boolean,
            seen::OBJECT if !self.fields.list.is_empty() => {
                let field = |(name, field): &(String, Self)| {
                    Field::new(name, field.data_type(set, false), true)
                };
                DataType::Struct(self.fields.list.iter().map(field).collect())
            }
            seen::ARRAY => list_of(
                self.item
                    .as_ref()
                    .map_or(DataType::Null, |item| item.data_type(set, false)),
            ),
            _ if self.order.contradicts(set.order) || self.mark.contradicts(set.mark) => {
                DataType::Utf8View
            }
            seen::DATE => DataType::Date32,
            all if all & !seen::DATE == seen::TIME => timestamp(),
            all if all & seen::OTHERS == 0 && all & seen::NUMBER != 0 => {
                self.number_type(set, leans_to_comma)
            }
            _ => DataType::Utf8View,
        }
    }

    fn number_type(&self, set: Conventions, leans_to_comma: bool) -> DataType {
        let has = |fact: u16| self.seen & fact != 0;
        let mark = set.mark.or(self.mark.first);
        let is_fraction = has(seen::FRACTION | seen::SPECIAL)
            || (has(seen::EITHER_POINT) && mark != Some(DecimalMark::Comma))
            || (has(seen::EITHER_COMMA) && mark != Some(DecimalMark::Point));
        // Addresses and phone numbers come in groups of three as well.
        let is_spaced_evenly = has(seen::SPACED) && !has(seen::SHORT_GROUP);
        let may_be_code =
            set.mark.is_none() && (is_spaced_evenly || (has(seen::DOTTED) && !leans_to_comma));
        let scale = if is_fraction { self.scale } else { 0 };
        match i8::try_from(scale) {
            _ if !is_fraction && may_be_code => DataType::Utf8View,
            _ if !is_fraction && !has(seen::BEYOND_BIGINT) => DataType::Int64,
            _ if is_fraction && !has(seen::BEYOND_DOUBLE) => DataType::Float64,
            Ok(places) if !has(seen::SPECIAL) && self.whole_digits + scale <= 38 => {
                DataType::Decimal128(38, places)
            }
            _ => DataType::Utf8View,
        }
    }
}

/// Profiles by name, in any letter case, in the order in which the names were first seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnProfiles {
    pub list: Vec<(String, ColumnProfile)>,
    places: HashMap<String, usize>,
}

impl ColumnProfiles {
    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.list
            .iter()
            .any(|(_, profile)| profile.has_decimal_commas())
    }

    pub(crate) fn entry(&mut self, name: &str) -> &mut ColumnProfile {
        let place = *self.places.entry(name.to_lowercase()).or_insert_with(|| {
            self.list.push((name.to_owned(), ColumnProfile::default()));
            self.list.len() - 1
        });
        &mut self.list[place].1
    }

    pub(crate) fn get(&self, name: &str) -> Option<&ColumnProfile> {
        Some(&self.list[*self.places.get(&name.to_lowercase())?].1)
    }

    pub(crate) fn merge(&mut self, later: Self) {
        for (name, profile) in later.list {
            self.entry(&name).merge(profile);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn infer(cells: &[&str]) -> DataType {
        let mut profile = ColumnProfile::default();
        for text in cells {
            profile.add(Cell {
                text,
                kind: CellKind::Plain,
            });
        }
        profile.data_type(Conventions::default(), false)
    }

    #[test]
    fn finds_the_narrowest_type() {
        for (cells, data_type) in [
            (&[][..], DataType::Null),
            (&["1", "-9223372036854775808", " 3 "], DataType::Int64),
            (&["1,234", "1,234,567"], DataType::Int64),
            (&["1", "2.5", "NaN", "1e-05"], DataType::Float64),
            (&["1.234", "2,5"], DataType::Float64),
            (&["(2.25)", "3.5-"], DataType::Float64),
            (&["120 000", "1 500"], DataType::Int64),
            (&["9223372036854775808"], DataType::Decimal128(38, 0)),
            (&["9007199254740993", "0.5"], DataType::Decimal128(38, 1)),
            (&["TRUE", "false"], DataType::Boolean),
            (&["2024-03-01", "25.01.2024"], DataType::Date32),
            (&["2024-03-01", "2024-03-01T06:00:00Z"], timestamp()),
        ] {
            assert_eq!(infer(cells), data_type, "{cells:?}");
        }
    }

    #[test]
    fn what_a_type_would_change_stays_text() {
        for cells in [
            &["1", "007"][..],
            &["+4930123456"],
            &["12e345"],
            &["555 123 456"],
            &["192.168.100.200"],
            &["1.5", "2,5"],
            &["13/01/2024", "01/13/2024"],
            &["2024-03-01 06:00:00.1234567"],
            &["1", "true"],
            &["1", " "],
            &["NaN"],
            &["12345678901234567890123456789012345678901"],
        ] {
            assert_eq!(infer(cells), DataType::Utf8View, "{cells:?}");
        }
    }
}
