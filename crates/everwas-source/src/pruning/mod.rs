//! Pruning: leaving out the files, row groups and rows that a filter cannot want.
//!
//! The filter itself still runs on whatever is read, so every doubt is settled in favour of
//! reading.

pub(crate) mod delta_log;
pub(crate) mod footer;

use std::cmp::Ordering;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use datafusion::common::ScalarValue;
use everwas_core::types::convert;
use everwas_rules::names;

use crate::columns::Wanted;

/// Each value of a list costs a pass over its column.
const MAX_LOOKED_UP: usize = 32;

/// What is true of every row that a filter keeps.
#[derive(Clone, Debug)]
pub enum Condition {
    /// Every one of these holds.
    All(Vec<Self>),
    /// At least one of these holds.
    Any(Vec<Self>),
    /// The column passes the test.
    Test(Wanted, Test),
}

/// A test of one column. The values have the column's type, and none is NULL.
#[derive(Clone, Debug)]
pub enum Test {
    /// `IS NULL`.
    IsNull,
    /// `IS NOT NULL`.
    IsNotNull,
    /// `=` the value.
    Equal(ScalarValue),
    /// `>=` the value.
    AtLeast(ScalarValue),
    /// `>` the value.
    Above(ScalarValue),
    /// `<=` the value.
    AtMost(ScalarValue),
    /// `<` the value.
    Below(ScalarValue),
}

/// What statistics say of one column. By default they say nothing.
#[derive(Default)]
pub(crate) struct ColumnBounds {
    pub min: Option<ScalarValue>,
    /// For text it may be only the start of the greatest value.
    pub max: Option<ScalarValue>,
    pub is_never_null: bool,
    pub is_always_null: bool,
}

impl ColumnBounds {
    /// The bounds of a column with one value.
    pub(crate) fn exactly(value: ScalarValue) -> Self {
        let is_null = value.is_null();
        let value = if is_null { None } else { Some(value) };
        Self {
            min: value.clone(),
            max: value,
            is_never_null: !is_null,
            is_always_null: is_null,
        }
    }

    /// Whether a value within these bounds may pass the test.
    fn allow(&self, test: &Test) -> bool {
        let min = |value| self.min.as_ref().and_then(|min| min.partial_cmp(value));
        let max = |value: &ScalarValue| {
            let max = self.max.as_ref()?;
            let texts = max.try_as_str().flatten().zip(value.try_as_str().flatten());
            // A maximum that was cut short says nothing of a value that starts with it.
            if texts.is_some_and(|(max, value)| value.starts_with(max)) {
                None
            } else {
                max.partial_cmp(value)
            }
        };
        match test {
            Test::IsNull => !self.is_never_null,
            _ if self.is_always_null => false,
            Test::IsNotNull => true,
            Test::Equal(value) => {
                min(value).is_none_or(Ordering::is_le) && max(value).is_none_or(Ordering::is_ge)
            }
            Test::AtLeast(value) => max(value).is_none_or(Ordering::is_ge),
            Test::Above(value) => max(value).is_none_or(Ordering::is_gt),
            Test::AtMost(value) => min(value).is_none_or(Ordering::is_le),
            Test::Below(value) => min(value).is_none_or(Ordering::is_lt),
        }
    }
}

impl Condition {
    /// The condition that every row meets, which prunes nothing.
    pub const ALWAYS: Self = Self::All(Vec::new());

    /// Whether every row meets it, whatever its values.
    pub fn is_always(&self) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(Self::is_always),
            Self::Any(parts) => parts.iter().any(Self::is_always),
            Self::Test(..) => false,
        }
    }

    /// Whether rows within these bounds may meet it.
    pub(crate) fn may_hold(&self, bounds: &dyn Fn(&Wanted) -> Option<ColumnBounds>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_hold(bounds)),
            Self::Any(parts) => parts.iter().any(|part| part.may_hold(bounds)),
            Self::Test(column, test) => bounds(column).is_none_or(|bounds| bounds.allow(test)),
        }
    }

    /// This condition with its columns renamed. The test of a column that gets no name is dropped.
    pub(crate) fn renamed(&self, rename: &dyn Fn(&str) -> Option<String>) -> Self {
        let all = |parts: &[Self]| parts.iter().map(|part| part.renamed(rename)).collect();
        match self {
            Self::All(parts) => Self::All(all(parts)),
            Self::Any(parts) => Self::Any(all(parts)),
            Self::Test(column, test) => rename(&column.name).map_or(Self::ALWAYS, |name| {
                Self::Test(
                    Wanted {
                        name,
                        ..column.clone()
                    },
                    test.clone(),
                )
            }),
        }
    }

    /// The part of it that asks for particular values. Few rows have those, wherever in a file they
    /// lie.
    pub(crate) fn lookup(&self) -> Self {
        match self {
            Self::All(parts) => Self::All(
                parts
                    .iter()
                    .map(Self::lookup)
                    .filter(|part| !part.is_always())
                    .collect(),
            ),
            Self::Any(parts) if parts.len() <= MAX_LOOKED_UP => {
                Self::Any(parts.iter().map(Self::lookup).collect())
            }
            Self::Test(_, Test::Equal(_)) => self.clone(),
            _ => Self::ALWAYS,
        }
    }

    /// Whether it tests the column `name`.
    pub(crate) fn reads(&self, name: &str) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.reads(name)),
            Self::Test(column, _) => names::same(&column.name, name),
        }
    }

    /// The rows of a chunk that may meet a [`lookup`](Self::lookup).
    pub(crate) fn candidates(&self, records: &RecordBatch) -> BooleanBuffer {
        let every = || BooleanBuffer::new_set(records.num_rows());
        let equal = |column: &Wanted, value: &ScalarValue| {
            let at = records
                .schema_ref()
                .fields()
                .iter()
                .position(|field| names::same(field.name(), &column.name))?;
            let values = convert(records.column(at), &column.data_type).ok()?;
            let equal = cmp::eq(&values, &value.to_scalar().ok()?).ok()?;
            Some(equal.nulls().map_or_else(
                || equal.values().clone(),
                |nulls| equal.values() & nulls.inner(),
            ))
        };
        match self {
            Self::All(parts) => parts
                .iter()
                .map(|part| part.candidates(records))
                .reduce(|a, b| &a & &b),
            Self::Any(parts) => parts
                .iter()
                .map(|part| part.candidates(records))
                .reduce(|a, b| &a | &b),
            Self::Test(column, Test::Equal(value)) => equal(column, value),
            Self::Test(..) => None,
        }
        .unwrap_or_else(every)
    }
}
