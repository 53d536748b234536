//! The Delta Lake format: the log, its actions, and the files that it names.
//!
//! Nothing here knows of drafts, or of what a state file holds.

pub(crate) mod checkpoints;
pub(crate) mod columns;
pub(crate) mod commit;
pub(crate) mod deletion_vectors;
pub(crate) mod file_list;
pub(crate) mod head;
pub mod listing;
pub(crate) mod log;
pub(crate) mod properties;
mod protocol;
pub(crate) mod replay;
pub(crate) mod stats;
pub(crate) mod vacuum;
