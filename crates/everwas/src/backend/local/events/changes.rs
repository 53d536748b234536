//! Decides, key by key, what becomes of each new and old event.

use std::ops::Range;

use arrow::array::RecordBatch;
use everwas_core::error::Result;
use everwas_core::rows;
use everwas_rules::events;
use everwas_rules::events::{Event, Version};
use everwas_rules::history::{ChangeToken, Ending};
use everwas_rules::time::{Grain, Time};
use everwas_table::journal::Action;

use super::buffer::{EventBuffer, EventOrigin, EventRecord, Place};
use super::gather::identities;
use super::imported::ImportSplit;
use super::rivals::{Rivals, Standing};
use super::truncates::Truncates;
use super::{fill, imported};
use crate::backend::feeds::FeedRules;
use crate::backend::local::dedupe::Ranks;
use crate::report::Counts;
use crate::schema::bound::BoundModel;
use crate::schema::versions::VersionColumns;

/// What must be written and deleted so that some keys' versions agree with their events.
#[derive(Default)]
pub(super) struct EventChanges<'a> {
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

/// The versions to write, and a row for each.
pub(super) struct NewVersions {
    pub spans: Vec<Version>,
    pub rows: RecordBatch,
}

/// All that deciding needs, for any keys of one hash partition.
pub(super) struct Decider<'a> {
    pub bound: &'a BoundModel,
    pub columns: &'a VersionColumns,
    pub rules: FeedRules,
    pub buffer: &'a EventBuffer,
    pub ranks: &'a Ranks,
    pub truncates: &'a Truncates<'a>,
}

impl<'a> Decider<'a> {
    /// Works out the changes for some keys. `records` must hold all the records of each.
    pub(super) fn decide(
        &self,
        records: &'a [EventRecord],
    ) -> Result<(EventChanges<'a>, NewVersions)> {
        let mut changes = EventChanges::default();
        let mut standing = Vec::new();
        let keys = records.chunk_by(|a, b| a.key == b.key);
        let changed = keys.filter_map(|key| self.line_up(key, &mut standing, &mut changes));
        let changed: Vec<_> = changed.collect();

        let filled = fill::rows(self.bound, self.buffer, &standing)?;
        let tokens = if self.rules.is_derived {
            self.bound.detector.compute(&filled)?
        } else {
            standing.iter().map(|it| it.event.token).collect()
        };
        let mut spans = Vec::new();
        let mut of_key = Vec::new();
        for range in changed {
            let events = self.events(&standing[range.clone()], &tokens[range.clone()]);
            events::fold(events, self.columns.grain, &mut of_key);
            let mut of_key = of_key.iter().peekable();
            for (index, event) in standing[range.clone()].iter().enumerate() {
                match of_key.next_if(|version| version.event == index) {
                    Some(version) => spans.push(Version {
                        event: range.start + version.event,
                        last: range.start + version.last,
                        ..*version
                    }),
                    None => changes.hold_no_version(event),
                }
            }
        }

        let take = |place: fn(&Version) -> usize| {
            let places: Vec<_> = spans.iter().map(|it| rows::number(place(it))).collect();
            rows::take(&filled, &places)
        };
        let mut wanted = take(|version| version.event)?;
        if !self.bound.overwritten.is_empty() {
            let latest = rows::select(&take(|it| it.last)?, &self.bound.overwritten.columns)?;
            wanted = rows::overlay(&wanted, &latest)?;
        }
        let identities = (self.rules.is_derived).then(|| identities(self.bound, &wanted));
        let identities = identities.transpose()?;
        let mut written = Vec::new();
        let rows = rows::filter(&wanted, |row| {
            let event = &standing[spans[row].event];
            let identity = identities.as_ref().map(|all| all[row]);
            let is_written = self.compare(event, spans[row], identity, &mut changes);
            written.extend(is_written.then_some(spans[row]));
            is_written
        })?;

        let is_new = |record: &&EventRecord| record.origin == EventOrigin::New;
        let arrived = records.iter().filter(is_new).count();
        let stored = written
            .iter()
            .map(|it| standing[it.event].event)
            .filter(is_new);
        let counts = &mut changes.counts;
        let idle = (arrived - stored.count()) as u64;
        counts.unchanged = idle.saturating_sub(counts.deleted + counts.updated);
        let spans = written;
        Ok((changes, NewVersions { spans, rows }))
    }

