//! Keys in a form that compares exactly, and the hash tables that hold them.

pub(crate) mod encoded;
pub(crate) mod fixed;
pub(crate) mod growing;
mod huge_pages;
pub(crate) mod matched;
