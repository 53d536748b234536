//! Casts that fail only for the rows that reach them.
//!
//! A scan parses a text cell straight into the type that the query casts it to, while it still
//! knows the file's conventions and the line. But a filter or a `CASE` may yet set the row aside,
//! so a bad cell cannot fail the scan. It travels with the rows as a [`CastProblem`], and the cast
//! raises it if the row gets there.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, StringArray, StringBuilder, StructArray, make_array, new_null_array,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use arrow::util::display::array_value_to_string;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::types::{is_text, sql_name};

use crate::columns::Wanted;
use crate::conventions::Doubt;

/// Why a value cannot be cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CastFault {
    Invalid,
    OutOfRange,
    /// It reads two ways, and nothing in its column says which is meant.
    Ambiguous,
    /// It is written in another convention than the rest of its column.
    Mixed,
    /// It reads two ways, and its file has another convention than earlier files had.
    Changed,
}

impl From<Doubt> for CastFault {
    fn from(doubt: Doubt) -> Self {
        match doubt {
            Doubt::Open => Self::Ambiguous,
            Doubt::Changed => Self::Changed,
        }
    }
}

impl CastFault {
    const ALL: [Self; 5] = [
        Self::Invalid,
        Self::OutOfRange,
        Self::Ambiguous,
        Self::Mixed,
        Self::Changed,
    ];
}

/// Whether the text starts like `1/31/24`.
fn has_short_year(text: &str) -> bool {
    let parts: Vec<_> = text
        .split_whitespace()
        .next()
        .unwrap_or_default()
        .split(['/', '.', '-'])
        .collect();
    parts.len() == 3
        && parts
            .iter()
            .all(|part| part.len() <= 2 && part.parse::<u8>().is_ok())
}

/// The start of a value, in backticks and on one line.
pub(crate) fn shown(value: &str) -> String {
    const SHOWN: usize = 80;
    let start = value.chars().take(SHOWN);
    let start: String = start
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    let cut = value.chars().nth(SHOWN).map_or("", |_| "...");
    format!("`{start}{cut}`")
}

/// A value that cannot be cast.
pub(crate) struct CastProblem<'a> {
    pub fault: CastFault,
    /// The file and line, or nothing for a value that the query computed.
    pub place: &'a str,
    pub value: &'a str,
}

impl<'a> CastProblem<'a> {
    /// The problem as one string, which an Arrow column can carry.
    fn encode(&self) -> String {
        format!("{}\0{}\0{}", self.fault as usize, self.place, self.value)
    }

    fn decode(text: &'a str) -> Option<Self> {
        let mut parts = text.splitn(3, '\0');
        let fault = *CastFault::ALL.get(parts.next()?.parse::<usize>().ok()?)?;
        Some(Self {
            fault,
            place: parts.next()?,
            value: parts.next()?,
        })
    }

    pub(crate) fn into_error(self, column: &str, to: &DataType) -> Error {
        let value = shown(self.value);
        let (what, hint) = self.explain(to);
        let of = if column.is_empty() {
            String::new()
        } else {
            format!(" of `{column}`")
        };
        let mut error = Error::input(format!("the value {value}{of} {what}")).with_hint(hint);
        if self.fault == CastFault::Ambiguous {
            error = error.mended_by(if to.is_temporal() {
                r#"date_order = "dmy"  # or "mdy""#
            } else {
                r#"decimal_mark = "."  # or ",""#
            });
        }
        if self.place.is_empty() {
            error
        } else {
            error.within(self.place)
        }
    }

    /// What is wrong with the value, to follow it in a sentence, and a hint.
    fn explain(&self, to: &DataType) -> (String, String) {
        let name = sql_name(to);
        let is_time = to.is_temporal();
        let setting = if is_time {
            r#"`date_order` to "dmy" or "mdy""#
        } else {
            r#"`decimal_mark` to "." or ",""#
        };
        match self.fault {
            CastFault::Invalid if is_time && self.value.trim().parse::<f64>().is_ok() => (
                format!("is a number, not a {name}"),
                "say what it counts: `to_timestamp_seconds(x)`, or `DATE '1899-12-30' + x::INT` \
                 for a spreadsheet's day"
                    .into(),
            ),
            CastFault::Invalid if is_time && has_short_year(self.value) => (
                "has a year of two digits".into(),
                "give its format, as in `to_date(x::STRING, '%m/%d/%y')`".into(),
            ),
            CastFault::Invalid
                if to.is_integer()
                    && self.value.trim().parse::<f64>().is_ok_and(f64::is_finite) =>
            {
                (
                    format!("is not a valid {name}"),
                    "cast it to DECIMAL or DOUBLE; if its point marks thousands, set the source's \
                     `decimal_mark` to \",\""
                        .into(),
                )
            }
            CastFault::Invalid => (
                format!("is not a valid {name}"),
                "correct the value, list it in the source's `null_values`, or use `TRY_CAST` to \
                 make it NULL"
                    .into(),
            ),
            CastFault::OutOfRange => (
                format!("does not fit in {name}"),
                "cast the column to a wider type".into(),
            ),
            CastFault::Ambiguous if self.place.is_empty() => (
                "can be read in two ways".into(),
                "give its format, as in `to_date(x, '%d/%m/%Y')`".into(),
            ),
            CastFault::Ambiguous => (
                "can be read in two ways".into(),
                format!(
                    "set {setting} under the source's `[sources]` table in `everwas.toml`, or \
                     cast it to STRING"
                ),
            ),
            CastFault::Changed => (
                "can be read in two ways, and its file is written another way than earlier ones"
                    .into(),
                format!(
                    "export it as before, or pass `--force` to read each file as its own cells \
                     show from now on; if earlier files were misread, set the source's {setting} \
                     and restate"
                ),
            ),
            CastFault::Mixed => (
                "is written another way than the values before it".into(),
                format!(
                    "correct the file, or set {setting} under the source's `[sources]` table in \
                     `everwas.toml`"
                ),
            ),
        }
    }
}

