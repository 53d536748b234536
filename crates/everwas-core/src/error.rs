//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use everwas_rules::sql::{Position, SyntaxError};
use serde::Serialize;

/// The result of everything in everwas that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// Fix a model, a query, a setting or an argument.
    Project,
    /// Fix the source data.
    Input,
    /// A guard stopped the run. Check the data, then force the run if it is right.
    Refused,
    /// Another writer committed first. Try again.
    Conflict,
    /// Reading or writing failed. Fix the disk, the permissions or the network, then try again. It
    /// is also the kind when the system refuses memory or a thread.
    Storage,
    /// The stored table is damaged, foreign or too new.
    Table,
    /// The caller asked to stop, through `RunOptions::stop_flag`. Run it again.
    Interrupted,
    /// A bug in everwas. Report it.
    Internal,
}

/// A position in one of a project's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    /// The file, relative to the project.
    pub file: PathBuf,
    /// The line, from 1.
    pub line: u64,
    /// The character in the line, from 1.
    pub column: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.display(), self.line, self.column)
    }
}

/// What went wrong, where, and what to do next.
///
/// `Display` gives the location and the message, and leaves out the [hint](Self::hint). Where a
/// failure of the system or of a library lies behind it, [`source`](StdError::source) gives that,
/// unless it could hold a secret. The message usually quotes the source already.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug, Serialize)]
struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    location: Option<Location>,
    #[serde(skip)]
    source: Option<Arc<dyn StdError + Send + Sync>>,
    #[serde(skip)]
    tag: Option<Tag>,
}

/// A fact about an error that other parts of everwas act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tag {
    /// A commit may have landed. Doing the work again could then do it twice.
    CommitInDoubt,
    /// A query reads a model that has never run.
    NoTable,
    /// The work may succeed with more memory.
    OutOfMemory,
    /// This line among its source's settings would most likely get past it.
    Setting(&'static str),
}

impl Error {
    /// What the caller should do about this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong, without the location and the hint. The wording may change between releases.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The next step for the user, if one is known.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Where in a model or the settings the mistake is.
    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }
}

/// How the crates of everwas make errors. This is no part of the public API.
#[doc(hidden)]
impl Error {
    /// An error with no hint, location or cause.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails {
            kind,
            message: message.into(),
            hint: None,
            location: None,
            source: None,
            tag: None,
        }))
    }

    /// A mistake in a model, a query, a setting or an argument.
    pub fn project(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Project, message)
    }

    /// A fault in the source data.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// A guard's refusal.
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// A stored table that is damaged, foreign or too new.
    pub fn table(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Table, message)
    }

    /// A failed read or write: `doing` completes "cannot ...". `cause` is quoted and kept, so it
    /// must hold no secret.
    pub fn storage(doing: impl fmt::Display, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self::new(ErrorKind::Storage, format!("cannot {doing}: {cause}")).with_source(cause)
    }

    /// A bug in everwas. To keep an error as its cause, use [`OrBug`].
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, cause.to_string())
            .with_hint("this is a bug in everwas; please report it")
    }

    /// A parser's error in `file`, with its position and its hint.
    pub fn syntax(file: &Path, error: SyntaxError) -> Self {
        let mut this = Self::project(error.message).at(file, error.at);
        this.0.hint = error.hint;
        this
    }

    /// Keeps `cause` for [`source`](StdError::source). Callers may print it, so it must hold no
    /// secret.
    #[must_use]
    pub fn with_source(mut self, cause: impl Into<Cause>) -> Self {
        self.0.source = Some(Arc::from(cause.into()));
        self
    }

    /// Sets the next step, in place of any earlier one.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Sets the next step, unless it has one.
    #[must_use]
    pub fn or_hint(mut self, hint: &str) -> Self {
        self.0.hint.get_or_insert_with(|| hint.to_owned());
        self
    }

    /// Sets the location.
    #[must_use]
    pub fn at(mut self, file: &Path, at: Position) -> Self {
        self.0.location = Some(Location {
            file: file.to_owned(),
            line: at.line,
            column: at.column,
        });
        self
    }

    /// Marks the error of a commit whose outcome is not known.
    #[must_use]
    pub fn in_doubt(mut self) -> Self {
        self.0.tag = Some(Tag::CommitInDoubt);
        self.with_hint(
            "it may have landed all the same, as `everwas log` tells; `undo` and `redo` are safe \
             to repeat with `--run`, and so is a run, unless it appends with no `ingest_column`",
        )
    }

    /// Whether this error was marked by [`Self::in_doubt`].
    pub fn may_have_landed(&self) -> bool {
        self.0.tag == Some(Tag::CommitInDoubt)
    }

    /// The error for a query that reads a model that has never run.
    pub fn no_table(model: impl fmt::Display) -> Self {
        let mut this = Self::project(format!("the model `{model}` has no table yet"));
        this.0.tag = Some(Tag::NoTable);
        let model = everwas_rules::names::shell_word(model);
        this.with_hint(format!("make it with `everwas run {model}`"))
    }

    /// Whether this error was made by [`Self::no_table`].
    pub fn is_no_table(&self) -> bool {
        self.0.tag == Some(Tag::NoTable)
    }

    /// Marks the error of work that may succeed with more memory.
    #[must_use]
    pub fn out_of_memory(mut self) -> Self {
        self.0.tag = Some(Tag::OutOfMemory);
        self
    }

    /// Whether this error was marked by [`Self::out_of_memory`].
    pub fn is_out_of_memory(&self) -> bool {
        self.0.tag == Some(Tag::OutOfMemory)
    }

    /// Notes the `line` of its source's settings that would most likely get past this error.
    #[must_use]
    pub fn mended_by(mut self, line: &'static str) -> Self {
        self.0.tag = Some(Tag::Setting(line));
        self
    }

    /// The line that [`Self::mended_by`] noted.
    pub fn setting(&self) -> Option<&'static str> {
        match self.0.tag {
            Some(Tag::Setting(line)) => Some(line),
            _ => None,
        }
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = self.location() {
            write!(f, "{location}: ")?;
        }
        f.write_str(self.message())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// Any error that can be kept as the cause of an [`Error`]. Text converts to it too.
pub type Cause = Box<dyn StdError + Send + Sync>;

/// For results whose failure can only be our own mistake, such as an Arrow kernel on arrays that we
/// built.
pub trait OrBug<T> {
    /// Turns a failure into an [`ErrorKind::Internal`] error that keeps it as its cause.
    fn or_bug(self) -> Result<T>;
}

impl<T, E: Into<Cause>> OrBug<T> for Result<T, E> {
    fn or_bug(self) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            Error::internal(&cause).with_source(cause)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    fn full_disk() -> io::Error {
        io::Error::new(io::ErrorKind::StorageFull, "the disk is full")
    }

    fn cause_of(error: &Error) -> io::ErrorKind {
        error
            .source()
            .unwrap()
            .downcast_ref::<io::Error>()
            .unwrap()
            .kind()
    }

    #[test]
    fn a_storage_error_keeps_its_cause() {
        let error = Error::storage("write `a`", full_disk());
        assert_eq!(error.message(), "cannot write `a`: the disk is full");
        assert_eq!(cause_of(&error), io::ErrorKind::StorageFull);
    }

    #[test]
    fn a_bug_keeps_its_cause() {
        let error = Err::<(), _>(full_disk()).or_bug().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert_eq!(cause_of(&error), io::ErrorKind::StorageFull);
    }
}
