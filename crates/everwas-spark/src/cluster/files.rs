//! Views of lists of files.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::Schema;
use everwas_core::error::Result;
use everwas_table::listing;
use everwas_table::listing::TableFile;

use super::Cluster;
use crate::errors::raise;
use crate::text::{list, string, without_wildcards};
use crate::{proto, text};

/// The column of a view that holds the URL of each row's file, percent-encoded.
pub const FILE: &str = "_everwas_file";
/// The column that holds a row's position in its file.
pub const ROW: &str = "_everwas_row";

/// How Spark reads some files: their format, columns and options.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Files {
    /// Spark's name for the format, such as `csv`.
    pub format: &'static str,
    /// The columns, as [`text::definition`] writes them.
    pub schema: String,
    /// The options of Spark's reader.
    pub options: BTreeMap<&'static str, String>,
}

impl Files {
    /// Parquet files with these columns.
    pub fn parquet(schema: &Schema) -> Result<Self> {
        Ok(Self {
            format: "parquet",
            schema: text::definition(schema)?,
            options: BTreeMap::new(),
        })
    }
}

impl Cluster {
    /// A view of the files at `urls`, with their columns and then [`FILE`] and, for Parquet,
    /// [`ROW`].
    pub fn read(&self, label: &str, files: &Files, urls: &[String]) -> Result<String> {
        let name = self.next_name(&format!("everwas_{label}"));
        let mut items = vec!["*".to_owned(), format!("_metadata.file_path AS {FILE}")];
        if files.format == "parquet" {
            items.push(format!("_metadata.row_index AS {ROW}"));
        }
        let mut options: BTreeMap<_, _> = files
            .options
            .iter()
            .map(|(key, it)| ((*key).to_owned(), it.clone()))
            .collect();
        // This keeps Spark from making columns of `k=v` folders.
        options.insert("recursiveFileLookup".into(), "true".into());
        options.extend(
            ["ignoreMissingFiles", "ignoreCorruptFiles"].map(|key| (key.into(), "false".into())),
        );
        if files.format == "parquet" {
            options.insert("parquet.page.verify-checksum.enabled".into(), "true".into());
        }
        self.notes(|| {
            let options = options
                .iter()
                .map(|(key, value)| format!("{} = {}", string(key), string(value)));
            format!(
                "-- Sent as a DataFrame read, which takes a list of files.\nCREATE TEMPORARY VIEW \
                 {} AS\nSELECT {}\nFROM read_files(array({}), format => {}, schema => {}, options \
                 => ({}))",
                text::name(&name),
                list(&items),
                list(urls.iter().map(|url| string(url))),
                string(files.format),
                string(&files.schema),
                list(options),
            )
        });
        let paths = urls.iter().map(|url| without_wildcards(url)).collect();
        let source = proto::DataSource {
            format: files.format.into(),
            schema: files.schema.clone(),
            options,
            paths,
        };
        let read = proto::Relation {
            read: Some(proto::Read {
                data_source: Some(source),
            }),
            ..proto::Relation::default()
        };
        let expressions = items.into_iter().map(|text| proto::Expression {
            expression_string: Some(proto::SqlText { text }),
        });
        let project = proto::Project {
            input: Some(Box::new(read)),
            expressions: expressions.collect(),
        };
        self.define(
            name,
            proto::Relation {
                project: Some(Box::new(project)),
                ..proto::Relation::default()
            },
        )
    }

