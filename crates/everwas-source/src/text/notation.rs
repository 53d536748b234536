//! The values that cells stand for, in a column that has since become text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use everwas_core::error::{OrBug, Result};
use everwas_core::types::convert;

use super::cells::{Cell, CellKind};
use super::parse::{Arbiter, CellParser};
use super::standalone::Assumptions;
use crate::conventions::{Doubt, Evidence, Shown};
use crate::settings::{DateOrder, DecimalMark, SourceSettings};

/// How one column of a source writes its values. The default knows of no conventions.
#[derive(Clone, Debug, Default)]
pub struct Notation {
    pub(crate) settings: Arc<SourceSettings>,
    pub(crate) shown: Shown,
}

impl Notation {
    /// The values of the type `to` that `cells` stand for. A cell gives NULL if it is no such
    /// value, has more digits than that holds, or reads two ways.
    pub fn values(&self, cells: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.read(cells, to, false)
    }

    /// Like [`values`](Self::values), but digits are rounded away as by a cast.
    pub fn rounded_values(&self, cells: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        self.read(cells, to, true)
    }

    fn read(&self, cells: &ArrayRef, to: &DataType, is_cast: bool) -> Result<ArrayRef> {
        let strings = convert(cells, &DataType::Utf8View).or_bug()?;
        let kind = CellKind::Plain;
        let cell = |text: Option<_>| text.map(|text| Cell { text, kind });
        let cells: Vec<_> = strings.as_string_view().iter().map(cell).collect();
        let parser = CellParser {
            settings: &self.settings,
            mark: self.settings.decimal_mark,
            orders: [self.settings.date_order; 2],
            arbiter: self,
            is_cast,
            respells_json: false,
            place: &|_| String::new(),
        };
        if let Ok(outcome) = parser.parse(&cells, to) {
            return Ok(outcome.into_values());
        }
        // A value inside an object or an array fails all rows that are parsed with it.
        let one = |cell| match parser.parse(cell, to) {
            Ok(outcome) => outcome.into_values(),
            Err(_) => new_null_array(to, 1),
        };
        let rows: Vec<_> = cells.chunks(1).map(one).collect();
        let rows: Vec<&dyn Array> = rows.iter().map(AsRef::as_ref).collect();
        concat(&rows).or_bug()
    }
}

impl Arbiter for Notation {
    fn mark(&self, held: DecimalMark) -> Result<DecimalMark, Doubt> {
        settled(self.shown.decimal_mark, Assumptions.mark(held))
    }

    fn order(&self, is_dotted: bool) -> Result<DateOrder, Doubt> {
        settled(
            *{ self.shown }.order(is_dotted),
            Assumptions.order(is_dotted),
        )
    }
}

fn settled<T: Copy + PartialEq>(
    mut all: Evidence<T>,
    assumed: Result<T, Doubt>,
) -> Result<T, Doubt> {
    all.settle(Evidence::default(), false, assumed.ok())
}
