//! Turns the events of one key into its versions.

use crate::history::{ChangeToken, Ending};
use crate::time::{Grain, Time};

/// One key's whole state from a time on.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    /// The event's own time.
    pub time: Time,
    /// The change token, which is a hash of the tracked values, or `None` for a delete.
    pub token: Option<ChangeToken>,
    /// The index of an earlier event that this one is known to differ from, whatever their change
    /// tokens say now.
    pub differs_from: Option<usize>,
}

/// A version that the events give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// The index of the event that holds its values.
    pub event: usize,
    /// Its start.
    pub from: Time,
    /// Its end, unless it is open.
    pub end: Option<(Time, Ending)>,
}

/// Replaces the contents of `versions` with the versions that one key's events give. The events
/// must be in order of time.
///
/// An event that changes nothing is skipped. With the change tokens A and B:
///
/// ```text
/// events     1: A   2: A   3: B   4: delete   5: B
/// versions   A from 1 to 3 (changed), B from 3 to 4 (deleted), B from 5
/// ```
pub fn fold(events: impl IntoIterator<Item = Event>, grain: Grain, versions: &mut Vec<Version>) {
    versions.clear();
    let mut open: Option<(Version, ChangeToken)> = None;
    for (index, event) in events.into_iter().enumerate() {
        let is_known_change =
            open.is_some_and(|(version, _)| Some(version.event) == event.differs_from);
        if open.map(|(_, token)| token) == event.token && !is_known_change {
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
        open = event.token.map(|token| {
            (
                Version {
                    event: index,
                    from: at,
                    end: None,
                },
                token,
            )
        });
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
                differs_from: None,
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
    fn by_date_the_last_event_of_a_day_holds() {
        let events = [(0, Some(7)), (DAY + 1, Some(8)), (DAY + 2, Some(9))];
        assert_eq!(
            folded(Grain::Date, &events),
            [(0, 0, Some((DAY, Ending::Changed))), (2, DAY, None)]
        );
    }
}
