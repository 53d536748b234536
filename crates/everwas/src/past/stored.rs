//! The times for which a table has rows, as `restate --from` counts them.

use everwas_rules::intervals::{Interval, merged};
use everwas_rules::model::{Model, Stores};
use everwas_rules::time::Time;
use everwas_table::{Operation, Spans, Table};

use crate::schema::lookup::position;

/// What a table's times are those of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Axis {
    Ranges,
    Batches,
    Events,
    Runs,
    /// Each run gives all rows anew.
    Whole,
}

impl Axis {
    pub(crate) fn of(model: &Model, reads_intervals: bool) -> Self {
        if reads_intervals {
            Self::Ranges
        } else if model.ingest_column.is_some() {
            Self::Batches
        } else if model.kind.feed().is_some() {
            Self::Events
        } else if model.kind.is_timeline() || model.kind.traits().stores == Stores::NewestBatch {
            Self::Whole
        } else {
            Self::Runs
        }
    }

    /// The times that `table` has, [merged].
    pub(crate) fn stored(self, model: &Model, table: &Table) -> Vec<Interval> {
        let contents = &table.state.contents;
        match self {
            Self::Ranges => intervals(&contents.intervals),
            Self::Batches if model.kind.traits().stores == Stores::NewestBatch => {
                instants(contents.batches.keys().next_back().copied())
            }
            Self::Batches => instants(contents.batches.keys().copied()),
            Self::Events => {
                let column = model
                    .kind
                    .row_time()
                    .and_then(|(_, it)| position(&table.schema, &it.text));
                let name = column.map_or("", |at| table.schema.field(at).name());
                let files = table
                    .files
                    .iter()
                    .map(|file| file.time_range(name).into_inner());
                merged(files.map(|(first, last)| Interval::through(first, last)))
            }
            Self::Runs if model.kind.history().is_some() => {
                instants(contents.batches.keys().copied())
            }
            Self::Runs => {
                let runs = table.state.log.iter();
                let runs = runs.filter(|it| it.operation == Operation::Run && !it.undone);
                instants(runs.map(|it| it.execution_time))
            }
            Self::Whole => Vec::new(),
        }
    }
}

pub(crate) fn instants(times: impl IntoIterator<Item = Time>) -> Vec<Interval> {
    merged(times.into_iter().map(|time| Interval::through(time, time)))
}

pub(crate) fn intervals(spans: &Spans) -> Vec<Interval> {
    spans.iter().copied().map(Interval::from).collect()
}

pub(crate) fn spans(intervals: &[Interval]) -> Spans {
    intervals.iter().copied().map(Into::into).collect()
}
