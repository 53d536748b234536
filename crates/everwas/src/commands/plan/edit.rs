//! What a plan says of a query that has been edited.

use everwas_core::error::Result;
use everwas_rules::time::Time;
use everwas_sql::Catalog;
use everwas_table::{Store, Table};
use serde::Serialize;

use crate::discovery::restatement::check_restatable;
use crate::engine::Engine;
use crate::past::edits;
use crate::past::stored::Axis;
use crate::project::{Project, ProjectModel};
use crate::report::TimeRange;
use crate::run::yesterday;

/// The rows of a table that an earlier query gave, and that the run would leave. They are all from the
/// present query if the three lists are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Edit {
    /// The times of their batches.
    pub batches: Vec<Time>,
    /// The ranges of time that were read for them or, in a change feed, that hold their events.
    pub ranges: Vec<TimeRange>,
    /// In a model that has neither, the execution times of their runs.
    pub runs: Vec<Time>,
    /// The time from which `restate` would do them all again, if there are any and it can.
    pub restate_from: Option<Time>,
}

/// `engine` sees the tables after the run, and `project` those before it.
pub(super) fn find(
    engine: &Engine<'_>,
    project: &Project,
    model: &ProjectModel,
) -> Result<Option<Edit>> {
    let definition = &model.definition;
    if model.sound().is_err() || !engine.has_table(model)? {
        return Ok(None);
    }
    let reads_intervals = project.reads_intervals(model)?;
    let session = engine.session_for(reads_intervals.then(|| yesterday(engine.now)));
    let fingerprint = session.fingerprint(model)?;
    let axis = Axis::of(definition, reads_intervals);
    let after = engine.table(model)?;
    let old = edits::outdated(&after, &fingerprint, &axis.stored(definition, &after));

    let location = session.storage.open(&project.table_url(&definition.name))?;
    let before = Table::load(Store::new(location, engine.options.stop.clone()))?;
    if old.is_empty() && !edits::is_edited(&before, &fingerprint) {
        return Ok(None);
    }
    let starts = || old.iter().map(|it| it.start);
    let mut edit = Edit {
        restate_from: starts()
            .next()
            .filter(|_| check_restatable(definition, reads_intervals).is_ok()),
        ..Edit::default()
    };
    match axis {
        Axis::Batches => edit.batches = starts().collect(),
        Axis::Runs | Axis::Whole => edit.runs = starts().collect(),
        Axis::Ranges => edit.ranges = old.iter().copied().map(TimeRange::from).collect(),
        Axis::Events => {
            let ends = old.first().zip(old.last());
            edit.ranges.extend(ends.map(|(first, last)| {
                TimeRange {
                    from: Some(first.start.start_of_day()),
                    to: Some(
                        last.last()
                            .start_of_day()
                            .plus_micros(everwas_rules::time::DAY),
                    ),
                }
            }));
        }
    }
    Ok(Some(edit))
}
