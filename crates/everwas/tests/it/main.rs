//! The integration tests, in one binary because linking it is slow.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod applied;
mod audits;

mod auto_compaction;
mod cli;
mod damage;
mod dialects;
mod forget;
mod format;
mod growth;
mod import;
mod inspect;
mod limits;
mod lines;
mod many_keys;
mod many_models;
mod mart;
mod parquet_files;
mod processes;
mod project_files;
mod properties;
mod s3;
mod scratch;
mod sources;
mod spark;
mod sql;
mod stale;
mod storage;
mod verbose;
mod warnings;
mod workbooks;
