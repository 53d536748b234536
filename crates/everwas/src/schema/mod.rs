//! A table's columns: how they change from run to run, and a model's options bound to them.

mod binding;
pub(crate) mod bound;
pub(crate) mod change;
pub(crate) mod columns;
pub(crate) mod earlier_keys;
pub(crate) mod erased;
pub(crate) mod frozen;
pub(crate) mod lookup;
mod options;
pub(crate) mod overwritten;
pub(crate) mod renamed;
pub(crate) mod spelling;
pub(crate) mod unchanged;
pub(crate) mod version_rows;
pub(crate) mod versions;
pub(crate) mod widen;
