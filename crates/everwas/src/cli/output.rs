//! Where rows go, and in which format.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use everwas::Format;

use super::Failure;
use super::terminal::{Rows, Stdout};

#[derive(Args)]
pub(super) struct Output {
    /// How to write the rows [default: table, or what the extension of --output says]
    #[arg(long, value_enum)]
    format: Option<FormatName>,
    /// Write them to this file, whole or not at all, rather than to stdout
    #[arg(short, long = "output", value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Table,
    Csv,
    Json,
    Parquet,
    Arrow,
    Xlsx,
}

/// The table for stdout, which has colours only on a terminal.
pub(super) fn table() -> Format {
    let has_colors =
        console::Term::stdout().features().colors_supported() && console::colors_enabled();
    if has_colors {
        Format::ColorTable
    } else {
        Format::Table
    }
}

impl FormatName {
    fn is_text(self) -> bool {
        match self {
            Self::Table | Self::Csv | Self::Json => true,
            Self::Parquet | Self::Arrow | Self::Xlsx => false,
        }
    }
}

impl Output {
    /// The file to write. `None` for stdout.
    fn file(&self) -> Option<&Path> {
        self.output
            .as_deref()
            .filter(|file| *file != Path::new("-"))
    }

    fn format_name(&self) -> Result<FormatName, Failure> {
        match (self.format, self.file()) {
            (Some(name), _) => Ok(name),
            (None, Some(file)) => by_extension(file),
            (None, None) => Ok(FormatName::Table),
        }
    }

    /// Whether the rows are for people to read, rather than for a program.
    pub(super) fn is_for_people(&self) -> Result<bool, Failure> {
        Ok(matches!(self.format_name()?, FormatName::Table))
    }

    /// Calls `write` with the format and the place that were asked for.
    pub(super) fn write<T>(
        &self,
        mut out: &Stdout,
        write: impl FnOnce(Format, &mut (dyn Write + Send)) -> everwas::Result<T>,
    ) -> Result<T, Failure> {
        let file = self.file();
        let name = self.format_name()?;
        let format = match name {
            FormatName::Table if file.is_none() => table(),
            FormatName::Table => Format::Table,
            FormatName::Csv => Format::Csv,
            FormatName::Json => Format::Json,
            FormatName::Parquet => Format::Parquet,
            FormatName::Arrow => Format::Arrow,
            FormatName::Xlsx => Format::Xlsx,
        };
        match file {
            Some(file) => to_file(file, |out| write(format, out)),
            None if !name.is_text() && io::stdout().is_terminal() => Err(Failure::Usage(
                "that format is not text".to_owned(),
                "name a file with `--output`".to_owned(),
            )),
            // A table escapes its own cells, and has colours.
            None if matches!(name, FormatName::Table) => Ok(write(format, &mut out)?),
            None => Ok(write(format, &mut Rows::new(out))?),
        }
    }
}

fn by_extension(file: &Path) -> Result<FormatName, Failure> {
    match file
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .as_str()
    {
        "csv" => Ok(FormatName::Csv),
        "json" => Ok(FormatName::Json),
        "parquet" => Ok(FormatName::Parquet),
        "arrows" => Ok(FormatName::Arrow),
        "xlsx" => Ok(FormatName::Xlsx),
        _ => Err(Failure::Usage(
            format!("cannot tell a format from the name `{}`", file.display()),
            "end it in `.parquet`, `.csv`, `.json`, `.xlsx` or `.arrows`, or pass `--format`"
                .to_owned(),
        )),
    }
}

/// Writes beside the file and then renames, so that a failure leaves an older one as it was.
pub(super) fn to_file<T>(
    file: &Path,
    write: impl FnOnce(&mut (dyn Write + Send)) -> everwas::Result<T>,
) -> Result<T, Failure> {
    // The error's own text may name the staged file, which the user has never heard of.
    let failed = |error: io::Error| {
        let cause = match error.kind() {
            io::ErrorKind::NotFound => "its folder does not exist".to_owned(),
            kind => kind.to_string(),
        };
        Failure::Other(format!("cannot write `{}`: {cause}", file.display()))
    };
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        let done = write(&mut out)?;
        out.flush().map(|()| done).map_err(failed)
    };
    let before = fs::metadata(file).ok();
    // A pipe or a device must not be replaced, and neither must the file that a shell has opened
    // for us.
    let is_open = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| file.starts_with(start));
    if is_open || before.as_ref().is_some_and(|before| !before.is_file()) {
        return fill(&File::options().append(true).open(file).map_err(failed)?);
    }
    let target = fs::canonicalize(file)
        .or_else(|_| std::path::absolute(file))
        .map_err(failed)?;
    // The name is hidden, so that a source in that folder never reads it.
    let staged = tempfile::Builder::new()
        .prefix(".everwas-")
        .make_in(target.parent().unwrap_or(&target), |path| {
            File::create_new(path)
        })
        .map_err(failed)?;
    if let Some(before) = before {
        staged
            .as_file()
            .set_permissions(before.permissions())
            .map_err(failed)?;
    }
    let done = fill(staged.as_file())?;
    staged.as_file().sync_all().map_err(failed)?;
    staged
        .persist(target)
        .map_err(|error| failed(error.error))?;
    Ok(done)
}
