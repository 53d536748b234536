//! Spark's failures as our errors, and our errors on their way through Spark.
//!
//! No error of tonic's is kept as a cause: its message and metadata can echo the token or a header.
//! Only text that has passed through `shown` goes on.

use std::error::Error as _;

use everwas_core::error::{Error, ErrorKind};
use tonic::{Code, Status};

use crate::server::Server;
use crate::text::string;

/// `START`, `HINT` and `END` delimit an error of ours inside Spark's message.
const START: &str = "<everwas>";
const HINT: &str = "<hint>";
const END: &str = "</everwas>";
/// How much of a message is shown. Spark follows its message with a plan or a stack trace.
const SHOWN_CHARS: usize = 600;

/// The shortest value that is hidden. Hiding a shorter one would garble the message wherever its
/// letters occur.
const SHORTEST_SECRET: usize = 6;

/// SQL that fails the query with an error about its input. `message` is SQL for a string.
pub fn raise(message: &str, hint: &str) -> String {
    format!(
        "raise_error(concat_ws('', {}, {message}, {}))",
        string(START),
        string(&format!("{HINT}{hint}{END}"))
    )
}

/// The text of an error's deepest cause, which says the most, as in "Connection refused".
fn cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

pub(crate) fn unreachable(server: &Server, error: &dyn std::error::Error) -> Error {
    cannot_reach(server, &cause(error))
}

fn cannot_reach(server: &Server, cause: &str) -> Error {
    Error::storage(
        format_args!("reach Spark at `{}`", server.authority),
        shown(server, cause),
    )
    .with_hint(
        "check the engine's URL, `use_ssl` included, and that a Spark Connect server runs there",
    )
}

/// The error for a failure of the first call.
pub(crate) fn refused(server: &Server, status: &Status) -> Error {
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => failed(server, status, None),
        _ => cannot_reach(
            server,
            &status
                .source()
                .map_or_else(|| status.message().to_owned(), cause),
        ),
    }
}

/// The error for a failed call. Its kind follows from the gRPC code, Spark's error class and the
/// SQLSTATE.
pub(crate) fn failed(server: &Server, status: &Status, root_cause: Option<&str>) -> Error {
    let message = format!("{}\n{}", root_cause.unwrap_or_default(), status.message());
    let at = &server.authority;
    if let Some(raised) = raised(&message) {
        return raised;
    }
    let outer = status
        .source()
        .map_or_else(|| status.message().to_owned(), cause);
    let mut said = shown(server, &outer);
    if let Some(root_cause) = root_cause {
        let inner = shown(server, root_cause);
        if !outer.contains(&inner) {
            said = format!("{said}: {inner}");
        }
    }
    let is_lost = status.source().is_some() || message.contains("INVALID_HANDLE.SESSION");
    // The class of the SQLSTATE: 22 is bad data, 42 bad syntax or names, 0A an unsupported feature.
    let state = message
        .split_once("SQLSTATE: ")
        .and_then(|(_, rest)| rest.get(..2));
    let (kind, what, hint) = match (status.code(), state) {
        (Code::Unauthenticated | Code::PermissionDenied, _) => (
            ErrorKind::Storage,
            format!("Spark at `{at}` refused access"),
            "check the token and its permissions",
        ),
        (code, _)
            if is_lost
                || matches!(
                    code,
                    Code::Unavailable | Code::Cancelled | Code::DeadlineExceeded
                ) =>
        {
            (
                ErrorKind::Storage,
                format!("lost the connection to Spark at `{at}`"),
                "run the same command again; nothing is applied twice",
            )
        }
        _ if message.contains("PATH_NOT_FOUND") || message.contains("FILE_NOT_EXIST") => (
            ErrorKind::Storage,
            "Spark cannot find a file".into(),
            "the cluster must see the sources and the warehouse at the same paths or URLs as this \
             machine",
        ),

        _ if message.contains("FAILED_READ_FILE") => (
            ErrorKind::Input,
            "Spark cannot read a file".into(),
            "`--engine embedded` may say more of what is wrong with it",
        ),
        (_, Some("22")) => (
            ErrorKind::Input,
            "the query failed on Spark".into(),
            "correct the source's values, or guard the expression with `CASE` or `WHERE`",
        ),
        (_, Some("42" | "0A")) => (
            ErrorKind::Project,
            "Spark refused the query".into(),
            "`everwas render` prints a model's SQL for Spark",
        ),
        _ => (
            ErrorKind::Storage,
            "Spark failed".into(),
            "see the cluster's log, and run the same command again",
        ),
    };
    Error::new(kind, format!("{what}: {said}")).with_hint(hint)
}

/// The error that [`raise`] sent, if `message` holds one. A plan that Spark quotes has the same
/// delimiters, but after a quote rather than after the error's class.
fn raised(message: &str) -> Option<Error> {
    let (_, rest) = message.split_once(&format!("] {START}"))?;
    let (message, hint) = rest.split_once(END)?.0.rsplit_once(HINT)?;
    Some(Error::input(message.replace(char::is_control, " ")).with_hint(hint))
}

/// The first line of a message, cut short, with `***` for each secret.
fn shown(server: &Server, message: &str) -> String {
    let mut secrets: Vec<_> = server.token.iter().collect();
    // Any header may hold a secret, but those of Databricks only name the compute.
    if !server.is_databricks() {
        secrets.extend(server.headers.values());
    }
    let mut message = message.to_owned();
    for secret in secrets {
        if secret.len() >= SHORTEST_SECRET {
            message = message.replace(secret, "***");
        }
    }
    let line = message
        .lines()
        .find(|line| !line.trim().is_empty())
        .unwrap_or("it gave no reason");
    line.chars().take(SHOWN_CHARS).collect()
}
