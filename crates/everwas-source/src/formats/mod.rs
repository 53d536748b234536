//! The formats that sources come in. Each makes a [`SourceReader`] for every file of a source.
//!
//! [`csv`], [`json`] and [`sheet`] only cut a file into cells, and leave the rest to
//! [`text`](crate::text). [`delta`] is a whole source, whose rows are in [`parquet`] files.
//!
//! To add a format of files, add a variant to [`Format`], a module here, and the arm that the
//! compiler then asks for in [`support`]. The module implements
//! [`CellLayout`](crate::text::file::CellLayout) if its values are text, and else [`SourceReader`].

pub(crate) mod csv;
pub(crate) mod delta;
mod json;
mod parquet;
mod sheet;

use std::sync::Arc;

use self::parquet::ParquetFile;
use crate::input::Input;
use crate::reader::{ReadRules, SourceReader};
use crate::settings::Format;

/// All that differs by [`Format`].
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub(crate) struct FormatSupport {
    /// The extensions of its files, in lower case.
    extensions: &'static [&'static str],
    /// Whether `.gz` or `.zst` may follow the extension. A format that seeks cannot allow that.
    may_be_compressed: bool,
    /// Whether its values are cells of text, which a cast should parse as they were written.
    pub has_cells: bool,
    /// Whether its writers leave out a column that has no values.
    pub omits_nulls: bool,
    /// Whether a file ends with the size and statistics of each of its blocks.
    pub has_footer: bool,
    /// If Spark cannot read it, its name for the message that says so.
    pub refused_on_spark_as: Option<&'static str>,
    /// Makes the reader of one file, without opening the file.
    pub reader: fn(Input, Arc<ReadRules>) -> Arc<dyn SourceReader>,
}

/// The only match on [`Format`].
pub(crate) fn support(format: Format) -> FormatSupport {
    match format {
        Format::Csv => FormatSupport {
            extensions: &["csv", "tsv", "tab"],
            may_be_compressed: true,
            has_cells: true,
            omits_nulls: false,
            has_footer: false,
            refused_on_spark_as: None,
            reader: csv::reader,
        },
        Format::Json => FormatSupport {
            extensions: &["json", "jsonl", "ndjson"],
            may_be_compressed: true,
            has_cells: true,
            omits_nulls: true,
            has_footer: false,
            refused_on_spark_as: Some("JSON"),
            reader: json::reader,
        },
        Format::Parquet => FormatSupport {
            extensions: &["parquet"],
            may_be_compressed: false,
            has_cells: false,
            omits_nulls: false,
            has_footer: true,
            refused_on_spark_as: None,
            reader: |input, _| Arc::new(ParquetFile::new(input)),
        },
        Format::Xlsx => FormatSupport {
            extensions: &["xlsx", "xlsm", "xls", "ods"],
            may_be_compressed: false,
            has_cells: true,
            omits_nulls: false,
            has_footer: false,
            refused_on_spark_as: Some("Excel"),
            reader: sheet::reader,
        },
    }
}

/// The name without its data and compression extensions, and the format that they stand for.
pub(crate) fn split_format(name: &str) -> Option<(&str, Format)> {
    let (stem, extension) = name.rsplit_once('.')?;
    let extension = extension.to_ascii_lowercase();
    if matches!(extension.as_str(), "gz" | "zst") {
        let (stem, format) = split_format(stem)?;
        return support(format).may_be_compressed.then_some((stem, format));
    }
    let has_extension = |format: &Format| support(*format).extensions.contains(&extension.as_str());
    let format = Format::ALL.iter().copied().find(has_extension)?;
    Some((stem, format))
}

/// What stays of a file's name when it is packed, or saved in another format.
pub fn file_stem(name: &str) -> &str {
    split_format(name).map_or(name, |(stem, _)| stem)
}

/// Whether the file is of a format that people convert before they use it, so that a data file of
/// the same name beside it is its copy.
pub(crate) fn is_often_converted(name: &str) -> bool {
    let extension = name.rsplit('.').next().unwrap_or_default();
    extension.eq_ignore_ascii_case("xls") || extension.eq_ignore_ascii_case("ods")
}

/// The format that a file's extensions stand for.
pub(crate) fn by_extension(name: &str) -> Option<Format> {
    split_format(name).map(|(_, format)| format)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_under_the_compression() {
        assert_eq!(split_format("a.b.CSV.gz"), Some(("a.b", Format::Csv)));
        assert_eq!(split_format("a.gz"), None);
    }
}
