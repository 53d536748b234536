//! The commands. Each has a file or a folder, which gives [`Project`](crate::Project) the method of
//! that name. The command line only parses arguments and prints.

mod as_of;
mod check;
mod compact;
mod diff;
mod forget;
mod history;
pub(crate) mod import;
mod init;
mod log;
pub(crate) mod ls;
mod models;
pub(crate) mod plan;
pub(crate) mod publish;
mod query;
mod render;
mod report;
mod restate;
mod run;
mod schedule;
pub(crate) mod track;
mod undo;
pub mod windows;
