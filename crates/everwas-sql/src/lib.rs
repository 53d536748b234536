//! Plans and runs the SQL of everwas: from a query's text to Arrow rows, or to Spark SQL.
//!
//! A [`Session`] plans a [`Query`] against a [`Catalog`] of models and sources, and compiles the
//! expressions of a `MODEL` block as [`RowExpr`]s. A query takes these steps:
//!
//! 1. `session` expands its macros and parses it, and `rewrite` normalizes the syntax tree.
//! 2. `session` opens the views, tables and sources that it names.
//! 3. DataFusion plans it, by the rules of its `dialect` and those for `inferred` types.
//! 4. `cast` pushes casts of text cells down to the scan, and `rewrite` adds checks for overflow.
//! 5. `exec` runs it if it works row by row on one source, and DataFusion runs any other, after
//!    `optimize`. With a cluster, `to_spark` writes it out as Spark SQL instead.
//!
//! Each module imports only from those below it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `session` | The session, name resolution, the planned query and its fingerprint |
//! | `driver` | The source that gives a query's ingest column or events, and its rows as delivered |
//! | `inferred` | Rules for values whose type is inferred from the cells of a text file |
//! | `to_spark` | A plan written out as Spark SQL |
//! | `timeline` | The plan that gives a query's rows for all times, each with its span |
//! | `exec` | Row-by-row execution; the memory pool and spill files that DataFusion uses |
//! | `optimize` | Subqueries as joins, and the optimizer rules that keep a query's answer |
//! | `range_join` | Joins on a range of time, as a search |
//! | `rewrite` | Changes to the syntax tree and to the plan |
//! | `functions` | The functions that we add to DataFusion's, or mend |
//! | `cast` | Our cast function, cast pushdown and filter ordering |
//! | `dialect` | The emulation of DuckDB's and Spark's SQL |
//! | `source_table` | A source as a DataFusion table provider |
//! | `planner` | What DataFusion's planner is told of our tables, types and functions |
//! | `simplify` | Constants worked out, and comparisons that a source can prune by |
//! | `stand_in` | A function that is spelled another way for some types of arguments |
//! | `errors` | DataFusion's errors as ours |
//! | `syntax` | Helpers for syntax trees, and the spelling of names |
//! | [`validity`] | Pieces of SQL about the versions of a history |
//! | `catalog` | What planning needs to know of a project |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

mod cast;
mod catalog;
mod dialect;
mod driver;
mod errors;
mod exec;
mod functions;
mod inferred;
mod optimize;
mod planner;
mod range_join;
mod rewrite;
mod session;
mod simplify;
mod source_table;
mod stand_in;
mod syntax;
mod timeline;
mod to_spark;
pub mod validity;

pub use everwas_source::{Coverage, Reading, Seen};

pub use self::catalog::{Catalog, ProjectModel};
pub use self::driver::plans::{MARK, Marker, ROW_FILE_TIME, ROW_TIME};
pub use self::driver::{Driver, DriverFile, DrivingSource};
pub use self::session::{Query, RowExpr, Session, TimeShape, TimelineInputs, known};
