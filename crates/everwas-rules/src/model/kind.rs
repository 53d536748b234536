//! The kinds of model, and all that a run needs to know of each.
//!
//! Code elsewhere asks [`Kind::traits`] or an accessor here, and does not test for a kind by name.
//! No match in this file has a catch-all arm, so a new kind does not compile until it has answered
//! every question.

use super::{Delivery, Feed, Fragment, History, Key, KindName};
use crate::windows::WindowRules;

/// What a run does with the query's rows.
#[derive(Clone, Debug)]
pub enum Kind {
    /// Stores nothing. Queries that name it run its query.
    View,
    /// A batch replaces the table.
    Full,
    /// A batch is appended.
    Append,
    /// A batch inserts or replaces its keys.
    Upsert(Key),
    /// A batch replaces the rows that share these expressions' values with one of its rows.
    Partition(Vec<Fragment>),
    /// A batch replaces everything from its start on.
    Window {
        /// The column that places a row in time.
        time_column: Fragment,
        /// Where batches start.
        rules: WindowRules,
    },
    /// The rows of a range of time replace those that it had.
    TimeRange {
        /// The column that places a row in time.
        time_column: Fragment,
        /// How times are written in it, if it is text or a number.
        format: String,
    },
    /// An SCD Type 2 history.
    History(Box<History>),
}

/// How the steps that all kinds share treat one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KindTraits {
    /// What the table keeps of the batches.
    pub stores: Stores,
    /// How a row of the query is compared with the stored rows of its key or partition.
    pub comparison: Comparison,
    /// What the table remembers of a run if the model has no `ingest_column`.
    pub run_record: RunRecord,
    /// Whether the query may read a range of time, through `@start_*` and `@end_*`.
    pub ranges: Ranges,
    /// Whether `restate` can find the rows to take back.
    pub restatement: Restatement,
    /// How a batch can take new rows once it has been applied.
    pub growth: Growth,
}

/// How a batch can take new rows once it has been applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// Only by being applied again, so the source must still have all of it.
    Replaced,
    /// They can be appended.
    Appended,
    /// They can be inserted, or replace their keys.
    Upserted,
}

/// What a table keeps of the batches that were applied to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// There is no table.
    Nothing,
    /// One batch, whose rows and columns replace those of the batch before.
    NewestBatch,
    /// Rows of many batches. Their ingest column tells the batches apart, so it cannot change.
    Rows,
    /// Like `Rows`, with each day in files of its own, so that a later batch can drop them unread.
    RowsByDay,
    /// Versions, with a journal. A late batch takes back all later ones, which are applied again.
    Versions,
}

/// How a row of the query is compared with the stored rows of its key or partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Rows are not compared.
    Nothing,
    /// The row of the newer batch wins. Without an ingest column, the query's row always does.
    BatchTime,
    /// The row of the newer batch wins. Without an ingest column, the query's row does if it
    /// differs.
    BatchTimeOrValues,
    /// By the model's `updated_at_name` column.
    UpdatedAt,
    /// By the model's `columns`.
    TrackedColumns,
    /// By all of the table's columns.
    AllColumns,
}

/// What a table remembers of a run of a model that has no `ingest_column`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRecord {
    /// Nothing.
    Nothing,
    /// A checksum of the last run's rows, so that a run with the same rows commits nothing.
    LastRun,
    /// Each run that changed the table, as a batch of the execution time.
    EachRun,
    /// The source's files and rows, so that each event is applied once.
    SourceFiles,
}

/// Whether a kind's query may read a range of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ranges {
    /// It may not.
    Never,
    /// It may. An older range would overwrite newer rows, so ranges are read oldest first.
    InOrder,
    /// Like `InOrder`, but reading a range twice would store its rows twice.
    OnceInOrder,
    /// It may, and the order does not matter.
    AnyOrder,
    /// Every run reads ranges, in any order, and its audits see only the rows of those ranges.
    Always,
}

