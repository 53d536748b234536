//! The columns that a history adds to its rows: making them, and reading them back.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use everwas_core::error::{Error, Result};
use everwas_core::rows;
use everwas_core::rows::times;
use everwas_rules::history::Ending;
use everwas_rules::model::Validity;
use everwas_rules::time::{Grain, Time};
use everwas_table::{DataFile, Role};

use super::lookup::position;

const CHANGED: &str = "changed";
const DELETED: &str = "deleted";

/// The added columns of a new table, in order.
pub(crate) fn fields(validity: &Validity) -> impl Iterator<Item = Field> {
    let time = times::data_type(validity.time_data_type);
    let columns = [
        (Some(&validity.valid_from_name), time.clone()),
        (Some(&validity.valid_to_name), time),
        (validity.current_flag_name.as_ref(), DataType::Boolean),
        (validity.version_key_name.as_ref(), DataType::Utf8View),
        (validity.close_reason_name.as_ref(), DataType::Utf8View),
    ];
    columns
        .into_iter()
        .filter_map(|(name, data_type)| Some(Field::new(name?, data_type, true)))
}

/// The columns that a history adds, as the table spells them.
pub(crate) struct VersionColumns {
    pub grain: Grain,
    pub from: FieldRef,
    pub to: FieldRef,
    pub open_end: Option<Time>,
    pub flag: Option<FieldRef>,
    pub version_key: Option<FieldRef>,
    pub reason: Option<FieldRef>,
}

impl VersionColumns {
    pub(crate) fn new(validity: &Validity, table: &Schema) -> Result<Self> {
        let find = |name: &String| {
            position(table, name)
                .map(|index| table.fields()[index].clone())
                .ok_or_else(|| {
                    Error::table(format!("the table has lost its column `{name}`"))
                        .with_hint("restore a version of the table that has it")
                })
        };
        Ok(Self {
            grain: validity.time_data_type,
            from: find(&validity.valid_from_name)?,
            to: find(&validity.valid_to_name)?,
            open_end: validity.valid_to_current,
            flag: validity.current_flag_name.as_ref().map(find).transpose()?,
            version_key: validity.version_key_name.as_ref().map(find).transpose()?,
            reason: validity.close_reason_name.as_ref().map(find).transpose()?,
        })
    }

    pub(crate) fn span(&self) -> [FieldRef; 2] {
        [self.from.clone(), self.to.clone()]
    }

    pub(crate) fn starts(&self, chunk: &RecordBatch) -> Result<ScalarBuffer<i64>> {
        times::micros(rows::column(chunk, self.from.name())?)
    }

    /// Each version's end, or `None` while it is open.
    pub(crate) fn ends(
        &self,
        chunk: &RecordBatch,
    ) -> Result<impl Fn(usize) -> Option<Time> + use<>> {
        let ends = times::micros(rows::column(chunk, self.to.name())?)?;
        let open_end = self.open_end;
        Ok(move |row: usize| {
            Some(Time::from_micros(ends[row]))
                .filter(|end| *end != Time::MIN && Some(*end) != open_end)
        })
    }

    /// One stored version's start.
    pub(crate) fn start_of(&self, chunk: &RecordBatch, row: usize) -> Option<Time> {
        times::value(chunk.column_by_name(self.from.name())?, row)
    }

    /// One stored version's end, or `None` while it is open.
    pub(crate) fn end_of(&self, chunk: &RecordBatch, row: usize) -> Option<Time> {
        times::value(chunk.column_by_name(self.to.name())?, row)
            .filter(|end| Some(*end) != self.open_end)
    }

    /// Whether a stored version ends as `end` says, as far as the table's columns tell.
    pub(crate) fn ends_so(
        &self,
        chunk: &RecordBatch,
        row: usize,
        end: Option<(Time, Ending)>,
    ) -> bool {
        let reasons = self
            .reason
            .as_ref()
            .and_then(|field| chunk.column_by_name(field.name())?.as_string_view_opt());
        let says = |(_, ending)| {
            reasons
                .is_none_or(|reasons| reasons.is_valid(row) && reasons.value(row) == reason(ending))
        };
        self.end_of(chunk, row) == end.map(|(at, _)| at) && end.is_none_or(says)
    }

    /// Whether the file may hold an open version. A file that another program wrote has no role, so
    /// its statistics decide.
    pub(crate) fn may_hold_open(&self, file: &DataFile) -> bool {
        let reaches = |end| file.time_range(self.to.name()).contains(&end);
        match file.role() {
            Some(role) => role == Role::Open,
            None => !file.has_no_null(self.to.name()) || self.open_end.is_some_and(reaches),
        }
    }

    /// Whether the file may hold a closed version that ends at `time` or later.
    pub(crate) fn may_end_from(&self, file: &DataFile, time: Time) -> bool {
        file.role() != Some(Role::Open) && *file.time_range(self.to.name()).end() >= time
    }

    /// Fails on a time at which no version can start or end, since `valid_to_current` would be
    /// taken for it.
    pub(crate) fn check_time(&self, time: Time) -> Result<()> {
        match self.open_end {
            Some(end) if time >= end => Err(Error::input(format!(
                "a version would start or end at {time}, which is not before `valid_to_current`, \
                 {end}"
            ))
            .with_hint("fix that time in the source or the query")),
            Some(_) | None => Ok(()),
        }
    }

    /// The end, the flag and the reason of `rows` versions.
    pub(super) fn end_columns(
        &self,
        rows: usize,
        end: Option<(Vec<i64>, Ending)>,
    ) -> Result<Vec<(FieldRef, ArrayRef)>> {
        let ending = end.as_ref().map(|(_, ending)| *ending);
        let to = match (end, self.open_end) {
            (Some((ends, _)), _) => {
                if let Some(last) = ends.iter().max() {
                    self.check_time(Time::from_micros(*last))?;
                }
                times::array(ends, self.grain)
            }
            (None, Some(open_end)) => times::array(vec![open_end.micros(); rows], self.grain),
            (None, None) => new_null_array(self.to.data_type(), rows),
        };
        let mut columns = vec![(self.to.clone(), to)];
        if let Some(field) = &self.flag {
            let flags = if ending.is_none() {
                BooleanBuffer::new_set(rows)
            } else {
                BooleanBuffer::new_unset(rows)
            };
            columns.push((field.clone(), Arc::new(BooleanArray::new(flags, None))));
        }
        if let Some(field) = &self.reason {
            let reasons: StringViewArray = std::iter::repeat_n(ending.map(reason), rows).collect();
            columns.push((field.clone(), Arc::new(reasons)));
        }
        Ok(columns)
    }
}

/// What the column of `close_reason_name` says of an ending.
pub(crate) fn reason(ending: Ending) -> &'static str {
    if ending == Ending::Changed {
        CHANGED
    } else {
        DELETED
    }
}
