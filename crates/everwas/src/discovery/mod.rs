//! Works out which batches a run applies.
//!
//! [`scan`] finds the source's batches and compares them with the table's [`record`]. [`plan`] then
//! says which to apply and which to take back, or refuses the run.

mod edits;
pub(crate) mod imported;
pub(crate) mod plan;
pub(crate) mod record;
mod scan;
mod warnings;
