//! One `[sources."a.b"]` table of `everwas.toml`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use chrono::format::{Item, StrftimeItems};
use chrono_tz::Tz;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// Where a source is and how to read it. What is not set is worked out from the files.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSettings {
    /// A file, a folder or a Delta table, relative to the project, or `-` for standard input.
    pub path: Option<PathBuf>,
    /// The files of a folder to leave out.
    pub exclude: Vec<Pattern>,
    /// The format of its files, whatever their extensions.
    pub format: Option<Format>,
    /// What separates the cells of delimited text.
    pub delimiter: Option<Delimiter>,
    /// The encoding of text that has no byte order mark.
    pub encoding: Option<Charset>,
    /// The line of the column names, from 1.
    pub header_line: Option<NonZeroU64>,
    /// The names of the columns, for a file that has none.
    pub column_names: Vec<String>,
    /// How many rows under the header are no data. 0 says that a row of units there is data.
    pub skip_rows: Option<usize>,
    /// How many rows at the end of a file are no data. 0 says that a total there is data.
    pub footer_rows: Option<usize>,
    /// Whether `"` quotes the cells of delimited text, or is plain text.
    pub quotes: Option<bool>,
    /// Whether a row with too few cells is filled with NULL rather than refused.
    pub pad_short_rows: bool,
    /// Cells that mean NULL, besides the empty one.
    pub null_values: Vec<String>,
    /// The mark before a number's fraction.
    pub decimal_mark: Option<DecimalMark>,
    /// Whether `03/04/2024` starts with the day or the month.
    pub date_order: Option<DateOrder>,
    /// Whether to read a Delta table's change data feed rather than its rows.
    pub change_feed: bool,
    /// The first commit of that feed to read.
    pub start_version: Option<u64>,
    /// The sheet of a workbook.
    pub sheet: Option<SheetChoice>,
    /// The keys that lead to the list of a JSON file's rows, with dots between them.
    pub records_at: Option<String>,
    /// How a file's path spells its `_file_time`.
    pub file_time_format: Option<TimeFormat>,
    /// The zone of the times that have no offset.
    pub time_zone: Option<Zone>,
    /// The environment variable that holds the URL of a Postgres database.
    pub url_env: Option<String>,
    /// The name of one of the project's `[databases]`.
    pub database: Option<String>,
    /// The schema of that database which has the table.
    pub schema: Option<String>,
    /// The table to read there or, with no database, in a catalog of Spark's.
    pub table: Option<String>,
    /// The query to run there.
    pub query: Option<String>,
}

impl SourceSettings {
    /// What is wrong with these settings taken together, if anything.
    pub(crate) fn conflict(&self) -> Option<&'static str> {
        let in_utc = Self {
            time_zone: None,
            ..self.clone()
        };
        let is_for_files = self.path.is_some()
            || self.change_feed
            || !self.exclude.is_empty()
            || !in_utc.signature().is_empty();
        match (self.is_in_database(), &self.table, &self.query) {
            (_, Some(_), Some(_)) => Some("`table` and `query` are both set"),
            _ if self.url_env.is_some() && self.database.is_some() => {
                Some("`database` and `url_env` are both set")
            }
            _ if self.schema.is_some() && self.database.is_none() => {
                Some("`schema` needs `database`")
            }
            (_, _, Some(_)) if self.schema.is_some() => {
                Some("`schema` and `query` are both set; name the schema in the query")
            }
            (false, _, Some(_)) => Some("`query` needs `database` or `url_env`"),
            (false, Some(_), _) if is_for_files => {
                Some("`table` is set along with settings for files")
            }
            (true, ..) if is_for_files && self.url_env.is_some() => {
                Some("`url_env` is set along with settings for files")
            }
            (true, ..) if is_for_files => Some("`database` is set along with settings for files"),
            _ if self.start_version.is_some() && !self.change_feed => {
                Some("`start_version` needs `change_feed = true`")
            }
            _ => None,
        }
    }

    /// Whether the source is a table or a query of a database.
    pub fn is_in_database(&self) -> bool {
        self.database.is_some() || self.url_env.is_some()
    }

    /// Whether the source is standard input.
    pub(crate) fn is_stdin(&self) -> bool {
        self.path.as_deref() == Some(Path::new("-"))
    }

    /// The zone of the times that have no offset, if one is set.
    pub(crate) fn zone(&self) -> Option<Tz> {
        self.time_zone.map(|zone| zone.0)
    }

    /// Takes the setting in a `line` that an error suggests. Returns false if it was set already.
    pub fn fill_from(&mut self, line: &str) -> bool {
        fn fill<T>(own: &mut Option<T>, given: Option<T>) -> bool {
            given.is_some() && own.is_none() && std::mem::replace(own, given).is_none()
        }
        let given: Self = toml::from_str(line).unwrap_or_default();
        (given.pad_short_rows && !std::mem::replace(&mut self.pad_short_rows, true))
            || fill(&mut self.format, given.format)
            || fill(&mut self.encoding, given.encoding)
            || fill(&mut self.skip_rows, given.skip_rows)
            || fill(&mut self.footer_rows, given.footer_rows)
            || fill(&mut self.decimal_mark, given.decimal_mark)
            || fill(&mut self.date_order, given.date_order)
            || fill(&mut self.sheet, given.sheet)
            || fill(&mut self.file_time_format, given.file_time_format)
    }

    /// Whether `exclude` has a pattern for this path within the source, or for one of its parts.
    pub(crate) fn excludes(&self, name: &str) -> bool {
        let folders = name.match_indices('/').map(|(at, _)| &name[..at]);
        let mut candidates = name.split('/').chain(folders).chain([name]);
        candidates.any(|text| self.exclude.iter().any(|pattern| pattern.matches(text)))
    }

    /// The settings that change what a file's rows are, as a suffix for its signature.
    ///
    /// Those that are not set are left out, so that a new setting in a later release changes no
    /// signature.
    pub(crate) fn signature(&self) -> String {
        let all = [
            ("format", json!(self.format)),
            (
                "delimiter",
                json!(self.delimiter.map(|delimiter| delimiter.0)),
            ),
            (
                "encoding",
                json!(self.encoding.map(|charset| charset.0.name())),
            ),
            ("header_line", json!(self.header_line)),
            ("pad_short_rows", json!(self.pad_short_rows.then_some(true))),
            (
                "null_values",
                json!(Some(&self.null_values).filter(|values| !values.is_empty())),
            ),
            ("decimal_mark", json!(self.decimal_mark)),
            ("date_order", json!(self.date_order)),
            ("sheet", json!(self.sheet)),
            (
                "footer_rows",
                json!(self.footer_rows.filter(|rows| *rows > 0)),
            ),
            ("quotes", json!(self.quotes.filter(|quotes| !quotes))),
            (
                "column_names",
                json!(Some(&self.column_names).filter(|names| !names.is_empty())),
            ),
            ("skip_rows", json!(self.skip_rows.filter(|rows| *rows > 0))),
            ("records_at", json!(self.records_at)),
            ("file_time_format", json!(self.file_time_format)),
            ("time_zone", json!(self.zone().map(Tz::name))),
        ];
        let set: Vec<_> = all
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| format!(" {name}={value}"))
            .collect();
        set.concat()
    }
}

