//! Which columns of an export could be its key.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use everwas_core::error::{Error, OrBug, Result};
use everwas_core::rows::hash;
use everwas_core::stop::Stop;
use everwas_rules::names::{self, quoted};
use everwas_source::{FILE_TIME, Source};
use everwas_sql::Session;

use super::{EXPORT, with_export};
use crate::words::shell_word;

/// Most candidates fail within this many rows, so only a few need a pass over all of them.
const FIRST_ROWS: usize = 50_000;
const SUGGESTED: usize = 6;
/// Pairs are tried among this many leading columns.
const PAIRED: usize = 24;

/// Whether each part of a `key`, as it was given, is one of `columns`.
pub(super) fn is_among(key: &[String], columns: &[String]) -> bool {
    let has = |part: &String| columns.iter().any(|column| names::same(column, part));
    split(key, columns).iter().all(has)
}

/// The parts of a key as it was given. Each item is the name of one of `columns`, or else several
/// names with commas between them.
pub(super) fn split(key: &[String], columns: &[String]) -> Vec<String> {
    let find = |name: &str| {
        columns
            .iter()
            .find(|it| names::same(it.trim(), name.trim()))
    };
    let spelt = |name: &str| find(name).map_or(name.trim(), String::as_str).to_owned();
    let parts = |item: &String| match find(item) {
        Some(column) => vec![column.clone()],
        None => item.split(',').map(spelt).collect(),
    };
    key.iter().flat_map(parts).collect()
}

/// The error for a missing key, which names the columns or else the pairs that are unique in every
/// export.
pub(super) fn ask(session: &Session, source: Source, is_dated: bool, stop: &Stop) -> Result<Error> {
    let names: Vec<_> = source
        .columns
        .iter()
        .map(|column| column.name.clone())
        .collect();
    let session = with_export(session, source);
    let columns: Vec<_> = names.iter().map(|name| quoted(name)).collect();
    let time = if is_dated { FILE_TIME } else { "0" };
    let sql = format!(
        "SELECT {}, {time} AS _everwas_time FROM {EXPORT}",
        columns.join(", ")
    );

    let query = session.plan_sql(&format!("{sql} LIMIT {FIRST_ROWS}"))?;
    let mut chunks = Vec::new();
    query.read_in_order(&mut |chunk| {
        chunks.push(chunk);
        Ok(())
    })?;
    let first = CellHashes::new(&concat_batches(&query.schema(), &chunks).or_bug()?)?;
    let paired = names.len().min(PAIRED);
    let singles: Vec<_> = (0..names.len()).map(|column| vec![column]).collect();
    let pairs = (0..paired)
        .flat_map(|b| (0..b).map(move |a| vec![a, b]))
        .collect();

    let mut found = Vec::new();
    for candidates in [singles, pairs] {
        let likely = candidates
            .into_iter()
            .map(Candidate::new)
            .filter_map(|mut key| key.add(&first).then_some(key));
        found = likely.take(SUGGESTED).collect();
        if first.rows.len() == FIRST_ROWS && !found.is_empty() {
            session.plan_sql(&sql)?.read_in_order(&mut |chunk| {
                let hashes = CellHashes::new(&chunk)?;
                found.retain_mut(|key| key.add(&hashes));
                stop.check()
            })?;
        }
        if !found.is_empty() {
            break;
        }
    }
    let listed = |key: &Candidate| {
        key.columns
            .iter()
            .map(|column| names[*column].as_str())
            .collect::<Vec<_>>()
            .join(",")
    };
    let flags = |key: &Candidate| {
        let parts: Vec<_> = key.columns.iter().map(|at| names[*at].clone()).collect();
        let items = match split(&[listed(key)], &names) {
            same if same == parts => vec![listed(key)],
            _ => parts,
        };
        let flags = items.iter().map(|it| format!("--key {}", shell_word(it)));
        flags.collect::<Vec<_>>().join(" ")
    };
    let best = found.first().map(flags);
    let found: Vec<_> = found.iter().map(listed).collect();
    let error = Error::project("`--key` must name the columns that identify a row");
    Ok(error.with_hint(match best {
        _ if first.rows.is_empty() => format!(
            "the export has no rows yet; its columns are `{}`",
            names.join("`, `")
        ),
        Some(best) => {
            format!(
                "unique in the data: `{}`; choose one that never changes, as in `{best}`",
                found.join("`, `")
            )
        }
        None => format!(
            "found no column or pair that is unique; name several of `{}`",
            names.join("`, `")
        ),
    }))
}

/// The hashes of some rows whose last column is their export's time.
struct CellHashes {
    columns: Vec<Vec<u64>>,
    rows: Vec<u64>,
}

impl CellHashes {
    fn new(chunk: &RecordBatch) -> Result<Self> {
        let mut this = Self {
            columns: Vec::new(),
            rows: vec![0; chunk.num_rows()],
        };
        for (field, column) in chunk.schema_ref().fields().iter().zip(chunk.columns()) {
            let mut hashes = vec![0; chunk.num_rows()];
            hash::add_column(column, hash::salt(field.name()), &mut hashes)?;
            this.rows
                .iter_mut()
                .zip(&hashes)
                .for_each(|(row, cell)| *row = row.wrapping_add(*cell));
            this.columns.push(hashes);
        }
        Ok(this)
    }
}

/// Columns that have been unique in the rows seen so far.
struct Candidate {
    columns: Vec<usize>,
    /// For the hash of each key, the hash of its whole row.
    seen: HashMap<u64, u64>,
}

impl Candidate {
    fn new(columns: Vec<usize>) -> Self {
        Self {
            columns,
            seen: HashMap::new(),
        }
    }

    /// Adds rows, and returns whether the candidate is still unique. As in a run, equal rows count
    /// once.
    fn add(&mut self, hashes: &CellHashes) -> bool {
        let time = hashes.columns.len() - 1;
        hashes.rows.iter().enumerate().all(|(row, whole)| {
            let parts = self
                .columns
                .iter()
                .chain([&time])
                .map(|column| hashes.columns[*column][row]);
            self.seen
                .entry(parts.fold(0, u64::wrapping_add))
                .or_insert(*whole)
                == whole
        })
    }
}
