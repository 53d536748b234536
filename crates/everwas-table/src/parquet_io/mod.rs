//! Reading and writing a table's Parquet files.

mod calendar;
mod decoding;
mod dictionary;
mod encode;
mod fetched;
mod local_file;
mod read;
mod runs;
mod sparse;
mod statistics;

pub use self::decoding::Decoding;
pub(crate) use self::encode::ParquetEncoder;
pub use self::read::{Chunk, Reader, Select};
pub(crate) use self::statistics::{column_summary, is_bounded};