/// Declares [`Format`] together with the list of its variants, so that the list cannot miss one.
macro_rules! formats {
    ($($(#[$attribute:meta])* $name:ident,)*) => {
        /// A format of files. What differs between them is in `formats::support`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Format {
            $($(#[$attribute])* $name,)*
        }

        impl Format {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

formats! {
    /// Delimited text.
    #[serde(alias = "tsv")]
    Csv,
    /// JSON Lines, or one array of objects.
    #[serde(alias = "jsonl")]
    Json,
    /// Apache Parquet.
    Parquet,
    /// One sheet of a workbook.
    #[serde(alias = "xls", alias = "ods")]
    Xlsx,
}

/// The mark before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

/// The order of the day and the month in a date that ends with its year.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum DateOrder {
    #[serde(rename = "dmy")]
    DayFirst,
    #[serde(rename = "mdy")]
    MonthFirst,
}

/// The byte that separates cells.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Delimiter(pub u8);

impl TryFrom<String> for Delimiter {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_bytes() {
            [byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(Self(*byte)),
            _ => Err(r#"`delimiter` must be one ASCII character, such as ";" or "\t""#),
        }
    }
}

/// An encoding of text, set by its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Charset(pub &'static Encoding);

impl TryFrom<String> for Charset {
    type Error = &'static str;

    fn try_from(label: String) -> Result<Self, Self::Error> {
        let encoding = Encoding::for_label_no_replacement(label.as_bytes());
        encoding.map(Self).ok_or(
            r#"`encoding` must be a name such as "utf-8", "windows-1252", "shift_jis" or "gbk""#,
        )
    }
}

/// Which sheet of a workbook to read.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(
    untagged,
    expecting = "`sheet` must be a name, a pattern or a position from 1"
)]
pub enum SheetChoice {
    /// Its place among the visible sheets.
    Position(NonZeroUsize),
    /// Its name, or a [`Pattern`] for that.
    Name(String),
}

/// A name in any letter case, in which `*`, `?` and `[0-9]` stand for other text.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    /// As it was written.
    pub text: String,
    plain: String,
    glob: Option<glob::Pattern>,
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let plain = text.trim_end_matches('/').to_lowercase();
        let glob = glob::Pattern::new(&plain).ok();
        Self { text, plain, glob }
    }
}

impl Pattern {
    /// A name matches itself too, whatever signs it has.
    pub(crate) fn matches(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        name == self.plain || self.glob.as_ref().is_some_and(|glob| glob.matches(&name))
    }
}

/// A format as of `strftime`, in which `*` stands for any text.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct TimeFormat(pub String);

impl TryFrom<String> for TimeFormat {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let has_year = ["%Y", "%y", "%F", "%s"].iter().any(|it| text.contains(it));
        if has_year && StrftimeItems::new(&text).all(|item| item != Item::Error) {
            return Ok(Self(text));
        }
        Err(r#"`file_time_format` must be a format with a year, such as "*_%d.%m.%Y_%H%M.csv""#)
    }
}

/// A time zone, set by its name.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(pub Tz);

impl TryFrom<String> for Zone {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse()
            .map(Self)
            .map_err(|_| r#"`time_zone` must be a name such as "Asia/Tokyo" or "Europe/Berlin""#)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_holds_only_what_is_set_and_changes_rows() {
        let signature = |text: &str| toml::from_str::<SourceSettings>(text).unwrap().signature();
        assert_eq!(signature("path = 'a.csv'"), "");
        assert_eq!(
            signature("delimiter = ';'\ndate_order = 'dmy'"),
            " delimiter=59 date_order=\"dmy\""
        );
    }

    #[test]
    fn values_that_cannot_work_are_refused() {
        for text in [
            "delimiter = '::'",
            "delimiter = '\"'",
            "encoding = 'klingon'",
            "header_line = 0",
            "sheet = 0",
            "time_zone = 'Mars'",
            "file_time_format = '%d.%m'",
            "file_time_format = '%Y%Q'",
        ] {
            assert!(toml::from_str::<SourceSettings>(text).is_err(), "{text}");
        }
    }
}
