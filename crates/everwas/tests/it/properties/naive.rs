//! The rules in their plainest form: one batch at a time, on a list of rows. It shares no code with
//! the product.

use std::collections::BTreeMap;

use rand::prelude::*;

/// Times are hours since 1970-01-01.
pub(super) type Hour = i64;

/// The hour that the tests start at, 2024-01-01.
pub(super) const START: Hour = 19_723 * 24;

pub(super) fn text(hour: Hour) -> String {
    chrono::DateTime::from_timestamp(hour * 3600, 0)
        .unwrap()
        .format("%F %T")
        .to_string()
}

pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Row {
    pub id: Option<u8>,
    pub value: Option<u8>,
    /// Never tracked. In a change feed, 0 marks a delete.
    pub note: u8,
    pub at: Hour,
    pub got: Hour,
}

impl Row {
    pub(super) const HEADER: &str = "id,value,note,seen,got\n";
    pub(super) const SELECT: &str =
        "SELECT id::INT, value::INT, note::INT, seen::TIMESTAMP, got::TIMESTAMP FROM raw.s";

    pub(super) fn random(random: &mut StdRng, id: u8, got: Hour) -> Self {
        let value = random.random_bool(0.8).then(|| random.random_range(0..2));
        let at = if random.random_bool(0.3) {
            START
        } else {
            got + 12 * random.random_range(-6..3)
        };
        Self {
            id: id.checked_sub(1),
            value,
            note: random.random_range(0..4),
            at,
            got,
        }
    }

    pub(super) fn line(&self) -> String {
        format!(
            "{},{},{},{},{}",
            cell(self.id),
            cell(self.value),
            self.note,
            text(self.at),
            text(self.got)
        )
    }
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "one for each option")]
pub(super) struct History {
    pub by_time: bool,
    /// Whether a row has its own time.
    pub dated: bool,
    pub never_from_epoch: bool,
    pub deletes: bool,
    pub reinsert_at_row: bool,
    pub by_day: bool,
    pub far_end: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Full,
    Append,
    Upsert,
    Partition,
    Window {
        days: i64,
        full_first: bool,
        at_first_row: bool,
    },
    History(History),
}

pub(super) struct Version<R = Row> {
    pub row: R,
    pub from: Hour,
    pub end: Option<(Hour, &'static str)>,
}

impl History {
    pub(super) fn random(random: &mut StdRng) -> Self {
        let mut flag = |share| random.random_bool(share);
        let by_time = flag(0.5);
        Self {
            by_time,
            dated: by_time || flag(0.5),
            never_from_epoch: flag(0.5),
            deletes: flag(0.8),
            reinsert_at_row: flag(0.4),
            by_day: flag(0.4),
            far_end: flag(0.3),
        }
    }

    /// The options that all three kinds share.
    pub(super) fn columns_options(self) -> String {
        let far_end = if self.far_end { "'9999-12-31'" } else { "NULL" };
        let time_type = if self.by_day { "DATE" } else { "TIMESTAMP" };
        format!(
            "unique_key id, close_reason_name why, time_data_type {time_type}, valid_to_current \
             {far_end}"
        )
    }

    pub(super) fn kind(self, more: &str) -> String {
        let (name, own) = if self.by_time {
            ("TIME", "updated_at_as_valid_from")
        } else {
            ("COLUMN", "columns value, execution_time_as_valid_from")
        };
        format!(
            "SCD_TYPE_2_BY_{name} ({}, {own} {}, {} invalidate_hard_deletes {}, reinsert_at '{}', \
             {more})",
            self.columns_options(),
            self.never_from_epoch,
            if self.dated {
                "updated_at_name seen,"
            } else {
                ""
            },
            self.deletes,
            if self.reinsert_at_row {
                "updated_at"
            } else {
                "execution_time"
            },
        )
    }

    pub(super) fn cut(self, hour: Hour) -> Hour {
        if self.by_day { hour - hour % 24 } else { hour }
    }

    pub(super) fn lines<R>(self, versions: &[Version<R>], row: fn(&R) -> String) -> Vec<String> {
        let time = |hour| {
            if self.by_day {
                text(hour)[..10].to_owned()
            } else {
                text(hour)
            }
        };
        let line = |version: &Version<R>| {
            let to = version
                .end
                .map(|(to, _)| to)
                .or(self.far_end.then_some(2_932_896 * 24));
            format!(
                "{},{},{},{}",
                row(&version.row),
                time(version.from),
                cell(to.map(time)),
                cell(version.end.map(|(_, why)| why))
            )
        };
        sorted(
            versions
                .iter()
                .filter(|version| version.end.is_none_or(|(to, _)| to > version.from))
                .map(line),
        )
    }

