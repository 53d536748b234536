//! Keeps a row's result from depending on another row's cell.
//!
//! The type of an uncast column of a text file follows from all its cells. One `4.5` makes whole
//! numbers `DOUBLE`, and one `n/a` makes them text. [`origins`] says which values have such a type,
//! and [`walk`] carries that up a plan. These rules act on it:
//!
//! | Module | Rule |
//! | --- | --- |
//! | [`division`] | `/` keeps the remainder |
//! | [`order`] | Text that is mostly numbers has no order |
//! | [`conversion`] | A value that is worked out from such a column is not made text |
//!
//! They see a plan before it is analyzed, when its only casts are the query's and its dialect's.

pub(crate) mod conversion;
pub(crate) mod division;
pub(crate) mod order;
pub(crate) mod origins;
pub(crate) mod walk;