    /// A query for the rows of these files that are not deleted, with the columns of `schema`,
    /// [`FILE`] and [`ROW`].
    ///
    /// Spark applies deletion vectors only when it reads a Delta table. So the files that have
    /// one are listed in a Delta log in the scratch folder, which works for a draft as well as for
    /// a committed version.
    pub fn table_files(
        &self,
        label: &str,
        schema: &Schema,
        files: Vec<TableFile>,
    ) -> Result<String> {
        let (whole, deleted): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.deleted.is_empty());
        let mut parts = Vec::new();
        if !whole.is_empty() {
            let urls: Vec<_> = whole.into_iter().map(|file| file.url).collect();
            parts.push(format!(
                "SELECT * FROM {}",
                self.read(label, &Files::parquet(schema)?, &urls)?
            ));
        }
        if !deleted.is_empty() {
            let url = self.stage(label, listing::delta_log(schema, &deleted)?)?;
            let table = text::name(&url);
            let items = format!("_metadata.file_path AS {FILE}, _metadata.row_index AS {ROW}");
            parts.push(format!(
                "SELECT * FROM {}",
                self.view(label, &format!("SELECT *, {items} FROM delta.{table}"))?
            ));
        }
        if parts.is_empty() {
            let column = |field: &arrow::datatypes::FieldRef| {
                Ok(format!(
                    "{} AS {}",
                    text::null(field.data_type())?,
                    text::name(field.name())
                ))
            };
            let mut columns = schema
                .fields()
                .iter()
                .map(column)
                .collect::<Result<Vec<_>>>()?;
            columns.push(format!("'' AS {FILE}, 0L AS {ROW}"));
            parts.push(format!("SELECT {} WHERE false", list(columns)));
        }
        Ok(parts.join(" UNION ALL "))
    }
}

/// The rows of `query`, which has [`FILE`], with `columns` added. Each file is given by its URL and
/// its values as SQL.
pub fn with_file_values(query: &str, columns: &[&str], files: &[(String, Vec<String>)]) -> String {
    if let [(_, values)] = files {
        return format!(
            "SELECT *, {} FROM ({query})",
            list(
                values
                    .iter()
                    .zip(columns)
                    .map(|(it, to)| format!("{it} AS {to}"))
            )
        );
    }
    if files.is_empty() {
        return format!(
            "SELECT *, {} FROM ({query})",
            list(columns.iter().map(|column| format!("NULL AS {column}")))
        );
    }
    let depth = distinguishing_depth(files);
    let mut found = format!("substring_index({FILE}, '/', -{depth})");
    let is_plain = |c: u8| c.is_ascii_alphanumeric() || b"._-=/".contains(&c);
    if !files
        .iter()
        .all(|(url, _)| tail(url, depth).bytes().all(is_plain))
    {
        // `url_decode` would take a plus for a space.
        found = format!("url_decode(replace({found}, '+', '%2B'))");
    }
    let rows = files
        .iter()
        .map(|(url, values)| [vec![string(tail(url, depth))], values.clone()].concat());
    let table = text::values("files", &[&["tail"], columns].concat(), rows);
    let lost = raise(
        &format!("'Spark read a file that it was not given: ', {FILE}"),
        "give the file a plain name",
    );
    let items = columns
        .iter()
        .map(|column| format!("IF(files.tail IS NULL, {lost}, files.{column}) AS {column}"));
    format!(
        "SELECT /*+ BROADCAST(files) */ given.*, {} FROM ({query}) AS given LEFT JOIN {table} ON \
         {found} = files.tail",
        list(items)
    )
}

/// How many of their last parts tell the files' URLs apart. Spark may spell the start of a URL
/// otherwise, so as few as possible are compared.
///
/// For `s3://lake/a/x.csv` and `s3://lake/b/x.csv` it is 2.
fn distinguishing_depth(files: &[(String, Vec<String>)]) -> usize {
    let urls = || files.iter().map(|(url, _)| url);
    let is_enough = |depth: &usize| {
        let tails: BTreeSet<_> = urls().map(|url| tail(url, *depth)).collect();
        tails.len() == files.len()
    };
    let deepest = urls().map(|url| url.split('/').count()).max().unwrap_or(1);
    (1..deepest).find(is_enough).unwrap_or(deepest)
}

/// The last `depth` parts of a URL.
fn tail(url: &str, depth: usize) -> &str {
    match url.rmatch_indices('/').nth(depth - 1) {
        Some((at, _)) => &url[at + 1..],
        None => url,
    }
}
