//! The names that model files give to kinds.

use std::fmt;

/// Defines [`KindName`] and its list from one table, so that the list cannot miss a name.
macro_rules! kind_names {
    ($($variant:ident = $text:literal,)*) => {
        /// A kind as a model file names it. Several names share one [`Kind`](super::Kind): a `SEED`
        /// runs as `FULL`, and `EMBEDDED` and `EXTERNAL` run as views.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum KindName {
            $(#[doc = concat!("`", $text, "`.")] $variant,)*
            /// A standalone audit, which runs as a view. No `MODEL` block can name it.
            Audit,
        }

        impl KindName {
            /// The names that a `MODEL` block may use, in the order in which messages list them.
            pub(super) const IN_MODEL_FILES: &[Self] = &[$(Self::$variant),*];

            /// The name as it is written.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Audit => "AUDIT",
                }
            }
        }
    };
}

kind_names! {
    View = "VIEW",
    Full = "FULL",
    Append = "INCREMENTAL_UNMANAGED",
    Upsert = "INCREMENTAL_BY_UNIQUE_KEY",
    Partition = "INCREMENTAL_BY_PARTITION",
    Window = "INCREMENTAL_BY_INGEST_WINDOW",
    TimeRange = "INCREMENTAL_BY_TIME_RANGE",
    ByTime = "SCD_TYPE_2_BY_TIME",
    ByColumn = "SCD_TYPE_2_BY_COLUMN",
    ByEvent = "SCD_TYPE_2_BY_EVENT",
    ByQuery = "SCD_TYPE_2_BY_QUERY",
    Seed = "SEED",
    Embedded = "EMBEDDED",
    External = "EXTERNAL",
}

impl fmt::Display for KindName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
