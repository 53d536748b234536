//! Casts of columns that already have a type: those of Parquet and Delta, and computed values.
//!
//! Text is parsed by the rules for cells, so that a cast gives one result wherever it runs.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::floats::with_one_nan;
use everwas_core::types::{convert, is_text, sql_name};

use crate::columns::Wanted;
use crate::outcome::{CastOutcome, CastProblems};
use crate::settings::SourceSettings;
use crate::text::cells::CellKind;
use crate::text::standalone;

impl CastOutcome {
    /// Casts values that did not come from a text file. `place` names their file, if they have one.
    pub fn of(array: &ArrayRef, to: &DataType, place: &str) -> Result<Self> {
        let from = array.data_type();
        // Arrow would take 20240301 for a count of days or of microseconds.
        if (is_text(from) && !is_text(to)) || (from.is_numeric() && to.is_temporal()) {
            let strings = convert(array, &DataType::Utf8View).or_bug()?;
            // Their numbers must be written as in SQL.
            let settings = &SourceSettings::default();
            let strings = strings.as_string_view();
            return standalone::parse(strings, CellKind::Typed, (to, true), settings, place);
        }
        if let Ok(values) = convert(array, to) {
            return Ok(CastProblems::default().finish(values));
        }
        let values = cast_with_options(array, to, &CastOptions::default()).map_err(|error| {
            Error::project(format!(
                "{} cannot be cast to {}",
                sql_name(from),
                sql_name(to)
            ))
            .with_hint("leave the cast out, or cast the fields or elements that you need")
            .with_source(error)
        })?;
        Self::of_converted(array, values, place)
    }
}

/// A typed column of the file at `place`, as the scan wants it.
pub(crate) fn deliver(array: &ArrayRef, wanted: &Wanted, place: &str) -> Result<ArrayRef> {
    let from = array.data_type();
    let to = &wanted.data_type;
    if wanted.is_cast {
        return CastOutcome::of(array, to, place)?.pack();
    }
    let misfit = |cause: &dyn std::fmt::Display| {
        Error::input(format!(
            "{place}: `{}` cannot be read as {}: {cause}",
            wanted.name,
            sql_name(to)
        ))
        .with_hint("give the column one type in all the files of the source")
    };
    let converted = convert(array, to).map_err(|error| misfit(&error).with_source(error))?;
    // A large integer changes in a float without any error, which only the way back shows.
    if from.is_integer()
        && to.is_floating()
        && convert(&converted, from)
            .ok()
            .is_none_or(|back| back.as_ref() != array.as_ref())
    {
        return Err(misfit(&"a value has too many digits"));
    }
    Ok(with_one_nan(converted))
}