/// The result of a cast: the values, NULL where it failed, and why it did.
pub struct CastOutcome {
    values: ArrayRef,
    problems: Option<StringArray>,
}

/// Collects the problems of an [`CastOutcome`], in row order.
#[derive(Default)]
pub(crate) struct CastProblems(Option<StringBuilder>);

impl CastProblems {
    #[cold]
    pub(crate) fn add(&mut self, row: usize, problem: &CastProblem<'_>) {
        let builder = self.0.get_or_insert_default();
        builder.append_nulls(row - arrow::array::ArrayBuilder::len(builder));
        builder.append_value(problem.encode());
    }

    pub(crate) fn finish(self, values: ArrayRef) -> CastOutcome {
        let problems = self.0.map(|mut builder| {
            builder.append_nulls(values.len() - arrow::array::ArrayBuilder::len(&builder));
            builder.finish()
        });
        CastOutcome { values, problems }
    }
}

impl CastOutcome {
    /// Whether casts to this type go through an outcome. The rest are left to DataFusion.
    pub fn supports(to: &DataType) -> bool {
        use DataType as T;
        to.is_signed_integer()
            || is_text(to)
            || matches!(
                to,
                T::Boolean | T::Float32 | T::Float64 | T::Date32 | T::Decimal128(_, 0..)
            )
            || *to == everwas_core::types::timestamp()
    }

    /// The outcome of a cast of `array` that gave `values`, with NULL wherever it failed.
    pub fn of_converted(array: &ArrayRef, values: ArrayRef, place: &str) -> Result<Self> {
        let fault = if array.data_type().is_numeric() {
            CastFault::OutOfRange
        } else {
            CastFault::Invalid
        };
        let given = array.logical_nulls();
        let mut problems = CastProblems::default();
        for row in (0..array.len()).filter(|row| values.is_null(*row)) {
            if given.as_ref().is_none_or(|given| given.is_valid(row)) {
                problems.add(
                    row,
                    &CastProblem {
                        fault,
                        place,
                        value: &array_value_to_string(array, row).or_bug()?,
                    },
                );
            }
        }
        Ok(problems.finish(values))
    }

    /// The type of [`Self::pack`].
    pub fn packed_type(to: &DataType) -> DataType {
        DataType::Struct(Self::fields(to))
    }

    fn fields(to: &DataType) -> Fields {
        vec![
            Field::new("value", to.clone(), true),
            Field::new("problem", DataType::Utf8, true),
        ]
        .into()
    }

    /// The outcome as one column, which can pass through filters, joins and sorts.
    pub fn pack(self) -> Result<ArrayRef> {
        let problems = self.problems.map_or_else(
            || new_null_array(&DataType::Utf8, self.values.len()),
            |some| Arc::new(some),
        );
        let fields = Self::fields(self.values.data_type());
        Ok(Arc::new(
            StructArray::try_new(fields, vec![self.values, problems], None).or_bug()?,
        ))
    }

    /// Undoes [`Self::pack`]. An outer join may have made whole rows NULL since.
    pub fn unpack(packed: &ArrayRef) -> Result<Self> {
        let packed = packed
            .as_struct_opt()
            .filter(|packed| packed.num_columns() == 2)
            .ok_or("not a cast")
            .or_bug()?;
        let part = |column: &ArrayRef| {
            if packed.null_count() == 0 {
                return Ok(Arc::clone(column));
            }
            let nulls = NullBuffer::union(packed.nulls(), column.nulls());
            column
                .to_data()
                .into_builder()
                .nulls(nulls)
                .build()
                .map(make_array)
                .or_bug()
        };
        let problems = part(packed.column(1))?;
        let problems = problems
            .as_string_opt()
            .filter(|problems| problems.null_count() < problems.len())
            .cloned();
        Ok(Self {
            values: part(packed.column(0))?,
            problems,
        })
    }

    /// Fails at a number that could not be cast to an integer for its fraction.
    pub fn refuse_fractions(&self, column: &str) -> Result<()> {
        let to = self.values.data_type();
        let mut problems = self
            .problems
            .iter()
            .flatten()
            .flatten()
            .filter_map(CastProblem::decode);
        let is_fraction = |problem: &CastProblem<'_>| {
            to.is_integer()
                && problem.fault == CastFault::Invalid
                && problem.value.trim().parse().is_ok_and(f64::is_finite)
        };
        problems
            .find(is_fraction)
            .map_or(Ok(()), |problem| Err(problem.into_error(column, to)))
    }

    /// The values, with NULL where the cast failed.
    pub(crate) fn into_values(self) -> ArrayRef {
        self.values
    }

    /// The column that a scan delivers: packed if the query casts it, and else checked at once.
    pub(crate) fn into_column(self, wanted: &Wanted) -> Result<ArrayRef> {
        if wanted.is_cast {
            self.pack()
        } else {
            self.check(&wanted.name, false)
        }
    }

    /// The values, or the first problem as an error.
    ///
    /// `is_try` lets through the values that are plainly not of the type. One that may be of the
    /// type but reads two ways still fails, since a NULL would hide good data.
    pub fn check(self, column: &str, is_try: bool) -> Result<ArrayRef> {
        for text in self.problems.iter().flatten().flatten() {
            let problem = CastProblem::decode(text)
                .ok_or("a cast's problem is garbled")
                .or_bug()?;
            if !is_try || !matches!(problem.fault, CastFault::Invalid | CastFault::OutOfRange) {
                return Err(problem.into_error(column, self.values.data_type()));
            }
        }
        Ok(self.values)
    }
}
