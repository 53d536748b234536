//! Works out which batches a run applies.
//!
//! A table knows a batch by the rows that its driving source had for it, file by file. What the
//! query makes of those rows plays no part, so neither an edit nor a lookup can make a batch look
//! new.
//!
//! | Module | Step |
//! | --- | --- |
//! | `files` | Counts each batch's rows in the new and changed files, and sets `copies` aside |
//! | `drift` | Finds out how each applied batch stands, through `parts` or `results` |
//! | `parts` | Compares batches with the table's records, by their `digests` |
//! | `results` | Compares them by the query's rows, where there is no such record or no driving source |
//! | `left_out` | Finds the batches that the query gives no rows for |
//! | `growth` | Decides what to do with an applied batch that has new rows |
//! | `replay` | Checks that a history can place a late batch |
//! | `restatement`, `imported` | Check that the table can go back as far as it is asked to |
//! | `exports` | Stops at two exports of one time |
//! | [`plan`] | Takes those steps, and says what to apply and what to take back |
//! | [`record`] | Notes what was applied |
//!
//! The steps share a `search`, and `known` says which files the table has read.
//!
//! A change feed has no batches. `feed` only says which files to read.

mod copies;
mod digests;
mod drift;
mod exports;
mod feed;
mod files;
mod growth;
pub(crate) mod imported;
pub(crate) mod known;
mod left_out;
mod parts;
pub(crate) mod plan;
pub(crate) mod record;
mod replay;
pub(crate) mod restatement;
mod results;
mod search;
