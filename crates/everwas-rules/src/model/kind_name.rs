//! The names that model files give to kinds.

use std::fmt;

/// A kind as a model file names it. Several names share one [`Kind`](super::Kind): a `SEED` runs as
/// `FULL`, and `EMBEDDED` and `EXTERNAL` run as views.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindName {
    /// `VIEW`.
    View,
    /// `FULL`.
    Full,
    /// `INCREMENTAL_UNMANAGED`.
    Append,
    /// `INCREMENTAL_BY_UNIQUE_KEY`.
    Upsert,
    /// `INCREMENTAL_BY_PARTITION`.
    Partition,
    /// `INCREMENTAL_BY_INGEST_WINDOW`.
    Window,
    /// `INCREMENTAL_BY_TIME_RANGE`.
    TimeRange,
    /// `SCD_TYPE_2_BY_TIME`.
    ByTime,
    /// `SCD_TYPE_2_BY_COLUMN`.
    ByColumn,
    /// `SCD_TYPE_2_BY_EVENT`.
    ByEvent,
    /// `SEED`.
    Seed,
    /// `EMBEDDED`.
    Embedded,
    /// `EXTERNAL`.
    External,
    /// A standalone audit, which runs as a view. No `MODEL` block can name it.
    Audit,
}

impl KindName {
    /// The names that a `MODEL` block may use, in the order in which messages list them.
    pub(super) const IN_MODEL_FILES: &[Self] = &[
        Self::View,
        Self::Full,
        Self::Append,
        Self::Upsert,
        Self::Partition,
        Self::Window,
        Self::TimeRange,
        Self::ByTime,
        Self::ByColumn,
        Self::ByEvent,
        Self::Seed,
        Self::Embedded,
        Self::External,
    ];

    /// The name as it is written.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::View => "VIEW",
            Self::Full => "FULL",
            Self::Append => "INCREMENTAL_UNMANAGED",
            Self::Upsert => "INCREMENTAL_BY_UNIQUE_KEY",
            Self::Partition => "INCREMENTAL_BY_PARTITION",
            Self::Window => "INCREMENTAL_BY_INGEST_WINDOW",
            Self::TimeRange => "INCREMENTAL_BY_TIME_RANGE",
            Self::ByTime => "SCD_TYPE_2_BY_TIME",
            Self::ByColumn => "SCD_TYPE_2_BY_COLUMN",
            Self::ByEvent => "SCD_TYPE_2_BY_EVENT",
            Self::Seed => "SEED",
            Self::Embedded => "EMBEDDED",
            Self::External => "EXTERNAL",
            Self::Audit => "AUDIT",
        }
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
