//! Decides, key by key, what becomes of each new and old event.

use std::ptr;

use everwas_rules::events;
use everwas_rules::events::{Event, Version};
use everwas_rules::history::Ending;
use everwas_rules::time::Time;
use everwas_table::journal::Action;

use super::buffer::{EventBuffer, EventOrigin, EventRecord};
use super::imported;
use super::imported::ImportSplit;
use crate::backend::local::dedupe::Ranks;
use crate::report::Counts;
use crate::schema::versions::VersionColumns;

/// What must be written and deleted so that some keys' versions agree with their events.
#[derive(Default)]
pub(super) struct EventChanges<'a> {
    /// The versions to write, each with its end.
    pub versions: Vec<(&'a EventRecord, Option<(Time, Ending)>)>,
    /// The stored versions to take out.
    pub displaced: Vec<&'a EventRecord>,
    /// The events to put into the journal.
    pub noted: Vec<(&'a EventRecord, Action)>,
    /// New events that tie with a different one.
    pub ties: Vec<&'a EventRecord>,
    /// New events that replace a stored one.
    pub corrections: Vec<&'a EventRecord>,
    /// The times of the stored events that are taken back with no new one in their place.
    pub unreplaced: Vec<Time>,
    /// How many new events were left out because they contradict an imported history.
    pub contradicting: u64,
    pub counts: Counts,
}

impl<'a> EventChanges<'a> {
    /// Works out the changes for some keys. `records` must hold all the records of each.
    pub(super) fn decide(
        columns: &VersionColumns,
        buffer: &EventBuffer,
        ranks: &Ranks,
        records: &'a [EventRecord],
        imported_until: Option<Time>,
    ) -> Self {
        let mut this = Self::default();
        let mut standing = Vec::<&EventRecord>::new();
        let mut versions = Vec::new();
        for key in records.chunk_by(|a, b| a.key == b.key) {
            let split = match imported_until {
                Some(until) => imported::split(columns, buffer, key, until),
                None => ImportSplit {
                    standing: None,
                    later: key,
                    contradicting: 0,
                },
            };
            this.contradicting += split.contradicting;
            standing.clear();
            standing.extend(split.standing);
            standing.extend(
                split
                    .later
                    .chunk_by(|a, b| a.time == b.time)
                    .filter_map(|rivals| this.choose(buffer, ranks, rivals)),
            );
            let is_new = |record: &&EventRecord| record.origin == EventOrigin::New;
            let is_restated = key
                .last()
                .is_some_and(|last| last.time >= buffer.restated_from);
            if is_restated || standing.iter().any(is_new) {
                events::fold(
                    events_of(columns, buffer, &standing),
                    columns.grain,
                    &mut versions,
                );
                this.compare(columns, buffer, &standing, &versions);
            }
        }
        let arrived = records
            .iter()
            .filter(|record| record.origin == EventOrigin::New)
            .count();
        let stored = this
            .versions
            .iter()
            .filter(|(record, _)| record.origin == EventOrigin::New)
            .count();
        this.counts.unchanged += (arrived - stored) as u64;
        this.counts.unchanged -= this.counts.unchanged.min(this.counts.deleted);
        this
    }

    /// Picks the event that counts among `rivals`, which have one key and time. The others go into
    /// the journal as replaced, unless they were seen before.
    fn choose(
        &mut self,
        buffer: &EventBuffer,
        ranks: &Ranks,
        rivals: &'a [EventRecord],
    ) -> Option<&'a EventRecord> {
        let (stored, new) =
            rivals.split_at(rivals.partition_point(|record| record.origin != EventOrigin::New));
        let is_replaced = |record: &EventRecord| {
            stored.iter().any(|other| {
                other.origin == EventOrigin::Replaced && other.identity == record.identity
            })
        };
        let holds = |record: &&EventRecord| {
            record.origin == EventOrigin::Version
                || (record.origin == EventOrigin::Journal && !is_replaced(record))
        };
        // Once a column has left the query, an event can look like the one that it replaced.
        let holder = stored.iter().find(holds).or_else(|| {
            stored
                .iter()
                .find(|record| record.origin == EventOrigin::Journal)
        });
        let mut old = stored;
        let mut incumbent = holder;
        if rivals[0].time >= buffer.restated_from {
            old = &[];
            if let Some(holder) = incumbent.take() {
                self.displace(holder);
                if new.is_empty() {
                    self.unreplaced.push(holder.time);
                }
            }
        }
        let is_fresh = |(index, record): &(usize, &EventRecord)| {
            let is_same = |other: &EventRecord| other.identity == record.identity;
            !new[..*index].last().is_some_and(is_same) && !old.iter().any(is_same)
        };
        let fresh = || {
            new.iter()
                .enumerate()
                .filter(is_fresh)
                .map(|(_, record)| record)
        };

        let rank = |record: &EventRecord| ranks.of(record.chunk, record.row);
        // A restatement brings events and their corrections at once. The one that came later wins
        // again or, if that is not known, the one that held.
        let has_held =
            |record: &EventRecord| holder.is_some_and(|holder| holder.identity == record.identity);
        let order = |record: &EventRecord| (rank(record), record.run, has_held(record));
        let Some(best) = fresh().max_by_key(|record| order(record)) else {
            return incumbent;
        };
        let winner = match incumbent {
            Some(incumbent) if rank(incumbent) > rank(best) => incumbent,
            Some(_) | None => best,
        };
        if ptr::eq(winner, best) {
            // Having held says nothing against an event that the table never had.
            let is_level = |record: &&EventRecord| {
                let has_lost = has_held(best) && is_replaced(record) && !has_held(record);
                (rank(record), record.run) == (rank(best), best.run) && !has_lost
            };
            if fresh().filter(is_level).count() > 1 {
                self.ties.push(best);
            }
            if incumbent.is_some() {
                self.corrections.push(best);
            }
        }
        for loser in fresh()
            .chain(incumbent)
            .filter(|record| !ptr::eq(*record, winner))
        {
            if loser.identity != winner.identity {
                self.noted.push((loser, Action::Replaced));
            }
            self.displace(loser);
        }
        Some(winner)
    }

    /// Takes a record out of the table, if it is a stored version.
    fn displace(&mut self, record: &'a EventRecord) {
        if record.origin == EventOrigin::Version {
            self.displaced.push(record);
            self.counts.removed += 1;
        }
    }

    /// Notes where the versions that a key should have differ from those that it has.
    fn compare(
        &mut self,
        columns: &VersionColumns,
        buffer: &EventBuffer,
        standing: &[&'a EventRecord],
        versions: &[Version],
    ) {
        let mut versions = versions.iter().peekable();
        for (index, record) in standing.iter().copied().enumerate() {
            let Some(version) = versions.next_if(|version| version.event == index) else {
                if record.origin != EventOrigin::Journal {
                    let action = if record.is_delete {
                        Action::Delete
                    } else {
                        Action::Quiet
                    };
                    self.noted.push((record, action));
                }
                self.displace(record);
                continue;
            };
            if record.origin != EventOrigin::Version {
                self.counts.opened += 1;
            } else if columns.ends_so(buffer.chunk_of(record), record.row as usize, version.end) {
                continue;
            } else {
                self.displaced.push(record);
            }
            match version.end {
                Some((_, Ending::Changed)) => self.counts.closed += 1,
                Some(_) => self.counts.deleted += 1,
                None => {}
            }
            self.versions.push((record, version.end));
        }
    }
}

/// The `standing` records of one key, as the events that the rules fold into versions.
///
/// Two stored versions that touch were once found to differ. They stay apart even if the column
/// that differed is no longer compared, or a late event would erase what the table knew.
fn events_of<'a>(
    columns: &'a VersionColumns,
    buffer: &'a EventBuffer,
    standing: &'a [&EventRecord],
) -> impl Iterator<Item = Event> + 'a {
    let mut last_version = None;
    standing.iter().enumerate().map(move |(index, record)| {
        let start = columns.grain.cut(record.time);
        let touches = |earlier: &usize| {
            let stored = standing[*earlier];
            let before = standing[index - 1];
            // By date, an event that was dropped on the same day may be what came between them.
            columns.end_of(buffer.chunk_of(stored), stored.row as usize) == Some(start)
                && columns.grain.cut(before.time) < start
        };
        let differs_from = if record.origin == EventOrigin::Version {
            last_version.replace(index).filter(touches)
        } else {
            None
        };
        Event {
            time: record.time,
            token: (!record.is_delete).then_some(record.token),
            differs_from,
        }
    })
}
