//! Databases: copying their tables, and keeping tables of ours in them.
//!
//! [`Databases`] are those of one command. It gives a [`Snapshot`] of a table or a query, and a
//! [`Publisher`], which makes a [`Target`] for each table.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `databases` | Connect to a database by its name, and find its tables |
//! | `snapshot`, `target` | Copy rows out; put rows in |
//! | `postgres`, `adbc` | The built-in client; any other, through a driver that is loaded at run time |
//! | `connection`, `vendor` | The trait of both; how their SQL differs |
//! | `settings`, `secrets` | `[databases]` in `everwas.toml`; keeping passwords out of messages |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

mod adbc;
mod connection;
mod databases;
mod postgres;
mod secrets;
mod settings;
mod snapshot;
mod target;
mod vendor;

pub use self::adbc::driver::add_driver_folders;
pub use self::connection::TableInfo;
pub use self::databases::{Databases, Selection};
pub use self::settings::DatabaseSettings;
pub use self::snapshot::Snapshot;
pub use self::target::{Layout, Publisher, Shaped, Stamp, Target};
