use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::*;

const HOUR: i64 = DAY / 24;
const SEEDS: u64 = 3000;

fn hour(hour: i64) -> Time {
    Time::from_micros(hour * HOUR)
}

fn row(from: i64, to: Option<i64>, values: u64) -> Row<u64> {
    Row {
        from: Some(hour(from)),
        to: to.map(hour),
        is_marker: false,
        values,
        rank: 0,
    }
}

fn marker(from: i64, to: Option<i64>) -> Row<u64> {
    Row {
        is_marker: true,
        ..row(from, to, 0)
    }
}

/// Each version's values, and its start and end in hours.
fn spans(rows: &[Row<u64>], grain: Grain) -> Vec<(u64, i64, Option<i64>)> {
    let hours = |time: Time| time.micros() / HOUR;
    let span = |v: &Version| {
        (
            rows[v.event].values,
            hours(v.from),
            v.end.map(|(end, _)| hours(end)),
        )
    };
    mend(rows, grain).versions.iter().map(span).collect()
}

fn faults(rows: &[Row<u64>], grain: Grain) -> Vec<Fault> {
    mend(rows, grain)
        .changes
        .iter()
        .map(|change| change.fault)
        .collect()
}

/// A source of numbers below a limit.
fn dice(seed: u64) -> impl FnMut(i64) -> i64 {
    let mut hasher = DefaultHasher::new();
    move |limit| {
        seed.hash(&mut hasher);
        (hasher.finish() % limit.unsigned_abs()).cast_signed()
    }
}

/// Rows with every kind of damage. Their ranks follow their values, so that none tie.
fn damaged(seed: u64) -> (Vec<Row<u64>>, Grain) {
    let mut roll = dice(seed);
    let count = roll(8);
    let rows = (0..count).map(|_| {
        let values = roll(3).unsigned_abs();
        let from = Some(hour(roll(10) * 8)).filter(|_| roll(12) > 0);
        let to = hour(roll(12) * 8);
        let to = [None, Some(FAR_FUTURE)]
            .get(usize::try_from(roll(8)).unwrap())
            .copied()
            .unwrap_or(Some(to));
        Row {
            from,
            to,
            is_marker: roll(6) == 0,
            values,
            rank: values,
        }
    });
    (
        rows.collect(),
        if seed.is_multiple_of(3) {
            Grain::Date
        } else {
            Grain::Timestamp
        },
    )
}

#[test]
fn each_fault_has_its_remedy() {
    let check = |rows: &[Row<u64>], fault, expected: &[_]| {
        assert_eq!(
            (
                faults(rows, Grain::Timestamp),
                spans(rows, Grain::Timestamp)
            ),
            (vec![fault], expected.to_vec())
        );
    };
    check(
        &[row(1, None, 7), row(2, None, 8)],
        Fault::Overlap,
        &[(7, 1, Some(2)), (8, 2, None)],
    );
    check(
        &[row(1, None, 8), row(1, Some(3), 7)],
        Fault::Overlap,
        &[(7, 1, Some(3)), (8, 3, None)],
    );
    check(
        &[row(1, None, 7), marker(4, None), marker(5, None)],
        Fault::Overlap,
        &[(7, 1, Some(4))],
    );
    check(
        &[row(1, None, 7), row(1, None, 7)],
        Fault::Doubled,
        &[(7, 1, None)],
    );
    check(
        &[
            row(1, None, 7),
            Row {
                rank: 1,
                ..row(1, None, 8)
            },
        ],
        Fault::Outranked,
        &[(8, 1, None)],
    );
    check(
        &[row(1, None, 7), row(3, Some(2), 8)],
        Fault::Inverted,
        &[(7, 1, None)],
    );
    check(
        &[row(1, None, 7), row(3, Some(3), 8)],
        Fault::Empty,
        &[(7, 1, None)],
    );
    check(
        &[Row {
            from: None,
            ..row(1, None, 7)
        }],
        Fault::NoStart,
        &[(7, 0, None)],
    );
}

#[test]
fn by_date_the_last_version_of_a_day_holds() {
    let rows = [row(1, Some(26), 7), row(26, Some(30), 8), row(30, None, 9)];
    assert_eq!(faults(&rows, Grain::Date), [Fault::WithinDay]);
    assert_eq!(spans(&rows, Grain::Date), [(7, 0, Some(24)), (9, 24, None)]);
}

