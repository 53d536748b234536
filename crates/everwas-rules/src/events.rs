//! Turns the events of one key into its versions.

use crate::history::{ChangeToken, Ending};
use crate::time::{Grain, Time};

/// One key's whole state from a time on.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// When it [takes effect](take_effect).
    pub time: Time,
    /// The change token, which is a hash of the tracked values, or `None` for a delete.
    pub token: Option<ChangeToken>,
    /// Whether it is known to be a change, whatever its change token says now.
    pub is_known_change: bool,
}

/// A version that the events give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// The index of the event that holds its values.
    pub event: usize,
    /// The index of the last event before its end, which has the values of overwritten columns.
    pub last: usize,
    /// Its start.
    pub from: Time,
    /// Its end, unless it is open.
    pub end: Option<(Time, Ending)>,
}

/// Turns the own times of a key's events, in their order, into those at which they take effect. No
/// event does so before one that comes earlier in the order.
pub fn take_effect<'a>(times: impl IntoIterator<Item = &'a mut Time>) {
    let mut latest = Time::MIN;
    for time in times {
        latest = latest.max(*time);
        *time = latest;
    }
}

/// Replaces the contents of `versions` with the versions that one key's events give. Their times
/// must not fall.
///
/// An event that changes nothing is skipped, and so is one that the next hides, as it has the same
/// time. With the change tokens A and B:
///
/// ```text
/// events     1: A   2: B   2: A   3: B   4: delete   5: B
/// versions   A from 1 to 3 (changed), B from 3 to 4 (deleted), B from 5
/// ```
pub fn fold(events: impl IntoIterator<Item = Event>, grain: Grain, versions: &mut Vec<Version>) {
    versions.clear();
    let mut open: Option<(Version, ChangeToken)> = None;
    let mut events = events.into_iter().enumerate().peekable();
    while let Some((index, event)) = events.next() {
        if events
            .peek()
            .is_some_and(|(_, next)| next.time == event.time)
        {
            continue;
        }
        if open.map(|(_, token)| token) == event.token && !event.is_known_change {
            if let Some((version, _)) = &mut open {
                version.last = index;
            }
            continue;
        }
        let at = grain.cut(event.time);
        // A version that would end at its own start is left out.
        if let Some((version, _)) = open
            && version.from < at
        {
            let ending = if event.token.is_some() {
                Ending::Changed
            } else {
                Ending::Deleted
            };
            versions.push(Version {
                end: Some((at, ending)),
                ..version
            });
        }
        let opened = Version {
            event: index,
            last: index,
            from: at,
            end: None,
        };
        open = event.token.map(|token| (opened, token));
    }
    versions.extend(open.map(|(version, _)| version));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::DAY;

    type End = Option<(i64, Ending)>;

    fn folded(grain: Grain, events: &[(i64, Option<ChangeToken>)]) -> Vec<(usize, i64, End)> {
        let mut versions = Vec::new();
        fold(
            events.iter().map(|&(time, token)| Event {
                time: Time::from_micros(time),
                token,
                is_known_change: false,
            }),
            grain,
            &mut versions,
        );
        versions
            .iter()
            .map(|v| {
                (
                    v.event,
                    v.from.micros(),
                    v.end.map(|(to, how)| (to.micros(), how)),
                )
            })
            .collect()
    }

    #[test]
    fn only_changes_and_deletes_of_an_open_version_count() {
        let events = [
            (1, None),
            (2, Some(7)),
            (3, Some(7)),
            (4, Some(8)),
            (5, None),
            (6, None),
            (7, Some(8)),
        ];
        assert_eq!(
            folded(Grain::Timestamp, &events),
            [
                (1, 2, Some((4, Ending::Changed))),
                (3, 4, Some((5, Ending::Deleted))),
                (6, 7, None)
            ]
        );
    }

    #[test]
    fn an_event_that_the_next_one_hides_leaves_no_trace() {
        let mut times = [1, 5, 4, 6].map(Time::from_micros);
        take_effect(&mut times);
        assert_eq!(times.map(Time::micros), [1, 5, 5, 6]);
        let events = [(1, Some(7)), (5, None), (5, Some(7)), (6, Some(8))];
        assert_eq!(
            folded(Grain::Timestamp, &events),
            [(0, 1, Some((6, Ending::Changed))), (3, 6, None)]
        );
    }

    #[test]
    fn by_date_the_last_event_of_a_day_holds() {
        let events = [(0, Some(7)), (DAY + 1, Some(8)), (DAY + 2, Some(9))];
        assert_eq!(
            folded(Grain::Date, &events),
            [(0, 0, Some((DAY, Ending::Changed))), (2, DAY, None)]
        );
    }
}
