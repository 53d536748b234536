//! Reads the newest version of a table from a log that holds nothing but what everwas writes.
//!
//! Delta's kernel lists the whole log, reads each entry three times and the checkpoint twice, and
//! parses every file's statistics. After a year of runs that takes longer than a small run's rows.
//! This reads each once, and leaves any log that has something else in it, or anything wrong with
//! it, to the kernel.

use std::collections::{BTreeMap, HashMap};

use arrow::array::{AsArray, RecordBatch, StructArray};
use arrow::compute::{filter_record_batch, is_not_null};
use bytes::Bytes;
use deltalake_core::kernel::{Add, Metadata, Protocol};
use everwas_core::error::{OrBug, Result};
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use rayon::prelude::*;
use serde_json::Value;

use super::checkpoints::INTERVAL;
use super::log::LogLine;
use super::{log, protocol};
use crate::damage::guarded;
use crate::file_names::{Role, StateId};
use crate::storage::{LOG_FOLDER, Store};

pub(crate) struct Replayed {
    pub version: u64,
    pub protocol: Protocol,
    pub metadata: Metadata,
    pub state_id: StateId,
    pub adds: Vec<Add>,
}

/// `None` leaves the log to the kernel, which also says what is wrong with it.
pub(crate) fn newest(store: &Store) -> Result<Option<Replayed>> {
    let hint = store
        .get_each([format!("{LOG_FOLDER}/_last_checkpoint")])
        .next();
    let hint = hint.transpose()?.flatten();
    let checkpoint =
        hint.and_then(|hint| serde_json::from_slice::<Value>(&hint).ok()?["version"].as_u64());
    let first = checkpoint.unwrap_or(0);
    let path = |version: u64| match checkpoint {
        Some(at) if at == version => format!("{LOG_FOLDER}/{version:020}.checkpoint.parquet"),
        _ => log::entry_path(version),
    };

    // An object store is asked for the files up to the next checkpoint while it lists them.
    let is_remote = store.location.folder.is_none();
    let likely = first..first.saturating_add(if is_remote { INTERVAL } else { 0 });
    let listing = store.runtime().spawn(list(store.clone(), first));
    let early: Vec<_> = store.get_each(likely.map(path)).collect();
    let files = store.runtime().block_on(listing).or_bug()??;
    let Some(last) = last_version(&files, checkpoint) else {
        return Ok(None);
    };
    let early = early.into_iter().map_while(|text| text.ok().flatten());
    let mut texts: Vec<_> = (first..=last).zip(early).map(|(_, text)| text).collect();
    for text in store.get_each((first + texts.len() as u64..=last).map(path)) {
        match text? {
            Some(text) => texts.push(text),
            None => return Ok(None),
        }
    }
    let parse = |(index, bytes): (usize, Bytes)| {
        let lines = if index == 0 && checkpoint.is_some() {
            guarded(|| Ok::<_, ParquetError>(checkpoint_lines(bytes))).ok()??
        } else {
            log::parse_entry(store, first + index as u64, &bytes).ok()?
        };
        lines
            .iter()
            .any(|line| line.state_id().is_some())
            .then_some(lines)
    };
    let entries = texts.into_par_iter().enumerate().map(parse);
    let entries: Option<Vec<_>> = entries.collect();
    Ok(entries.and_then(|entries| fold(first, entries)))
}

/// The files of the log from the version `first` on.
async fn list(store: Store, first: u64) -> Result<Vec<ObjectMeta>> {
    let folder = Path::from(LOG_FOLDER);
    let start = Path::from(format!("{LOG_FOLDER}/{first:020}"));
    let listed = store
        .location
        .objects
        .list_with_offset(Some(&folder), &start);
    listed.try_collect().await.map_err(|error| {
        store
            .location
            .failed(format_args!("list `{store}/{folder}`"), error)
    })
}

/// The newest version among `files`, if they have the `checkpoint` and an entry for each version after it.
fn last_version(files: &[ObjectMeta], checkpoint: Option<u64>) -> Option<u64> {
    let names = || files.iter().filter_map(log::parse_name);
    let last = names().map(|(version, _)| version).max()?;
    let is_read = |(version, rest): &(u64, &str)| {
        *rest
            == if Some(*version) == checkpoint {
                "checkpoint.parquet"
            } else {
                "json"
            }
    };
    let mut versions: Vec<_> = names()
        .filter(is_read)
        .map(|(version, _)| version)
        .collect();
    versions.sort_unstable();
    versions
        .into_iter()
        .eq(checkpoint.unwrap_or(0)..=last)
        .then_some(last)
}

fn lines_of(text: &[u8]) -> Option<Vec<LogLine>> {
    serde_json::Deserializer::from_slice(text)
        .into_iter()
        .collect::<Result<_, _>>()
        .ok()
}

