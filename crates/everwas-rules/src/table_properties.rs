//! The `delta.*` entries of a model's `physical_properties`.

use std::collections::BTreeMap;
use std::time::Duration;

/// Whether rows may be deleted by deletion vectors.
pub const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
/// Whether each commit lists the rows that it changed.
pub const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
/// Whether rows may only be added.
pub const APPEND_ONLY: &str = "delta.appendOnly";
/// How long files are kept that the newest version does not need.
pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";

/// What a property's value must be.
#[derive(Clone, Copy)]
enum Form {
    Flag,
    Duration,
    Count,
}

/// The properties that everwas or Delta's kernel reads.
const KNOWN: [(&str, Form); 8] = [
    (DELETION_VECTORS, Form::Flag),
    (CHANGE_FEED, Form::Flag),
    (APPEND_ONLY, Form::Flag),
    ("delta.enableExpiredLogCleanup", Form::Flag),
    (FILE_RETENTION, Form::Duration),
    ("delta.logRetentionDuration", Form::Duration),
    ("delta.setTransactionRetentionDuration", Form::Duration),
    ("delta.checkpointInterval", Form::Count),
];

/// How the other properties start that turn on a feature, and so ask something of each writer.
const FEATURES: [&str; 11] = [
    "delta.enable",
    "delta.feature.",
    "delta.constraints.",
    "delta.columnmapping.",
    "delta.minreaderversion",
    "delta.minwriterversion",
    "delta.checkpointpolicy",
    "delta.universalformat",
    "delta.compatibility.",
    "delta.coordinatedcommits",
    "delta.rowtracking",
];

/// The Delta properties that a model asks for.
#[derive(Clone, Debug, Default)]
pub struct TableProperties {
    /// Those that are set on its table.
    pub set: BTreeMap<String, String>,
    /// Those that turn on a feature which everwas cannot write.
    pub unsupported: BTreeMap<String, String>,
}

impl TableProperties {
    /// Whether an entry of `physical_properties` is Delta's.
    pub fn is_delta(name: &str) -> bool {
        name.to_lowercase().starts_with("delta.")
    }

    /// Adds an entry. The error says what values it takes.
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let lower = value.trim().to_lowercase();
        let Some((name, form)) = KNOWN.iter().find(|it| it.0.eq_ignore_ascii_case(name)) else {
            let is_feature = FEATURES
                .iter()
                .any(|it| name.to_lowercase().starts_with(it));
            let is_off = ["false", "none", "classic"].contains(&lower.as_str());
            let is_flag = ["true", "false"].contains(&lower.as_str());
            let value = if is_flag { lower } else { value.to_owned() };
            self.set.remove(name);
            self.unsupported.remove(name);
            let list = if is_feature && !is_off {
                &mut self.unsupported
            } else {
                &mut self.set
            };
            list.insert(name.to_owned(), value);
            return Ok(());
        };
        match form {
            Form::Flag => drop(lower.parse::<bool>().map_err(|_| "`true` or `false`")?),
            Form::Duration => drop(duration(&lower).ok_or("a time such as 'interval 30 days'")?),
            Form::Count => {
                let count = lower.parse::<u32>().ok().filter(|count| *count > 0);
                count.ok_or("a whole number above 0")?;
            }
        }
        self.set.insert((*name).to_owned(), lower);
        Ok(())
    }

    /// The value of a property that is true or false, if it is set.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.set.get(name).map(|value| value == "true")
    }
}

/// Reads `interval 1 week 2 days`, with or without its first word.
pub fn duration(text: &str) -> Option<Duration> {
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
