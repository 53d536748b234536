//! What becomes of each version or row, as the column `_everwas_fate` says it.

/// What becomes of a version, or what is wrong with a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The table has two open versions of the key.
    Doubled,
    /// A snapshot has two rows for the key.
    Duplicate,
    /// The row has no time of its own.
    Timeless,
    /// The row is ignored, as its `updated_at` is before the open version's.
    Stale,
    /// The version is still open after the last snapshot.
    Open,
    /// A newer version of the key closed it.
    Superseded,
    /// A delete of the key closed it.
    Ended,
    /// It ended as it started, so only the journal keeps it.
    Dropped,
    /// Its overwritten columns took new values. To the journal it is dropped, and opened again.
    Overwritten,
}

impl Fate {
    /// Every fate. The faults come first, in the order in which they are reported.
    pub(super) const ALL: [Self; 9] = [
        Self::Doubled,
        Self::Duplicate,
        Self::Timeless,
        Self::Stale,
        Self::Open,
        Self::Superseded,
        Self::Ended,
        Self::Dropped,
        Self::Overwritten,
    ];

    /// The fate at this position of [`Self::ALL`], counted from 1 as Spark's `array_position` does.
    pub(super) fn at_position(position: i64) -> Option<Self> {
        let index = usize::try_from(position - 1).ok()?;
        Self::ALL.get(index).copied()
    }

    /// The text that stands for it in SQL.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Doubled => "doubled",
            Self::Duplicate => "duplicate",
            Self::Timeless => "timeless",
            Self::Stale => "stale",
            Self::Open => "open",
            Self::Superseded => "superseded",
            Self::Ended => "ended",
            Self::Dropped => "dropped",
            Self::Overwritten => "overwritten",
        }
    }
}