/// How `restate` finds the rows to take back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restatement {
    /// By the rows' own time column.
    ByTimeColumn,
    /// By the table's record of its batches.
    ByBatch,
    /// By the rows' ingest column, so a model that has none cannot be restated.
    ByIngestColumn,
    /// By the events' own times, whichever runs brought them.
    ByEventTime,
}

impl Kind {
    /// How the steps that all kinds share treat this one.
    pub fn traits(&self) -> KindTraits {
        match self {
            Self::View => KindTraits {
                stores: Stores::Nothing,
                comparison: Comparison::Nothing,
                run_record: RunRecord::Nothing,
                ranges: Ranges::Never,
                restatement: Restatement::ByBatch,
                growth: Growth::Replaced,
            },
            Self::Full => KindTraits {
                stores: Stores::NewestBatch,
                comparison: Comparison::Nothing,
                run_record: RunRecord::LastRun,
                ranges: Ranges::Never,
                restatement: Restatement::ByBatch,
                growth: Growth::Replaced,
            },
            Self::Append => KindTraits {
                stores: Stores::Rows,
                comparison: Comparison::Nothing,
                run_record: RunRecord::Nothing,
                ranges: Ranges::OnceInOrder,
                restatement: Restatement::ByIngestColumn,
                growth: Growth::Appended,
            },
            Self::Upsert(_) => KindTraits {
                stores: Stores::Rows,
                comparison: Comparison::BatchTimeOrValues,
                run_record: RunRecord::Nothing,
                ranges: Ranges::InOrder,
                restatement: Restatement::ByIngestColumn,
                growth: Growth::Upserted,
            },
            Self::Partition(_) => KindTraits {
                stores: Stores::Rows,
                comparison: Comparison::BatchTime,
                run_record: RunRecord::Nothing,
                ranges: Ranges::InOrder,
                restatement: Restatement::ByIngestColumn,
                growth: Growth::Replaced,
            },
            Self::Window { .. } => KindTraits {
                stores: Stores::RowsByDay,
                comparison: Comparison::Nothing,
                run_record: RunRecord::Nothing,
                ranges: Ranges::InOrder,
                restatement: Restatement::ByBatch,
                growth: Growth::Replaced,
            },
            Self::TimeRange { .. } => KindTraits {
                stores: Stores::Rows,
                comparison: Comparison::Nothing,
                run_record: RunRecord::Nothing,
                ranges: Ranges::Always,
                restatement: Restatement::ByTimeColumn,
                growth: Growth::Replaced,
            },
            Self::History(history) => match &history.delivery {
                Delivery::Snapshots(rules) => KindTraits {
                    stores: Stores::Versions,
                    comparison: if rules.by_time {
                        Comparison::UpdatedAt
                    } else {
                        Comparison::TrackedColumns
                    },
                    run_record: RunRecord::EachRun,
                    ranges: Ranges::InOrder,
                    restatement: Restatement::ByBatch,
                    growth: Growth::Replaced,
                },
                Delivery::Events(_) => KindTraits {
                    stores: Stores::Versions,
                    comparison: Comparison::TrackedColumns,
                    run_record: RunRecord::SourceFiles,
                    ranges: Ranges::AnyOrder,
                    restatement: Restatement::ByEventTime,
                    growth: Growth::Replaced,
                },
                Delivery::Timeline => KindTraits {
                    stores: Stores::Versions,
                    comparison: Comparison::AllColumns,
                    run_record: RunRecord::Nothing,
                    ranges: Ranges::Never,
                    restatement: Restatement::ByBatch,
                    growth: Growth::Replaced,
                },
            },
        }
    }

    /// The name that a table stores for its kind.
    pub fn name(&self) -> KindName {
        match self {
            Self::View => KindName::View,
            Self::Full => KindName::Full,
            Self::Append => KindName::Append,
            Self::Upsert(_) => KindName::Upsert,
            Self::Partition(_) => KindName::Partition,
            Self::Window { .. } => KindName::Window,
            Self::TimeRange { .. } => KindName::TimeRange,
            Self::History(history) => match &history.delivery {
                Delivery::Snapshots(rules) if rules.by_time => KindName::ByTime,
                Delivery::Snapshots(_) => KindName::ByColumn,
                Delivery::Events(_) => KindName::ByEvent,
                Delivery::Timeline => KindName::ByQuery,
            },
        }
    }

