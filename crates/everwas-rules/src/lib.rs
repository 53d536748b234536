//! The model language and the rules of everwas. Nothing here does I/O or knows which engine runs
//! it.
//!
//! - [`model`] parses a model file, with its [`macros`] and [`audits`], and [`intervals`] says
//!   which times it must read.
//! - [`history`] says what one snapshot does to one key, and [`events`] what a key's change feed
//!   amounts to.
//! - [`batches`] says which batches are waiting, and [`windows`] which range of time each one owns.
//! - [`guards`] says when a run removes too much.
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

pub mod audits;
pub mod batches;
pub mod dialect;
pub mod events;
pub mod guards;
pub mod history;
pub mod import;
pub mod intervals;
mod limits;
pub mod macros;
pub mod model;
pub mod names;
pub mod sql;
mod syntax_error;
pub mod time;
pub mod windows;