/// A checkpoint's actions, but for the files that have been removed.
fn checkpoint_lines(bytes: Bytes) -> Option<Vec<LogLine>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(bytes, options).ok()?;
    let leaves = builder
        .parquet_schema()
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, leaf)| match leaf.path().parts() {
            [action, field, ..] if action == "add" => [
                "path",
                "size",
                "modificationTime",
                "stats",
                "tags",
                "deletionVector",
            ]
            .contains(&field.as_str()),
            [action, ..] => ["metaData", "protocol", "txn", "sidecar"].contains(&action.as_str()),
            [] => false,
        });
    let mask = ProjectionMask::leaves(builder.parquet_schema(), leaves.map(|(index, _)| index));
    let mut lines = Vec::new();
    let mut others = arrow::json::LineDelimitedWriter::new(Vec::new());
    for batch in builder
        .with_projection(mask)
        .with_batch_size(1 << 14)
        .build()
        .ok()?
    {
        let batch = batch.ok()?;
        for (index, (field, column)) in batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .enumerate()
        {
            let actions =
                filter_record_batch(&batch.project(&[index]).ok()?, &is_not_null(column).ok()?)
                    .ok()?;
            match field.name().as_str() {
                _ if actions.num_rows() == 0 => {}
                "sidecar" => return None,
                "add" => lines.extend(adds(&actions.column(0).as_struct_opt()?.into())?),
                _ => others.write(&actions).ok()?,
            }
        }
    }
    lines.extend(lines_of(&others.into_inner())?);
    Some(lines)
}

fn adds(columns: &RecordBatch) -> Option<Vec<LogLine>> {
    let text = |name: &str| columns.column_by_name(name)?.as_string_opt::<i32>();
    let number = |name: &str| {
        columns
            .column_by_name(name)?
            .as_primitive_opt::<arrow::datatypes::Int64Type>()
    };
    let paths = text("path")?;
    let stats = text("stats")?;
    let sizes = number("size")?;
    let times = number("modificationTime")?;
    let tags = columns.column_by_name("tags")?.as_map_opt()?;
    // Few files have a deletion vector, so these may take the slow way.
    let mut vectors = arrow::json::LineDelimitedWriter::new(Vec::new());
    vectors
        .write(
            &columns
                .project(&[columns.schema_ref().index_of("deletionVector").ok()?])
                .ok()?,
        )
        .ok()?;
    let vectors = vectors.into_inner();
    let add = |(row, vector): (usize, serde_json::Result<BTreeMap<String, _>>)| {
        Some(LogLine::adding(Add {
            path: paths.value(row).to_owned(),
            size: sizes.value(row),
            modification_time: times.value(row),
            stats: Some(stats.value(row).to_owned()).filter(|stats| !stats.is_empty()),
            tags: Some(tags_of(&tags.value(row))?).filter(|tags| !tags.is_empty()),
            deletion_vector: vector.ok()?.into_values().next(),
            ..Add::default()
        }))
    };
    serde_json::Deserializer::from_slice(&vectors)
        .into_iter()
        .enumerate()
        .map(add)
        .collect()
}

fn tags_of(entries: &StructArray) -> Option<HashMap<String, Option<String>>> {
    let [names, values] = entries.columns() else {
        return None;
    };
    let pairs = names
        .as_string_opt::<i32>()?
        .iter()
        .zip(values.as_string_opt::<i32>()?);
    pairs
        .map(|(name, value)| Some((name?.to_owned(), value.map(str::to_owned))))
        .collect()
}

/// `entries` are those of the versions from `first` on.
fn fold(first: u64, entries: Vec<Vec<LogLine>>) -> Option<Replayed> {
    let version = first + (entries.len() as u64).checked_sub(1)?;
    let mut protocol = None;
    let mut metadata = None;
    let mut state_id = None;
    let mut adds = BTreeMap::new();
    for entry in entries {
        // A file that gets a new deletion vector is removed and added in one entry, in either
        // order.
        for gone in entry.iter().filter_map(|line| line.remove.as_ref()) {
            adds.remove(&gone.path);
        }
        for line in entry {
            state_id = line.state_id().or(state_id);
            protocol = line.protocol.or(protocol);
            metadata = line.meta_data.or(metadata);
            adds.extend(line.add.map(|add| (add.path.clone(), add)));
        }
    }
    let protocol: Protocol = protocol?;
    let metadata: Metadata = metadata?;
    let adds: Vec<_> = adds.into_values().collect();
    let is_ours =
        |add: &Add| Role::of(&add.path).is_some() && !add.path.contains('%') && add.stats.is_some();
    (is_plain(&protocol, &metadata) && adds.iter().all(is_ours)).then_some(Replayed {
        version,
        protocol,
        metadata,
        state_id: state_id?,
        adds,
    })
}

/// Whether the table asks nothing of a writer that everwas does not always do.
fn is_plain(protocol: &Protocol, metadata: &Metadata) -> bool {
    let ours = [
        protocol::plain(),
        protocol::with_vectors(None),
        protocol::with_vectors(Some(&protocol::plain())),
    ];
    let with_feed = (ours.clone()).map(|ours| protocol::with_feature(ours, "changeDataFeed"));
    ours.into_iter()
        .chain(with_feed)
        .any(|ours| serde_json::from_value::<Protocol>(ours).is_ok_and(|ours| ours == *protocol))
        && !metadata.configuration().contains_key("delta.appendOnly")
        && !metadata.schema_string().contains("\"delta.")
}
