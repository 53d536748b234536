//! Stretches of time, in which the guards have a column's values counted.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef};
use everwas_core::error::{OrBug, Result};
use everwas_core::rows::times;
use everwas_core::types;
use everwas_rules::time::Time;
use everwas_table::DataFile;

use super::period::written;

/// Numbers of rows, by the start of the stretch that they lie in.
pub(crate) type RowsByStretch = BTreeMap<Time, u64>;

/// The times at which a column's values are cut into stretches. Each stretch reaches to the next.
pub(crate) struct Cuts {
    pub field: FieldRef,
    /// The start of each stretch, rising. The first is [`Time::MIN`].
    pub starts: Vec<Time>,
    /// The starts as the column would write them, if it holds text or numbers.
    pub texts: Option<Vec<String>>,
}

impl Cuts {
    /// Cuts a column of dates or timestamps at these times, in any order.
    pub(crate) fn new(field: &FieldRef, times: impl IntoIterator<Item = Time>) -> Self {
        let mut starts: Vec<_> = times.into_iter().chain([Time::MIN]).collect();
        starts.sort_unstable();
        starts.dedup();
        Self {
            field: field.clone(),
            starts,
            texts: None,
        }
    }

    /// These cuts, for a column that may hold text or numbers in this format.
    pub(crate) fn written_as(mut self, format: &str) -> Self {
        if times::grain(self.field.data_type()).is_none() {
            let later = self.starts[1..].iter().map(|start| written(*start, format));
            self.texts = Some([String::new()].into_iter().chain(later).collect());
        }
        self
    }

    /// The start of the stretch that holds all of a file's rows, if its statistics show one.
    pub(crate) fn stretch_of_file(&self, file: &DataFile) -> Option<Time> {
        let name = self.field.name();
        if self.texts.is_some() || !file.has_no_null(name) {
            return None;
        }
        let (first, last) = file.time_range(name).into_inner();
        let place = self.place(first);
        (place == self.place(last)).then_some(self.starts[place])
    }

    /// The start of the stretch of each of `values`, unless it is NULL.
    pub(super) fn stretches(&self, values: &ArrayRef) -> Result<Vec<Option<Time>>> {
        if let Some(texts) = &self.texts {
            let values = types::convert(values, &DataType::Utf8View).or_bug()?;
            let place = |value| texts.partition_point(|start| start.as_str() <= value) - 1;
            let values = values.as_string_view().iter();
            return Ok(values.map(|it| Some(self.starts[place(it?)])).collect());
        }
        // NULL comes as the least time.
        let times = times::micros(values)?;
        let times = times.iter().copied().map(Time::from_micros);
        Ok(times
            .map(|it| (it != Time::MIN).then(|| self.stretch_of(it)))
            .collect())
    }

    /// The start of the stretch that holds `time`.
    pub(super) fn stretch_of(&self, time: Time) -> Time {
        self.starts[self.place(time)]
    }

    /// The number of the stretch that holds `time`.
    fn place(&self, time: Time) -> usize {
        self.starts.partition_point(|start| *start <= time) - 1
    }
}

/// Adds the numbers of `more` to those of `total`.
pub(crate) fn add_up(total: &mut RowsByStretch, more: impl IntoIterator<Item = (Time, u64)>) {
    for (start, rows) in more {
        *total.entry(start).or_default() += rows;
    }
}
