//! Data goes to stdout, and everything else to stderr.

use std::fmt::Write as _;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use console::style;
use parking_lot::Mutex;

/// Buffered stdout that remembers its first error, so that a run goes on when nobody reads its
/// report.
pub(super) struct Stdout(Mutex<(BufWriter<io::Stdout>, Option<io::Error>)>);

impl Stdout {
    pub(super) fn new() -> Self {
        Self(Mutex::new((BufWriter::new(io::stdout()), None)))
    }

    /// Prints text for people, JSON or SQL.
    pub(super) fn line(mut self: &Self, text: &str) {
        let _ = writeln!(self, "{}", escaped(text)).and_then(|()| self.flush());
    }

    pub(super) fn finish(self) -> io::Result<()> {
        let (mut out, error) = self.0.into_inner();
        error.map_or_else(|| out.flush(), Err)
    }

    fn attempt<T>(
        &self,
        write: impl FnOnce(&mut BufWriter<io::Stdout>) -> io::Result<T>,
    ) -> io::Result<T> {
        let (out, first_error) = &mut *self.0.lock();
        write(out).inspect_err(|error| {
            if first_error.is_none() {
                *first_error = Some(io::Error::new(error.kind(), error.to_string()));
            }
        })
    }
}

impl Write for &Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush)
    }
}

/// Text that cannot drive a terminal. A string of JSON or of Spark SQL means the same with these
/// escapes.
fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Stdout for rows as CSV, JSON or HTML. A file or a pipe gets them as they are, and a terminal
/// gets them [`escaped`].
pub(super) struct Rows<'a> {
    out: &'a Stdout,
    is_terminal: bool,
}

impl<'a> Rows<'a> {
    pub(super) fn new(out: &'a Stdout) -> Self {
        Self {
            out,
            is_terminal: io::stdout().is_terminal(),
        }
    }
}

impl Write for Rows<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return self.out.write(bytes);
        }
        self.out
            .write_all(escaped(&String::from_utf8_lossy(bytes)).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Messages quote data, which must not drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

fn say(label: console::StyledObject<&str>, text: &str) {
    let _ = writeln!(
        io::stderr(),
        "{} {}",
        label.for_stderr().bold(),
        printable(text)
    );
}

pub(super) fn warning(text: &str) {
    say(style("warning:").yellow(), text);
}

/// Shows each of a model's warnings, after its name.
pub(super) fn warnings(report: &everwas::ModelReport) {
    for text in &report.warnings {
        warning(&format!("{}: {text}", report.model));
    }
}

pub(super) fn problem(message: &str, hint: Option<&str>) {
    say(style("error:").red(), message);
    if let Some(hint) = hint {
        say(style("hint:").cyan(), hint);
    }
}

/// Shows an error, with the line of the model that it points at.
pub(super) fn error(model: Option<&str>, error: &everwas::Error, project: &Path) {
    let model = model.map(|model| format!("{model}: ")).unwrap_or_default();
    let excerpt = error.location().map(|location| {
        format!(
            "\n  --> {location}{}",
            excerpt(location, project).unwrap_or_default()
        )
    });
    problem(
        &format!("{model}{}{}", error.message(), excerpt.unwrap_or_default()),
        error.hint(),
    );
}

/// The line that `location` points at, if it is in a SQL file. Settings are not shown, as they may
/// hold secrets.
fn excerpt(location: &everwas::Location, project: &Path) -> Option<String> {
    const BEFORE: usize = 70;
    const WIDTH: usize = 110;
    if !location.file.extension()?.eq_ignore_ascii_case("sql") {
        return None;
    }
    let text = std::fs::read_to_string(project.join(&location.file)).ok()?;
    let line = text
        .trim_start_matches('\u{feff}')
        .lines()
        .nth(usize::try_from(location.line).ok()?.checked_sub(1)?)?
        .replace('\t', " ");
    let column = usize::try_from(location.column).ok()?.saturating_sub(1);
    let shown = || line.chars().skip(column.saturating_sub(BEFORE));
    let indent = console::measure_text_width(&shown().take(column.min(BEFORE)).collect::<String>());
    Some(format!(
        "\n   | {}\n   | {:indent$}^",
        shown().take(WIDTH).collect::<String>(),
        ""
    ))
}
