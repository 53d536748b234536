//! A model's Delta table: reading it, drafting its next version, and committing that.
//!
//! Load a [`Table`], start a [`Draft`] of it, write rows through a [`Sink`], take rows out with
//! [`Deletions`], and call [`Draft::commit`]. Nothing here knows what the rows mean.
//! `docs/format.md` describes what is stored.
//!
//! Each module imports only from those above it:
//!
//! | Module | Job |
//! | --- | --- |
//! | `checksum` | The checksums of files, and of JSON that carries its own |
//! | `damage` | Turning the Parquet library's panics into errors |
//! | [`storage`] | Local folders and object stores, behind blocking calls |
//! | `file_names` | The names of a table's files, and what each name tells |
//! | `parquet_io` | Reading and writing Parquet files |
//! | `delta` | The Delta log: replay, commits, deletion vectors, statistics and vacuum |
//! | `table` | A version of a table, its state and [`journal`], and the draft of the next |
//!
//! This crate is a part of `everwas` and changes with it. Programs should depend on `everwas`.

mod checksum;
mod damage;
mod delta;
mod file_names;
mod parquet_io;
pub mod storage;
mod table;

pub use self::damage::guarded;
pub use self::delta::commit::CommitError;
pub use self::delta::listing;
pub use self::delta::vacuum::StoredFiles;
pub use self::file_names::{OWN_FOLDER, Role};
pub use self::parquet_io::{Chunk, Decoding, Reader, Select};
pub use self::storage::Store;
pub use self::table::adopt::Adoptee;
pub use self::table::commit::{Commit, Committed};
pub use self::table::draft::{Deletions, Draft, Written};
pub use self::table::files::DataFile;
pub use self::table::known::{Recall, extends};
pub use self::table::log_entry::{Counts, LogEntry, Operation};
pub use self::table::records::{
    Basis, BatchRecord, FileRecord, JournalFile, Part, SourceRecord, WindowRecord,
};
pub use self::table::revisions::{Cause, Known, KnownFile, Layout, ParentMark, Revision, Spans};
pub use self::table::sink::{FILE_ROWS, Sink, WritePartition};
pub use self::table::state::{
    Contents, Feature, Forgotten, ForgottenKey, FrozenSettings, LineCache, Restore, SeenFile,
    State, WidenedToText,
};
pub use self::table::{Table, change_feed, journal, lines, seen};
