//! What the steps of one attempt at a run share.

pub(crate) mod context;
