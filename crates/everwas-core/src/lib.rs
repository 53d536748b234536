//! What every crate of everwas shares: the error type, stored types, and work on Arrow rows.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`error`] | The one error type, with its kind, hint, location and cause |
//! | [`warning`] | Warnings and their stable codes |
//! | [`stop`] | The flag by which a caller stops a run |
//! | [`types`] | The Arrow types that a table stores, and conversions to them |
//! | [`rows`] | Selecting, splitting, hashing and printing Arrow rows |
//! | [`spill`] | Rows that wait, in memory or on disk |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

pub mod error;
pub mod floats;
pub mod rows;
pub mod spill;
pub mod stop;
pub mod types;
pub mod warning;
