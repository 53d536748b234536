//! A table's columns: how they evolve, and a model's options bound to them.

pub(crate) mod bound;
pub(crate) mod change;
pub(crate) mod columns;
pub(crate) mod frozen;
pub(crate) mod versions;
pub(crate) mod widen;
