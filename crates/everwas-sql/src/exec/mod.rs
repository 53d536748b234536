//! Running queries on this machine.
//!
//! [`row_by_row`] runs a query of projections and filters without DataFusion's executor. Any other
//! query runs on that executor, with our [`memory_pool`] and [`spill`] files.

pub(crate) mod memory_pool;
pub(crate) mod row_by_row;
pub(crate) mod spill;
