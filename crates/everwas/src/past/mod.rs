//! How a table's past changes, and who must know of that.
//!
//! Each entry of a table's log gets a [`revision`], which says what it changed. A history can then
//! tell what it held earlier, and the models that read a table find what they have yet to take in from
//! their [`parents`], as far as [`purges`] allow. [`edits`] remembers which rows an earlier query gave.
//! These measure a table by its [`stored`] times.

pub(crate) mod edits;
pub(crate) mod parents;
pub(crate) mod purges;
pub(crate) mod revision;
pub(crate) mod stored;
