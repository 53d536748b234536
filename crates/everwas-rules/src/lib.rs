//! The model language and the rules of everwas. Nothing here does I/O or knows which engine runs
//! it.
//!
//! The model language:
//!
//! - [`model`] parses a model file, with its [`macros`] and [`audits`].
//! - [`sql`] and [`dialect`] parse SQL within fixed limits, with errors that have a position.
//! - [`table_properties`] says which of Delta's properties a model can set.
//! - [`names`] and [`time`] are the names and times that all the other modules use.
//!
//! The rules:
//!
//! - [`history`] says what one snapshot does to one key, and [`events`] what versions a key's
//!   change feed gives.
//! - [`batches`] says which batches are waiting, and [`windows`] which range of time each one owns.
//! - [`digest`] recognises the rows that a source has delivered before.
//! - [`intervals`] says which ranges of time are due.
//! - [`guards`] says when a batch is too doubtful to apply.
//! - [`renames`] says which of a file's columns is which of the table's.
//! - [`import`] mends the history table of another tool.
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

pub mod audits;
pub mod batches;
pub mod booleans;
pub mod decimal;
pub mod dialect;
pub mod digest;
pub mod events;
pub mod guards;
pub mod history;
pub mod import;
pub mod intervals;
mod limits;
pub mod macros;
pub mod model;
pub mod names;
pub mod renames;
pub mod session_settings;
pub mod sql;
mod syntax_error;
pub mod table_properties;
pub mod time;
pub mod windows;
