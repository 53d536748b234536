//! The table properties that a writer must heed, spelled as Spark lets them be.

use std::time::{Duration, SystemTime};

use deltalake_core::kernel::Metadata;
use everwas_rules::table_properties::duration;

/// The value of a property that is true or false, if it is set.
pub(crate) fn flag(metadata: &Metadata, name: &str) -> Option<bool> {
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
