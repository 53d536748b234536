//! What the formats whose values are text share: CSV, JSON and Excel.
//!
//! A format's [`CellLayout`](file::CellLayout) cuts a file into [`cells`], with help from
//! [`encoding`], [`chunks`] and [`header`]. From there [`file`](mod@file) treats all formats alike:
//! a pass that makes a [`profile`] of the cells finds their types, and [`parse`] makes arrays of
//! them. Both read a cell as a [`number`], a [`moment`] or a [`json_value`]. Most cells are
//! [`plain`], and take a shorter way.
//!
//! The [`arbiter`] says how to read a cell such as `1.234`. Text that is in no such file is parsed
//! by [`standalone`].

mod arbiter;
pub(crate) mod cells;
pub(crate) mod chunks;
pub(crate) mod encoding;
pub(crate) mod file;
pub(crate) mod header;
pub(crate) mod json_value;
pub(crate) mod line_ends;
mod moment;
pub(crate) mod notation;
mod number;
mod parse;
mod plain;
mod profile;
pub(crate) mod standalone;
