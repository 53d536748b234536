//! Keeps the history of changing tables in Delta Lake.

mod error;
mod project;
mod source;

pub use everwas_rules::time::{ParseTimeError, Time};

pub use self::error::{Error, ErrorKind, Location, Result};
pub use self::project::{ByteSize, Project};
