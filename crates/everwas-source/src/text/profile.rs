//! What the cells of a column say of its type and its conventions.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use everwas_core::types::{list_of, map_of, timestamp};

use super::cells::{Cell, CellKind, trimmed};
use super::json_value;
use super::json_value::{MAX_DEPTH, NestedJson};
use super::moment::{Moment, WrittenDay, is_dotted};
use super::number::{NumberReading, WrittenNumber, special_float};
use crate::columns::{MAX_FIELDS, MAX_LEAD};
use crate::conventions::{Evidence, Shown};
use crate::settings::{DecimalMark, SourceSettings};

/// An object with more fields than this is a map if its rows have few of them each.
const SPARSE_FIELDS: usize = 200;

/// What decides a column's type besides its cells.
#[derive(Clone, Copy)]
pub(crate) struct TypeHints<'a> {
    pub settings: &'a SourceSettings,
    /// The type that is remembered for it.
    pub known: Option<&'a DataType>,
    /// The mark that earlier files have shown in it.
    pub mark: Option<DecimalMark>,
    /// Whether the file's other signs point to decimal commas.
    pub leans_to_comma: bool,
}

impl<'a> TypeHints<'a> {
    pub(crate) fn of(settings: &'a SourceSettings) -> Self {
        Self {
            settings,
            known: None,
            mark: None,
            leans_to_comma: false,
        }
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
    /// An object with too many keys to keep a profile for each.
    pub(super) const MAP: u16 = 1 << 13;
    /// `1 500`.
    pub(super) const SHORT_GROUP: u16 = 1 << 14;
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
    /// How many cells it has, and how many of those are numbers.
    cells: usize,
    numbers: usize,
    pub shown: Shown,
    /// What groups the digits of the numbers that are long enough to show it, or 0 for nothing.
    grouping: Evidence<u8>,
    fields: ColumnProfiles,
    /// The items of its arrays, or the values of its maps.
    item: Option<Box<ColumnProfile>>,
}

impl ColumnProfile {
    pub(crate) fn add(&mut self, cell: Cell<'_>) {
        self.add_at(cell, 0);
    }

    /// Adds a chunk's cells. If it `stops_at_text`, it does so once not just a few of them are text.
    pub(crate) fn add_column<'a>(
        &mut self,
        cells: impl Iterator<Item = Cell<'a>>,
        stops_at_text: bool,
    ) {
        let mut word = None;
        for cell in cells {
            // A word that stands in for missing numbers counts once.
            if word == Some(cell) {
                continue;
            }
            self.add(cell);
            if self.has_text() {
                word.get_or_insert(cell);
                if stops_at_text && self.cells - self.numbers >= MAX_LEAD.unsigned_abs().into() {
                    break;
                }
            }
        }
    }

    pub(crate) fn has_text(&self) -> bool {
        self.seen & seen::TEXT != 0
    }

    /// Whether any of its numbers has its digits in groups.
    pub(crate) fn has_groups(&self) -> bool {
        self.grouping.is_mixed || self.grouping.first.is_some_and(|mark| mark != 0)
    }

    /// How many more of its cells are numbers than are not.
    pub(crate) fn lead(&self) -> i8 {
        let lead = (2 * self.numbers).cast_signed() - self.cells.cast_signed();
        let lead = lead.clamp((-MAX_LEAD).into(), MAX_LEAD.into());
        lead.try_into().unwrap_or_default()
    }

