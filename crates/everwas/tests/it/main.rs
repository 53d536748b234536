//! The integration tests, in one binary because linking it is slow.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod cases;
mod cli;
mod forget;
mod parquet_files;
mod properties;
mod scratch;
mod storage;