    /// The table after these snapshots, each with its time.
    pub(super) fn of_snapshots<'a>(
        self,
        snapshots: impl IntoIterator<Item = (&'a Hour, &'a Vec<Row>)>,
    ) -> Vec<String> {
        let mut versions: Vec<Version> = Vec::new();
        for (number, (now, rows)) in snapshots.into_iter().enumerate() {
            let now = self.cut(*now);
            for row in rows {
                let own = if self.dated { self.cut(row.at) } else { now };
                let from = match versions
                    .iter_mut()
                    .rfind(|version| version.row.id == row.id)
                {
                    None if !self.never_from_epoch && (self.by_time || number == 0) => 0,
                    None => own,
                    Some(Version {
                        end: Some((to, _)), ..
                    }) => (*to).max(if self.reinsert_at_row { own } else { now }),
                    Some(open) if self.by_time && row.at <= open.row.at => continue,
                    Some(open) if !self.by_time && row.value == open.row.value => continue,
                    Some(open) => {
                        open.end
                            .insert((
                                if own > open.from {
                                    own
                                } else {
                                    now.max(open.from)
                                },
                                "changed",
                            ))
                            .0
                    }
                };
                versions.push(Version {
                    row: *row,
                    from,
                    end: None,
                });
            }
            for version in &mut versions {
                if self.deletes
                    && version.end.is_none()
                    && rows.iter().all(|row| row.id != version.row.id)
                {
                    version.end = Some((now.max(version.from), "deleted"));
                }
            }
            versions.retain(|version| version.end.is_none_or(|(to, _)| to > version.from));
        }
        self.lines(&versions, Row::line)
    }

    /// The table that these events give. They are in time order, with one for each key and time.
    pub(super) fn of_events<'a>(self, events: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
        let mut versions: Vec<Version> = Vec::new();
        for event in events {
            let at = self.cut(event.at);
            let is_delete = event.note == 0;
            match versions
                .iter_mut()
                .find(|version| version.row.id == event.id && version.end.is_none())
            {
                Some(open) if !is_delete && open.row.value == event.value => continue,
                Some(open) => open.end = Some((at, if is_delete { "deleted" } else { "changed" })),
                None => {}
            }
            versions.extend((!is_delete).then_some(Version {
                row: *event,
                from: at,
                end: None,
            }));
        }
        self.lines(&versions, Row::line)
    }
}

impl Kind {
    /// Every kind comes up in turn as the seed rises.
    pub(super) fn random(seed: u64, random: &mut StdRng) -> Self {
        match seed % 10 {
            0 => Self::Full,
            1 => Self::Append,
            2 => Self::Upsert,
            3 => Self::Partition,
            4 | 5 => Self::Window {
                days: random.random_range(0..3),
                full_first: random.random(),
                at_first_row: random.random(),
            },
            _ => Self::History(History::random(random)),
        }
    }

    pub(super) fn kind(self) -> String {
        match self {
            Self::Full => "FULL (ingest_column got)".into(),
            Self::Append => "INCREMENTAL_UNMANAGED (ingest_column got)".into(),
            Self::Upsert => "INCREMENTAL_BY_UNIQUE_KEY (unique_key id, ingest_column got)".into(),
            Self::Partition => {
                "INCREMENTAL_BY_PARTITION (ingest_column got), partitioned_by value".into()
            }
            Self::Window {
                days,
                full_first,
                at_first_row,
            } => format!(
                "INCREMENTAL_BY_INGEST_WINDOW (ingest_column got, time_column seen, period_days \
                 {days},
                     first_batch_is_full {full_first}, start_at_first_row {at_first_row})"
            ),
            Self::History(history) => history.kind("ingest_column got"),
        }
    }

    /// The table after each of these batches has been applied once, in order.
    pub(super) fn of_batches(self, batches: &BTreeMap<Hour, Vec<Row>>) -> Vec<String> {
        let mut table: Vec<Row> = Vec::new();
        for (number, (got, rows)) in batches.iter().enumerate() {
            let mut start = Hour::MIN;
            match self {
                Self::History(history) => return history.of_snapshots(batches),
                Self::Full => table.clear(),
                Self::Append => {}
                Self::Upsert => table.retain(|old| rows.iter().all(|new| new.id != old.id)),
                Self::Partition => {
                    table.retain(|old| rows.iter().all(|new| new.value != old.value));
                }
                Self::Window {
                    full_first: true, ..
                } if number == 0 => {}
                Self::Window {
                    days, at_first_row, ..
                } => {
                    start = got - 24 * days;
                    if at_first_row {
                        start = rows
                            .iter()
                            .map(|row| row.at)
                            .filter(|at| *at >= start)
                            .min()
                            .unwrap_or(Hour::MAX);
                    }
                    table.retain(|old| old.at < start);
                }
            }
            table.extend(rows.iter().filter(|row| row.at >= start));
        }
        sorted(table.iter().map(Row::line))
    }
}

fn sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}
