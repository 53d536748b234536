//! Turns the rows of another tool's history table into versions.
//!
//! [`mend`] turns one key's rows into versions that keep the rules, and says what it had to change
//! for that.

mod spelling;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

pub use self::spelling::{dlt_variant_of, same_to_dlt};
use crate::events::Version;
use crate::history::Ending;
use crate::time::{DAY, Grain, Time};

/// 2099-01-01. An end from then on is a tool's way to write "open".
pub const FAR_FUTURE: Time = Time::from_micros(47_117 * DAY);

/// One row of the old table.
#[derive(Clone, Copy, Debug)]
pub struct Row<R> {
    /// Its start, which damage can leave out.
    pub from: Option<Time>,
    /// Its end as it is written, which may be [`FAR_FUTURE`] or later.
    pub to: Option<Time>,
    /// Whether it is a delete marker: no version, but a record that the key was absent.
    pub is_marker: bool,
    /// A hash of its values.
    pub values: u64,
    /// Of different rows with one start and end, the greatest wins.
    pub rank: R,
}

/// Why a row cannot be taken as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fault {
    /// It has no start, so it starts at 1970-01-01.
    NoStart,
    /// It ends before it starts.
    Inverted,
    /// It ends when it starts.
    Empty,
    /// Another row has the same times and values.
    Doubled,
    /// Another row has the same times and a greater rank, which is its `dedupe_by`.
    Outranked,
    /// It holds at a time when another row does.
    Overlap,
    /// It starts and ends on one day, and versions are dated by the day.
    WithinDay,
}

/// The words that follow "the row" in a message.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NoStart => "has no start",
            Self::Inverted => "ends before it starts",
            Self::Empty => "is empty",
            Self::Doubled => "is doubled",
            Self::Outranked => "loses to another on `dedupe_by`",
            Self::Overlap => "overlaps another",
            Self::WithinDay => "ends on the DATE that it starts",
        })
    }
}

/// What became of a row that had a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// The row's index.
    pub row: usize,
    /// The last of its faults to be mended.
    pub fault: Fault,
    /// Its new start and end, or `None` if it is left out.
    pub span: Option<(Time, Option<Time>)>,
}

/// One key's history.
#[derive(Clone, Debug, Default)]
pub struct Mended {
    /// Oldest first. Each one's `event` is the index of its row.
    pub versions: Vec<Version>,
    /// At most one for each row.
    pub changes: Vec<Change>,
    /// A row that has the times and the rank of a different one. Nothing tells which is true, so
    /// there is no history.
    pub tie: Option<usize>,
}

/// A row that holds for some time. `to` is [`Time::MAX`] while it is open.
#[derive(Clone, Copy)]
struct Claim {
    row: usize,
    from: Time,
    to: Time,
}

/// The history that one key's rows give, whatever their order.
///
/// A version ends no later than the next one, or a delete marker, starts. Rows with one start
/// follow each other, shortest first:
///
/// ```text
/// rows       A from 1 to 9   B from 4 to 6   C from 4, open
/// versions   A from 1 to 4   B from 4 to 6   C from 6, open
/// ```
pub fn mend<R: Ord>(rows: &[Row<R>], grain: Grain) -> Mended {
    let mut mended = Mended::default();
    let claims = mended.distinct_claims(rows);
    let is_gap = |row: &&Row<R>| row.is_marker && row.to.is_none_or(|to| Some(to) > row.from);
    let mut starts: Vec<_> = rows
        .iter()
        .filter(is_gap)
        .filter_map(|row| row.from)
        .collect();
    starts.extend(claims.iter().map(|claim| claim.from));
    starts.sort_unstable();

    let mut last_end = Time::MIN;
    for claim in claims {
        let next = starts
            .get(starts.partition_point(|start| *start <= claim.from))
            .copied()
            .unwrap_or(Time::MAX);
        let from = claim.from.max(last_end);
        let to = claim.to.min(next);
        last_end = last_end.max(to);
        let start = grain.cut(from);
        let end = (to < Time::MAX).then(|| grain.cut(to));
        let is_kept = from < to && end.is_none_or(|end| start < end);
        let fault = if from < to && !is_kept {
            Some(Fault::WithinDay)
        } else if (from, to) != (claim.from, claim.to) {
            Some(Fault::Overlap)
        } else if rows[claim.row].from.is_none() {
            Some(Fault::NoStart)
        } else {
            None
        };
        if let Some(fault) = fault {
            mended.changes.push(Change {
                row: claim.row,
                fault,
                span: is_kept.then_some((start, end)),
            });
        }
        if is_kept {
            mended.push(Version {
                event: claim.row,
                last: claim.row,
                from: start,
                end: end.map(|end| (end, Ending::Deleted)),
            });
        }
    }
    mended
}

impl Mended {
    /// The rows that hold for some time, by start and end, and only one for each pair of these.
    fn distinct_claims<R: Ord>(&mut self, rows: &[Row<R>]) -> Vec<Claim> {
        // A version that is dated in the far future by mistake gives the one before it a real end
        // there.
        let far_starts: Vec<_> = rows
            .iter()
            .filter_map(|row| row.from)
            .filter(|from| *from >= FAR_FUTURE)
            .collect();
        let mut claims = Vec::with_capacity(rows.len());
        for (index, row) in rows.iter().enumerate().filter(|(_, row)| !row.is_marker) {
            let from = row.from.unwrap_or(Time::EPOCH);
            let to = row
                .to
                .filter(|to| *to < FAR_FUTURE || far_starts.contains(to))
                .unwrap_or(Time::MAX);
            if from < to {
                claims.push(Claim {
                    row: index,
                    from,
                    to,
                });
            } else {
                self.leave_out(
                    index,
                    if from == to {
                        Fault::Empty
                    } else {
                        Fault::Inverted
                    },
                );
            }
        }
        claims.sort_by_key(|claim| {
            (
                claim.from,
                claim.to,
                std::cmp::Reverse(&rows[claim.row].rank),
            )
        });
        claims.dedup_by(|claim, best| {
            let is_rival = (claim.from, claim.to) == (best.from, best.to);
            match (&rows[claim.row], &rows[best.row]) {
                _ if !is_rival => {}
                (row, best) if row.values == best.values => {
                    self.leave_out(claim.row, Fault::Doubled);
                }
                (row, best) if row.rank < best.rank => self.leave_out(claim.row, Fault::Outranked),
                _ => self.tie = Some(claim.row),
            }
            is_rival
        });
        claims
    }

    fn leave_out(&mut self, row: usize, fault: Fault) {
        self.changes.push(Change {
            row,
            fault,
            span: None,
        });
    }

    /// Adds a version. If the one before it ends at its start, that one ended by a change.
    fn push(&mut self, version: Version) {
        if let Some(Version {
            end: Some((end, ending)),
            ..
        }) = self.versions.last_mut()
            && *end == version.from
        {
            *ending = Ending::Changed;
        }
        self.versions.push(version);
    }
}