    /// Whether the model has a table. If not, it is a view.
    pub fn has_table(&self) -> bool {
        self.traits().stores != Stores::Nothing
    }

    /// What identifies a row, for the kinds that have a `unique_key`.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Upsert(key) => Some(key),
            Self::History(history) => Some(&history.key),
            Self::View
            | Self::Full
            | Self::Append
            | Self::Partition(_)
            | Self::Window { .. }
            | Self::TimeRange { .. } => None,
        }
    }

    /// The expressions by which the query's rows meet stored rows, and the option that lists them.
    pub fn matched_on(&self) -> (&'static str, &[Fragment]) {
        match self {
            Self::Upsert(key) => ("unique_key", &key.parts),
            Self::History(history) => ("unique_key", &history.key.parts),
            Self::Partition(parts) => ("partitioned_by", parts),
            Self::View
            | Self::Full
            | Self::Append
            | Self::Window { .. }
            | Self::TimeRange { .. } => ("unique_key", &[]),
        }
    }

    /// The options of a history, if this is one.
    pub fn history(&self) -> Option<&History> {
        match self {
            Self::History(history) => Some(history),
            Self::View
            | Self::Full
            | Self::Append
            | Self::Upsert(_)
            | Self::Partition(_)
            | Self::Window { .. }
            | Self::TimeRange { .. } => None,
        }
    }

    /// The condition that marks a row as a delete, if the kind takes one and the model gives it.
    pub fn delete_when(&self) -> Option<&Fragment> {
        self.key()?.delete_when.as_ref()
    }

    /// The expressions that put a key's rows in order, if the model gives any.
    pub fn sequence_by(&self) -> &[Fragment] {
        self.key().map_or(&[], |key| &key.sequence_by)
    }

    /// The options of a change feed, if this is one.
    pub fn feed(&self) -> Option<&Feed> {
        self.history()?.feed()
    }

    /// Whether it is the history of a query.
    pub fn is_timeline(&self) -> bool {
        (self.history()).is_some_and(|history| matches!(history.delivery, Delivery::Timeline))
    }

    /// The column by whose times later rows replace earlier ones, if the kind works so.
    pub fn period_column(&self) -> Option<&Fragment> {
        self.frozen_time_column()
            .filter(|_| self.history().is_none())
    }

    /// The rules of the batches' windows, if batches have windows.
    pub fn window_rules(&self) -> Option<WindowRules> {
        match self {
            Self::Window { rules, .. } => Some(*rules),
            Self::View
            | Self::Full
            | Self::Append
            | Self::Upsert(_)
            | Self::Partition(_)
            | Self::TimeRange { .. }
            | Self::History(_) => None,
        }
    }

    /// The column that must hold each row's own date or timestamp, and the option that names it.
    pub fn row_time(&self) -> Option<(&'static str, &Fragment)> {
        match self {
            Self::Window { time_column, .. } => Some(("time_column", time_column)),
            Self::History(history) => Some(("updated_at_name", history.updated_at.as_ref()?)),
            // The time column of a range may be text or a number.
            Self::View
            | Self::Full
            | Self::Append
            | Self::Upsert(_)
            | Self::Partition(_)
            | Self::TimeRange { .. } => None,
        }
    }

    /// The time column whose stored values decide what later rows do, so that it cannot change.
    pub fn frozen_time_column(&self) -> Option<&Fragment> {
        match self {
            Self::Window { time_column, .. } | Self::TimeRange { time_column, .. } => {
                Some(time_column)
            }
            Self::History(history) if history.compares_times() => history.updated_at.as_ref(),
            Self::View
            | Self::Full
            | Self::Append
            | Self::Upsert(_)
            | Self::Partition(_)
            | Self::History(_) => None,
        }
    }
}