#[test]
fn different_rows_with_the_same_times_tie() {
    assert!(
        mend(
            &[row(1, None, 7), row(1, None, 7), row(1, None, 8)],
            Grain::Timestamp
        )
        .tie
        .is_some()
    );
}

#[test]
fn a_far_end_is_open_unless_a_version_starts_there() {
    assert_eq!(FAR_FUTURE, "2099-01-01".parse().unwrap());
    let far = FAR_FUTURE.micros() / HOUR;
    assert_eq!(
        spans(&[row(1, Some(far), 7)], Grain::Timestamp),
        [(7, 1, None)]
    );
    let rows = [row(1, Some(far), 7), row(far, None, 8)];
    assert_eq!(faults(&rows, Grain::Timestamp), []);
    assert_eq!(
        spans(&rows, Grain::Timestamp),
        [(7, 1, Some(far)), (8, far, None)]
    );
}

#[test]
fn a_sound_history_is_taken_as_it_is() {
    for seed in 0..SEEDS {
        let mut roll = dice(seed);
        let mut rows = Vec::new();
        let mut expected = Vec::new();
        let mut from = roll(5);
        for left in (0..roll(8)).rev() {
            let next = from + 1 + roll(5);
            let values = roll(2).unsigned_abs();
            let to = Some(next).filter(|_| left > 0 || roll(2) == 0);
            match roll(5) {
                0 => rows.push(marker(from, to)),
                1 => {}
                _ => {
                    rows.insert(0, row(from, to, values));
                    expected.push((values, from, to));
                }
            }
            from = next;
        }
        assert_eq!(
            (
                faults(&rows, Grain::Timestamp),
                spans(&rows, Grain::Timestamp)
            ),
            (vec![], expected),
            "seed {seed}"
        );
    }
}

#[test]
fn any_rows_give_a_history_that_keeps_the_rules() {
    for seed in 0..SEEDS {
        let (mut rows, grain) = damaged(seed);
        let mended = mend(&rows, grain);
        assert_eq!(mended.tie, None, "seed {seed}");
        for (index, version) in mended.versions.iter().enumerate() {
            let next = mended.versions.get(index + 1).map(|next| next.from);
            let Some((end, ending)) = version.end else {
                assert_eq!(next, None, "seed {seed}");
                continue;
            };
            assert!(
                version.from < end && next.is_none_or(|next| end <= next),
                "seed {seed}"
            );
            assert_eq!(ending == Ending::Changed, next == Some(end), "seed {seed}");
        }
        let history = spans(&rows, grain);
        let again: Vec<_> = history
            .iter()
            .map(|&(values, from, to)| row(from, to, values))
            .collect();
        assert_eq!(
            (faults(&again, grain), spans(&again, grain)),
            (vec![], history.clone()),
            "seed {seed}"
        );
        rows.reverse();
        assert_eq!(spans(&rows, grain), history, "seed {seed}");
    }
}

#[test]
fn every_row_is_kept_as_it_was_or_listed_once() {
    for seed in 0..SEEDS {
        let (rows, grain) = damaged(seed);
        let mended = mend(&rows, grain);
        let listed: BTreeSet<_> = mended.changes.iter().map(|change| change.row).collect();
        assert_eq!(listed.len(), mended.changes.len(), "seed {seed}");
        for (index, row) in rows.iter().enumerate() {
            let version = mended
                .versions
                .iter()
                .find(|version| version.event == index);
            let expected = match mended.changes.iter().find(|change| change.row == index) {
                Some(change) => change.span,
                None if row.is_marker => None,
                None => Some((
                    grain.cut(row.from.unwrap()),
                    row.to.filter(|to| *to < FAR_FUTURE).map(|to| grain.cut(to)),
                )),
            };
            assert_eq!(
                version.map(|v| (v.from, v.end.map(|(end, _)| end))),
                expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn mending_never_says_what_no_row_said() {
    for seed in 0..SEEDS {
        let (rows, _) = damaged(seed);
        for version in mend(&rows, Grain::Timestamp).versions {
            let row = &rows[version.event];
            let end = version.end.map_or(FAR_FUTURE, |(end, _)| end);
            assert!(
                row.from <= Some(version.from) && end <= row.to.unwrap_or(FAR_FUTURE),
                "seed {seed}"
            );
        }
    }
}
