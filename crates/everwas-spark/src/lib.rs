//! A Spark cluster, reached through Spark Connect: sending it SQL, and handing files to and fro.
//!
//! An [`EngineSetting`] gives a [`Server`], and [`Cluster::connect`] opens a session on it. Nothing
//! here knows of models. Spark never commits: it writes files into a scratch folder, and the run
//! that asked for them commits as it does on one machine.
//!
//! | Module | Job |
//! | --- | --- |
//! | `cluster` | The session: queries, views of files, the scratch folder and the catalog |
//! | [`text`] | Names, values and types as Spark SQL |
//! | [`cast`] | Casts and hashes in Spark SQL, with the embedded engine's rules |
//! | `server` | A server's URL and credentials |
//! | `client`, `proto` | The gRPC calls and their messages |
//! | `errors` | Spark's failures as errors of everwas, without secrets |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

pub mod cast;
mod client;
mod cluster;
mod errors;
mod proto;
mod server;
pub mod text;

pub use everwas_table::listing::TableFile;

pub use self::cluster::{
    CatalogTable, Cluster, FILE, Files, Lease, ROW, SparkOutput, with_file_values,
};
pub use self::errors::raise;
pub use self::server::{EngineSetting, Server};
pub use self::text::unsupported;
