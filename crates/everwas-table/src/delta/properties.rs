//! The table properties that a writer must heed, spelled as Spark lets them be.

use std::time::{Duration, SystemTime};

use deltalake_core::kernel::Metadata;

pub(super) const VECTORS: &str = "delta.enableDeletionVectors";

/// The value of a property that is true or false, if it is set.
pub(super) fn flag(metadata: &Metadata, name: &str) -> Option<bool> {
    let value = metadata.configuration().get(name)?;
    Some(value.trim().eq_ignore_ascii_case("true"))
}

/// The retention that a property asks for, if it is set. One that cannot be read keeps everything.
pub(super) fn retention(metadata: &Metadata, name: &str) -> Option<Duration> {
    let text = metadata.configuration().get(name)?;
    Some(duration(text).unwrap_or(Duration::MAX))
}

/// The time from which on a retention keeps files.
pub(super) fn cutoff(retention: Duration) -> SystemTime {
    let cutoff = SystemTime::now().checked_sub(retention);
    cutoff.map_or(SystemTime::UNIX_EPOCH, |it| it.max(SystemTime::UNIX_EPOCH))
}

/// Reads `interval 1 week 2 days`, with or without its first word.
fn duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_lowercase();
    let words: Vec<_> = text
        .trim_start_matches("interval")
        .split_whitespace()
        .collect();
    words.first()?;
    words.chunks(2).try_fold(Duration::ZERO, |sum, pair| {
        let unit = match pair.get(1)?.trim_end_matches('s') {
            "week" => Duration::from_hours(7 * 24),
            "day" => Duration::from_hours(24),
            "hour" => Duration::from_hours(1),
            "minute" => Duration::from_mins(1),
            "second" => Duration::from_secs(1),
            "millisecond" => Duration::from_millis(1),
            "microsecond" => Duration::from_micros(1),
            _ => return None,
        };
        sum.checked_add(unit.checked_mul(pair[0].parse().ok()?)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_read_whole_or_not_at_all() {
        for (text, hours) in [
            ("365 days", Some(365 * 24)),
            (" INTERVAL 1 Week 2 days", Some(9 * 24)),
            ("interval 0 seconds", Some(0)),
            ("1 year", None),
            ("interval 30 days 6", None),
            ("-1 days", None),
            ("", None),
        ] {
            assert_eq!(duration(text), hours.map(Duration::from_hours), "{text}");
        }
    }
}
