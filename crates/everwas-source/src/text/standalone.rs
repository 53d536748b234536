//! Text that stands alone, with no file to settle its conventions: a value in a folder's name, or a
//! string that a query casts.

use arrow::array::StringViewArray;
use arrow::datatypes::DataType;
use everwas_core::error::Result;

use super::cells::{Cell, CellKind};
use super::parse::{Arbiter, CellParser};
use super::profile::{ColumnProfile, TypeHints};
use crate::conventions::Doubt;
use crate::outcome::CastOutcome;
use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// What is assumed where nothing shows a convention: `1.234` has a decimal point, and nobody puts
/// the month first between dots.
pub(super) struct Assumptions;

impl Arbiter for Assumptions {
    fn mark(&self, held: DecimalMark) -> Result<DecimalMark, Doubt> {
        (held == DecimalMark::Point)
            .then_some(held)
            .ok_or(Doubt::Open)
    }

    fn order(&self, is_dotted: bool) -> Result<DateOrder, Doubt> {
        is_dotted.then_some(DateOrder::DayFirst).ok_or(Doubt::Open)
    }
}

/// The type of a value in a folder's name.
pub(crate) fn type_of(text: Option<&str>, settings: &SourceSettings) -> DataType {
    let mut profile = ColumnProfile::default();
    if let Some(text) = text {
        let kind = CellKind::Plain;
        profile.add(Cell { text, kind });
    }
    profile.data_type(TypeHints::of(settings))
}

/// Parses `strings` as cells of this `kind`. A cast may round digits away.
pub(crate) fn parse(
    strings: &StringViewArray,
    kind: CellKind,
    (to, is_cast): (&DataType, bool),
    settings: &SourceSettings,
    place: &str,
) -> Result<CastOutcome> {
    let cell = |text| Cell { text, kind };
    let cells: Vec<_> = strings.iter().map(|text| text.map(cell)).collect();
    let parser = CellParser {
        settings,
        mark: settings.decimal_mark,
        orders: [settings.date_order; 2],
        arbiter: &Assumptions,
        is_cast,
        respells_json: false,
        place: &|_| place.into(),
    };
    parser.parse(&cells, to)
}
