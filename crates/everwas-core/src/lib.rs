//! What every crate of everwas shares: the error type, stored types, and work on Arrow rows.
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

pub mod error;
pub mod rows;
pub mod stop;
pub mod types;
pub mod warning;
