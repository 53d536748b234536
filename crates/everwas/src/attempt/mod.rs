//! What the steps of one attempt at a run share: their context, their input and their outcome.
//!
//! An attempt drafts the table's next version. It may end in a [`restart`], and then the run makes
//! another.

pub(crate) mod batches;
pub(crate) mod budget;
pub(crate) mod column_sets;
pub(crate) mod context;
pub(crate) mod outcome;
pub(crate) mod restart;