    /// Adds the events of one key that count to `standing`, with the truncates among them. Returns
    /// those whose versions must be worked out again, or adds nothing if there are none.
    fn line_up(
        &self,
        key: &'a [EventRecord],
        standing: &mut Vec<Standing<'a>>,
        changes: &mut EventChanges<'a>,
    ) -> Option<Range<usize>> {
        let split = match self.rules.imported_until {
            Some(until) => imported::split(self.columns, self.buffer, key, until),
            None => ImportSplit {
                standing: &[],
                later: key,
                contradicting: 0,
            },
        };
        changes.contradicting += split.contradicting;
        let start = standing.len();
        let mut last: Option<Place> = None;
        let mut push = |mut event: Standing<'a>| {
            // Earlier events that are not at hand may have put off its start.
            if let Some(version) = event.version.filter(|it| !it.has_past) {
                event.time = event.time.max(self.start_of(version));
            }
            let place = Some(event.event.place);
            standing.extend(self.truncates.between(last, place, key[0].has_past));
            standing.push(event);
            last = place;
        };
        let imported = Rivals::new(split.standing, self.rules).holder();
        imported.into_iter().for_each(&mut push);
        let mut first_changed = None;
        for rivals in split.later.chunk_by(|a, b| a.place == b.place) {
            let choice = Rivals::new(rivals, self.rules).choose(self.ranks);
            if choice.is_changed {
                first_changed.get_or_insert(rivals[0].place);
            }
            if let Some(winner) = choice.winner {
                changes.ties.extend(choice.is_tied.then_some(winner.event));
                let corrected = winner.is_correction.then_some(winner.event);
                changes.corrections.extend(corrected);
                push(winner);
            }
            changes.displace(choice.displaced);
            changes.unreplaced.extend(choice.unreplaced);
            let losers = choice.losers.into_iter();
            changes
                .noted
                .extend(losers.map(|it| (it, Action::Replaced)));
        }
        let truncates = self.truncates.first_changed;
        let Some(first_changed) = first_changed.into_iter().chain(truncates).min() else {
            standing.truncate(start);
            return None;
        };
        standing.extend(self.truncates.between(last, None, key[0].has_past));
        let events = &mut standing[start..];
        events::take_effect(events.iter_mut().map(|it| &mut it.time));

        // The versions before the last that no change can hide or drop stay as they are, whatever the
        // model's options are now.
        let cut = |event: &Standing<'_>| self.columns.grain.cut(event.time);
        let before = &events[..events.partition_point(|it| it.event.place < first_changed)];
        let edge = before.last().map(cut);
        let is_safe = |it: &Standing<'_>| it.version.is_some() && Some(cut(it)) < edge;
        Some(start + before.iter().rposition(is_safe).unwrap_or(0)..standing.len())
    }

    fn start_of(&self, version: &EventRecord) -> Time {
        let start = self
            .columns
            .start_of(self.buffer.chunk_of(version), version.row as usize);
        start.unwrap_or(version.time)
    }

    /// One key's `standing` events, with their change tokens, as the rules fold them into versions.
    ///
    /// Two stored versions that touch were once found to differ. They stay apart even if the column
    /// that differed is no longer compared, or a late event would erase what the table knew.
    fn events(
        &self,
        standing: &[Standing<'_>],
        tokens: &[ChangeToken],
    ) -> impl Iterator<Item = Event> {
        let grain = self.columns.grain;
        let mut last_version = None;
        standing.iter().enumerate().map(move |(index, event)| {
            let is_known_change = event.version.is_some_and(|version| {
                last_version.replace(version).is_some_and(|earlier| {
                    let chunk = self.buffer.chunk_of(earlier);
                    let end = self.columns.end_of(chunk, earlier.row as usize);
                    // By date, an event that was dropped on the same day may be what came between.
                    let is_first = grain == Grain::Timestamp
                        || grain.cut(standing[index - 1].time) < grain.cut(event.time);
                    earlier.token == version.token
                        && end == Some(self.start_of(version))
                        && is_first
                })
            });
            Event {
                time: event.time,
                token: (!event.event.is_delete).then_some(tokens[index]),
                is_known_change,
            }
        })
    }

    /// Compares the version that an event should have with the one that it has, and says whether it
    /// must be written. `identity` is that of its row, if that may differ from the event's.
    fn compare(
        &self,
        standing: &Standing<'a>,
        version: Version,
        identity: Option<u64>,
        changes: &mut EventChanges<'a>,
    ) -> bool {
        let event = standing.event;
        let differs = |from: &EventRecord| identity.is_some_and(|it| it != from.identity);
        // The journal keeps an event that its version does not tell. It also keeps a correction, to
        // tell that from the overwritten rows of the event before it.
        let is_needed = || self.buffer.mask(event).is_some() || standing.is_correction;
        match event.origin {
            EventOrigin::New if differs(event) || (identity.is_some() && is_needed()) => {
                changes.noted.push((event, Action::Quiet));
            }
            EventOrigin::Version if differs(event) => {
                changes.noted.push((event, Action::Overwritten));
            }
            _ => {}
        }

        match standing.version {
            Some(stored) if self.start_of(stored) == version.from => {
                let chunk = self.buffer.chunk_of(stored);
                let is_same_span = self
                    .columns
                    .ends_so(chunk, stored.row as usize, version.end);
                if is_same_span && !differs(stored) {
                    return false;
                }
                changes.displaced.push(stored);
                if is_same_span {
                    changes.counts.updated += 1;
                    return true;
                }
            }
            moved => {
                changes.displace(moved);
                changes.counts.opened += 1;
            }
        }
        match version.end {
            Some((_, Ending::Changed)) => changes.counts.closed += 1,
            Some(_) => changes.counts.deleted += 1,
            None => {}
        }
        true
    }
}

impl<'a> EventChanges<'a> {
    /// Takes a stored version out of the table.
    fn displace(&mut self, version: Option<&'a EventRecord>) {
        self.displaced.extend(version);
        self.counts.removed += u64::from(version.is_some());
    }

    /// Moves an event to the journal, unless it is there. A truncate is put there once for all keys.
    fn hold_no_version(&mut self, standing: &Standing<'a>) {
        let event = standing.event;
        if matches!(event.origin, EventOrigin::New | EventOrigin::Version) && event.key != 0 {
            let action = if event.is_delete {
                Action::Delete
            } else {
                Action::Quiet
            };
            self.noted.push((event, action));
        }
        self.displace(standing.version);
    }
}
