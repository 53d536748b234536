//! A Delta log that lists some files of a table with their deletion vectors, for another engine to
//! read.

use arrow::datatypes::Schema;
use delta_kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::StructType;
use everwas_core::error::{OrBug, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use roaring::RoaringTreemap;
use serde_json::json;

use super::{deletion_vectors, log, protocol};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b':')
    .remove(b'@')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// The log's files, each by its path. It has no statistics, and so none of the table's values.
pub fn delta_log(schema: &Schema, files: &[TableFile]) -> Result<Vec<(String, Vec<u8>)>> {
    let schema: StructType = schema.try_into_kernel().or_bug()?;
    let protocol = protocol::with_vectors(None);
    let metadata = json!({
        "id": uuid::Uuid::new_v4().to_string(),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": serde_json::to_string(&schema).or_bug()?,
        "partitionColumns": [],
        "configuration": {},
    });
    let deletions =
        deletion_vectors::encode(&files.iter().map(|file| &file.deleted).collect::<Vec<_>>())?;
    let adds = files.iter().zip(deletions.vectors).map(|(file, vector)| {
        json!({"add": {
            "path": utf8_percent_encode(&file.url, ESCAPED).to_string(),
            "partitionValues": {},
            "size": file.size,
            "modificationTime": 0,
            "dataChange": true,
            "stats": json!({"numRecords": file.rows}).to_string(),
            "deletionVector": vector,
        }})
    });
    let lines = [json!({"protocol": protocol}), json!({"metaData": metadata})]
        .into_iter()
        .chain(adds);
    let entry = lines
        .map(|line| line.to_string())
        .collect::<Vec<_>>()
        .join("\n");
    Ok(vec![
        (deletions.path, deletions.bytes),
        (log::entry_path(0), entry.into_bytes()),
    ])
}

/// A Parquet file of a table.
pub struct TableFile {
    /// The file's URL as Hadoop spells it, with no percent-encoding.
    pub url: String,
    /// Its size in bytes.
    pub size: u64,
    /// Its number of rows, deleted ones included.
    pub rows: u64,
    /// The positions of its deleted rows.
    pub deleted: RoaringTreemap,
}
