//! Text that stands alone, with no file to settle its conventions: a value in a folder's name, or a
//! string that a query casts.

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use everwas_core::error::Result;

use super::cells::{Cell, CellKind};
use super::parse::{CellParser, SettledConventions};
use super::profile::{ColumnProfile, Conventions};
use crate::columns::Wanted;
use crate::outcome::CastOutcome;
use crate::settings::SourceSettings;

/// Parses cells that have no file to settle their conventions.
fn parse_alone(
    cells: &[Option<Cell<'_>>],
    to: &DataType,
    set: Conventions,
    may_round: bool,
    place: &str,
) -> Result<CastOutcome> {
    let settled = SettledConventions {
        conventions: Conventions::default(),
        assumes_point: true,
        assumes_day_first: true,
    };
    let parser = CellParser {
        set,
        shown: Conventions::default(),
        settle: &|| Ok(settled),
        may_round,
        place: &|_| place.into(),
    };
    parser.parse(cells, to)
}

/// The type of a value in a folder's name.
pub(crate) fn type_of(text: Option<&str>, settings: &SourceSettings) -> DataType {
    let mut profile = ColumnProfile::default();
    if let Some(text) = text {
        profile.add(Cell {
            text,
            kind: CellKind::Plain,
        });
    }
    profile.data_type(Conventions::of(settings), false)
}

/// A value in a folder's name, as one row.
pub(crate) fn parse_one(
    text: &str,
    wanted: &Wanted,
    settings: &SourceSettings,
    place: &str,
) -> Result<ArrayRef> {
    let cell = Some(Cell {
        text,
        kind: CellKind::Plain,
    });
    let set = Conventions::of(settings);
    parse_alone(&[cell], &wanted.data_type, set, wanted.is_cast, place)?.into_column(wanted)
}

/// Casts strings that are no cells of a text file. Their numbers must be written as in SQL.
pub(crate) fn parse_strings(
    strings: &StringViewArray,
    to: &DataType,
    place: &str,
) -> Result<CastOutcome> {
    let cells: Vec<_> = strings
        .iter()
        .map(|text| {
            text.map(|text| Cell {
                text,
                kind: CellKind::Typed,
            })
        })
        .collect();
    parse_alone(&cells, to, Conventions::default(), true, place)
}
