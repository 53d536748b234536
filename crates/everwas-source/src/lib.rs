//! Sources: the files and tables that queries read.
//!
//! An [`Opener`] turns a name into a [`Source`]: a list of files, fixed when the query is planned,
//! and their merged columns. Each file has a reader for its format. A [`Scan`] turns some of the
//! files into Arrow records, as [morsels](morsel) of work for many threads.
//!
//! Each row of modules uses only those in its own row and below:
//!
//! | Modules | Job |
//! | --- | --- |
//! | `open`, `scan`, `to_spark` | Open a source by name; read it here; write SQL that reads it |
//! | `content` | The rows as they were delivered, by which a table recognises them |
//! | `listing` | Find a source's files, on disk or in an object store |
//! | `formats` | CSV, JSON, workbooks, Parquet, Delta. It says how to add a format |
//! | `adapted` | A reader whose columns have other names, or whose times have a zone |
//! | `source`, `cast`, `text` | The `Source`; casts of typed columns; cells of text to arrays |
//! | `reader`, `pruning`, `outcome` | The trait of all formats; statistics; casts that fail late |
//! | `memory`, `conventions` | What a table remembers of a source; marks and date orders |
//! | `trust`, `lines` | Shortcuts that rest on that; the hashes of raw lines |
//! | `input`, `file_name`, `file_time`, `columns` | A file's bytes and path; merging columns |
//! | `settings`, `limits`, [`morsel`] | `[sources]` in `everwas.toml`; caps on input; threads |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

mod adapted;
mod cast;
mod columns;
mod content;
mod conventions;
mod file_name;
mod file_time;
mod formats;
mod input;
mod limits;
mod lines;
mod listing;
mod memory;
pub mod morsel;
mod open;
mod outcome;
mod pruning;
mod reader;
mod scan;
mod settings;
mod source;
mod text;
mod to_spark;
mod trust;

pub use self::columns::{
    Column, Usage, Wanted, from_json as columns_from_json, to_json as columns_to_json,
};
pub use self::content::{Digester, LooseFile};
pub use self::file_name::{FILE_NAME, FILE_TIME};
pub use self::formats::file_stem;
pub use self::input::signature;
pub use self::lines::{KnownLines, LINE, Line, Lines, Sifted};
pub use self::listing::local::known_names;
pub use self::memory::{LackedColumn, describe_columns};
pub use self::open::survey::Surveyed;
pub use self::open::{Coverage, Opener, Reading, Seen};
pub use self::outcome::CastOutcome;
pub use self::pruning::{Condition, Test};
pub use self::scan::Scan;
pub use self::settings::{Charset, Format, SourceSettings, Zone};
pub use self::source::{MisfitColumn, Source, SourceFile};
pub use self::text::notation::Notation;
pub use self::to_spark::select::PART;
pub use self::trust::Trust;
