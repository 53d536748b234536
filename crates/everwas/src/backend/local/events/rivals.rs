//! Picks the one event that counts among those of a key that have one place in the order.

use std::ptr;

use everwas_rules::time::Time;

use super::buffer::{EventOrigin, EventRecord};
use crate::backend::feeds::FeedRules;
use crate::backend::local::dedupe::Ranks;

/// An event that counts.
#[derive(Clone, Copy)]
pub(super) struct Standing<'a> {
    /// The event as it came, if that is at hand. Otherwise it is its version.
    pub event: &'a EventRecord,
    /// The stored version that it opened.
    pub version: Option<&'a EventRecord>,
    /// Whether it is new, and takes the place of another.
    pub is_correction: bool,
    /// When it takes effect.
    pub time: Time,
}

impl<'a> Standing<'a> {
    pub(super) fn of(event: &'a EventRecord) -> Self {
        Self {
            event,
            version: None,
            is_correction: false,
            time: event.time,
        }
    }
}

/// What becomes of the events of one place.
#[derive(Default)]
pub(super) struct Choice<'a> {
    pub winner: Option<Standing<'a>>,
    /// Whether the event that held is taken back or replaced, or there was none and now is one.
    pub is_changed: bool,
    /// The stored version of such an event.
    pub displaced: Option<&'a EventRecord>,
    /// The events that go into the journal as replaced.
    pub losers: Vec<&'a EventRecord>,
    /// Whether the winner ties with a different new event.
    pub is_tied: bool,
    /// The time of the event that held, if it is taken back with no new one in its place.
    pub unreplaced: Option<Time>,
}

/// The records of one key and place, by their origin. Each list is by identity.
pub(super) struct Rivals<'a> {
    version: Option<&'a EventRecord>,
    overwritten: &'a [EventRecord],
    journal: &'a [EventRecord],
    replaced: &'a [EventRecord],
    new: &'a [EventRecord],
    rules: FeedRules,
}

fn has(records: &[EventRecord], record: &EventRecord) -> bool {
    let found = records.binary_search_by_key(&record.identity, |it| it.identity);
    found.is_ok()
}

impl<'a> Rivals<'a> {
    pub(super) fn new(records: &'a [EventRecord], rules: FeedRules) -> Self {
        let of = |origin| {
            let start = records.partition_point(|it| it.origin < origin);
            &records[start..records.partition_point(|it| it.origin <= origin)]
        };
        Self {
            version: of(EventOrigin::Version).first(),
            overwritten: of(EventOrigin::Overwritten),
            journal: of(EventOrigin::Journal),
            replaced: of(EventOrigin::Replaced),
            new: of(EventOrigin::New),
            rules,
        }
    }

    /// The stored event that holds.
    pub(super) fn holder(&self) -> Option<Standing<'a>> {
        let oldest = self.overwritten.iter().min_by_key(|it| it.run);
        let mut noted = self.journal.iter().chain(oldest);
        let noted = noted.find(|it| !has(self.replaced, it));
        // A derived version may have other values than its event.
        let event = if self.rules.is_derived {
            noted.or(self.version)
        } else {
            self.version.or(noted)
        };
        // Once a column has left the query, an event can look like the one that it replaced.
        let event = event.or(self.journal.first())?;
        Some(Standing {
            version: self.version,
            ..Standing::of(event)
        })
    }

    pub(super) fn choose(&self, ranks: &Ranks) -> Choice<'a> {
        let restated_from = self.rules.restated_from;
        let holder = self.holder();
        let incumbent = holder.filter(|it| it.event.time < restated_from);
        let mut choice = Choice {
            winner: incumbent,
            ..Choice::default()
        };
        if let (Some(holder), None) = (holder, incumbent) {
            choice.is_changed = true;
            choice.displaced = self.version;
            choice.unreplaced = self.new.is_empty().then_some(holder.event.time);
        }

        let has_held =
            |it: &EventRecord| holder.is_some_and(|held| held.event.identity == it.identity);
        let is_replaced = |it: &EventRecord| has(self.replaced, it);
        let is_fresh = |it: &&EventRecord| {
            it.time >= restated_from || !(has_held(it) || has(self.journal, it) || is_replaced(it))
        };
        let distinct = || self.new.chunk_by(|a, b| a.identity == b.identity);
        let fresh = || distinct().map(|same| &same[0]).filter(is_fresh);
        let rank = |it: &EventRecord| ranks.of(it.chunk, it.row);
        // A restatement brings events and their corrections at once. The one that came later wins
        // again or, if that is not known, the one that held.
        let Some(best) = fresh().max_by_key(|it| (rank(it), it.run, has_held(it))) else {
            return choice;
        };
        let old = incumbent.map(|it| it.event);
        let stays = |old: &&EventRecord| (rank(old), is_replaced(best)) > (rank(best), false);
        let winner = old.filter(stays).unwrap_or(best);
        if ptr::eq(winner, best) {
            // Having held says nothing against an event that the table never had.
            let is_level = |it: &&EventRecord| {
                let has_lost = has_held(best) && is_replaced(it) && !has_held(it);
                (rank(it), it.run) == (rank(best), best.run) && !has_lost
            };
            choice.is_tied = fresh().filter(is_level).count() > 1;
            choice.is_changed = true;
            choice.displaced = self.version;
            choice.winner = Some(Standing {
                is_correction: old.is_some(),
                ..Standing::of(best)
            });
        }
        let all = fresh().chain(old);
        choice.losers = all.filter(|it| it.identity != winner.identity).collect();
        choice
    }
}