    fn add_at(&mut self, cell: Cell<'_>, depth: usize) {
        let text = trimmed(cell.text);
        self.cells += 1;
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
                self.shown.decimal_mark.add(mark);
                number
            }
            Some(NumberReading::Either(mark)) => {
                // Room for both readings of `123.456`.
                self.whole_digits = self.whole_digits.max(6);
                self.scale = self.scale.max(3);
                self.numbers += 1;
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
        self.numbers += 1;
        if whole > 3 && !number.has_exponent() {
            // Spaces of all widths are alike.
            let mark = number.grouped_by.unwrap_or(0);
            self.grouping.add(if mark.is_ascii() { mark } else { b' ' });
        }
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
        ];
        facts.into_iter().fold(
            seen::NUMBER,
            |all, (fact, holds)| if holds { all | fact } else { all },
        )
    }

    /// Notes a date or a time, and returns its [`seen`] flag. `None` if it is neither.
    fn add_moment(&mut self, text: &str) -> Option<u16> {
        let moment = Moment::scan(text)?;
        if let WrittenDay::Shows(order, _) = moment.day {
            self.shown.order(is_dotted(text)).add(order);
        }
        Some(moment.clock.map_or(seen::DATE, |_| seen::TIME))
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
                    self.limit_fields();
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

    /// Keeps one profile for all the values of an object that has too many keys.
    fn limit_fields(&mut self) {
        if self.fields.list.len() > MAX_FIELDS {
            self.seen |= seen::MAP;
            for (_, field) in std::mem::take(&mut self.fields).list {
                self.item.get_or_insert_default().merge(field);
            }
        }
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.seen |= later.seen;
        self.whole_digits = self.whole_digits.max(later.whole_digits);
        self.scale = self.scale.max(later.scale);
        self.cells += later.cells;
        self.numbers += later.numbers;
        self.shown.merge(later.shown);
        self.grouping.merge(later.grouping);
        self.fields.merge(later.fields);
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
        self.limit_fields();
    }

    /// Whether it is a column of numbers with decimal commas.
    pub(crate) fn has_decimal_commas(&self) -> bool {
        self.seen & seen::OTHERS == 0
            && self.seen & seen::FRACTION != 0
            && self.shown.decimal_mark.first == Some(DecimalMark::Comma)
    }

    /// The narrowest type that loses nothing.
    ///
    /// A column that reads two ways gets the type that both readings have. Reading it then fails.
    pub(crate) fn data_type(&self, hints: TypeHints<'_>) -> DataType {
        let mark = self.shown.decimal_mark;
        let mut order = self.shown.date_order;
        order.merge(self.shown.dotted_date_order);
        let set = hints.settings;
        // In a column that is known to hold numbers or dates, each cell is read as it says.
        let is_numeric = hints.known.is_some_and(DataType::is_numeric);
        let is_temporal = hints.known.is_some_and(DataType::is_temporal);
        let is_mixed = (mark.is_mixed && !(is_numeric && set.decimal_mark.is_none()))
            || (order.is_mixed && !(is_temporal && set.date_order.is_none()));
        let inner = TypeHints::of(set);
        match self.seen {
            0 => DataType::Null,
            seen::BOOLEAN => DataType::Boolean,
            all if all & !seen::MAP == seen::OBJECT => self.object_type(hints),
            seen::ARRAY => list_of(
                self.item
                    .as_ref()
                    .map_or(DataType::Null, |it| it.data_type(inner)),
            ),
            _ if is_mixed
                || order.differs_from(set.date_order)
                || mark.differs_from(set.decimal_mark) =>
            {
                DataType::Utf8View
            }
            seen::DATE => DataType::Date32,
            all if all & !seen::DATE == seen::TIME => timestamp(),
            all if all & seen::OTHERS == 0 && (all & seen::NUMBER != 0 || is_numeric) => {
                self.number_type(hints)
            }
            _ => DataType::Utf8View,
        }
    }

    /// A struct, or a map if the keys are data. A struct takes memory for each field of each row,
    /// whether the row has that field or not.
    fn object_type(&self, hints: TypeHints<'_>) -> DataType {
        let inner = TypeHints::of(hints.settings);
        let (fields, values) = self.count_fields();
        let is_sparse = fields > SPARSE_FIELDS && values * 8 < fields * self.cells;
        if self.seen & seen::MAP != 0 || fields > MAX_FIELDS || is_sparse {
            let mut all = self.item.as_deref().cloned().unwrap_or_default();
            for (_, field) in &self.fields.list {
                all.merge(field.clone());
            }
            return map_of(DataType::Utf8, all.data_type(inner));
        }
        match hints.known {
            Some(known @ (DataType::Struct(_) | DataType::Map(..))) if fields == 0 => known.clone(),
            _ if fields == 0 => DataType::Utf8View,
            known => {
                let field = |(name, field): &(String, Self)| {
                    let known = match known {
                        Some(DataType::Struct(fields)) => fields.find(name),
                        _ => None,
                    };
                    let known = known.map(|(_, field)| field.data_type());
                    Field::new(name, field.data_type(TypeHints { known, ..inner }), true)
                };
                DataType::Struct(self.fields.list.iter().map(field).collect())
            }
        }
    }

    /// How many fields its objects have, with those of the objects in them, and how many values.
    fn count_fields(&self) -> (usize, usize) {
        let counts = self
            .fields
            .list
            .iter()
            .map(|(_, field)| match field.count_fields() {
                (0, _) => (1, field.cells),
                inner => inner,
            });
        counts.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1))
    }

    fn number_type(&self, hints: TypeHints<'_>) -> DataType {
        let has = |fact: u16| self.seen & fact != 0;
        let set = hints.settings.decimal_mark;
        let mark = set.or(self.shown.decimal_mark.first).or(hints.mark);
        let mut is_fraction = has(seen::FRACTION | seen::SPECIAL);
        let mut grouping = self.grouping;
        for (either, groups, other) in [
            (seen::EITHER_POINT, b'.', DecimalMark::Comma),
            (seen::EITHER_COMMA, b',', DecimalMark::Point),
        ] {
            if has(either) && mark == Some(other) {
                grouping.add(groups);
            } else {
                is_fraction |= has(either);
            }
        }
        // Addresses and phone numbers come in groups of three as well.
        let may_be_code = match self.grouping.first {
            _ if is_fraction || hints.known.is_some_and(DataType::is_numeric) => false,
            Some(b' ') => !has(seen::SHORT_GROUP),
            Some(b'.') => !hints.leans_to_comma,
            _ => false,
        };
        let scale = if is_fraction { self.scale } else { 0 };
        let needs_decimal =
            has(seen::BEYOND_DOUBLE) || hints.known.is_some_and(DataType::is_decimal);
        match i8::try_from(scale) {
            _ if set.is_none() && (may_be_code || grouping.is_mixed) => DataType::Utf8View,
            _ if !is_fraction && !has(seen::BEYOND_BIGINT) => DataType::Int64,
            _ if is_fraction && !needs_decimal => DataType::Float64,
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
        profile.data_type(TypeHints::of(&SourceSettings::default()))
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
            (&["2024-03-01 06:00:00.1234567"], timestamp()),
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
            &["1042", "58 312"],
            &["1042.5", "1,234.5"],
            &["1042", "1.234", "2,5"],
            &["1", "true"],
            &["1", " "],
            &["NaN"],
            &["12345678901234567890123456789012345678901"],
        ] {
            assert_eq!(infer(cells), DataType::Utf8View, "{cells:?}");
        }
    }
}
