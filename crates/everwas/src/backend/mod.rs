//! The steps of a run that touch rows.

pub(crate) mod local;
pub(crate) mod spark;
